"""Attention over growing caches, sliding windows and scratch space."""

import mlx.core as mx
import numpy as np

from sonant.backends import ops
from sonant.backends.mlx.call import Call
from sonant.backends.mlx.memory import Item, halves


class Attender:
    """Queries, keys and values are [requests, heads, rows, head size]."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._scratch: dict[ops.KvCache, list[mx.array]] = {}

    def __call__(self, op: ops.Attend, x: mx.array, bias: mx.array | None) -> mx.array:
        heads, cache = op.attention.heads, op.cache
        by_head = x.reshape(*x.shape[:2], -1, cache.head_size).swapaxes(1, 2)
        first = self._call.starts * op.x.rows if op.position is None else op.position
        queries, keys = by_head[:, :heads], by_head[:, heads : heads + cache.heads]
        if heads:
            queries = self._prepare(queries, op.attention.query_norm, op.attention, first)
        keys = self._prepare(keys, op.attention.key_norm, op.attention, first)
        fresh = [keys, by_head[:, heads + cache.heads :]]
        if isinstance(first, int):
            y = self._in_scratch(op, queries, fresh, first, bias)
        elif cache.window is None:
            y = self._in_cache(op, queries, fresh, first)
        else:
            y = self._in_window(op, queries, fresh, first, cache.window)
        return y.swapaxes(1, 2).flatten(2)

    def scores(self, op: ops.AttentionScores, x: mx.array, span: mx.array) -> mx.array:
        real, heads = self._call.real_rows(op.x), mx.array(op.heads)
        last = x.shape[1] - 1 if real is None else real - 1
        by_head = mx.take(x, mx.array(last)[None], 1).reshape(len(x), -1, 1, op.cache.head_size)
        first = self._call.starts * op.x.rows + last
        queries = self._prepare(by_head[:, heads], op.attention.query_norm, op.attention, first)
        columns, kv_heads = (
            mx.arange(op.out.channels),
            heads // (op.attention.heads // op.cache.heads),
        )
        inside = columns < span[..., 1:]
        rows = mx.where(inside, span[..., :1] + columns, 0)
        caches = self._call.held[halves(op.cache)[0]]
        keys = mx.stack([cache[0, kv_heads[:, None], rows[i]] for i, cache in enumerate(caches)])
        scores = (queries * keys).sum(3) * op.cache.head_size**-0.5
        weights = mx.softmax(mx.where(inside, scores, -mx.inf), 2)
        return mx.where(inside, weights, 0).sum(1, keepdims=True)

    def _prepare(
        self, x: mx.array, norm: ops.Norm | None, attention: ops.Attention, first: mx.array | int
    ) -> mx.array:
        x = self._call.normalize(x, norm)
        if attention.frequencies is None:
            return x
        with np.errstate(divide="ignore"):  # MLX divides by these, so infinity means no turning.
            periods = mx.array(1 / attention.frequencies)
        pairs, size = attention.interleaved, x.shape[-1]
        return mx.fast.rope(
            x, size, traditional=pairs, base=None, scale=1, offset=first, freqs=periods
        )

    def _in_cache(
        self, op: ops.Attend, queries: mx.array, fresh: list[mx.array], first: mx.array
    ) -> mx.array:
        """A request at a time, since gathering the caches into a batch would copy them."""
        keys, values = (
            self._append(item, rows, first)
            for item, rows in zip(halves(op.cache), fresh, strict=True)
        )
        positions = first[:, None, None, None] + mx.arange(queries.shape[2])[:, None]
        visible = mx.arange(keys[0].shape[2]) <= positions
        queries = queries.astype(keys[0].dtype)
        parts = [
            _attend(queries[i : i + 1], keys[i], values[i], visible[i : i + 1])
            for i in range(len(keys))
        ]
        return mx.concatenate(parts)

    def _append(self, item: Item, rows: mx.array, first: mx.array) -> list[mx.array]:
        caches = self._call.held[item]
        rows = rows.astype(caches[0].dtype)
        caches = [
            mx.slice_update(cache, rows[i : i + 1], first[i : i + 1], [2])
            for i, cache in enumerate(caches)
        ]
        self._call.replace(item, caches)
        return caches

    def _in_window(
        self, op: ops.Attend, queries: mx.array, fresh: list[mx.array], first: mx.array, window: int
    ) -> mx.array:
        keys, values = (
            self._call.slide(item, self._call.read(item), rows, op.x)
            for item, rows in zip(halves(op.cache), fresh, strict=True)
        )
        exists = mx.arange(keys.shape[2]) >= window - first[:, None, None, None]
        return _attend(queries, keys, values, exists & _recent(queries, keys, window))

    def _in_scratch(
        self,
        op: ops.Attend,
        queries: mx.array,
        fresh: list[mx.array],
        first: int,
        bias: mx.array | None,
    ) -> mx.array:
        if first:
            pairs = zip(self._scratch[op.cache], fresh, strict=True)
            fresh = [mx.concatenate([old[:, :, :first], new], 2) for old, new in pairs]
        keys, values = self._scratch[op.cache] = fresh
        window = op.cache.window or 0
        if not op.attention.causal:
            return _attend(queries, keys, values, self._two_way_mask(op, keys.shape[2], bias))
        sees_all = queries.shape[2] == 1 and first < window
        return _attend(queries, keys, values, None if sees_all else _recent(queries, keys, window))

    def _two_way_mask(self, op: ops.Attend, count: int, bias: mx.array | None) -> mx.array | None:
        rows, real = mx.arange(count), self._call.real_rows(op.x)
        visible = None if real is None else rows < real
        if bias is None:
            return visible
        bias = bias.reshape(len(bias), count, op.attention.heads, -1).swapaxes(1, 2)
        entries = mx.clip(bias.shape[3] // 2 + rows - rows[:, None], 0, bias.shape[3] - 1)
        bias = mx.take_along_axis(bias, entries[None, None], 3)
        return bias if visible is None else mx.where(visible, bias, -mx.inf)


def _recent(queries: mx.array, keys: mx.array, window: int) -> mx.array:
    """Which keys each query sees, when the last of both are at the same position."""
    rows = mx.arange(keys.shape[2])
    age = rows[-queries.shape[2] :, None] - rows
    return (age >= 0) & (age < window)


def _attend(queries: mx.array, keys: mx.array, values: mx.array, mask: mx.array | None) -> mx.array:
    if not queries.size:
        return queries
    scale = queries.shape[3] ** -0.5
    return mx.fast.scaled_dot_product_attention(queries, keys, values, scale=scale, mask=mask)
