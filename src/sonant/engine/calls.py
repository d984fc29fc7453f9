"""Runs batches of jobs on the device, and hands each job its part of the results."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sonant.arrays import Array, end_to_end
from sonant.backends.base import Batch, Pending, Runtime
from sonant.backends.graph import Program
from sonant.backends.ops import Value
from sonant.engine import guards
from sonant.engine.jobs import STAGES, Context, Job
from sonant.engine.joins import survey
from sonant.models.base import Segment, Take

# With two calls queued, the device never waits for the host.
_IN_FLIGHT = 2
_POLL_S = 5e-5
# Long enough for a reader to wake and take the interpreter lock.
_HANDOVER_S = 5e-4
_PREFILL, _BACKBONE, _HEAD, _CODEC = range(len(STAGES))

Running = tuple[Job, Take, Context]


@dataclass(slots=True)
class _Call:
    pending: Pending
    stage: int
    jobs: Sequence[Job]
    launched_at: float
    receive: Callable[[dict[str, Array]], None] | None


class _Queue:
    """Calls that finish in order."""

    def __init__(self) -> None:
        self.calls = deque[_Call]()
        self.free_since = 0.0

    @property
    def full(self) -> bool:
        return sum(call.stage != _BACKBONE for call in self.calls) >= _IN_FLIGHT


class Calls:
    """`conclude` is told of each job that may be complete, and `fail` of each that cannot be."""

    def __init__(
        self,
        runtime: Runtime,
        programs: Mapping[str, Program],
        conclude: Callable[[Job], None],
        fail: Callable[[Job, Exception], None],
    ) -> None:
        self._runtime, self._programs = runtime, programs
        self._conclude, self._fail = conclude, fail
        self.main, self.codec = _Queue(), _Queue()

    @property
    def idle(self) -> bool:
        return not self.main.calls and not self.codec.calls

    @property
    def prefilling(self) -> bool:
        return bool(self.main.calls) and self.main.calls[-1].stage == _PREFILL

    def prefill(self, name: str, work: Sequence[tuple[Job, Context, int]]) -> None:
        """The next steps of each context's first segment."""
        program, contexts = self._programs[name], [context for _, context, _ in work]
        priming = program.stage == "codec"
        inputs = {}
        for key, value in program.inputs.items():
            parts = [part_of(c.segments[0], key, value, c.done, n) for _, c, n in work]
            inputs[key] = end_to_end(parts, value.dtype).reshape(-1, value.channels)
        starts = [c.codec_position if priming else c.position for c in contexts]
        batch = Batch([c.slot for c in contexts], starts, [steps for *_, steps in work])
        self._launch(self.main, name, batch, inputs, _PREFILL, [job for job, *_ in work])
        for _, context, steps in work:
            context.codec_position += steps * priming
            context.position += steps * (not priming)
            context.done += steps
            if context.done == context.segments[0].steps:
                context.segments.popleft()
                context.done = 0

    def frame(self, work: Sequence[Running]) -> None:
        """All share one backbone step, and each head gets the jobs that want it. A job's first
        frame needs no step: its prefill left the hidden state."""
        if stepping := [running for running in work if running[0].launched]:
            self._frame_call("step", stepping, _BACKBONE, None)
            for _, _, context in stepping:
                context.position += 1
        for head in dict.fromkeys(take.head for _, take, _ in work):
            own = [running for running in work if running[1].head == head]
            indices = [job.launched for job, _, _ in own]
            self._frame_call(head, own, _HEAD, partial(self._receive_frames, own, indices))
        for job, _, _ in work:
            job.launched += 1

    def decode(self, work: Sequence[tuple[Running, int]]) -> None:
        frames, slots, starts = list[Array](), [], []
        for (job, _, context), count in work:
            frames += job.frames[job.decoding : job.decoding + count]
            slots.append(context.slot)
            starts.append(context.codec_position)
            job.decoding += count
            context.codec_position += count
        batch = Batch(slots, starts, [count for _, count in work])
        jobs, receive = [running[0] for running, _ in work], partial(self._receive_audio, work)
        self._launch(self.codec, "codec", batch, {"frame": np.array(frames)}, _CODEC, jobs, receive)

    def settle(self) -> bool:
        """Takes in whatever has finished, and says whether anything had."""
        settled = False
        for queue in (self.codec, self.main):
            while queue.calls and queue.calls[0].pending.ready():
                self._take_in(queue)
                settled = True
        return settled

    def wait(self) -> None:
        if self.main.calls and self.codec.calls:
            while not self.settle():
                time.sleep(_POLL_S)
        else:
            self._take_in(self.main if self.main.calls else self.codec)

    def _frame_call(
        self,
        name: str,
        work: Sequence[Running],
        stage: int,
        receive: Callable[[dict[str, Array]], None] | None,
    ) -> None:
        inputs = {key: _fed(work, key, value) for key, value in self._programs[name].inputs.items()}
        slots, starts = [c.slot for _, _, c in work], [c.position for _, _, c in work]
        jobs = [job for job, _, _ in work]
        self._launch(
            self.main, name, Batch(slots, starts, [1] * len(work)), inputs, stage, jobs, receive
        )

    def _launch(
        self,
        queue: _Queue,
        name: str,
        batch: Batch,
        inputs: Mapping[str, Array],
        stage: int,
        jobs: Sequence[Job],
        receive: Callable[[dict[str, Array]], None] | None = None,
    ) -> None:
        now = time.monotonic()
        pending = self._runtime.run(name, batch, inputs)
        queue.calls.append(_Call(pending, stage, jobs, now, receive))
        if stage == _BACKBONE and len(queue.calls) == 1 and pending.ready():
            self._take_in(queue)  # Now, so that its time is not mixed up with the head's.

    def _take_in(self, queue: _Queue) -> None:
        call = queue.calls.popleft()
        try:
            outputs = call.pending.result()
            now = time.monotonic()
            share = (now - max(call.launched_at, queue.free_since)) / len(call.jobs)
            queue.free_since = now
            for job in call.jobs:
                job.seconds[call.stage] += share
            if call.receive:
                call.receive(outputs)
        except Exception as error:
            for job in call.jobs:
                self._fail(job, error)

    def _receive_frames(
        self, work: Sequence[Running], indices: Sequence[int], outputs: dict[str, Array]
    ) -> None:
        frames, signals = outputs["frame"], outputs.get("signals")
        finite: Array = np.asarray(np.isfinite(frames).all(1))
        if signals is not None:
            finite &= np.isfinite(signals).all(1)
        beside = [None] * len(work) if signals is None else signals
        rows = zip(work, indices, finite.tolist(), frames, beside, strict=True)
        for (job, take, _), index, usable, frame, signal in rows:
            if job.over or index >= take.limit:  # It was launched before the end was known.
                continue
            try:
                if usable:
                    job.accept(take, index, frame, signal)
                else:
                    take.stop(len(job.frames), guards.NON_FINITE)
                if index + 1 >= take.limit:
                    self._conclude(job)
            except Exception as error:
                self._fail(job, error)

    def _receive_audio(
        self, work: Sequence[tuple[Running, int]], outputs: dict[str, Array]
    ) -> None:
        audio = outputs["audio"].reshape(sum(count for _, count in work), -1)
        (finite, loud), now, end = survey(audio), time.monotonic(), 0
        blocks = len(loud) // len(audio)
        first = work[0][0][0]
        awaited = len(work) == 1 and not (first.chunks or first.lane.bulk)
        tails = outputs.get("tail", [None] * len(work))
        for ((job, take, _), count), tail in zip(work, tails, strict=True):
            start, end = end, end + count
            if job.over:
                continue
            good = end if (bad := finite.find(0, start, end)) < 0 else bad
            if good > start:
                job.hear(audio[start:good].ravel(), loud[start * blocks : good * blocks], tail, now)
            if job.edges.gave_up or good < end:
                take.stop(
                    job.edges.frames, guards.SILENCE if job.edges.gave_up else guards.NON_FINITE
                )
            self._conclude(job)
        if awaited and first.chunks and self.main.calls:
            time.sleep(_HANDOVER_S)  # A fast device could keep this thread from ever waiting.


def _fed(work: Sequence[Running], key: str, value: Value) -> Array:
    rows = [take.feed_row(key, job.launched) for job, take, _ in work]
    if rows[0].dtype != value.dtype:
        raise TypeError(f"the feed {key!r} holds {rows[0].dtype}, and its input {value.dtype}")
    return end_to_end(rows, value.dtype).reshape(len(work) * value.rows, value.channels)


def part_of(segment: Segment, key: str, value: Value, first: int, steps: int) -> Array:
    """The rows of one input that some steps of a segment need."""
    rows = segment.inputs[key].reshape(-1, value.channels)
    rows = rows[first * value.rows : (first + steps) * value.rows] if value.stepped else rows
    return np.ascontiguousarray(rows, value.dtype)
