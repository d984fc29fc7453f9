"""Decides what one model runs next: whatever the listener closest to running dry needs."""

import math
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from sonant.arrays import Array
from sonant.backends.base import Capacity, Runtime
from sonant.backends.graph import Program
from sonant.engine.core.messages import (
    MAX_FRAMES,
    PLAYBACK_DELAY_S,
    Deliver,
    Failed,
    Finished,
    Submission,
)
from sonant.engine.core.prefix_cache import PREFIXES, KvBudget, Prefill, PrefixCache
from sonant.engine.core.runner import CHUNKS_AHEAD, Runner
from sonant.engine.core.table import BULK_SLACK_S, Deadline
from sonant.errors import GenerationError, OverloadedError, SonantError
from sonant.models.base import Model

# A chunk goes out early if one more frame, and then decoding, would leave less than this in hand.
_SAFETY_S = 0.04
# Steps may become this many times slower while a listener waits for a long chunk.
_MARGIN = 3
# Steps go in bursts of up to this long, which is what a new request may have to wait.
_BURST_S = 0.002
# New sequences gather this long for each that is generating, so that a busy engine starts them in
# a few large calls. With 512 streams it is 20 ms.
_GATHERING_S = 40e-6

# The seconds until a call is due, and the function that launches it.
Candidate = tuple[float, Callable[[], None]]
by_slack = itemgetter(0)


@dataclass(eq=False, slots=True)
class _OutputStream:
    """The first of its queue is waiting or running. While it runs, the table has the deadline."""

    client: int
    id: int
    bulk: bool
    deadline: Deadline
    frames_left: float
    queue: deque[Submission] = field(default_factory=deque)
    slot: int | None = None
    started: bool = False
    failed: bool = False


class Scheduler:
    """For the core's thread. Sequences join and leave between any two calls."""

    def __init__(
        self,
        runtime: Runtime,
        model: Model[Any],
        programs: Mapping[str, Program],
        capacity: Capacity,
        bulk_limit: int,
        budget: KvBudget,
    ) -> None:
        self._programs, self._capacity, self._bulk_limit = programs, capacity, bulk_limit
        self._heads, self._frame_s = model.heads, model.frame_s
        self.runtime, self.clients = runtime, dict[int, Deliver]()
        self.runner = Runner(runtime, model, programs, capacity, self.clients)
        self._table, self._rule = self.runner.table, self.runner.rule
        # Every conversation has prefixes of its own, so those may fill any slot that is free.
        most = capacity.slots if model.dialogue else PREFIXES
        self.cache = PrefixCache(runtime, programs, self._table, capacity.positions, budget, most)
        self._chunk_sizes = np.array([0, *map(capacity.chunk, range(1, capacity.chunk_steps + 1))])
        self._streams: dict[tuple[int, int], _OutputStream] = {}
        # Dicts keep their order, so these are queues that a stream can leave from the middle.
        self._waiting: dict[_OutputStream, None] = {}
        self._waiting_bulk: dict[_OutputStream, None] = {}
        self._running: dict[int, _OutputStream] = {}
        self._prefills: dict[int, Prefill] = {}
        self._generating: Array = np.zeros(0, np.int64)  # slots, the oldest first
        self._bulk_running, self._last_prefill_at = 0, 0.0
        self._last_step_at, self._last_burst, self._step_interval = 0.0, 1, 0.0

    def submit(self, client: int, submission: Submission) -> None:
        now, key, bulk = time.monotonic(), (client, submission.stream), submission.speed is None
        if (stream := self._streams.get(key)) is None:
            deadline, most = Deadline.first(now, bulk=bulk), submission.max_frames or math.inf
            stream = self._streams[key] = _OutputStream(*key, bulk, deadline, most)
        if not stream.failed and client in self.clients:
            stream.queue.append(submission)
            if len(stream.queue) == 1:
                stream.deadline = stream.deadline.resumed(now)
                self._advance(stream)

    def cancel(self, client: int, id: int) -> None:
        if stream := self._streams.pop((client, id), None):
            self._release(stream)

    def disconnect(self, client: int) -> None:
        for key in [key for key in self._streams if key[0] == client]:
            self.cancel(*key)
        self.clients.pop(client, None)

    def fail_all(self, error: Exception) -> None:
        self.runner.ended.clear()
        for stream in [stream for stream in self._streams.values() if stream.queue]:
            self._fail(stream, error)

    def next_call(self, now: float) -> Candidate | None:
        # On a tie, finishing audio goes first, and filling the batch goes before running it. But
        # new sequences gather while one prefill runs, so that each does not pay for its own.
        if not self._streams:
            return None
        gathering = now < self._last_prefill_at + _GATHERING_S * len(self._generating)
        prefixes, runner = [] if gathering else self._admit(now), self.runner
        slack = self._table.slack(self._generating, now)
        candidates = [None if runner.codec.full else self._next_chunks(slack)]
        if not runner.main.full:
            main = [self._next_prefill(prefixes, now), self._next_step(slack)]
            candidates += reversed(main) if runner.prefilling else main
        return min(filter(None, candidates), key=by_slack, default=None)

    def retire(self) -> None:
        """Hands back the sequences that the runner has found to be over."""
        while self.runner.ended:
            slot, error = self.runner.ended.popitem()
            if slot in self._running and error:
                self._fail(self._running[slot], error)
            elif slot in self._running:
                self._finish(self._running[slot], slot)
            elif error:
                key = self.cache.forget(slot)
                for stream in [*self._waiting, *self._waiting_bulk]:
                    if (prefix := stream.queue[0].sequence.prefix) and prefix.key == key:
                        self._fail(stream, error)

    def _next_chunks(self, slack: Array) -> Candidate | None:
        """The codec is cheaper on long chunks. They start at one frame and double, or go straight
        to the longest once the listener has time to wait for that."""
        table, slots, capacity = self._table, self._generating, self._capacity
        ready = table.frames[slots] - table.decoding[slots]
        if not np.count_nonzero(ready):
            return None
        longest_s = capacity.chunk_steps * self._step_interval
        ample = slack >= min(PLAYBACK_DELAY_S + _MARGIN * longest_s, BULK_SLACK_S)
        # A chunk that is being decoded is about to give its listener more time.
        ample |= table.decoding[slots] > table.decoded[slots]
        wanted = np.where(ample, capacity.chunk_steps, table.next_chunk[slots])
        needed = _SAFETY_S + self._step_interval + ready * self.runner.decoding_s
        at_risk = (slack < needed) & (table.deadline[1][slots] < 0)
        no_more = (table.received[slots] >= table.limit[slots]) | (self._rule.next_head[slots] > 0)
        rows = ((ready > 0) & ((ready >= wanted) | at_risk | no_more)).nonzero()[0]
        if not len(rows):
            return None

        def decode() -> None:
            chosen = rows[slack[rows].argsort(kind="stable")[: capacity.batch]]
            counts = self._chunk_sizes[np.minimum(ready[chosen], capacity.chunk_steps)]
            fitting = counts.cumsum() <= capacity.codec_steps
            self.runner.decode(slots[chosen[fitting]], counts[fitting])

        return slack[rows].min(), decode

    def _next_step(self, slack: Array) -> Candidate | None:
        table, slots, capacity = self._table, self._generating, self._capacity
        launched = table.launched[slots]
        in_flight = launched - table.received[slots]
        backlog = table.frames[slots] + in_flight - table.decoding[slots]
        ahead = CHUNKS_AHEAD * capacity.chunk_steps
        wanted = (launched < table.limit[slots]) & (backlog < ahead)
        rows = (wanted & ((in_flight == 0) | ~self._rule.blocking[slots])).nonzero()[0]
        if len(rows) > capacity.batch:
            rows = rows[slack[rows].argsort(kind="stable")[: capacity.batch]]
        if not len(rows):
            return None

        least = slack[rows].min()

        def step() -> None:
            now, most = time.monotonic(), 1
            if np.count_nonzero(launched[rows]):
                self._step_interval = (now - self._last_step_at) / self._last_burst
            if least > PLAYBACK_DELAY_S and not self._prefills:  # Nobody awaits a first chunk.
                room = ahead - int(backlog[rows].max())
                most = min(int(_BURST_S / (self._step_interval or _BURST_S)), room)
            self._last_step_at, self._last_burst = now, self.runner.step(slots[rows], most)

        return least, step

    def _next_prefill(self, prefixes: list[tuple[float, Prefill]], now: float) -> Candidate | None:
        own = [(self._running[s].deadline.slack(now), p) for s, p in self._prefills.items()]
        if not (due := sorted(prefixes + own, key=by_slack)):
            return None
        return due[0][0], partial(self._prefill, dict.fromkeys(prefill for _, prefill in due))

    def _prefill(self, due: dict[Prefill, None]) -> None:
        name, capacity = next(iter(due)).segments[0].program, self._capacity
        priming = self._programs[name].stage == "codec"
        room = capacity.codec_steps if priming else capacity.prefill_steps
        work: list[tuple[Prefill, int]] = []
        for prefill in due:
            if prefill.segments[0].program == name and room and len(work) < capacity.batch:
                steps = min(prefill.segments[0].steps - prefill.done, room)
                work.append((prefill, capacity.chunk(steps) if priming else steps))
                room -= work[-1][1]
        self._last_prefill_at = time.monotonic()
        self.runner.prefill(name, work)
        done = [p.slot for p, _ in work if not p.segments and p.slot in self._prefills]
        for slot in done:
            del self._prefills[slot]
        self._generating = np.append(self._generating, np.array(done, np.int64))

    def _admit(self, now: float) -> list[tuple[float, Prefill]]:
        """Gives slots to waiting sequences. Returns the prefixes that some of them need first."""
        unfinished: list[tuple[float, Prefill]] = []
        wanted, full = set[Hashable](), False
        waiting = sorted(self._waiting, key=lambda stream: stream.deadline.slack(now))
        for stream in waiting + list(islice(self._waiting_bulk, self._bulk_room)):
            try:
                # Nobody overtakes one that waits for memory: each would evict the other's prefix.
                short = full or not self._try_start(stream, wanted, unfinished, now)
                # A prefix that is being made can soon be evicted, so that is worth waiting for.
                if short and not (stream.bulk or stream.started or unfinished):
                    raise OverloadedError("KV memory is full; try again, or raise kv_memory_mb")
                full = short
            except Exception as error:
                full = full and not isinstance(error, OverloadedError)
                self._fail(stream, error)
        return unfinished

    @property
    def _bulk_room(self) -> int:
        return self._bulk_limit - self._bulk_running

    def _try_start(
        self,
        stream: _OutputStream,
        wanted: set[Hashable],
        unfinished: list[tuple[float, Prefill]],
        now: float,
    ) -> bool:
        """False if memory is short."""
        submission, table, parent = stream.queue[0], self._table, None
        sequence = submission.sequence
        if prefix := sequence.prefix:
            pinned = prefix.key in wanted
            wanted.add(prefix.key)
            if (found := self.cache.find(prefix.key)) is None:
                if (segments := prefix.segments()) is None:  # Another process is sending them.
                    return True
                if (found := self.cache.add(prefix.key, segments, wanted)) is None:
                    return False
            if found.segments:
                unfinished.append((stream.deadline.slack(now), found))
                return True
            parent = found.slot
        steps = int(min(sequence.limit, stream.frames_left))
        if (opened := self.cache.open(sequence.prompt, steps, parent, wanted)) is None:
            return False
        if prefix and not pinned:
            wanted.remove(prefix.key)
        slot, room = opened
        del (self._waiting_bulk if stream.bulk else self._waiting)[stream]
        stream.slot, stream.started, self._running[slot] = slot, True, stream
        self._bulk_running += stream.bulk
        table.start(slot, stream.client, submission, self._frame_s)
        table.deadline[:, slot] = stream.deadline
        if room < sequence.limit or room == stream.frames_left:
            table.stop(slot, room, MAX_FRAMES if room == stream.frames_left else "cap")
        self._rule.reset(slot, self._heads.index(sequence.head))
        self._rule.start(slot, sequence)
        if (prefill := Prefill(slot, sequence.prompt)).segments:
            self._prefills[slot] = prefill
        else:
            self._generating = np.append(self._generating, slot)
        return True

    def _advance(self, stream: _OutputStream) -> None:
        """Queues the stream's next sequence, after handing back any that have no frames left."""
        while stream.queue and not stream.frames_left:
            self._hand_back(stream, Finished(stream.id, MAX_FRAMES))
        if stream.queue:
            (self._waiting_bulk if stream.bulk else self._waiting)[stream] = None

    def _finish(self, stream: _OutputStream, slot: int) -> None:
        table, submission = self._table, stream.queue[0]
        frames, seconds = int(table.decoded[slot]), tuple(table.seconds[:, slot].tolist())
        position, peak = int(table.position[slot]), float(table.peak_power[slot])
        boosts = int(self._rule.loop_boosts[slot])
        result = Finished(stream.id, table.reason[slot], frames, seconds, position, peak, boosts)
        quiet_s = (frames - table.last_sound[slot]) * table.frame_s[slot]
        table.deadline[0, slot] += max(submission.pause_s - quiet_s, 0)
        stream.deadline, stream.frames_left = table.deadline_of(slot), stream.frames_left - frames
        self._release(stream, submission.keep)
        self._hand_back(stream, result)
        self._advance(stream)

    def _hand_back(self, stream: _OutputStream, result: Finished) -> None:
        stream.queue.popleft()
        self.clients[stream.client](result)

    def _fail(self, stream: _OutputStream, error: Exception) -> None:
        if not isinstance(error, SonantError):
            cause, error = error, GenerationError(f"generation failed: {error!r:.300}")
            error.__cause__ = cause
        stream.failed = True
        stream.queue.clear()
        self._release(stream)
        self.clients[stream.client](Failed(stream.id, error))

    def _release(self, stream: _OutputStream, keep: Hashable | None = None) -> None:
        (self._waiting_bulk if stream.bulk else self._waiting).pop(stream, None)
        if (slot := stream.slot) is not None:
            stream.slot = None
            del self._running[slot]
            self._prefills.pop(slot, None)
            self._generating = self._generating[self._generating != slot]
            self._bulk_running -= stream.bulk
            self.cache.close(slot, keep)
