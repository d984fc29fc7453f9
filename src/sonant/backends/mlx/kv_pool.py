"""The keys and values of every request, in one array for each layer.

A call scatters its new rows into the pool, then gathers each request's rows for attention. That is
the same two operations for any batch. Since every position has its own address, a slot shares all
of its parent's, and no page is ever copied.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from sonant.arrays import Array
from sonant.backends import ops
from sonant.backends.graph import Program, resources
from sonant.backends.mlx.shapes import Shape

_TYPES = {"fp32": mx.float32, "bf16": mx.bfloat16, "int8": mx.int8}
# The position that padding writes to. No request ever reads it.
_SPARE = 0
_FIRST_SIZE, _GROWTH = 1024, 4
# One layer. Row 2 p holds position p's keys, and the next its values, each [heads, head size].
# In int8 a second array holds a scale for each head of each row.
Layer = list[mx.array]


class Addresses(NamedTuple):
    """Rows of a layer. The first axis is keys, then values."""

    write: mx.array  # [2, requests * new positions]
    read: mx.array  # [2, positions, requests]


def pooled_caches(programs: Iterable[Program]) -> list[ops.KvCache]:
    return [cache for cache in resources(programs, ops.KvCache) if cache.window is None]


def position_bytes(caches: Iterable[ops.KvCache], format: str) -> int:
    scale = 4 if format == "int8" else 0
    return sum(2 * c.heads * (c.head_size * _TYPES[format].size + scale) for c in caches)


class KvPool:
    """It holds `positions` at most, and starts smaller, which suits a short command."""

    def __init__(self, caches: Sequence[ops.KvCache], format: str, positions: int) -> None:
        self.layers = {cache: _empty(cache, format) for cache in caches}
        mx.eval(list(self.layers.values()))  # No other thread could finish what is left pending.
        self._holders = np.zeros(1 + positions, np.int32)
        self._holders[_SPARE] = 1
        self._held: dict[int, Array] = {}
        self._size = 0

    def open(self, slot: int, positions: int, parent: int | None, inherited: int) -> None:
        """The caller has counted whole pages, so enough positions are free."""
        shared = [] if parent is None else [self._held[parent][:inherited]]
        free = np.flatnonzero(self._holders == 0)[: positions - sum(map(len, shared))]
        held = np.concatenate([*shared, free])
        self._grow(int(held.max(initial=_SPARE)) + 1)
        self._holders[held] += 1
        self._held[slot] = held

    def close(self, slot: int) -> None:
        self._holders[self._held.pop(slot)] -= 1

    def allocate_all(self) -> None:
        """The pool's size is part of every trace that uses it, so this comes before tracing."""
        self._grow(len(self._holders))

    def addresses(
        self, spans: Sequence[tuple[int, int, int]], shape: Shape, rows: int
    ) -> Addresses:
        """For requests' slots, starts and steps, where a step is `rows` positions."""
        write = np.full((shape.requests, shape.steps * rows), _SPARE, np.uint32)
        read = np.full((shape.positions, shape.requests), _SPARE, np.uint32)
        for index, (slot, start, steps) in enumerate(spans):
            held, end = self._held[slot], (start + steps) * rows
            write[index, : steps * rows] = held[start * rows : end]
            if shape.positions:
                # Masked rows are the request's own too, since a mask does not stop another's NaN.
                read[:, index] = held[0]
                read[:end, index] = held[:end]
        return Addresses(*(mx.array(np.stack([2 * p, 2 * p + 1])) for p in (write.ravel(), read)))

    def _grow(self, needed: int) -> None:
        if needed <= self._size:
            return
        size = min(max(needed, _FIRST_SIZE, _GROWTH * self._size), len(self._holders))
        for layer in self.layers.values():
            layer[:] = [
                mx.pad(array, [(0, 2 * size - len(array)), (0, 0), (0, 0)]) for array in layer
            ]
            mx.eval(layer)  # One at a time, so that the old pool is never held whole beside it.
        self._size = size


def _empty(cache: ops.KvCache, format: str) -> Layer:
    rows = mx.zeros((2, cache.heads, cache.head_size), _TYPES[format])
    return [rows, mx.zeros((2, cache.heads, 1))] if format == "int8" else [rows]


def attention_type(layer: Layer) -> mx.Dtype:
    """Fused attention reads no integers."""
    return mx.bfloat16 if layer[0].dtype == mx.int8 else layer[0].dtype


def write(layer: Layer, addresses: Addresses, rows: mx.array) -> None:
    """`rows` is [2, positions, heads, head size]."""
    parts = [rows]
    if len(layer) == 2:
        scales = mx.abs(rows).max(3, keepdims=True).astype(mx.float32) / 127
        parts = [mx.round(rows / mx.maximum(scales, 1e-30)).astype(mx.int8), scales]
    for array, part in zip(layer, parts, strict=True):
        array[addresses.write] = part


def read(layer: Layer, addresses: Addresses) -> mx.array:
    """[2, positions, requests, heads, head size]: an order that Metal attends to without a copy."""
    rows, *scales = (array[addresses.read] for array in layer)
    return (rows * scales[0]).astype(attention_type(layer)) if scales else rows
