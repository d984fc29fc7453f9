"""Attention over the KV pool, sliding windows and scratch space.

Queries, keys and values are [requests, heads, rows, head size]. Each is one strided view of the
array that holds it, where reshaping, slicing and transposing would be three operations.
"""

from typing import NamedTuple

import mlx.core as mx
import numpy as np

from sonant.backends import ops
from sonant.backends.mlx import kv_pool
from sonant.backends.mlx.call import Call
from sonant.backends.mlx.rotary import rotate


class _Rows(NamedTuple):
    """Where each request's rows lie in an array. The strides count elements."""

    array: mx.array
    requests: int
    rows: int
    request_stride: int
    row_stride: int

    def heads(self, count: int, size: int, offset: int = 0) -> mx.array:
        shape = self.requests, count, self.rows, size
        strides = self.request_stride, size, self.row_stride, 1
        return mx.as_strided(self.array, shape, strides, offset)

    def keys_and_values(self, cache: ops.KvCache, offset: int = 0, gap: int = 0) -> list[mx.array]:
        offsets = offset, offset + (gap or cache.heads * cache.head_size)
        return [self.heads(cache.heads, cache.head_size, first) for first in offsets]


def _in_order(array: mx.array, requests: int, width: int) -> _Rows:
    """One request's rows after another's."""
    rows = array.size // (requests * width)
    return _Rows(array, requests, rows, rows * width, width)


class Attender:
    def __init__(self, call: Call) -> None:
        self._call = call
        # [window, requests, ...], or what broadcasts to that.
        self._scratch: dict[ops.KvCache, mx.array] = {}
        self._queries_and_keys: dict[ops.KvCache, tuple[mx.array, mx.array]] = {}

    def attend(self, op: ops.Attend) -> mx.array:
        x = rotate(self._call, op)
        if op.position is not None:
            y = self._in_scratch(op, x.astype(self._call.values[op.x].dtype), op.position)
        elif op.cache.window is None:
            y = self._in_pool(op, x)
        else:
            y = self._in_window(op, x.astype(mx.float32), op.cache.window)
        return (y if y.shape[2] == 1 else y.swapaxes(1, 2)).reshape(len(x), op.out.channels)

    def scores(self, op: ops.AttentionScores) -> mx.array:
        call, (queries, keys) = self._call, self._queries_and_keys[op.cache]
        heads, real = np.array(op.heads), call.real_rows(op.x)
        queries = mx.take(queries, mx.array(heads), 1).astype(mx.float32)
        keys = mx.take(keys, mx.array(heads // (op.attention.heads // op.cache.heads)), 1)
        if real is None:
            last = queries[:, :, -1:]
        else:
            last = mx.take_along_axis(queries, real[..., None, None] - 1, 2)
        scores = (last @ keys.swapaxes(2, 3)).squeeze(2) * op.cache.head_size**-0.5
        first, count = mx.split(call.by_request(call.typed(op.span)), 2, 2)
        inside = (columns := call.arange(op.out.channels)) < count
        scores = mx.take_along_axis(scores, mx.where(inside, first + columns, 0), 2)
        return mx.where(inside, mx.softmax(mx.where(inside, scores, -mx.inf), 2), 0).sum(1)

    def _in_pool(self, op: ops.Attend, x: mx.array) -> mx.array:
        call, cache, requests = self._call, op.cache, self._call.requests
        layer, addresses = call.layers[cache], call.addresses[op.x.rows]
        x, width = x.astype(kv_pool.attention_type(layer)), cache.heads * cache.head_size
        shape = 2, len(x), cache.heads, cache.head_size
        strides = width, op.x.channels, cache.head_size, 1
        kv_pool.write(layer, addresses, mx.as_strided(x, shape, strides, op.out.channels))
        queries = self._queries(op, x)
        if not op.attention.heads:
            return queries
        length = addresses.read.shape[1]
        held = _Rows(kv_pool.read(layer, addresses), requests, length, width, requests * width)
        keys, values = held.keys_and_values(cache, gap=held.array.size // 2)
        self._queries_and_keys[cache] = queries, keys

        def visible() -> mx.array:
            positions = call.starts * op.x.rows + call.arange(queries.shape[2])
            return call.arange(length) <= positions[:, None, :, None]

        return _attend(queries, keys, values, call.once(("pool", op.x.rows), visible))

    def _in_window(self, op: ops.Attend, x: mx.array, window: int) -> mx.array:
        call, queries = self._call, self._queries(op, x)
        rows, width = queries.shape[2], op.x.channels - op.out.channels
        strides = rows * op.x.channels, op.x.channels, 1
        new = mx.as_strided(x, (call.requests, rows, width), strides, op.out.channels)
        joined = call.slide(op.cache, call.states[op.cache], new, op.x)
        keys, values = _in_order(joined, call.requests, width).keys_and_values(op.cache)

        def visible() -> mx.array:
            oldest = window - call.starts[..., None, None] * op.x.rows
            return (call.arange(window + rows) >= oldest) & _band(rows, window + rows, window)

        mask = call.once(("window", window, op.x.rows, rows), visible)
        return _attend(queries, keys, values, mask)

    def _in_scratch(self, op: ops.Attend, x: mx.array, first: int) -> mx.array:
        requests, width, window = self._call.requests, op.x.channels, op.cache.window or 0
        rows, spread = len(x) // requests, self._spread(x, first, window)
        if first:
            # A select is one kernel, and the rotation fuses into it. Concatenating takes two.
            is_new = (np.arange(window) >= first).reshape(-1, *[1] * x.ndim)
            mask = self._call.once(("new", window, first, x.ndim), lambda: mx.array(is_new))
            spread = mx.where(mask, spread, self._scratch[op.cache])
            held = _Rows(spread, requests, first + rows, width, requests * width)
        else:
            held = _in_order(x, requests, width)
        self._scratch[op.cache] = spread
        size, offset = op.cache.head_size, first * held.row_stride
        queries = held._replace(rows=rows).heads(op.attention.heads, size, offset)
        keys, values = held.keys_and_values(op.cache, op.out.channels)
        if not op.attention.causal:
            return _attend(queries, keys, values, self._two_way_mask(op, rows))
        if held.rows > window:
            return _attend(queries, keys, values, _band(rows, held.rows, window))
        return _attend(queries, keys, values, "causal" if rows > 1 else None)

    def _queries(self, op: ops.Attend, x: mx.array) -> mx.array:
        rows = _in_order(x, self._call.requests, op.x.channels)
        return rows.heads(op.attention.heads, op.cache.head_size)

    def _spread(self, x: mx.array, first: int, window: int) -> mx.array:
        """Each row at its position in the window, and any row at the others."""
        rows = len(x) // self._call.requests
        if rows == 1:
            return x
        own = np.clip(np.arange(window) - first, 0, rows - 1)
        return x[mx.array((own[:, None] + np.arange(0, len(x), rows)).astype(np.int32))]

    def _two_way_mask(self, op: ops.Attend, count: int) -> mx.array | None:
        call = self._call
        rows, real = call.arange(count), call.real_rows(op.x)
        visible = None if real is None else rows < real[..., None, None]
        if op.bias is None:
            return visible
        bias = call.values[op.bias].astype(call.values[op.x].dtype)
        bias = bias.reshape(call.requests, count, op.attention.heads, -1).swapaxes(1, 2)
        entries = mx.clip(bias.shape[3] // 2 + rows - rows[:, None], 0, bias.shape[3] - 1)
        bias = mx.take_along_axis(bias, entries[None, None], 3)
        return bias if visible is None else mx.where(visible, bias, -mx.inf)


def _band(queries: int, keys: int, window: int) -> mx.array:
    """Which keys each query sees, when the last of both are at the same position."""
    age = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    return mx.array((age >= 0) & (age < window))


def _attend(
    queries: mx.array, keys: mx.array, values: mx.array, mask: mx.array | str | None
) -> mx.array:
    if not queries.size:
        return queries
    scale = queries.shape[3] ** -0.5
    return mx.fast.scaled_dot_product_attention(queries, keys, values, scale=scale, mask=mask)
