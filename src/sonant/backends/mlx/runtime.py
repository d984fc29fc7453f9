"""Pads each call to one of a few shapes, and runs the function that MLX traced for it."""

import logging
import time
from collections.abc import Generator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from sonant.arrays import Array
from sonant.backends import ops
from sonant.backends.base import Batch, Capacity, Pending, Runtime
from sonant.backends.graph import Program
from sonant.backends.mlx.call import Call
from sonant.backends.mlx.kv_pool import Addresses, KvPool, Layer, pooled_caches, position_bytes
from sonant.backends.mlx.lowering import lower
from sonant.backends.mlx.queue import InFlight, Queue, clear_streams_when_thread_ends
from sonant.backends.mlx.sampling import Samplers
from sonant.backends.mlx.shapes import Shape, Shapes
from sonant.backends.mlx.states import Item, Row, items_of, stack
from sonant.backends.mlx.weights import Weights
from sonant.backends.slots import PAGE, pages_for
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision

_log = logging.getLogger("sonant")


class _Request(NamedTuple):
    slot: int
    start: int
    steps: int
    inputs: list[Array]


class _Results(NamedTuple):
    outputs: list[mx.array]
    states: list[mx.array | None]  # None for one that was only read
    layers: list[Layer]


class _Place(NamedTuple):
    """Where one request's part of the outputs lies."""

    outputs: list[mx.array]
    shape: Shape
    number: int
    steps: int


class _Function:
    """One program, compiled."""

    def __init__(self, program: Program, weights: Weights, capacity: Capacity, room: int) -> None:
        self.program, self.samplers = program, Samplers(program)
        self.items, self.caches = items_of(program), pooled_caches([program])
        pooled = [op for op in program.ops if isinstance(op, ops.Attend) and not op.cache.window]
        # The positions that one step adds to a pooled cache.
        self.step_rows = sorted({op.x.rows for op in pooled})
        longest = room if any(op.attention.heads for op in pooled) else 0
        self.shapes = Shapes(program.stage, capacity, longest)
        # A bound method would make a cycle through MLX, and the weights would never be freed.
        fixed = program, weights, self.samplers, list(self.items), self.caches, self.step_rows
        self.compiled = mx.compile(partial(_trace, *fixed))


class MlxRuntime(Runtime):
    def __init__(
        self,
        programs: Mapping[str, Program],
        origin: Origin,
        precision: Precision,
        capacity: Capacity,
        *,
        on_gpu: bool,
    ) -> None:
        caches = pooled_caches(programs.values())
        super().__init__(capacity, position_bytes(caches, precision.kv))
        weights, positions = Weights(programs.values(), origin, precision), self.slots.pages * PAGE
        room = min(positions, capacity.positions)
        self._functions = {n: _Function(p, weights, capacity, room) for n, p in programs.items()}
        self._pool = KvPool(caches, precision.kv, positions)
        self._states: dict[int, dict[Item, Row]] = {}
        self._queue, self._on_gpu = Queue(), on_gpu
        self._pool_free: mx.array | None = None

    def open(self, positions: int, parent: int | None = None, inherited: int = 0) -> int | None:
        clear_streams_when_thread_ends()
        if (slot := super().open(positions, parent, inherited)) is not None:
            self._pool.open(slot, pages_for(positions) * PAGE, parent, inherited)
        return slot

    def _start(self, slot: int, parent: int | None, page_copy: tuple[int, int] | None) -> None:
        self._states[slot] = {} if parent is None else dict(self._states[parent])

    def close(self, slot: int) -> None:
        super().close(slot)
        self._pool.close(slot)
        del self._states[slot]

    def prepare(self, requests: int) -> Generator[None, None, None]:
        """A GPU compiles a kernel when it first runs, so there each shape is also run, on padding
        alone."""
        clear_streams_when_thread_ends()
        self._pool.allocate_all()
        shapes = [
            (function, shape, plain)
            for function in self._functions.values()
            for shape in function.shapes.all(requests)
            for plain in function.samplers.variants
        ]
        tracing_s = running_s = 0.0
        for function, shape, plain in shapes:
            yield
            began = time.monotonic()
            results = self._build(function, shape, [], plain)
            tracing_s += (traced_at := time.monotonic()) - began
            if self._on_gpu:
                mx.eval(self._launch(function, [], results, {}).marker)
                running_s += time.monotonic() - traced_at
            del results  # It holds the pool, which another call would then have to copy.
        message = "MLX traced %d shapes in %.1f s, and compiled and ran their kernels in %.1f s"
        _log.debug(message, len(shapes), tracing_s, running_s)

    def run(self, program: str, batch: Batch, inputs: Mapping[str, Array]) -> Pending:
        clear_streams_when_thread_ends()
        function = self._functions[program]
        given = {v: inputs[n].reshape(-1, v.channels) for n, v in function.program.inputs.items()}
        requests, plain = _requests(batch, given), function.samplers.are_plain(given)
        rows = max(function.step_rows, default=0)
        steps, ends = [r.steps for r in requests], [(r.start + r.steps) * rows for r in requests]
        places: dict[int, _Place] = {}
        for shape, indices in function.shapes.split(steps, ends):
            # A steady order lets a batch take its states back as they are.
            indices.sort(key=lambda index: requests[index].slot)
            group = [requests[index] for index in indices]
            results = self._build(function, shape, group, plain)
            for number, index in enumerate(indices):
                places[index] = _Place(results.outputs, shape, number, steps[index])
            call = self._launch(function, group, results, places)
        return call

    def _build(
        self, function: _Function, shape: Shape, group: Sequence[_Request], plain: bool
    ) -> _Results:
        """The call's graph, traced now if its shape is new."""
        padding, values = shape.requests - len(group), function.program.inputs.values()
        inputs = [_upload([r.inputs[i] for r in group], v, shape) for i, v in enumerate(values)]
        starts, steps = _column([r.start for r in group] + [0] * padding), None
        if function.program.stage == "prefill":
            steps = _column([r.steps for r in group] + [1] * padding)
        states = []
        for item, restarts in function.items.items():
            rows = [
                self._states[r.slot].get(item) if r.start or not restarts else None for r in group
            ]
            states.append(stack(item, rows, shape.requests))
        spans = [(r.slot, r.start, r.steps) for r in group]
        addresses = [list(self._pool.addresses(spans, shape, n)) for n in function.step_rows]
        layers = [self._pool.layers[cache] for cache in function.caches]
        return _Results(*function.compiled(inputs, starts, steps, states, layers, addresses, plain))

    def _launch(
        self,
        function: _Function,
        group: Sequence[_Request],
        results: _Results,
        places: Mapping[int, _Place],
    ) -> InFlight:
        if function.caches:
            # MLX updates an array in place only if nothing else holds it, and an unfinished call
            # does. The last frame's head is queued behind that call, so the device stays busy.
            marker, self._pool_free = self._pool_free, None
            mx.eval(marker)
            self._pool.layers.update(zip(function.caches, results.layers, strict=True))
        for item, array in zip(function.items, results.states, strict=True):
            for number, request in enumerate(group if array is not None else ()):
                self._states[request.slot][item] = Row(array, number)
        read = partial(_read, function.program, places)
        call = self._queue.launch(results.outputs, [results.states, results.layers], read)
        if function.caches:
            self._pool_free = call.marker
        return call


def _trace(
    program: Program,
    weights: Weights,
    samplers: Samplers,
    items: Sequence[Item],
    caches: Sequence[ops.KvCache],
    step_rows: Sequence[int],
    inputs: list[mx.array],
    starts: mx.array,
    steps: mx.array | None,
    states: list[mx.array],
    layers: list[Layer],
    addresses: list[list[mx.array]],
    plain: bool,
) -> tuple[list[mx.array], list[mx.array | None], list[Layer]]:
    call = Call(
        weights,
        dict(zip(program.inputs.values(), inputs, strict=True)),
        starts,
        steps,
        dict(zip(items, states, strict=True)),
        dict(zip(caches, layers, strict=True)),
        {rows: Addresses(*pair) for rows, pair in zip(step_rows, addresses, strict=True)},
    )
    outputs = lower(program, call, samplers, plain)
    return outputs, [call.states[item] if item in call.written else None for item in items], layers


def _requests(batch: Batch, inputs: Mapping[ops.Value, Array]) -> list[_Request]:
    slots, starts, steps = (np.asarray(field).tolist() for field in batch)
    requests = []
    for index, done in enumerate(accumulate(steps[:-1], initial=0)):
        own = [rows[v.count(done, index) :][: v.count(steps[index])] for v, rows in inputs.items()]
        requests.append(_Request(slots[index], starts[index], steps[index], own))
    return requests


def _column(numbers: list[int]) -> mx.array:
    return mx.array(np.array(numbers, np.int32)[:, None])


def _upload(parts: Sequence[Array], value: ops.Value, shape: Shape) -> mx.array:
    padded = np.zeros((shape.requests, value.count(shape.steps), value.channels), value.dtype)
    for own, rows in zip(padded, parts, strict=False):
        own[: len(rows)] = rows
    return mx.array(padded.reshape(-1, value.channels))


def _read(program: Program, places: Mapping[int, _Place]) -> dict[str, Array]:
    outputs = {}
    for index, (name, value) in enumerate(program.outputs.items()):
        parts = []
        for _, (arrays, shape, number, steps) in sorted(places.items()):
            padded = np.asarray(arrays[index]).reshape(shape.requests, -1, value.channels)
            parts.append(padded[number, : value.count(steps)])
        outputs[name] = np.concatenate(parts)
    return outputs
