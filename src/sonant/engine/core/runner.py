"""The model runner: launches batches on the device, and collects their results into the table."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from sonant.arrays import Array, end_to_end
from sonant.backends import ops
from sonant.backends.base import Batch, Capacity, Pending, Runtime
from sonant.backends.graph import Program
from sonant.engine.core import guards
from sonant.engine.core.messages import NON_FINITE, STAGES, Audio, Deliver, Step
from sonant.engine.core.prefix_cache import Prefill
from sonant.engine.core.table import SlotTable
from sonant.models.base import Model

JOINED = "step+head"
# Frames may get this many chunks ahead of the codec.
CHUNKS_AHEAD = 2
# With two calls queued, the device never waits for the host.
_IN_FLIGHT = 2
# Leading silence is trimmed, so it fills no buffer. After this long, it is a quiet voice instead.
_LONGEST_LEAD_IN = 12  # frames
_PREFILL, _BACKBONE, _HEAD, _CODEC = range(len(STAGES))

Outputs = dict[str, Array]


class _InFlight(NamedTuple):
    program: str
    pending: Pending
    slots: Array
    epochs: Array
    launched_at: float
    shares: Mapping[int, float]  # of its time, by stage
    receive: Callable[[Array, Outputs], None] | None  # takes a mask of the rows that still count
    urgent: bool


class _Burst:
    """Consecutive steps, launched one by one and collected as one call. A small model's step takes
    a GPU less time than it takes the host to schedule and collect it.

    The batch and the inputs hold each step's rows, one step after another.
    """

    def __init__(
        self, run: Callable[..., Pending], batch: Batch, inputs: Mapping[str, Array], count: int
    ) -> None:
        slots, starts, ones = (np.asarray(each)[: len(each) // count] for each in batch)
        steps = {name: rows.reshape(count, -1, rows.shape[1]) for name, rows in inputs.items()}
        self._calls = [
            run(Batch(slots, starts + step, ones), {k: rows[step] for k, rows in steps.items()})
            for step in range(count)
        ]

    def ready(self) -> bool:
        return self._calls[-1].ready()

    def result(self) -> Outputs:
        results = [call.result() for call in self._calls]
        return {name: np.concatenate([each[name] for each in results]) for name in results[0]}


class _Queue(deque[_InFlight]):
    """Calls that finish in order."""

    free_since = 0.0
    latest_s = 0.0  # The duration of the call that finished last.

    @property
    def full(self) -> bool:
        return sum(call.program != "step" for call in self) >= _IN_FLIGHT


class Runner:
    """Each slot that ends, well or with an error, is left in `ended` for the scheduler."""

    def __init__(
        self,
        runtime: Runtime,
        model: Model[Any],
        programs: Mapping[str, Program],
        capacity: Capacity,
        clients: Mapping[int, Deliver],
    ) -> None:
        self._runtime, self._programs, self._clients = runtime, programs, clients
        self._heads, self.rule = model.heads, model.stop_rule(capacity.slots)
        self._patience = math.ceil(guards.LONGEST_SILENCE_S / model.frame_s)
        self._longest_chunk = capacity.chunk_steps
        ring = max(guards.LOOPS.span, CHUNKS_AHEAD * capacity.chunk_steps)
        stepping = [programs[name] for name in ("step", *model.heads)]
        self.table = SlotTable(capacity.slots, stepping, programs["head"], ring)
        self.main, self.codec = _Queue(), _Queue()
        self.ended: dict[int, Exception | None] = {}
        self.decoding_s = 0.0  # The latest codec call's time for each frame.
        self._first_chunk_out = False
        # A joined call cannot be timed in parts, so it is split by the weights that each reads.
        step, head = (_weights_read(programs[name]) + 1 for name in ("step", "head"))
        self._joined_shares = {_BACKBONE: step / (step + head), _HEAD: head / (step + head)}

    @property
    def prefilling(self) -> bool:
        return bool(self.main) and _PREFILL in self.main[-1].shares

    def prefill(self, name: str, work: list[tuple[Prefill, int]]) -> None:
        """The next steps of each prompt's first segment."""
        program, table = self._programs[name], self.table
        slots = np.array([prefill.slot for prefill, _ in work])
        steps = np.array([count for _, count in work], np.int32)
        positions = table.codec_position if program.stage == "codec" else table.position
        inputs = {}
        for key, value in program.inputs.items():
            parts = [p.segments[0].rows(key, value, p.done, count) for p, count in work]
            inputs[key] = end_to_end(parts, value.dtype).reshape(-1, value.channels)
        self._launch(self.main, name, slots, positions[slots], steps, inputs, {_PREFILL: 1})
        positions[slots] += steps
        for prefill, count in work:
            prefill.advance(count)

    def step(self, slots: Array, most: int) -> int:
        """All share one backbone step, and each head gets the slots that want it. A sequence's
        first step needs only its head, since its prefill left the hidden state. Where the model
        allows, up to `most` steps go in a burst. Returns how many went."""
        if self._first_chunk_out:
            # Running ahead of a GPU, this thread would keep the interpreter lock from the reader.
            self._first_chunk_out = False
            self.step(slots, 1)
            while self.main:
                self._collect(self.main)
            return 1
        table, heads = self.table, self.rule.next_head[slots]
        steps, count = table.launched[slots], 1
        table.refill(slots, steps)
        if JOINED in self._programs and _all(steps) and not np.count_nonzero(heads):
            rows, numbers = slots, steps
            if most > 1 and self.rule.stateless:
                # It ends where loops are looked for, and so before the step inputs run out.
                room = guards.LOOP_CHECK_EVERY - steps % guards.LOOP_CHECK_EVERY
                count = min(most, int(np.minimum(room, table.limit[slots] - steps).min()))
                rows = np.concatenate([slots] * count)
                numbers = (steps + np.arange(count)[:, None]).ravel()
            self._launch_step(JOINED, rows, numbers, self._joined_shares, "head", count)
            table.launched[slots] = steps + count
            table.position[slots] += count
            return count
        table.launched[slots] = steps + 1
        if (later := steps > 0).any():
            self._launch_step("step", slots[later], steps[later], {_BACKBONE: 1}, None)
            table.position[slots] += later
        for index in sorted(set(heads.tolist())):
            own, head = heads == index, self._heads[index]
            self._launch_step(head, slots[own], steps[own], {_HEAD: 1}, head)
        return count

    def decode(self, slots: Array, counts: Array) -> None:
        table = self.table
        if len(self._clients) > 1:  # Each front end's audio is then one block.
            order = table.client[slots].argsort(kind="stable")
            slots, counts = slots[order], counts[order]
        firsts, starts = table.decoding[slots], table.codec_position[slots]
        numbers = np.arange(counts.sum()) + (firsts + counts - counts.cumsum()).repeat(counts)
        places = table.ring_rows(slots.repeat(counts), numbers)
        rows = {name: recent.take(places, 0) for name, recent in table.recent.items()}
        table.decoding[slots], table.codec_position[slots] = firsts + counts, starts + counts
        receive = partial(self._receive_audio, slots, counts, rows.pop("scores", None))
        steps, urgent = counts.astype(np.int32), len(numbers) <= self._longest_chunk
        self._launch(self.codec, "codec", slots, starts, steps, rows, {_CODEC: 1}, receive, urgent)

    def collect_ready(self) -> None:
        for queue in (self.codec, self.main):
            while queue and queue[0].pending.ready():
                self._collect(queue)

    def collect_next(self) -> None:
        """Waits for a call. A small codec batch ends before a frame does, and a listener may be
        waiting for it; a large one would leave the backbone with nothing queued."""
        small = self.codec and self.codec[0].urgent
        self._collect(self.codec if small or not self.main else self.main)

    def _launch_step(
        self,
        name: str,
        slots: Array,
        steps: Array,
        shares: Mapping[int, float],
        head: str | None,
        burst: int = 1,
    ) -> None:
        inputs = {}
        for key, value in self._programs[name].inputs.items():
            rows = self.rule.step_input(key, slots, steps)
            rows = self.table.step_input(key, slots, steps) if rows is None else rows
            inputs[key] = rows.reshape(-1, value.channels)
        receive = partial(self._receive_steps, head, slots, steps) if head else None
        starts, ones = self.table.position[slots], np.ones(len(slots), np.int32)
        self._launch(self.main, name, slots, starts, ones, inputs, shares, receive, burst=burst)

    def _launch(
        self,
        queue: _Queue,
        name: str,
        slots: Array,
        starts: Array,
        steps: Array,
        inputs: Mapping[str, Array],
        shares: Mapping[int, float],
        receive: Callable[[Array, Outputs], None] | None = None,
        urgent: bool = False,
        burst: int = 1,
    ) -> None:
        now, epochs = time.monotonic(), self.table.epoch[slots]
        run, batch = partial(self._runtime.run, name), Batch(slots.astype(np.int32), starts, steps)
        try:
            pending = run(batch, inputs) if burst == 1 else _Burst(run, batch, inputs, burst)
        except Exception as error:
            self.ended |= dict.fromkeys(slots.tolist(), error)
            return
        queue.append(_InFlight(name, pending, slots, epochs, now, shares, receive, urgent))
        if name == "step" and len(queue) == 1 and pending.ready():
            self._collect(queue)  # Now, so that its time is not mixed up with the head's.

    def _collect(self, queue: _Queue) -> None:
        call, table = queue.popleft(), self.table
        current = table.epoch[call.slots] == call.epochs
        for slot in self.ended:
            current &= call.slots != slot
        slots = call.slots[current]
        try:
            outputs, now = call.pending.result(), time.monotonic()
            # A call that shared the device with later ones knows its own time.
            elapsed = now - max(call.launched_at, queue.free_since)
            queue.free_since, queue.latest_s = now, getattr(call.pending, "seconds", elapsed)
            each = queue.latest_s / len(current)
            for stage, share in call.shares.items():
                np.add.at(table.seconds[stage], slots, each * share)
            if call.receive and len(slots):
                call.receive(current, outputs)
        except Exception as error:
            self.ended |= dict.fromkeys(slots.tolist(), error)

    def _receive_steps(
        self, head: str, slots: Array, steps: Array, current: Array, outputs: Outputs
    ) -> None:
        table, rule, awaited = self.table, self.rule, slots[current]
        # A step past the limit was launched before the end was known.
        usable = current & (steps < table.limit[slots])
        for name in ("frame", "signals"):
            if name in outputs and not _all(finite := np.isfinite(outputs[name])):
                for row in (usable & ~finite.all(1)).nonzero()[0]:
                    table.stop(slots[row], steps[row], NON_FINITE)
                    usable[row] = False
        slots, steps, outputs = _selected(usable, slots, steps, outputs)
        frames = steps + (table.frames[slots] - table.received[slots])
        table.received[slots] = steps + 1
        for row, limit, reason in rule.check(slots, steps, table.limit[slots], outputs):
            table.stop(slots[row], limit, reason)
        kept = steps < table.limit[slots]
        for row in (kept & table.reports[slots]).nonzero()[0]:
            self._report(slots[row], head, outputs["frame"][row])
        if head == "head":
            slots, frames, outputs = _selected(kept & ~rule.silent[slots], slots, frames, outputs)
            places = table.ring_rows(slots, frames)
            for name, recent in table.recent.items():
                recent[places] = outputs[name]
            table.frames[slots] = frames + 1
            if not rule.guards_loops:
                guards.stop_loops(table, slots)
        self.ended |= dict.fromkeys(table.complete(awaited).tolist())

    def _report(self, slot: int, head: str, output: Array) -> None:
        table = self.table
        if self.rule.silent[slot]:
            table.deadline[:, slot] = table.deadline_of(slot).resumed(time.monotonic())
        self._clients[table.client[slot]](Step(int(table.stream[slot]), head, output.copy()))

    def _receive_audio(
        self, slots: Array, counts: Array, scores: Array | None, current: Array, outputs: Outputs
    ) -> None:
        table, ends, tails = self.table, counts.cumsum(), outputs.get("tail")
        pcm = outputs["audio"].reshape(ends[-1], -1)
        power, starts = guards.block_power(pcm), ends - counts
        self.decoding_s = self.codec.latest_s / len(pcm)
        # NumPy is slow to reduce many short rows.
        levels = power.T.copy().max(0)[current.repeat(counts)]
        slots, counts, starts = slots[current], counts[current], starts[current]
        for row, kept, reason in guards.check_audio(table, slots, counts, levels, self._patience):
            counts[row], table.reason[slots[row]] = kept, reason
            self.ended[int(slots[row])] = None
        table.decoded[slots] = decoded = table.decoded[slots] + counts
        audible = (table.peak_power[slots] > guards.SOUND_POWER) | (decoded > _LONGEST_LEAD_IN)
        audible = table.listening[slots] & (audible | ~table.guarded[slots])
        playing = slots[audible]
        if len(pcm) <= self._longest_chunk and 1 in table.next_chunk[playing].tolist():
            self._first_chunk_out = True
        table.play(playing, counts[audible], time.monotonic())
        table.next_chunk[playing] = np.minimum(2 * table.next_chunk[playing], self._longest_chunk)

        columns = table.client[slots], table.stream[slots], starts, counts, current.nonzero()[0]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for client, group in groupby((row for row in rows if row[3]), lambda row: row[0]):
            own = list(group)
            part = slice(own[0][2], own[-1][2] + own[-1][3])
            chunks = [(stream, start - part.start, count) for _, stream, start, count, _ in own]
            own_scores = None if scores is None else scores[part]
            own_tails = None if tails is None else tails[[row[4] for row in own]]
            self._clients[client](Audio(chunks, pcm[part], power[part], own_scores, own_tails))
        self.ended |= dict.fromkeys(table.complete(slots).tolist())


def _all(values: Array) -> bool:
    """On small arrays, it takes a quarter of the time of `all`."""
    return bool(np.count_nonzero(values) == values.size)


def _selected(
    mask: Array, slots: Array, steps: Array, outputs: Outputs
) -> tuple[Array, Array, Outputs]:
    if _all(mask):
        return slots, steps, outputs
    return slots[mask], steps[mask], {name: rows[mask] for name, rows in outputs.items()}


def _weights_read(program: Program) -> int:
    matmuls = (op.weight for op in program.ops if isinstance(op, ops.Linear))
    return sum(weight.outputs * weight.inputs for weight in matmuls)
