"""Speaks the takes that are missing, and writes each track once it has them all."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from sonant.arrays import Floats
from sonant.audio.encoding import write_audio
from sonant.audio.loudness import level
from sonant.engine.api import Engine
from sonant.engine.results import Speech
from sonant.errors import GenerationError, SonantError
from sonant.narration.progress import Progress
from sonant.narration.takes import Take, Takes
from sonant.narration.tracks import Doubt, Line, Timeline, Track
from sonant.storage import remove_partials
from sonant.text import speaking_seconds

LUFS = -20.0

_MOST_FAILURES = 20
_log = logging.getLogger("sonant")


@dataclass
class Report:
    """`spoken` counts the takes made in this run, and `reused` those kept from an earlier one."""

    files: list[str] = field(default_factory=list)
    audio_s: float = 0.0
    spoken: int = 0
    reused: int = 0
    doubtful: list[Doubt] = field(default_factory=list)


class Narrator:
    def __init__(
        self, engine: Engine, takes: Takes, sample_rate: int | None, progress: Progress
    ) -> None:
        self._engine, self._takes, self._progress = engine, takes, progress
        self._rate, self._output_rate = engine.sample_rate, sample_rate
        self._made: dict[bytes, Take] = {}
        self._failures: list[str] = []
        self._report = Report()

    def narrate(self, tracks: Sequence[Track]) -> Report:
        """A take that fails holds back only its own track, and is reported at the end."""
        remove_partials([track.path for track in tracks])
        work = self._missing(tracks)
        requests = (track.recipe.request(line.text) for track, lines in work for line in lines)
        with closing(self._engine.generate_each(requests)) as results:
            for track, lines in work:
                for line in lines:
                    self._keep(line, next(results))
                if all(line.key in self._made for line in track.spoken_lines()):
                    self._write(track, alone=len(tracks) == 1)
        if self._failures:
            raise self._failed()
        self._takes.keep_only(self._made)
        return self._report

    def _missing(self, tracks: Sequence[Track]) -> list[tuple[Track, list[Line]]]:
        """Each track with the lines to speak for it. A repeated text is spoken once."""
        work, seen, done_s, total_s = [], set(), 0.0, 0.0
        for track in tracks:
            work.append((track, lines := list[Line]()))
            for line in track.spoken_lines():
                if line.key in seen:
                    continue
                seen.add(line.key)
                total_s += (seconds := speaking_seconds(line.text))
                if take := self._stored(track, line):
                    self._made[line.key] = take
                    done_s += seconds
                else:
                    lines.append(line)
        self._report.reused = len(self._made)
        if not self._made and len(self._takes):
            _log.warning("starting afresh: the text, model, voice or settings have changed")
        self._progress.begin("Speaking", total_s, done_s)
        return work

    def _stored(self, track: Track, line: Line) -> Take | None:
        found = self._takes.find(line.key)
        return found or self._takes.adopt(line.key, track.recipe.former_keys(line.text))

    def _keep(self, line: Line, result: Speech | SonantError) -> None:
        self._progress.advance(speaking_seconds(line.text))
        if isinstance(result, SonantError):
            self._failures.append(f"{line.text!r:.80}: {result}")
            if len(self._failures) == _MOST_FAILURES:
                raise self._failed()
            return
        pieces = result.stats.pieces
        sound = round(pieces[-1].end_s * self._rate) if pieces else 0
        doubt = next((piece.reason for piece in pieces if piece.doubtful), None)
        audio = level(result.audio, self._rate, LUFS)
        self._made[line.key] = self._takes.add(line.key, audio, max(len(audio) - sound, 0), doubt)
        self._report.spoken += 1

    def _write(self, track: Track, alone: bool) -> None:
        timeline = Timeline(track, self._made, self._rate)
        contents = f"{timeline.digest()} {track.format} {self._output_rate}"
        if not self._takes.is_written(track.path, contents):
            audio = timeline.audio(self._takes)
            if alone:  # Encoding a whole book takes minutes.
                self._progress.begin("Writing", timeline.seconds)
                audio = self._counted(audio)
            write_audio(
                track.path, audio, self._rate, track.format, self._output_rate, timeline.tags
            )
            self._takes.note_written(track.path, contents)
        self._report.files.append(str(track.path))
        self._report.audio_s += timeline.seconds
        self._report.doubtful += timeline.doubts

    def _counted(self, audio: Iterator[Floats]) -> Iterator[Floats]:
        for chunk in audio:
            yield chunk
            self._progress.advance(len(chunk) / self._rate)

    def _failed(self) -> GenerationError:
        heading = "these could not be spoken; the other takes are kept for the next run"
        return GenerationError("\n  ".join([heading, *self._failures]))
