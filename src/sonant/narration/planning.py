"""Turns a book or a list of prompts into tracks."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sonant.engine.api import Engine
from sonant.engine.frontend.audio import PAUSES_S
from sonant.engine.frontend.prepare import SHORT_SILENCE
from sonant.engine.request import Options
from sonant.errors import InputError
from sonant.narration.books.structure import Book
from sonant.narration.outputs import Output
from sonant.narration.prompts import Prompt
from sonant.narration.recipes import Recipe, model_digests
from sonant.narration.tracks import Line, Section, Track
from sonant.narration.units import split_units
from sonant.text import language_code, language_name

_CHAPTER_PAUSE_S = 2.0
_log = logging.getLogger("sonant")


class Planner:
    def __init__(self, engine: Engine, model: str | None, options: Options, output: Output) -> None:
        self._engine, self._options, self._output = engine, options, output
        self._digests = model_digests(engine, model)
        self._recipes: dict[str, Recipe] = {}

    def book(self, book: Book) -> list[Track]:
        recipe, output = self._recipe(self._stated_language(book)), self._output
        sections = [
            Section(chapter.title, lines)
            for chapter in book.chapters
            if (lines := _lines(chapter.text, recipe, _CHAPTER_PAUSE_S))
        ]
        if not any(line.text for section in sections for line in section.lines):
            raise InputError(f"{book.title} has nothing to say")
        tags = {"title": book.title, "album": book.title, "genre": "Audiobook"}
        tags |= {"artist": book.author} if book.author else {}
        if not output.is_folder:
            assert output.format
            return [Track(output.path, output.format, recipe, sections, tags)]
        digits, tracks = max(2, len(str(len(sections)))), []
        for number, section in enumerate(sections, 1):
            path, format = output.file_for(f"{number:0{digits}} {section.title}")
            own = {"title": section.title, "track": str(number)}
            tracks.append(Track(path, format, recipe, [section], tags | own))
        return tracks

    def prompts(self, prompts: Sequence[Prompt]) -> list[Track]:
        tracks, places = [], dict[str, str]()
        recordings = {
            Path(voice).resolve()
            for options in (self._options, *(prompt.options for prompt in prompts))
            if isinstance(voice := options.get("voice"), str | Path)
        }
        for prompt in prompts:
            try:
                path, format = self._output.file_for(prompt.name)
                if other := places.get(path.name.casefold()):
                    raise InputError(f"{path.name} is also the file of {other}; rename one")
                if path.resolve() in recordings:
                    raise InputError(f"{path} is a voice being cloned; choose another output")
                recipe = self._recipe(prompt.options)
            except InputError as error:
                raise InputError(f"{prompt.place}: {error}") from None
            places[path.name.casefold()] = prompt.place
            if not (lines := _lines(prompt.text, recipe, 0)):
                _log.warning("%s has nothing to say, so %s is silent", prompt.place, path.name)
                lines = [Line("", b"", SHORT_SILENCE.pause_s or 0)]
            tracks.append(Track(path, format, recipe, [Section(prompt.place, lines)]))
        return tracks

    def _recipe(self, own: Options) -> Recipe:
        if (key := repr(own)) not in self._recipes:
            options = self._options.copy()
            if "voice" in own:  # These describe the command's voice, not this one.
                options["ref_text"] = options["ref_language"] = None
            self._recipes[key] = Recipe(self._engine, self._digests, options | own)
        return self._recipes[key]

    def _stated_language(self, book: Book) -> Options:
        """Templates state English whatever the text is, so only another language is believed."""
        spoken = self._engine.languages
        with suppress(InputError):
            code = language_code(book.language)
            if code != "en" and not self._options.get("language"):
                if not spoken or code in spoken:
                    return {"language": code}
                name = language_name(code)
                _log.warning("the book is in %s, which %s does not speak", name, self._engine.name)
        return {}


def _lines(text: str, recipe: Recipe, closing_pause_s: float) -> list[Line]:
    lines, units = [], list(split_units(text, recipe.reading))
    for count, (spoken, ending, pause_s) in enumerate(units, 1):
        if count == len(units):
            pause_s = max(pause_s or 0, closing_pause_s)
        elif pause_s is None:
            pause_s = PAUSES_S[ending] / recipe.speed
        lines.append(Line(spoken, recipe.key(spoken), pause_s))
    return lines
