"""Decides what the device does next: whatever the listener closest to running dry needs."""

import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

from sonant.backends.base import Capacity, Runtime
from sonant.backends.graph import Program
from sonant.engine import guards
from sonant.engine.calls import Calls, Running
from sonant.engine.contexts import Contexts
from sonant.engine.jobs import Context, Job, Lane
from sonant.errors import GenerationError, OverloadedError, SonantError
from sonant.models.base import Take

# A chunk goes out early if waiting for one more frame would leave less than this in hand.
_SAFETY_S = 0.04
# With more than this in hand, a stream waits for the longest chunk.
_AMPLE_S = 1.0
_CROWD = 16  # jobs
# Frames may get this many chunks ahead of the codec.
_CHUNKS_AHEAD = 2

_Choice = tuple[float, Callable[[], None]]
_Due = TypeVar("_Due", bound=tuple[Any, ...])
_deadline = itemgetter(0)


class Scheduler:
    """For one thread. Requests join and leave between any two calls of `work`."""

    def __init__(
        self,
        runtime: Runtime,
        programs: Mapping[str, Program],
        capacity: Capacity,
        bulk_limit: int,
    ) -> None:
        self._programs, self._capacity, self._bulk_limit = programs, capacity, bulk_limit
        self.contexts = Contexts(runtime, programs, capacity.positions)
        self._calls = Calls(runtime, programs, self._conclude, self._fail)
        self._waiting: dict[Job, Take] = {}
        self._running: dict[Job, Running] = {}
        self._bulk_running = 0
        self._last_frame_at = self._frame_interval = self._last_deadline = 0.0

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._running and self._calls.idle

    @property
    def can_pause(self) -> bool:
        """Whether a crowd's device has work queued, and nobody is about to run dry."""
        busy = len(self._running) >= _CROWD and not self._calls.idle
        return busy and self._last_deadline > time.monotonic() + _SAFETY_S

    def submit(self, job: Job) -> None:
        lane = job.lane
        lane.jobs.append(job)
        if len(lane.jobs) == 1:
            lane.wake(time.monotonic())
            self._advance(lane)

    def cancel(self, lane: Lane) -> None:
        while lane.jobs:
            self._release(lane.jobs.pop())

    def fail_all(self, error: Exception) -> None:
        for job in [*self._waiting, *self._running]:
            self._fail(job, error)

    def work(self, other: _Choice | None = None) -> None:
        """Makes one call, or waits for one. `other` competes with its own deadline."""
        now = time.monotonic()
        prefixes, calls = self._admit(now), self._calls
        # On a tie, finishing audio goes first, and filling the batch goes before running it. But
        # newcomers gather while one prefill runs, so a crowd does not pay for each on its own.
        choices = [other, None if calls.codec.full else self._next_chunks(now)]
        if not calls.main.full:
            main = [self._next_prefill(prefixes, now), self._next_frame(now)]
            choices += reversed(main) if calls.prefilling else main
        if chosen := min(filter(None, choices), key=_deadline, default=None):
            self._last_deadline, call = chosen
            call()
            calls.settle()
        elif not calls.idle:
            calls.wait()

    def _next_chunks(self, now: float) -> _Choice | None:
        """Chunks start at one frame and double, since the codec is cheaper on long ones."""
        largest, due = self._capacity.chunk_steps, []
        risky_until, safe_from = now + _SAFETY_S + self._frame_interval, now + _AMPLE_S
        for running in self._running.values():
            job, take, _ = running
            made, lane = len(job.frames), job.lane
            more_coming = made < take.limit
            if (ready := (made if more_coming else take.limit) - job.decoding) <= 0:
                continue
            deadline, wanted = lane.deadline(now), largest
            if deadline <= safe_from and not lane.bulk:
                wanted = min(1 << job.chunks, largest)
            at_risk = deadline < risky_until and not (lane.late or lane.bulk)
            if ready >= wanted or at_risk or not more_coming or take.head != Take.head:
                due.append((deadline, running, self._capacity.chunk(min(ready, wanted))))
        return _choice(due, self._decode)

    def _next_prefill(
        self, prefixes: list[tuple[float, Job, Context]], now: float
    ) -> _Choice | None:
        running = self._running.values()
        own = [(job.lane.deadline(now), job, c) for job, _, c in running if c.segments]
        return _choice(prefixes + own, self._prefill)

    def _next_frame(self, now: float) -> _Choice | None:
        most_ahead, due = _CHUNKS_AHEAD * self._capacity.chunk_steps, []
        for running in self._running.values():
            job, take, context = running
            in_flight = job.launched - job.received
            backlog = len(job.frames) + in_flight - job.decoding
            wanted = job.launched < take.limit and backlog < most_ahead and not context.segments
            if wanted and (not in_flight or take.may_run_ahead()):
                due.append((job.lane.deadline(now), running))
        return _choice(due, partial(self._frame, now=now))

    def _admit(self, now: float) -> list[tuple[float, Job, Context]]:
        """Gives slots to waiting jobs. Returns the prefixes that some of them need first."""
        unfinished: list[tuple[float, Job, Context]] = []
        wanted, full = set[Hashable](), False
        for job in sorted(self._waiting, key=lambda job: job.lane.deadline(now)):
            if job.lane.bulk and self._bulk_running + len(unfinished) >= self._bulk_limit:
                continue
            try:
                # Nobody overtakes a job that waits for memory: each would evict the other's prefix.
                context = None if full else self._context_for(job, wanted)
                # A prefix that is being made can soon be evicted, so that is worth waiting for.
                if context is None and not (job.lane.bulk or job.lane.started or unfinished):
                    raise OverloadedError("KV memory is full; try again, or raise kv_memory_mb")
            except Exception as error:
                self._fail(job, error)
                continue
            full = context is None
            if context is not None and context is not job.context:
                unfinished.append((job.lane.deadline(now), job, context))
        return unfinished

    def _context_for(self, job: Job, wanted: set[Hashable]) -> Context | None:
        take, parent = self._waiting[job], None
        if take.prefix:
            wanted.add(take.prefix.key)
            parent = self.contexts.prefix(take.prefix, wanted)
            if parent is None or parent.segments:
                return parent
        job.context = self.contexts.open(take, parent, wanted)
        if job.context:
            wanted.discard(take.prefix.key if take.prefix else None)
            self._running[job] = job, self._waiting.pop(job), job.context
            self._bulk_running += job.lane.bulk
            job.lane.started = True
        return job.context

    def _prefill(self, candidates: list[tuple[float, Job, Context]]) -> None:
        name = candidates[0][2].segments[0].program
        priming, capacity = self._programs[name].stage == "codec", self._capacity
        room = capacity.codec_steps if priming else capacity.prefill_steps
        work: dict[Context, tuple[Job, Context, int]] = {}
        for _, job, context in candidates:
            segment = context.segments[0]
            steps = min(segment.steps - context.done, room)
            if priming and steps:
                steps = capacity.chunk(steps)
            if segment.program == name and steps and context not in work:
                work[context] = job, context, steps
                room -= steps
            if len(work) == capacity.batch:
                break
        try:
            self._calls.prefill(name, list(work.values()))
        except Exception as error:
            for job, context, _ in work.values():
                self.contexts.forget(context)
                self._fail(job, error)

    def _frame(self, candidates: list[tuple[float, Running]], now: float) -> None:
        work = [running for _, running in candidates[: self._capacity.batch]]
        if any(job.launched for job, _, _ in work):
            self._frame_interval = now - self._last_frame_at
        self._last_frame_at = now
        try:
            self._calls.frame(work)
        except Exception as error:
            for job, _, _ in work:
                self._fail(job, error)

    def _decode(self, candidates: list[tuple[float, Running, int]]) -> None:
        work, room = [], self._capacity.codec_steps
        for _, running, count in candidates[: self._capacity.batch]:
            if count <= room:
                work.append((running, count))
                room -= count
        try:
            self._calls.decode(work)
        except Exception as error:
            for (job, _, _), _ in work:
                self._fail(job, error)

    def _advance(self, lane: Lane) -> None:
        """Starts the lane's next job, after handing back any that have nothing to say."""
        while lane.jobs:
            job = lane.jobs[0]
            if job.take and lane.frames_left is not None:
                job.take.stop(lane.frames_left, guards.MAX_FRAMES)
            if job.take and job.take.limit:
                self._waiting[job] = job.take
                return
            self._hand_back(job)

    def _conclude(self, job: Job) -> None:
        if job.take and not job.over and job.edges.frames >= job.take.limit:
            self._hand_back(job)
            self._advance(job.lane)

    def _hand_back(self, job: Job) -> None:
        lane = job.lane
        job.reason = job.take.reason if job.take else guards.EMPTY
        if lane.frames_left is not None:
            lane.frames_left -= job.edges.frames
        job.finish(pause=job.pause_after and lane.frames_left != 0)
        self._release(lane.jobs.popleft(), job.keep)
        lane.deliver(job)

    def _fail(self, job: Job, error: Exception) -> None:
        if job.over:
            return
        job.error = error
        if not isinstance(error, SonantError):
            job.error = GenerationError(f"generation failed: {type(error).__name__}: {error}")
            job.error.__cause__ = error
        self.cancel(job.lane)
        job.lane.cancelled = True
        job.lane.deliver(job)

    def _release(self, job: Job, keep: Hashable | None = None) -> None:
        job.over = True
        job.frames.clear()
        self._waiting.pop(job, None)
        if running := self._running.pop(job, None):
            self.contexts.close(running[2], keep)
            self._bulk_running -= job.lane.bulk


def _choice(due: list[_Due], call: Callable[[list[_Due]], None]) -> _Choice | None:
    """A call for all that is due, with the earliest deadline among them."""
    due.sort(key=_deadline)
    return (_deadline(due[0]), partial(call, due)) if due else None
