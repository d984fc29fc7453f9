"""A track is one audio file to make: what it says, and where each take lies in it."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sonant.arrays import Floats
from sonant.audio.formats import Tags
from sonant.narration.recipes import Recipe
from sonant.narration.takes import Take, Takes


class Line(NamedTuple):
    """A unit's text, the key of its take, and the least quiet after it. A pause has no text."""

    text: str
    key: bytes
    pause_s: float


class Section(NamedTuple):
    """A chapter, or a prompt."""

    title: str
    lines: Sequence[Line]


@dataclass(frozen=True)
class Track:
    path: Path
    format: str
    recipe: Recipe
    sections: Sequence[Section]
    tags: Mapping[str, str] = field(default_factory=dict)

    def spoken_lines(self) -> Iterator[Line]:
        return (line for section in self.sections for line in section.lines if line.text)


@dataclass(frozen=True)
class Doubt:
    """A take that may not match its text."""

    file: str
    section: str
    start_s: float
    reason: str
    text: str


class Timeline:
    """A track whose takes are all made."""

    def __init__(self, track: Track, made: Mapping[bytes, Take], rate: int) -> None:
        self.doubts: list[Doubt] = []
        self._parts: list[tuple[bytes | None, int]] = []  # a take, and the silence after it
        chapters, samples = [], 0
        for title, lines in track.sections:
            start = samples
            for line in lines:
                take = made[line.key] if line.text else Take(0, 0, None)
                if take.doubt:
                    place = str(track.path), title, samples / rate
                    self.doubts.append(Doubt(*place, take.doubt, line.text))
                silence = max(round(line.pause_s * rate) - take.quiet, 0)
                self._parts.append((line.key if line.text else None, silence))
                samples += take.samples + silence
            chapters.append((title, start / rate, samples / rate))
        self.seconds = samples / rate
        self.tags = Tags(track.tags, chapters if len(chapters) > 1 else ())

    def digest(self) -> str:
        return hashlib.sha256(repr((self._parts, self.tags)).encode()).hexdigest()

    def audio(self, takes: Takes) -> Iterator[Floats]:
        for key, silence in self._parts:
            if key:
                yield takes.audio(key)
            yield np.zeros(silence, np.float32)
