"""Normalises and rotates queries and keys where they lie, beside the values.

`mx.fast.rope` would take a kernel for the queries and another for the keys. Written as elementwise
operations on whole rows, they fuse into one, along with the norms' gains and a cast that follows.
"""

from functools import partial

import mlx.core as mx
import numpy as np

from sonant.arrays import Floats
from sonant.backends import ops
from sonant.backends.mlx.call import Call


def rotate(call: Call, op: ops.Attend) -> mx.array:
    """The op's input, with its rows on the first axis and each row's channels in their order."""
    x, attention, size = call.flat(call.values[op.x]), op.attention, op.cache.head_size
    norms, counts = (attention.query_norm, attention.key_norm), (attention.heads, op.cache.heads)
    eps = None if attention.frequencies is None else _shared_eps(*norms)
    if any(norms) and eps is None:
        parts = mx.split(x.reshape(len(x), -1, size), [attention.heads, sum(counts)], 1)
        x = mx.concatenate(list(map(call.normalize, parts, (*norms, None))), 1)
    if attention.frequencies is None:
        return x

    axis = 3 if attention.interleaved else 2
    shape = (len(x), -1, size // 2, 2) if attention.interleaved else (len(x), -1, 2, size // 2)
    pairs = x.reshape(shape)
    if eps is None:
        first, second = mx.split(pairs, 2, axis)
    else:
        normed = mx.fast.rms_norm(x.reshape(len(x), -1, 1, size), None, eps)
        halves = mx.split(normed.reshape(shape) if attention.interleaved else normed, 2, 3)
        gains = call.weights.constant((attention, op.cache), partial(_gains, op, shape[1:], axis))
        first, second = map(mx.multiply, halves, gains)
    key = "turns", attention.frequencies.tobytes(), axis, op.position, len(x), op.x.rows
    of_first, of_second = call.once(key, partial(_turns, call, op, len(x)))
    is_value = np.arange(pairs.shape[1]) >= sum(counts)
    keep = call.once(("values", counts), lambda: mx.array(is_value[:, None, None]))
    return mx.where(keep, pairs, first * of_first + second * of_second)


def _shared_eps(query: ops.Norm | None, key: ops.Norm | None) -> float | None:
    """Not None if one RMS norm over all heads serves for both."""
    plain = all(n and n.kind == "rms" and n.bias is None for n in (query, key))
    return query.eps if plain and query and key and query.eps == key.eps else None


def _gains(op: ops.Attend, shape: tuple[int, ...], axis: int) -> list[Floats]:
    """For each head, those of the first and of the second channel of each pair."""
    heads, cache = op.attention.heads, op.cache
    gains = np.ones((heads + 2 * cache.heads, cache.head_size), np.float32)
    for norm, own in (
        (op.attention.query_norm, gains[:heads]),
        (op.attention.key_norm, gains[heads:]),
    ):
        if norm and norm.gain is not None:
            own[:] = norm.gain
    return np.split(gains.reshape(shape), 2, axis - 1)


def _turns(call: Call, op: ops.Attend, rows: int) -> list[mx.array]:
    """What each channel of a pair gives to both: (cos, sin) and (-sin, cos), for every row. They
    lie on the heads' axis until they are split, so that one kernel makes both."""
    frequencies, each = op.attention.frequencies, rows // call.requests
    assert frequencies is not None
    along = (-1, 1) if op.attention.interleaved else (1, -1)
    frequencies = frequencies.reshape(along)
    signs = np.array([[0, 1], [-1, 0]], np.float32).reshape(2, *along[::-1])  # 0 for a cosine
    if op.position is not None:
        known = (op.position + np.arange(rows) % each).astype(np.float32)
        angles = known.reshape(-1, 1, 1, 1) * frequencies
        turns = np.where(signs == 0, np.cos(angles), signs * np.sin(angles))
        return [mx.array(np.ascontiguousarray(part)) for part in np.split(turns, 2, 1)]
    positions = (call.starts * op.x.rows + call.arange(each)).reshape(-1, 1, 1, 1)
    angles, sign = positions * mx.array(frequencies), mx.array(signs)
    return list(mx.split(mx.where(sign == 0, mx.cos(angles), sign * mx.sin(angles)), 2, 1))
