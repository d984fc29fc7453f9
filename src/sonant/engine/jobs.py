"""The scheduler's units of work. Once submitted, only its thread changes them."""

import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from sonant.arrays import Array, Floats
from sonant.engine import guards
from sonant.engine.joins import RawEdges, SmoothEdges
from sonant.models.base import Segment, Take
from sonant.text import Piece

STAGES = ("prefill", "backbone", "head", "codec")

# A listener starts playing this long after its first chunk.
_PLAYBACK_DELAY_S = 0.16
# A newcomer goes before any stream with more audio in hand than this, and in the end before all.
_NEWCOMER_SLACK_S = 0.12
_NEWCOMER_PATIENCE_S = 2.0
# A stream that cannot keep up gains nothing by starving the others.
_LATE_SLACK_S = 0.15
_RECOVERED_SLACK_S = 0.5
_BULK_SLACK_S = 1.0


@dataclass(eq=False, slots=True)
class Lane:
    """Jobs that run one after another, for one listener or for nobody (`bulk`).

    `deliver` gets each chunk of audio, and then the job itself once it is over. In bulk, the
    chunks stay on the job.
    """

    deliver: Callable[["Floats | Job"], None]
    bulk: bool
    samples_per_s: float
    frames_left: int | None = None
    jobs: deque["Job"] = field(default_factory=deque)
    cancelled: bool = False
    started: bool = False
    waiting_since: float = 0.0
    runs_dry_at: float | None = None
    late: bool = False

    def wake(self, now: float) -> None:
        """Work arrives after a lull, which was the caller's doing and is no underrun."""
        self.waiting_since = now
        if self.runs_dry_at is not None and self.runs_dry_at < now:
            self.runs_dry_at = None

    def deadline(self, now: float) -> float:
        if self.bulk:
            return now + _BULK_SLACK_S
        if self.runs_dry_at is None:
            return min(now + _NEWCOMER_SLACK_S, self.waiting_since + _NEWCOMER_PATIENCE_S)
        return max(self.runs_dry_at, now + _LATE_SLACK_S) if self.late else self.runs_dry_at

    def play(self, audio: Floats, now: float) -> None:
        if self.runs_dry_at is None:
            self.runs_dry_at = now + _PLAYBACK_DELAY_S
        slack = self.runs_dry_at - now
        self.late = slack < (_RECOVERED_SLACK_S if self.late else 0)
        self.runs_dry_at = now + max(slack, 0) + len(audio) / self.samples_per_s
        self.deliver(audio)


class Context:
    """A slot, and the part of its prompt that is still to run."""

    def __init__(self, slot: int, segments: Sequence[Segment], parent: "Context | None") -> None:
        self.slot = slot
        self.segments = deque(segment for segment in segments if segment.steps)
        self.done = 0  # steps of the first segment
        self.position: int = parent.position if parent else 0
        self.codec_position: int = parent.codec_position if parent else 0


@dataclass(frozen=True)
class Part:
    """A piece in its place."""

    piece: Piece
    index: int
    last: bool
    attempt: int = 0


@dataclass(eq=False, slots=True)
class Job:
    """One take, or with none, only a pause.

    `write` gets any text as it is made. With `keep`, a job that ends well leaves its context as
    the prefix with that key.
    """

    lane: Lane
    take: Take | None
    edges: RawEdges | SmoothEdges
    part: Part
    pause_after: bool
    watch_loops: bool = False
    write: Callable[[str], None] | None = None
    keep: Hashable | None = None

    context: Context | None = None
    launched: int = 0  # steps
    received: int = 0  # likewise
    frames: list[Array] = field(default_factory=list)
    decoding: int = 0  # frames sent to the codec
    chunks: int = 0  # that held sound
    audio: list[Floats] = field(default_factory=list)
    tail: Floats | None = None
    samples: int = 0
    first_audio_at: float | None = None
    seconds: list[float] = field(default_factory=lambda: [0.0] * len(STAGES))
    over: bool = False
    reason: str = guards.EMPTY
    error: Exception | None = None

    def accept(self, take: Take, index: int, frame: Array, signals: Array | None) -> None:
        self.received = index + 1
        if (text := take.observe(index, frame, signals)) is not None:
            self.lane.wake(time.monotonic())  # Nobody runs dry while waiting for text.
            if text and self.write:
                self.write(text)
        elif index < take.limit:
            self.frames.append(frame)
            if self.watch_loops and not len(self.frames) % guards.LOOP_CHECK_EVERY:
                self._stop_if_looping(take)
        if self.received >= take.limit:
            take.stop(len(self.frames), take.reason)  # What is left to do is counted in frames.

    def _stop_if_looping(self, take: Take) -> None:
        count = len(self.frames)
        if count < take.limit and (found := guards.LOOPS.find(self.frames)):
            take.stop(count, "stall" if found == "stall" else "loop")

    def hear(self, audio: Floats, loud: bytes, tail: Floats | None, now: float) -> None:
        """Raw audio is realigned if it lags. Smooth edges trim and fade both ends anyway."""
        opening, audio = not self.edges.frames, self.edges.process(audio, loud)
        if tail is not None and isinstance(self.edges, RawEdges):
            audio, self.tail = audio[len(tail) * opening :], tail
        self.emit(audio, now)

    def finish(self, *, pause: bool) -> None:
        if self.tail is not None:
            self.emit(self.tail, time.monotonic())
        self.emit(self.edges.finish(pause=pause), time.monotonic())

    def emit(self, audio: Floats, now: float) -> None:
        if not len(audio):
            return
        self.chunks += 1
        self.samples += len(audio)
        self.first_audio_at = self.first_audio_at or now
        if self.lane.bulk:
            self.audio.append(audio)
        else:
            self.lane.play(audio, now)
