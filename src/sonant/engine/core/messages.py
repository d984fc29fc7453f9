"""What a front end and the core say to each other. All of it can be pickled."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

from sonant.arrays import Array, Floats
from sonant.models.base import Sequence

STAGES = ("prefill", "backbone", "head", "codec")
# The core's own reasons for ending a sequence, beside the families'.
MAX_FRAMES = "max_frames"
SILENCE = "silence"
NON_FINITE = "non_finite"

# A listener starts playing this long after its first chunk.
PLAYBACK_DELAY_S = 0.16


class Submission(NamedTuple):
    """The sequences of one output stream run one after another, and a cancel closes it."""

    stream: int
    sequence: Sequence
    speed: float | None = None  # at which it is played, or None if nobody is listening
    pause_s: float = 0.0  # that the listener hears after it
    max_frames: int | None = None  # for the whole stream
    guarded: bool = False  # against loops and endless silence
    report_steps: bool = False
    keep: Hashable | None = None  # If it ends well, its slot becomes the prefix with this key.


class Audio(NamedTuple):
    """One codec batch. Each row of `chunks` is a stream, its first frame here and its count."""

    chunks: list[tuple[int, int, int]]
    pcm: Floats  # [frames, samples]
    power: Floats  # [frames, blocks]
    scores: Floats | None  # [frames, text positions]
    tails: Floats | None  # [chunks, samples]


class Step(NamedTuple):
    """What a head gave, for a sequence that asked to `report_steps`."""

    stream: int
    head: str
    output: Array


class Finished(NamedTuple):
    """`seconds` is the sequence's share of each stage, and `position` the length of its context."""

    stream: int
    reason: str
    frames: int = 0
    seconds: tuple[float, ...] = (0.0,) * len(STAGES)
    position: int = 0
    peak_power: float = 0.0
    loop_boosts: int = 0


class Failed(NamedTuple):
    """Ends a stream, with all that it had queued. With no `stream`, the core itself has gone."""

    stream: int | None
    error: Exception


Message = Audio | Step | Finished | Failed
Deliver = Callable[[Message], None]


class Connection(Protocol):
    """A front end's line to one model in the core. It is safe from any thread."""

    def submit(self, submission: Submission) -> None: ...

    def cancel(self, stream: int) -> None: ...

    def encode(self, stream: int | None, *arguments: Any) -> dict[str, Array]:
        """Waits for an `Encode`. Calls with the same `stream` continue one another."""

    def end_encoding(self, stream: int) -> None: ...

    def close(self) -> None: ...
