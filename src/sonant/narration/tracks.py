"""A track is one audio file to make: what it says, and where each take lies in it."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sonant.arrays import Floats
from sonant.audio.stretch import Stretcher
from sonant.narration.recipes import Recipe
from sonant.narration.takes import Take, Takes
from sonant.narration.units import Written

_TOLERANCE_S = 0.05  # Less than this is no overrun.


class Line(NamedTuple):
    """A unit's text, how to say it, and the least quiet after it. A pause has no text."""

    text: str
    recipe: Recipe | None
    pause_s: float
    number: int = 0
    ends_paragraph: bool = True
    words: Written | None = None

    @property
    def key(self) -> bytes:
        """That of its first take, which also stands for the line when it has been redone."""
        assert self.recipe
        return self.recipe.key(self.text)


class Section(NamedTuple):
    """A chapter, a prompt, or a cue with the `span` of seconds that it should fill."""

    title: str
    lines: Sequence[Line]
    span: tuple[float, float] | None = None


@dataclass(frozen=True)
class Track:
    path: Path
    format: str
    sections: Sequence[Section]
    tags: Mapping[str, str] = field(default_factory=dict)

    def spoken_lines(self) -> Iterator[Line]:
        return (line for section in self.sections for line in section.lines if line.text)


class Placed(NamedTuple):
    """A take in its track. Its first `samples` are used, at `speed`."""

    line: Line
    take: Take
    section: str
    start: int
    samples: int
    speed: float


@dataclass(frozen=True)
class Overrun:
    """A cue whose speech goes past its end, or starts late because the one before did."""

    cue: str
    start_s: float
    late_s: float
    over_s: float
    text: str


class Timeline:
    """A track whose takes are all made. `made` holds them by their lines' keys."""

    def __init__(
        self, track: Track, made: Mapping[bytes, Take], rate: int, max_speedup: float
    ) -> None:
        self.rate, self._made = rate, made
        self.placed: list[Placed] = []
        self.overruns: list[Overrun] = []
        self.samples, chapters = 0, []
        for section in track.sections:
            start = self.samples
            if section.span:
                self._place_cue(section, *section.span, max_speedup)
            else:
                self._place(section, speed=1, is_trimmed=False)
                chapters.append((section.title, start / rate, self.samples / rate))
        ends = (round(section.span[1] * rate) for section in track.sections if section.span)
        self.samples = max([self.samples, *ends])
        self.chapters = chapters if len(chapters) > 1 else []

    @property
    def seconds(self) -> float:
        return self.samples / self.rate

    def _place(self, section: Section, speed: float, is_trimmed: bool) -> None:
        for line in section.lines:
            quiet = 0
            if line.text:
                take = self._made[line.key]
                used = take.samples - take.quiet * is_trimmed
                self.placed.append(Placed(line, take, section.title, self.samples, used, speed))
                self.samples += round(used / speed)
                quiet = 0 if is_trimmed else take.quiet
            self.samples += max(round(line.pause_s * self.rate / speed) - quiet, 0)

    def _place_cue(self, cue: Section, start_s: float, end_s: float, max_speedup: float) -> None:
        takes = [self._made[line.key] for line in cue.lines if line.text]
        needed_s = sum(take.samples - take.quiet for take in takes) / self.rate
        needed_s += sum(line.pause_s for line in cue.lines)
        self.samples = max(self.samples, round(start_s * self.rate))
        late_s, room_s = self.seconds - start_s, max(end_s - self.seconds, _TOLERANCE_S)
        self._place(cue, min(max(needed_s / room_s, 1), max_speedup), is_trimmed=True)
        over_s = max(self.seconds - end_s, 0)
        if takes and max(late_s, over_s) > _TOLERANCE_S:
            text = " ".join(line.text for line in cue.lines)
            self.overruns.append(Overrun(cue.title, start_s, max(late_s, 0), over_s, text))

    def digest(self) -> str:
        parts = [(one.take.key, one.start, one.samples, one.speed) for one in self.placed]
        return hashlib.sha256(repr((parts, self.samples, self.chapters)).encode()).hexdigest()

    def audio(self, takes: Takes) -> Iterator[Floats]:
        """Each take as one chunk, and the silence between them."""
        done = 0
        for placed in self.placed:
            yield from self._silence(placed.start - done)
            audio = takes.audio(placed.take.key)[: placed.samples]
            if placed.speed != 1:
                stretcher = Stretcher(placed.speed, self.rate)
                audio = np.concatenate([stretcher.process(audio), stretcher.finish()])
            yield audio
            done = placed.start + len(audio)
        yield from self._silence(self.samples - done)

    def _silence(self, samples: int) -> Iterator[Floats]:
        for start in range(0, samples, step := 10 * self.rate):
            yield np.zeros(min(step, samples - start), np.float32)
