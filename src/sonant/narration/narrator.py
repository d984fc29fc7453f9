"""Speaks the takes that are missing, and writes each track once it has them all."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sonant.arrays import Floats
from sonant.audio.encoding import write_audio
from sonant.audio.formats import Tags
from sonant.audio.loudness import level
from sonant.engine.api import Engine
from sonant.engine.request import Request
from sonant.engine.results import Speech
from sonant.errors import GenerationError, InputError, SonantError
from sonant.narration import acx
from sonant.narration.captions import word_times, write_subtitles
from sonant.narration.choices import Moment
from sonant.narration.progress import Progress, clock
from sonant.narration.takes import Take, Takes
from sonant.narration.tracks import Line, Overrun, Timeline, Track
from sonant.storage import remove_partials
from sonant.text import speaking_seconds

LUFS = -20.0
MAX_SPEEDUP = 1.3

_MOST_FAILURES = 20
_log = logging.getLogger("sonant")


@dataclass(frozen=True)
class Finish:
    """How takes become files. `subtitles` is a file for all tracks, or a suffix for one each."""

    sample_rate: int | None = None
    kbps: int | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    cover: bytes = b""
    for_acx: bool = False
    max_speedup: float = MAX_SPEEDUP
    subtitles: Path | str | None = None


@dataclass(frozen=True)
class Listed:
    """A take where it is heard. A `reason` says why it may not match its text."""

    take: int
    file: str
    section: str
    start_s: float
    reason: str | None
    text: str


@dataclass
class Report:
    """Of the takes, `spoken` were made in this run, `reused` earlier, and `unused` not needed."""

    files: list[str] = field(default_factory=list)
    subtitles: list[str] = field(default_factory=list)
    audio_s: float = 0.0
    spoken: int = 0
    reused: int = 0
    unused: int = 0
    takes: list[Listed] = field(default_factory=list)
    overruns: list[Overrun] = field(default_factory=list)

    @property
    def doubtful(self) -> list[Listed]:
        return [take for take in self.takes if take.reason]


class Narrator:
    def __init__(self, engine: Engine, takes: Takes, finish: Finish, progress: Progress) -> None:
        self._engine, self._takes, self._finish, self._progress = engine, takes, finish, progress
        self._rate = engine.sample_rate
        self._redos = takes.redos()
        self._made: dict[bytes, Take] = {}  # by their lines' keys
        self._failures: list[str] = []
        self._report = Report()

    def redo(self, tracks: Sequence[Track], choices: Sequence[int | Moment]) -> None:
        """Gives these takes new seeds, for this run and all later ones."""
        lines = [self._find(tracks, choice) for choice in choices]
        for key, line in {line.key: line for line in lines}.items():
            self._redos[key] = self._redos.get(key, 0) + 1
            self._takes.note_redo(key, self._redos[key])
            _log.warning("redoing take %d: %s", line.number, line.text)
        self._made.clear()

    def _find(self, tracks: Sequence[Track], choice: int | Moment) -> Line:
        if isinstance(choice, int):
            lines = (line for track in tracks for line in track.spoken_lines())
            if found := next((line for line in lines if line.number == choice), None):
                return found
            raise InputError(f"there is no take {choice} here; --list-takes shows the numbers")
        track = _track_named(tracks, choice.file)
        if not all(map(self._load, track.spoken_lines())):
            raise InputError(
                f"{track.path.name} has not been made from this text with these options, so its "
                "times are unknown; run the command without --redo first"
            )
        timeline = self._timeline(track)
        if choice.seconds > timeline.seconds or not timeline.placed:
            raise InputError(f"{track.path.name} is only {clock(timeline.seconds)} long")
        # Times are shown in whole seconds, so a take owns the whole second in which it starts.
        slack_s = 0.999 * (choice.seconds % 1 == 0)
        started = [p for p in timeline.placed if p.start <= (choice.seconds + slack_s) * self._rate]
        return (started or timeline.placed[:1])[-1].line

    def narrate(self, tracks: Sequence[Track], prune: bool = False) -> Report:
        """A take that fails holds back only its own track, and is reported at the end."""
        remove_partials([track.path for track in tracks])
        work = self._missing(tracks)
        requests = (self._request(line) for _, lines in work for line in lines)
        with closing(self._engine.generate_each(requests)) as results:
            for track, lines in work:
                for line in lines:
                    self._keep(line, next(results))
                if all(line.key in self._made for line in track.spoken_lines()):
                    self._write(track, alone=len(tracks) == 1)
        if self._failures:
            raise self._failed()
        self._write_subtitles(tracks)
        if prune:
            self._takes.keep_only({take.key for take in self._made.values()})
        self._report.unused = len(self._takes) - len(self._made)
        return self._report

    def _missing(self, tracks: Sequence[Track]) -> list[tuple[Track, list[Line]]]:
        """Each track with the lines to speak for it. A repeated text is spoken once."""
        work, seen, done_s, total_s = [], set(), 0.0, 0.0
        has_takes = len(self._takes) > 0
        for track in tracks:
            work.append((track, lines := list[Line]()))
            for line in track.spoken_lines():
                if line.key in seen:
                    continue
                seen.add(line.key)
                total_s += (seconds := speaking_seconds(line.text))
                if has_takes and self._load(line):
                    done_s += seconds
                else:
                    lines.append(line)
        self._report.reused = len(self._made)
        if has_takes and not self._made and len(seen) > 1:
            _log.warning("no stored take has this text, model, voice and settings")
        self._progress.begin("Speaking", total_s, done_s)
        return work

    def _load(self, line: Line) -> bool:
        assert line.recipe
        key = line.recipe.key(line.text, redos := self._redos.get(line.key, 0))
        take = self._takes.find(key)
        if not take and not redos:
            take = self._takes.adopt(key, line.recipe.released_keys(line.text))
        if take:
            self._made[line.key] = take
        return take is not None

    def _request(self, line: Line) -> Request:
        assert line.recipe
        return line.recipe.request(line.text, self._redos.get(line.key, 0))

    def _keep(self, line: Line, result: Speech | SonantError) -> None:
        assert line.recipe
        self._progress.advance(speaking_seconds(line.text))
        if isinstance(result, SonantError):
            self._failures.append(f"take {line.number}, {line.text!r:.80}: {result}")
            if len(self._failures) == _MOST_FAILURES:
                raise self._failed()
            return
        pieces = result.stats.pieces
        sound = round(pieces[-1].end_s * self._rate) if pieces else 0
        doubt = next((piece.reason for piece in pieces if piece.doubtful), None)
        audio = level(result.audio, self._rate, LUFS)
        key = line.recipe.key(line.text, self._redos.get(line.key, 0))
        times = word_times(line.text, result.words)
        self._made[line.key] = self._takes.add(key, audio, max(len(audio) - sound, 0), doubt, times)
        self._report.spoken += 1

    def _timeline(self, track: Track) -> Timeline:
        return Timeline(track, self._made, self._rate, self._finish.max_speedup)

    def _write(self, track: Track, alone: bool) -> None:
        timeline, finish = self._timeline(track), self._finish
        tags = Tags({**finish.tags, **track.tags}, timeline.chapters, finish.cover)
        facts = (
            timeline.digest(),
            tags,
            track.format,
            finish.sample_rate,
            finish.kbps,
            finish.for_acx,
        )
        contents = hashlib.sha256(repr(facts).encode()).hexdigest()
        if not self._takes.is_written(track.path, contents):
            read = partial(timeline.audio, self._takes)
            audio = acx.master(read, self._rate, track.path.name) if finish.for_acx else read()
            if alone:  # Encoding a whole book takes minutes.
                self._progress.begin("Writing", timeline.seconds)
                audio = self._counted(audio)
            encoding = track.format, finish.sample_rate, tags, finish.kbps
            write_audio(track.path, audio, self._rate, *encoding)
            self._takes.note_written(track.path, contents)
        self._report.files.append(str(track.path))
        self._report.audio_s += timeline.seconds
        self._report.overruns += timeline.overruns
        self._report.takes += [
            Listed(line.number, str(track.path), section, start / self._rate, take.doubt, line.text)
            for line, take, section, start, _, _ in timeline.placed
        ]

    def _write_subtitles(self, tracks: Sequence[Track]) -> None:
        match self._finish.subtitles:
            case Path() as path:
                files = {path: tracks}
            case str(suffix):
                files = {track.path.with_suffix(suffix): [track] for track in tracks}
            case None:
                return
        for path, own in files.items():
            write_subtitles(path, map(self._timeline, own), self._takes)
            self._report.subtitles.append(str(path))

    def _counted(self, audio: Iterable[Floats]) -> Iterator[Floats]:
        for chunk in audio:
            yield chunk
            self._progress.advance(len(chunk) / self._rate)

    def _failed(self) -> GenerationError:
        heading = "these could not be spoken; the other takes are kept for the next run"
        return GenerationError("\n  ".join([heading, *self._failures]))


def _track_named(tracks: Sequence[Track], name: str | None) -> Track:
    if name is None and len(tracks) == 1:
        return tracks[0]
    for track in tracks if name else ():
        if name in (track.path.name, track.path.stem) or str(name).lstrip("0") == track.tags.get(
            "track"
        ):
            return track
    raise InputError("name one of the files or its chapter before the time, as in --redo 3@12:30")
