"""Turns a book, a list of prompts or a file of cues into tracks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from sonant import voices
from sonant.engine.api import Engine
from sonant.engine.request import Options
from sonant.errors import InputError
from sonant.narration import script
from sonant.narration.books.structure import Book, Omitted
from sonant.narration.cues import Cue
from sonant.narration.fingerprints import Asked, Fingerprints
from sonant.narration.outputs import Output
from sonant.narration.prompts import Prompt
from sonant.narration.recipes import Recipe
from sonant.narration.tracks import Line, Section, Track
from sonant.narration.units import split_units
from sonant.text import PAUSES_S, SHORT_SILENCE, language_code, language_name, speaking_seconds

CHAPTER_PAUSE_S = 2.0
PREVIEW_S = 60
MEDIA_KINDS = {"audiobook": "2", "podcast": "21", "music": "1"}

# These describe one recording, so they do not carry over to another voice.
_UNLABELLED: Options = {"ref_text": None, "ref_language": None}
_log = logging.getLogger("sonant")


class Planner:
    """`cast` gives the voices of speakers, by `script.role_key`."""

    def __init__(
        self,
        engine: Engine,
        asked: Asked,
        options: Options,
        output: Output,
        cast: Mapping[str, str],
        with_words: bool,
    ) -> None:
        self._engine, self._asked, self._options, self._output = engine, asked, options, output
        self._cast, self._with_words = cast, with_words
        self._fingerprints = Fingerprints(engine, asked)
        self._recipes: dict[str, Recipe] = {}
        self._numbers = count(1)
        self.omitted: list[Omitted] = []

    def book(self, book: Book, chosen: Sequence[int]) -> list[Track]:
        """`chosen` holds chapters' numbers. Takes are numbered through the whole book."""
        own, sections = self._stated_language(book), dict[int, Section]()
        for number, (title, text) in enumerate(book.chapters[: max(chosen)], 1):
            if (lines := self._lines(text, own, CHAPTER_PAUSE_S)) and number in chosen:
                sections[number] = Section(title, lines)
        if not any(line.text for section in sections.values() for line in section.lines):
            raise InputError(f"{book.title} has nothing to say")
        if not self._output.is_folder:
            return [self._only_track(list(sections.values()))]
        digits, tracks = max(2, len(str(len(book.chapters)))), []
        for number, section in sections.items():
            path, format = self._output.file_for(f"{number:0{digits}} {section.title}")
            tags = {"title": section.title, "track": str(number)}
            tracks.append(Track(path, format, [section], tags))
        return tracks

    def prompts(self, prompts: Sequence[Prompt]) -> list[Track]:
        """A file for each, or all in one file if the output is not a folder."""
        tracks, sections, places = [], [], dict[str, str]()
        named = [*(one.get("voice") for one in (self._options, *(p.options for p in prompts)))]
        recordings = {
            Path(str(voice)).resolve() for voice in (*named, *self._cast.values()) if voice
        }
        joined = not self._output.is_folder
        for prompt in prompts:
            try:
                path, format = self._output.file_for(prompt.name) if not joined else self._file()
                if not joined and (other := places.get(path.name.casefold())):
                    raise InputError(f"{path.name} is also the file of {other}; rename one")
                if path.resolve() in recordings:
                    raise InputError(f"{path} is a voice being cloned; choose another output")
                lines = self._lines(prompt.text, prompt.options, PAUSES_S["paragraph"] * joined)
            except InputError as error:
                raise InputError(f"{prompt.place}: {error}") from None
            places[path.name.casefold()] = prompt.place
            if not lines:
                _log.warning("%s has nothing to say, so %s is silent", prompt.place, prompt.name)
                lines = [Line("", None, SHORT_SILENCE.pause_s or 0)]
            sections.append(Section(prompt.name if joined else prompt.place, lines))
            tracks.append(Track(path, format, sections[-1:]))
        return [self._only_track(sections)] if joined else tracks

    def cues(self, cues: Sequence[Cue]) -> list[Track]:
        sections = []
        for cue in cues:
            speaker = script.role_key(cue.speaker)
            own: Options = {"voice": self._cast[speaker]} if speaker in self._cast else {}
            lines = self._lines(cue.text, own, 0)
            sections.append(Section(f"cue {cue.number}", lines, (cue.start_s, cue.end_s)))
        return [self._only_track(sections)]

    def _file(self) -> tuple[Path, str]:
        assert self._output.format
        return self._output.path, self._output.format

    def _only_track(self, sections: Sequence[Section]) -> Track:
        return Track(*self._file(), sections)

    def _lines(self, text: str, own: Options, closing_pause_s: float) -> list[Line]:
        reading, lines = self._recipe(own).reading, list[Line]()
        written_pause_s = None
        for passage, speaker in script.passages(text, self._cast, reading.normalize):
            for unit in split_units(passage, reading, self.omitted, self._with_words):
                voice = self._tagged(unit.voice) if unit.voice else self._cast.get(speaker or "")
                recipe = self._recipe(own | _UNLABELLED | {"voice": voice} if voice else own)
                written_pause_s = unit.pause_s
                pause_s = (
                    PAUSES_S[unit.ending] / recipe.speed if unit.pause_s is None else unit.pause_s
                )
                number = next(self._numbers) if unit.text else 0
                closes = unit.ending == "paragraph" or unit.pause_s is not None
                lines.append(Line(unit.text, recipe, pause_s, number, closes, unit.words))
        if lines:
            lines[-1] = lines[-1]._replace(pause_s=max(written_pause_s or 0, closing_pause_s))
        return lines

    def _tagged(self, name: str) -> str:
        """Anyone may have written a book, so a tag in it cannot name a file."""
        if voice := self._cast.get(script.role_key(name)):
            return voice
        if name.casefold() in map(str.casefold, self._engine.voices) or voices.find(name):
            return name
        raise InputError(
            f"a voice tag names {name!r:.80}, which is neither a preset of {self._engine.name} nor "
            f"a stored voice; give it one with --cast NAME=VOICE"
        )

    def _recipe(self, own: Options) -> Recipe:
        if (key := repr(own)) not in self._recipes:
            options = self._options | (_UNLABELLED if "voice" in own else {}) | own
            self._recipes[key] = Recipe(self._engine, self._asked, self._fingerprints, options)
        return self._recipes[key]

    def _stated_language(self, book: Book) -> Options:
        spoken = self._engine.languages
        if (code := stated_language(book)) and not self._options.get("language"):
            if not spoken or code in spoken:
                return {"language": code}
            name = language_name(code)
            _log.warning("the book is in %s, which %s does not speak", name, self._engine.name)
        return {}


def stated_language(book: Book) -> str | None:
    """Templates state English whatever the text is, so only another language is believed."""
    with suppress(InputError):
        if (code := language_code(book.facts.get("lang", ""))) != "en":
            return code
    return None


def tags_for(facts: Mapping[str, str], is_book: bool) -> dict[str, str]:
    """A book's facts under FFmpeg's names for them."""
    facts = {**({"genre": "Audiobook", "kind": "audiobook"} if is_book else {}), **facts}
    sources = {
        **{name: name for name in ("title", "genre", "date", "publisher", "copyright")},
        **dict.fromkeys(("description", "comment"), "description"),
        **dict.fromkeys(("artist", "album_artist"), "author"),
        **dict.fromkeys(("series", "grouping"), "series"),
        "series-part": "series-part",
        "album": "title",
        "composer": "narrator",  # Where audiobook players look for the narrator.
    }
    tags = {tag: facts.get(fact, "") for tag, fact in sources.items()}
    tags["media_type"] = MEDIA_KINDS.get(facts.get("kind", ""), "")
    return {tag: value for tag, value in tags.items() if value}


def first_minute(tracks: Sequence[Track]) -> Iterator[Track]:
    """Whole takes, so that the full run can reuse them."""
    seconds = 0.0
    for track in tracks:
        sections = []
        for section in track.sections:
            lines = []
            for line in section.lines:
                if seconds < PREVIEW_S:
                    lines.append(line)
                    speed = line.recipe.speed if line.recipe else 1
                    seconds += speaking_seconds(line.text) / speed + line.pause_s
            sections += [section._replace(lines=lines)] if lines else []
        if sections:
            yield replace(track, sections=sections)
