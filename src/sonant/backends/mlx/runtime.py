"""Runs programs in few distinct shapes, since MLX traces a function again for each.

A frame program takes its whole batch at once. Prefill and codec work have rows enough without one,
so they go a request at a time, and a prefill's steps are padded to a power of two.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import mlx.core as mx
import numpy as np

from sonant.arrays import Array
from sonant.backends import ops
from sonant.backends.base import Batch, Capacity, Pending, Runtime
from sonant.backends.graph import Program
from sonant.backends.mlx.call import Call
from sonant.backends.mlx.lowering import lower
from sonant.backends.mlx.memory import (
    SHORTEST_CACHE,
    Item,
    Memory,
    fetch,
    items_of,
    kv_type,
    position_bytes,
)
from sonant.backends.mlx.queue import Queue, clear_streams_when_thread_ends
from sonant.backends.mlx.weights import Weights
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision

_FEWEST_PREFILL_STEPS = 16


class MlxRuntime(Runtime):
    def __init__(
        self,
        programs: Mapping[str, Program],
        origin: Origin,
        precision: Precision,
        capacity: Capacity,
    ) -> None:
        super().__init__(capacity, position_bytes(programs.values(), precision))
        weights, kv = Weights(programs.values(), origin, precision), kv_type(precision)
        self._functions = {name: _Function(p, weights, kv) for name, p in programs.items()}
        self._memories: dict[int, Memory] = {}
        self._queue = Queue()
        self._caches_free: mx.array | None = None

    def _start(self, slot: int, parent: int | None, page_copy: tuple[int, int] | None) -> None:
        self._memories[slot] = {} if parent is None else dict(self._memories[parent])

    def close(self, slot: int) -> None:
        super().close(slot)
        del self._memories[slot]

    def run(self, program: str, batch: Batch, inputs: Mapping[str, Array]) -> Pending:
        clear_streams_when_thread_ends()
        batch = Batch(*(np.asarray(field).tolist() for field in batch))
        function, memories = self._functions[program], [self._memories[s] for s in batch.slots]
        if function.cache_rows:
            # MLX copies a cache that an unfinished call still reads. The last frame's head is
            # queued behind that call, so the device stays busy meanwhile.
            marker, self._caches_free = self._caches_free, None
            mx.eval(marker)
        parts = [
            (steps, function(memories[which], batch.starts[which], steps, given))
            for which, steps, given in _split(function.program, batch, inputs)
        ]
        outputs = [array for _, arrays in parts for array in arrays]
        stored = [memory.get(item) for memory in memories for item in function.items]
        call = self._queue.launch(outputs, stored, partial(_read, function.program, parts))
        if function.cache_rows:
            self._caches_free = call.marker
        return call


class _Function:
    """One program, compiled."""

    def __init__(self, program: Program, weights: Weights, kv: mx.Dtype) -> None:
        self.program, self.items, self._kv = program, items_of(program), kv
        attends = [op for op in program.ops if isinstance(op, ops.Attend)]
        # The positions that one step adds to a growing cache.
        self.cache_rows = max((op.x.rows for op in attends if op.cache.window is None), default=0)
        self._compiled = mx.compile(partial(_trace, program, weights, self.items))

    def __call__(
        self, memories: Sequence[Memory], starts: Sequence[int], steps: int, inputs: list[Array]
    ) -> list[mx.array]:
        """Updates the memories, and gives the outputs with their padding."""
        pads = self.program.stage == "prefill"
        padded = _bucket(steps, _FEWEST_PREFILL_STEPS) if pads else steps
        length = _bucket((max(starts) + padded) * self.cache_rows, SHORTEST_CACHE)
        given = zip(inputs, self.program.inputs.values(), strict=True)
        outputs, stored = self._compiled(
            [_upload(rows, value, len(starts), padded) for rows, value in given],
            mx.array(np.array(starts, np.int32)),
            mx.array(steps, mx.int32) if pads else None,
            [[fetch(memory, item, length, self._kv) for memory in memories] for item in self.items],
        )
        for item, arrays in zip(self.items, stored, strict=True):
            for memory, array in zip(memories, arrays, strict=False):
                memory[item] = array
        return list(outputs)


def _trace(
    program: Program,
    weights: Weights,
    items: Sequence[Item],
    inputs: list[mx.array],
    starts: mx.array,
    steps: mx.array | None,
    held: list[list[mx.array]],
) -> tuple[list[mx.array], list[list[mx.array]]]:
    call = Call(weights, starts, steps, dict(zip(items, held, strict=True)))
    outputs = lower(program, call, inputs)
    return outputs, [call.held[item] if item in call.written else [] for item in items]


def _bucket(count: int, smallest: int) -> int:
    return max(1 << (count - 1).bit_length(), smallest)


def _split(
    program: Program, batch: Batch, inputs: Mapping[str, Array]
) -> Iterator[tuple[slice, int, list[Array]]]:
    """The requests that run together, the steps of each, and their inputs."""
    rows = {v: inputs[name].reshape(-1, v.channels) for name, v in program.inputs.items()}
    if program.stage == "frame":
        yield slice(None), 1, list(rows.values())
        return
    done = 0
    for index, steps in enumerate(batch.steps):
        own = [array[v.count(done, index) :][: v.count(steps)] for v, array in rows.items()]
        yield slice(index, index + 1), steps, own
        done += steps


def _upload(rows: Array, value: ops.Value, requests: int, steps: int) -> mx.array:
    padded = np.zeros((requests, value.count(steps), value.channels), value.dtype)
    padded.reshape(-1, value.channels)[: len(rows)] = rows
    return mx.array(padded)


def _read(program: Program, parts: Sequence[tuple[int, list[mx.array]]]) -> dict[str, Array]:
    outputs = {}
    for index, (name, value) in enumerate(program.outputs.items()):
        real = [np.asarray(arrays[index])[:, : value.count(steps)] for steps, arrays in parts]
        outputs[name] = np.concatenate(real, 1).reshape(-1, value.channels)
    return outputs
