"""What a caller gets back."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sonant.arrays import Floats
from sonant.audio.encoding import encode, write_audio
from sonant.audio.subtitles import TimedWord


@dataclass(frozen=True)
class PieceStats:
    """A text is spoken in pieces of a few sentences.

    `reason` says why the piece ended. `retried` holds the reasons of any takes that were thrown
    away, and `doubtful` says that the take that was kept may not match the text either.
    """

    text: str
    reason: str
    doubtful: bool
    retried: Sequence[str]
    seed: int
    frames: int
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Stats:
    """`rtf` is `wall_s / audio_s`. `stages` holds this request's share of the device's seconds."""

    reason: str
    frames: int
    audio_s: float
    wall_s: float
    rtf: float
    first_audio_s: float
    seed: int
    stages: Mapping[str, float]
    pieces: Sequence[PieceStats]


@dataclass(frozen=True, eq=False)
class Speech:
    """Mono float32 audio. `words` holds estimated times, if the request had `word_timings`."""

    audio: Floats = field(repr=False)
    sample_rate: int
    stats: Stats
    words: Sequence[TimedWord] = field(default=(), repr=False)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        sample_rate: int | None = None,
    ) -> None:
        """The format follows the suffix. An existing file is replaced only by a complete one."""
        write_audio(path, [self.audio], self.sample_rate, format, sample_rate)

    def encode(self, format: str = "wav", *, sample_rate: int | None = None) -> bytes:
        return encode(self.audio, self.sample_rate, format, sample_rate)
