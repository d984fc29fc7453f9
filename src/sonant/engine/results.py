"""What a caller gets back."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sonant.arrays import Floats
from sonant.audio.encoding import encode, write_audio
from sonant.audio.subtitles import TimedWord
from sonant.engine.core.messages import STAGES
from sonant.text import Omission

# Reasons for ending that the front end gives, beside the core's and the families'.
SHORT = "short"
EMPTY = "empty"
CANCELLED = "cancelled"


@dataclass(frozen=True)
class ModelInfo:
    """What a loaded model is and can do. `languages` is empty if they are not known."""

    name: str
    sample_rate: int
    frame_s: float
    voices: Sequence[str]
    default_voice: str | None
    languages: Sequence[str]
    clones: bool
    takes_instruction: bool
    listens: bool
    calls_tools: bool
    device: str
    hardware: str
    precision: str
    max_requests: int


@dataclass(frozen=True)
class PieceStats:
    """A text is spoken in pieces of a few sentences.

    `reason` says why the piece ended. `retried` holds the reasons of any attempts that were
    thrown away, and `doubtful` says that the one that was kept may not match the text either.
    """

    text: str
    reason: str
    doubtful: bool
    retried: Sequence[str]
    seed: int
    frames: int
    start_s: float
    end_s: float
    cap: int = 0  # the most frames that it was allowed
    loop_boosts: int = 0  # how often Maya 2's loop guard began to favour an end


@dataclass(frozen=True)
class Stats:
    """`rtf` is `wall_s / audio_s`. `stages` holds this request's share of the device's seconds, and
    `omitted` the spans of its text that were left out on purpose."""

    reason: str
    frames: int
    audio_s: float
    wall_s: float
    rtf: float
    first_audio_s: float
    seed: int
    stages: Mapping[str, float]
    pieces: Sequence[PieceStats]
    omitted: Sequence[Omission] = ()
    tokens: int = 0  # of text, that a reply drew


class Meter:
    """Adds up a request's time and frames, for its `Stats`."""

    def __init__(self, seed: int, sample_rate: int) -> None:
        self.seed, self._sample_rate, self._began = seed, sample_rate, time.monotonic()
        self.frames, self.tokens, self._seconds = 0, 0, [0.0] * len(STAGES)
        self.first_audio_at: float | None = None

    def add_seconds(self, seconds: Iterable[float]) -> None:
        self._seconds = [a + b for a, b in zip(self._seconds, seconds, strict=True)]

    def stats(
        self,
        reason: str,
        samples: int,
        pieces: Sequence[PieceStats] = (),
        omitted: Sequence[Omission] = (),
    ) -> Stats:
        now, audio_s = time.monotonic(), samples / self._sample_rate
        wall_s, first_audio_s = now - self._began, (self.first_audio_at or now) - self._began
        rtf = wall_s / audio_s if audio_s else 0.0
        times = audio_s, wall_s, rtf, first_audio_s
        stages = dict(zip(STAGES, self._seconds, strict=True))
        return Stats(reason, self.frames, *times, self.seed, stages, pieces, omitted, self.tokens)


@dataclass(frozen=True, eq=False)
class Speech:
    """Mono float32 audio. `words` is filled if the request had `word_timings`."""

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
