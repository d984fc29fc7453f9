"""Attention, with its norms, rotation and cache writes: for one row a request, and for many."""

from typing import NamedTuple

import triton
import triton.language as tl

from sonant.backends import slots
from sonant.backends.cuda.kernels.common import (
    Norm,
    Rows,
    View,
    moments,
    narrow_range,
    norm_weights,
    read,
    release,
    sine_and_cosine,
    slot_of,
    span_of,
    start_of,
    take_turn,
    vector_or,
    wait,
    write,
)

_PAGE = tl.constexpr(slots.PAGE)
_LOWEST = tl.constexpr(-1e30)


class Cache(NamedTuple):
    """Entries of a key and then its value, with a scale for each if they are 8-bit.

    With a `table`, they are [pages, heads, PAGE], and `stride` is the table's. Without one, they
    are [heads, ring] at every `stride` elements: for each slot, or each request if `scratch`.
    """

    data: tl.tensor
    scales: tl.tensor
    table: tl.tensor
    stride: int
    ring: tl.tensor
    window: tl.tensor
    scratch: tl.constexpr


class Heads(NamedTuple):
    """`frequencies` has one for each channel, negated for the first of a pair."""

    queries: tl.constexpr
    keys: tl.constexpr
    size: tl.constexpr
    interleaved: tl.constexpr
    frequencies: tl.tensor


@triton.jit
def _partner(heads: Heads, channel: tl.tensor) -> tl.tensor:
    return channel ^ 1 if heads.interleaved else (channel + heads.size // 2) % heads.size


@triton.jit
def _turn(heads: Heads, position: tl.tensor, channel: tl.tensor) -> tl.tensor:
    return sine_and_cosine(position * vector_or(heads.frequencies, channel, heads.size, 0))


@triton.jit
def _gains(heads: Heads, norm: Norm, channel: tl.tensor) -> tl.tensor:
    own = norm_weights(norm, channel, heads.size)
    return own, norm_weights(norm, _partner(heads, channel), heads.size)


@triton.jit
def _read_head(
    x: View, heads: Heads, row: tl.tensor, head: tl.tensor, channel: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """A head's channels, and the channels they are paired with."""
    own = read(x, row, head * heads.size + channel, mask)
    paired = own
    if heads.frequencies is not None:
        paired = read(x, row, head * heads.size + _partner(heads, channel), mask)
    return own, paired


@triton.jit
def _rotate(
    pair: tl.tensor, heads: Heads, norm: Norm, gains: tl.tensor, turn: tl.tensor, channel: tl.tensor
) -> tl.tensor:
    own, paired = pair
    if norm.kind is not None:
        mean, scale = moments(own, norm, channel, heads.size)
        own = (own - mean) * scale * gains[0][0] + gains[0][1]
        paired = (paired - mean) * scale * gains[1][0] + gains[1][1]
    if heads.frequencies is not None:
        own = own * turn[1] + paired * turn[0]
    return own


@triton.jit
def _entries(
    cache: Cache,
    heads: Heads,
    holder: tl.tensor,
    head: tl.tensor,
    position: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """Where the keys at some positions start."""
    if cache.table is not None:
        page = tl.load(cache.table + holder * cache.stride + position // _PAGE, mask, 0)
        entry = (page.to(tl.int64) * heads.keys + head) * _PAGE + position % _PAGE
        offset = entry * (2 * heads.size)
    else:
        index = position if cache.scratch else position % cache.ring
        offset = holder * cache.stride + (head * cache.ring + index) * (2 * heads.size)
    return offset


@triton.jit
def _remember(
    cache: Cache, heads: Heads, entry: tl.tensor, channel: tl.tensor, mask: tl.tensor, x: tl.tensor
) -> None:
    if cache.scales is not None:
        scale = tl.max(tl.abs(x), 1, keep_dims=True) / 127 + 0 * tl.sum(x, 1, keep_dims=True)
        tl.store(cache.scales + entry // heads.size, scale, mask)  # The sum carries a NaN here.
        x = tl.floor(x / tl.maximum(scale, 1e-30) + 0.5)
    tl.store(cache.data + entry + channel, x, mask & (channel < heads.size))


@triton.jit
def _recall(
    cache: Cache, heads: Heads, entry: tl.tensor, channel: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    x = tl.load(cache.data + entry + channel, mask & (channel < heads.size), 0)
    if cache.scales is not None:
        x = x.to(tl.float32) * tl.load(cache.scales + entry // heads.size, mask, 0)
    return x


@triton.jit
def _recall_block(
    cache: Cache,
    heads: Heads,
    holder: tl.tensor,
    head: tl.tensor,
    position: tl.tensor,
    end: tl.tensor,
    channel: tl.tensor,
) -> tl.tensor:
    mask = position < end
    entry = _entries(cache, heads, holder, head, position, mask)
    keys = _recall(cache, heads, entry, channel, mask)
    return keys, _recall(cache, heads, entry + heads.size, channel, mask)


@triton.jit
def _origin(cache: Cache, rows: Rows, request: tl.tensor, position: tl.tensor) -> tl.tensor:
    """Whose entries a request uses, and the position of its first row."""
    holder = request.to(tl.int64) if cache.scratch else slot_of(rows, request)
    return holder, position if cache.scratch else start_of(rows, request) * rows.each


@triton.jit
def _oldest(cache: Cache, position: tl.tensor) -> tl.tensor:
    return 0 * position if cache.window is None else tl.maximum(position - cache.window + 1, 0)


@triton.jit
def _absorb(states: tl.tuple, queries: tl.tuple, block: tl.tuple, seen: tl.tensor) -> tl.tuple:
    """One step of each query's running softmax."""
    keys, values = block[0].to(tl.float32), block[1].to(tl.float32)
    later: tl.tuple = ()
    for i in tl.static_range(len(queries)):
        best, mass, total = states[i]
        scores = tl.where(seen, tl.sum(keys * queries[i], 1, keep_dims=True), _LOWEST)
        highest = tl.maximum(best, tl.max(scores, 0, keep_dims=True))
        weights, decay = tl.exp(scores - highest), tl.exp(best - highest)
        total = total * decay + tl.sum(values * weights, 0, keep_dims=True)
        later += ((highest, mass * decay + tl.sum(weights, 0, keep_dims=True), total),)
    return later


@triton.jit(do_not_specialize=["position"])
def attend_row(
    x: View,
    rows: Rows,
    heads: Heads,
    query_norm: Norm,
    key_norm: Norm,
    cache: Cache,
    position: int,
    out: View,
    HEADS: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """`HEADS` query heads that share their keys, of a request that has one row.

    With several `PARTS`, each takes its share of the keys and leaves its sums for `merge_parts`.
    """
    release(EARLY)
    index = tl.program_id(0) * HEADS
    request, head = index // heads.queries, index % heads.queries
    group: tl.constexpr = heads.queries // heads.keys
    shared = head // group
    holder, now = _origin(cache, rows, request, position)
    if span_of(rows, request)[1] == 0:
        return
    part, channel = tl.program_id(1), narrow_range(BLOCK)
    real = channel < heads.size
    turn = _turn(heads, now, channel)
    query_gains = _gains(heads, query_norm, channel)
    key_gains = _gains(heads, key_norm, channel)
    writer = tl.full((1, 1), head % group + part, tl.int32) == 0
    entry = _entries(cache, heads, holder, shared, tl.full((1, 1), now, tl.int32), writer)
    oldest = _oldest(cache, now) + part * BLOCK_KEYS
    past = oldest + tl.arange(0, BLOCK_KEYS)[:, None]
    # Only scratch entries can have been written during this call.
    wait(EARLY and cache.scratch)
    block = _recall_block(cache, heads, holder, shared, past, now, channel)
    wait(EARLY and not cache.scratch)

    unturned: tl.tuple = ()
    for i in tl.static_range(HEADS):
        unturned += (_read_head(x, heads, request, head + i, channel, real),)
    keys = _read_head(x, heads, request, heads.queries + shared, channel, real)
    value = read(x, request, (heads.queries + heads.keys + shared) * heads.size + channel, real)
    queries: tl.tuple = ()
    for i in tl.static_range(HEADS):
        query = _rotate(unturned[i], heads, query_norm, query_gains, turn, channel)
        queries += (tl.where(real, query * heads.size**-0.5, 0),)
    key = _rotate(keys, heads, key_norm, key_gains, turn, channel)
    _remember(cache, heads, entry, channel, writer, key)
    _remember(cache, heads, entry + heads.size, channel, writer, value)

    states: tl.tuple = ()
    for i in tl.static_range(HEADS):
        score = tl.where(part == 0, tl.sum(queries[i] * key, 1, keep_dims=True), _LOWEST)
        states += ((score, tl.full((1, 1), 1, tl.float32), value),)
    states = _absorb(states, queries, block, past < now)
    for first in range(oldest + PARTS * BLOCK_KEYS, now, PARTS * BLOCK_KEYS):
        later = first + tl.arange(0, BLOCK_KEYS)[:, None]
        more = _recall_block(cache, heads, holder, shared, later, now, channel)
        states = _absorb(states, queries, more, later < now)
    for i in tl.static_range(HEADS):
        best, mass, total = states[i]
        if PARTS == 1:
            write(out, request, (head + i) * heads.size + channel, real, total / mass)
        else:
            row = (index + i) * PARTS + part
            write(out, row, channel, real, total / mass)
            write(out, row, BLOCK + tl.zeros((1, 1), tl.int32), None, best + tl.log(mass))


@triton.jit
def merge_parts(
    parts: View,
    heads: Heads,
    out: View,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """A part's row is its result, and then the logarithm of its share of the softmax."""
    release(EARLY)
    request, head = tl.program_id(0) // heads.queries, tl.program_id(0) % heads.queries
    row, channel = tl.program_id(0) * PARTS + tl.arange(0, PARTS)[:, None], narrow_range(BLOCK)
    wait(EARLY)
    results = read(parts, row, channel, channel < heads.size)
    shares = tl.load(parts.data + row * parts.stride + BLOCK)
    shares = tl.exp(shares - tl.max(shares))
    y = tl.sum(results * shares, 0, keep_dims=True) / tl.sum(shares)
    write(out, request, head * heads.size + channel, channel < heads.size, y)


@triton.jit
def _attend_tile(
    query: tl.tensor,
    now: tl.tensor,
    cache: Cache,
    heads: Heads,
    holder: tl.tensor,
    head: tl.tensor,
    oldest: tl.tensor,
    end: tl.tensor,
    bias: tl.tensor,
    CAUSAL: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
) -> tl.tensor:
    dtype: tl.constexpr = tl.float32 if cache.data.dtype.element_ty == tl.float32 else tl.bfloat16
    floats: tl.constexpr = "tf32x3" if dtype == tl.float32 else None
    query = query.to(dtype)
    channel = tl.arange(0, query.shape[1])[None, :]
    best = tl.full((query.shape[0], 1), _LOWEST, tl.float32)
    mass = tl.zeros((query.shape[0], 1), tl.float32)
    total = tl.zeros(query.shape, tl.float32)
    for first in range(oldest, end, BLOCK_KEYS):
        past = first + tl.arange(0, BLOCK_KEYS)
        keys, values = _recall_block(cache, heads, holder, head, past[:, None], end, channel)
        scores = tl.dot(query, tl.trans(keys.to(dtype)), input_precision=floats) * heads.size**-0.5
        seen = past[None, :] < end
        if CAUSAL:
            seen &= (past[None, :] <= now) & (past[None, :] >= _oldest(cache, now))
        if bias is not None:
            scores += tl.load(bias + past[None, :], seen & (now < end), 0)
        scores = tl.where(seen, scores, float("-inf"))
        highest = tl.maximum(best, tl.max(scores, 1, keep_dims=True))
        weights, decay = tl.exp(scores - highest), tl.exp(best - highest)
        total = tl.dot(weights.to(dtype), values.to(dtype), total * decay, input_precision=floats)
        best, mass = highest, mass * decay + tl.sum(weights, 1, keep_dims=True)
    return total / mass


@triton.jit(do_not_specialize=["position"])
def attend_rows(
    x: View,
    rows: Rows,
    heads: Heads,
    query_norm: Norm,
    key_norm: Norm,
    cache: Cache,
    position: int,
    out: View,
    bias: View,
    STORE: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """Stores keys and values, attends if there is an `out`, or does both for a single tile.

    The grid is heads (query heads if it attends) by requests by a stride over tiles.
    """
    head, request = tl.program_id(0), tl.program_id(1)
    shared = head if out.data is None else head // (heads.queries // heads.keys)
    first_row, count = span_of(rows, request)
    holder, start = _origin(cache, rows, request, position)
    channel = tl.arange(0, BLOCK)[None, :]
    query_gains = _gains(heads, query_norm, channel)
    key_gains = _gains(heads, key_norm, channel)
    take_turn(EARLY)
    for done in range(tl.program_id(2) * BLOCK_ROWS, count, tl.num_programs(2) * BLOCK_ROWS):
        index = done + tl.arange(0, BLOCK_ROWS)[:, None]
        row, now, live = first_row + index, start + index, index < count
        mask = live & (channel < heads.size)
        turn = _turn(heads, now, channel)
        if out.data is not None:
            queries = _read_head(x, heads, row, head, channel, mask)
        if STORE:
            # Heads that share these entries all write them, with the same bits.
            entry = _entries(cache, heads, holder, shared, now, live)
            keys = _read_head(x, heads, row, heads.queries + shared, channel, mask)
            value = read(x, row, (heads.queries + heads.keys + shared) * heads.size + channel, mask)
            key = _rotate(keys, heads, key_norm, key_gains, turn, channel)
            _remember(cache, heads, entry, channel, live, key)
            _remember(cache, heads, entry + heads.size, channel, live, value)
            tl.debug_barrier()
        if out.data is not None:
            query = _rotate(queries, heads, query_norm, query_gains, turn, channel)
            oldest = _oldest(cache, start + done) if CAUSAL else 0
            end = start + (tl.minimum(done + BLOCK_ROWS, count) if CAUSAL else count)
            biases = None
            if bias.data is not None:
                middle = head * (2 * cache.window - 1) + cache.window - 1
                biases = bias.data + row * bias.stride + middle - now
            y = _attend_tile(
                query, now, cache, heads, holder, shared, oldest, end, biases, CAUSAL, BLOCK_KEYS
            )
            write(out, row, head * heads.size + channel, mask, y)


@triton.jit
def score_span(
    x: View,
    rows: Rows,
    heads: Heads,
    query_norm: Norm,
    cache: Cache,
    span: tl.tensor,
    span_stride: int,
    out: View,
    CHOSEN: tl.constexpr,
    WIDTH: tl.constexpr,
    KEY_BLOCKS: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """The `CHOSEN` heads' softmaxes over a span of keys, summed, for a request's last row."""
    release(EARLY)
    request, channel = tl.program_id(0), narrow_range(BLOCK)
    first_row, count = span_of(rows, request)
    if count == 0:
        return
    slot, start = _origin(cache, rows, request, 0)
    real = channel < heads.size
    turn = _turn(heads, start + count - 1, channel)
    gains = _gains(heads, query_norm, channel)
    wait(EARLY)
    first, length = tl.load(span + request * span_stride), tl.load(span + request * span_stride + 1)
    queries: tl.tuple = ()
    scores: tl.tuple = ()
    for i in tl.static_range(len(CHOSEN)):
        query = _read_head(x, heads, first_row + count - 1, CHOSEN[i], channel, real)
        query = _rotate(query, heads, query_norm, gains, turn, channel)
        queries += (tl.where(real, query * heads.size**-0.5, 0),)
        scores += (tl.zeros((BLOCK_KEYS, KEY_BLOCKS), tl.float32),)
    key, key_block = tl.arange(0, BLOCK_KEYS)[:, None], tl.arange(0, KEY_BLOCKS)[None, :]
    for block in range(tl.cdiv(length, BLOCK_KEYS)):
        index = block * BLOCK_KEYS + key
        later: tl.tuple = ()
        for i in tl.static_range(len(CHOSEN)):
            shared = CHOSEN[i] // (heads.queries // heads.keys)
            entry = _entries(cache, heads, slot, shared, first + index, index < length)
            keys = _recall(cache, heads, entry, channel, index < length).to(tl.float32)
            found = tl.sum(keys * queries[i], 1, keep_dims=True)
            later += (tl.where(key_block == block, found, scores[i]),)
        scores = later
    column = key_block * BLOCK_KEYS + key
    total = tl.zeros(column.shape, tl.float32)
    if length > 0:
        for i in tl.static_range(len(CHOSEN)):
            inside = tl.where(column < length, scores[i], float("-inf"))
            weights = tl.exp(inside - tl.max(inside))
            total += weights / tl.sum(weights)
    write(out, request, column, column < WIDTH, total)
