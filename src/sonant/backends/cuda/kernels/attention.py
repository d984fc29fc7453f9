"""Attention, with its norms, rotation and cache writes: for one row a request, and for many."""

from typing import NamedTuple

import triton
import triton.language as tl

from sonant.backends import slots
from sonant.backends.cuda.kernels.common import (
    Norm,
    Rows,
    View,
    fast_sine,
    moments,
    narrow,
    narrow_range,
    norm_weights,
    read,
    release,
    sine_and_cosine,
    slot_of,
    span_of,
    start_of,
    store,
    vector_or,
    wait,
    wait_then_release,
    widen,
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
    """`frequencies` has one for each channel, negated for the first of a pair.

    The order of a kernel's loads decides which of a rotation's products the compiler rounds. Stored
    takes are keyed by the fp32 encoders' bits, so with `exact` that order must stay as it is.
    """

    queries: tl.constexpr
    keys: tl.constexpr
    size: tl.constexpr
    interleaved: tl.constexpr
    exact: tl.constexpr
    frequencies: tl.tensor


@triton.jit
def _partner(heads: Heads, channel: tl.tensor) -> tl.tensor:
    partner = channel ^ 1 if heads.interleaved else (channel + heads.size // 2) % heads.size
    if not heads.interleaved and not heads.exact and heads.size % 8 == 0:
        # Without the hint these would load in another layout, and meet through shared memory.
        partner = tl.max_contiguous(tl.multiple_of(partner, [1, 4]), [1, 4])
    return partner


@triton.jit
def _rotation(heads: Heads, position: tl.tensor, channel: tl.tensor) -> tl.tensor:
    angle = position * vector_or(heads.frequencies, channel, heads.size, 0)
    if heads.exact:
        sine, cosine = sine_and_cosine(angle)
    else:
        sine, cosine = fast_sine(angle), fast_sine(angle + 1.5707963267948966)
    return sine, cosine


@triton.jit
def _gains(heads: Heads, norm: Norm, channel: tl.tensor) -> tl.tensor:
    own = norm_weights(norm, channel, heads.size)
    return own, norm_weights(norm, _partner(heads, channel), heads.size)


@triton.jit
def _read_head(
    x: View, heads: Heads, row: tl.tensor, head: tl.tensor, channel: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """A head's channels, and the channels they are paired with."""
    own = read(x, row, head * heads.size + channel, mask).to(tl.float32)
    paired = own
    if heads.frequencies is not None and heads.interleaved and not heads.exact:
        even, odd = tl.split(tl.reshape(own, (own.shape[0], own.shape[1] // 2, 2)))
        paired = tl.reshape(tl.join(odd, even), own.shape)
    elif heads.frequencies is not None:
        paired = read(x, row, head * heads.size + _partner(heads, channel), mask).to(tl.float32)
    return own, paired


@triton.jit
def _rotate(
    pair: tl.tensor,
    heads: Heads,
    norm: Norm,
    gains: tl.tensor,
    rotation: tl.tensor,
    channel: tl.tensor,
) -> tl.tensor:
    own, paired = pair
    if norm.kind is not None:
        mean, scale = moments(own, norm, channel, heads.size)
        own = (own - mean) * scale * gains[0][0] + gains[0][1]
        paired = (paired - mean) * scale * gains[1][0] + gains[1][1]
    if heads.frequencies is not None:
        own = own * rotation[1] + paired * rotation[0]
    return own


@triton.jit
def _entries(
    cache: Cache,
    heads: Heads,
    sequence: tl.tensor,
    head: tl.tensor,
    position: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """Where the keys at some positions start."""
    if cache.table is not None:
        page = tl.load(cache.table + sequence * cache.stride + position // _PAGE, mask, 0)
        entry = (page.to(tl.int64) * heads.keys + head) * _PAGE + position % _PAGE
        offset = entry * (2 * heads.size)
    else:
        index = position if cache.scratch else position % cache.ring
        offset = sequence * cache.stride + (head * cache.ring + index) * (2 * heads.size)
    return offset


@triton.jit
def _write_cache(
    cache: Cache, heads: Heads, entry: tl.tensor, channel: tl.tensor, mask: tl.tensor, x: tl.tensor
) -> None:
    if cache.scales is not None:
        x = x.to(tl.float32)
        scale = tl.max(tl.abs(x), 1, keep_dims=True) / 127 + 0 * tl.sum(x, 1, keep_dims=True)
        tl.store(cache.scales + entry // heads.size, scale, mask)  # The sum carries a NaN here.
        x = tl.floor(x / tl.maximum(scale, 1e-30) + 0.5)
    store(cache.data + entry + channel, x, mask & (channel < heads.size))


@triton.jit
def _read_cache(
    cache: Cache, heads: Heads, entry: tl.tensor, channel: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    x = tl.load(cache.data + entry + channel, mask & (channel < heads.size), 0)
    if cache.scales is not None:
        x = x.to(tl.float32) * tl.load(cache.scales + entry // heads.size, mask, 0)
    return x


@triton.jit
def _read_block(
    cache: Cache,
    heads: Heads,
    sequence: tl.tensor,
    head: tl.tensor,
    position: tl.tensor,
    end: tl.tensor,
    channel: tl.tensor,
) -> tl.tensor:
    mask = position < end
    entry = _entries(cache, heads, sequence, head, position, mask)
    keys = _read_cache(cache, heads, entry, channel, mask)
    return keys, _read_cache(cache, heads, entry + heads.size, channel, mask)


@triton.jit
def _origin(cache: Cache, rows: Rows, request: tl.tensor, position: tl.tensor) -> tl.tensor:
    """Whose entries a request uses, and the position of its first row."""
    sequence = request.to(tl.int64) if cache.scratch else slot_of(rows, request)
    return sequence, position if cache.scratch else start_of(rows, request) * rows.each


@triton.jit
def _oldest(cache: Cache, position: tl.tensor) -> tl.tensor:
    return 0 * position if cache.window is None else tl.maximum(position - cache.window + 1, 0)


@triton.jit
def _read_runs(
    cache: Cache,
    heads: Heads,
    sequence: tl.tensor,
    head: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    channel: tl.tensor,
    KEYS: tl.constexpr,
) -> tl.tuple:
    """[runs, KEYS, channels] of keys and values, and which count. A run stays within its page."""
    step = tl.arange(0, KEYS)[None, :, None]
    head, first = head[:, :, None], first[:, :, None]
    seen = first + step < end
    if cache.table is None:
        entry = _entries(cache, heads, sequence, head, first + step, seen)
    else:
        entry = _entries(cache, heads, sequence, head, first, first < end) + step * (2 * heads.size)
    keys = _read_cache(cache, heads, entry, channel[:, None, :], seen)
    return keys, _read_cache(cache, heads, entry + heads.size, channel[:, None, :], seen), seen


@triton.jit
def _start_softmax(queries: tl.tuple, key: tl.tensor, value: tl.tensor, own: tl.tensor) -> tl.tuple:
    """Each query's highest score, sum of weights and weighted values, for the runs that `own`
    the new key. The others start with a weight that the first real score wipes out."""
    states: tl.tuple = ()
    for i in tl.static_range(len(queries)):
        score = tl.where(own, tl.sum(queries[i] * key, 1, keep_dims=True), _LOWEST)
        states += ((score, tl.full(score.shape, 1, tl.float32), value),)
    return states


@triton.jit
def _update_softmax(states: tl.tuple, queries: tl.tuple, runs: tl.tuple) -> tl.tuple:
    """One step of each query's online softmax. A run stays in one warp, and needs no barrier."""
    keys, values, seen = widen(runs[0]), widen(runs[1]), runs[2]
    later: tl.tuple = ()
    for i in tl.static_range(len(queries)):
        best, mass, total = states[i]
        scores = tl.where(seen, tl.sum(keys * queries[i][:, None, :], 2, keep_dims=True), _LOWEST)
        highest = tl.maximum(best, tl.max(scores, 1))
        weights, decay = tl.exp(scores - highest[:, None, :]), tl.exp(best - highest)
        total = total * decay + tl.sum(values * weights, 1)
        later += ((highest, mass * decay + tl.sum(weights, 1), total),)
    return later


@triton.jit
def _join_softmaxes(
    best: tl.tensor, mass: tl.tensor, other_best: tl.tensor, other_mass: tl.tensor
) -> tl.tuple:
    highest = tl.maximum(best, other_best)
    return highest, mass * tl.exp(best - highest) + other_mass * tl.exp(other_best - highest)


@triton.jit
def _new_row(
    x: View,
    heads: Heads,
    query_norm: Norm,
    key_norm: Norm,
    gains: tl.tuple,
    rotation: tl.tuple,
    row: tl.tensor,
    head: tl.tensor,
    channel: tl.tensor,
    HEADS: tl.constexpr,
) -> tl.tuple:
    """The scaled queries of `HEADS` heads from `head` on, and the key and value that they share."""
    real, shared = channel < heads.size, head // (heads.queries // heads.keys)
    # Every load comes before the first norm, whose barriers would hold later ones back.
    loaded: tl.tuple = ()
    for i in tl.static_range(HEADS):
        loaded += (_read_head(x, heads, row, head + i, channel, real),)
    key = _read_head(x, heads, row, heads.queries + shared, channel, real)
    value = read(x, row, (heads.queries + heads.keys + shared) * heads.size + channel, real)
    queries: tl.tuple = ()
    for i in tl.static_range(HEADS):
        query = _rotate(loaded[i], heads, query_norm, gains[0], rotation, channel)
        queries += (tl.where(real, query * heads.size**-0.5, 0),)
    return queries, _rotate(key, heads, key_norm, gains[1], rotation, channel), value.to(tl.float32)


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
    SETTLED: tl.constexpr,
    HEADS: tl.constexpr,
    PARTS: tl.constexpr,
    RUNS: tl.constexpr,
    KEYS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """`HEADS` query heads that share their keys, of a request that has one row.

    A block takes `RUNS` of `KEYS` at a time. With several `PARTS`, each block takes a share of the
    keys and writes a row of its own: the heads' results, then their log-sum-exps. Earlier keys are
    `SETTLED` if no running kernel writes them.
    """
    release(EARLY)
    index = tl.program_id(0) * HEADS
    request, head = index // heads.queries, index % heads.queries
    group: tl.constexpr = heads.queries // heads.keys
    sequence, now = _origin(cache, rows, request, position)
    if span_of(rows, request)[1] == 0:
        return
    part, channel = tl.program_id(1), narrow_range(BLOCK)
    run = part * RUNS + tl.arange(0, RUNS)[:, None]
    # Every run has a copy of the new row, which gives that the same layout as the keys.
    copies = tl.full((RUNS, 1), 0, tl.int32) + head
    shared, writer = copies // group, head % group + run == 0
    rotation = _rotation(heads, now, channel)
    gains = _gains(heads, query_norm, channel), _gains(heads, key_norm, channel)
    entry = _entries(cache, heads, sequence, shared, now + 0 * run, writer)
    oldest, stride = _oldest(cache, now), PARTS * RUNS * KEYS
    wait(EARLY and not SETTLED)
    runs = _read_runs(cache, heads, sequence, shared, oldest + run * KEYS, now, channel, KEYS)
    wait(EARLY and SETTLED)

    queries, key, value = _new_row(
        x, heads, query_norm, key_norm, gains, rotation, request, copies, channel, HEADS
    )
    _write_cache(cache, heads, entry, channel, writer, key)
    _write_cache(cache, heads, entry + heads.size, channel, writer, value)
    states = _start_softmax(queries, key, value, run == 0)
    for first in range(oldest + stride, now, stride):
        ahead = _read_runs(cache, heads, sequence, shared, first + run * KEYS, now, channel, KEYS)
        states, runs = _update_softmax(states, queries, runs), ahead
    states = _update_softmax(states, queries, runs)
    row, kept = request * PARTS + part, (run == part * RUNS) & (channel < heads.size)
    for i in tl.static_range(HEADS):
        best, mass, total = states[i]
        if RUNS > 1:
            own = best
            best, mass = tl.reduce((best, mass), 0, _join_softmaxes, keep_dims=True)
            total = tl.sum(total * tl.exp(own - best), 0, keep_dims=True)
        write(out, row, (copies + i) * heads.size + channel, kept, total / mass)
        if PARTS > 1:
            column = heads.queries * heads.size + copies + i + channel
            write(out, row, column, kept & (channel == 0), best + tl.log(mass))


@triton.jit
def merge_parts(
    parts: View,
    heads: Heads,
    out: View,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    release(EARLY)
    request, head = tl.program_id(0) // heads.queries, tl.program_id(0) % heads.queries
    row, channel = request * PARTS + tl.arange(0, PARTS)[:, None], narrow_range(BLOCK)
    column, real = head * heads.size + channel, channel < heads.size
    wait(EARLY)
    results = read(parts, row, column, real)
    shares = tl.load(parts.data + row * parts.stride + heads.queries * heads.size + head)
    shares = tl.exp(shares - tl.max(shares))
    write(out, request, column, real, tl.sum(results * shares, 0, keep_dims=True) / tl.sum(shares))


@triton.jit
def _attend_tile(
    query: tl.tensor,
    now: tl.tensor,
    cache: Cache,
    heads: Heads,
    sequence: tl.tensor,
    head: tl.tensor,
    oldest: tl.tensor,
    end: tl.tensor,
    bias: tl.tensor,
    CAUSAL: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
) -> tl.tensor:
    dtype: tl.constexpr = cache.data.dtype.element_ty if cache.scales is None else tl.bfloat16
    floats: tl.constexpr = "tf32x3" if dtype == tl.float32 else None
    query = narrow(query, dtype)
    channel = tl.arange(0, query.shape[1])[None, :]
    best = tl.full((query.shape[0], 1), _LOWEST, tl.float32)
    mass = tl.zeros((query.shape[0], 1), tl.float32)
    total = tl.zeros(query.shape, tl.float32)
    for first in range(oldest, end, BLOCK_KEYS):
        past = first + tl.arange(0, BLOCK_KEYS)
        keys, values = _read_block(cache, heads, sequence, head, past[:, None], end, channel)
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


@triton.jit
def _find_tile(rows: Rows, BLOCK_ROWS: tl.constexpr, REQUESTS: tl.constexpr) -> tl.tuple:
    """This block's request, and its first row within that. Steps are shared unevenly, so request r
    has the blocks from its first row // BLOCK_ROWS + r on."""
    block = tl.program_id(1)
    if rows.owners is None:
        each = tl.cdiv(rows.each, BLOCK_ROWS)
        request, first = block // each, block // each * each
    else:
        every = tl.arange(0, REQUESTS)
        live = every <= tl.load(rows.owners + tl.maximum(tl.load(rows.count) - 1, 0))
        firsts = tl.load(rows.requests + 4 * every + 2, live, 0) * rows.each // BLOCK_ROWS + every
        request = tl.max(tl.where(live & (firsts <= block), every, 0))
        first = span_of(rows, request)[0] // BLOCK_ROWS + request
    return request, (block - first) * BLOCK_ROWS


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
    REQUESTS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """Stores keys and values, attends if there is an `out`, or does both for a single tile.

    The grid is heads (query heads if it attends) by tiles of rows.
    """
    head = tl.program_id(0)
    request, done = _find_tile(rows, BLOCK_ROWS, REQUESTS)
    shared = head if out.data is None else head // (heads.queries // heads.keys)
    first_row, count = span_of(rows, request)
    if done >= count:
        return
    sequence, start = _origin(cache, rows, request, position)
    channel = tl.arange(0, BLOCK)[None, :]
    query_gains = _gains(heads, query_norm, channel)
    key_gains = _gains(heads, key_norm, channel)
    wait_then_release(EARLY and heads.exact)
    index = done + tl.arange(0, BLOCK_ROWS)[:, None]
    row, now, live = first_row + index, start + index, index < count
    mask = live & (channel < heads.size)
    rotation = _rotation(heads, now, channel)
    if STORE:
        entry = _entries(cache, heads, sequence, shared, now, live)
    wait_then_release(EARLY and not heads.exact)
    if out.data is not None:
        queries = _read_head(x, heads, row, head, channel, mask)
    if STORE:
        # Heads that share these entries all write them, with the same bits.
        keys = _read_head(x, heads, row, heads.queries + shared, channel, mask)
        value = read(x, row, (heads.queries + heads.keys + shared) * heads.size + channel, mask)
        key = _rotate(keys, heads, key_norm, key_gains, rotation, channel)
        _write_cache(cache, heads, entry, channel, live, key)
        _write_cache(cache, heads, entry + heads.size, channel, live, value)
        tl.debug_barrier()
    if out.data is not None:
        query = _rotate(queries, heads, query_norm, query_gains, rotation, channel)
        oldest = _oldest(cache, start + done) if CAUSAL else 0
        end = start + (tl.minimum(done + BLOCK_ROWS, count) if CAUSAL else count)
        biases = None
        if bias.data is not None:
            middle = head * (2 * cache.window - 1) + cache.window - 1
            biases = bias.data + row * bias.stride + middle - now
        y = _attend_tile(
            query, now, cache, heads, sequence, shared, oldest, end, biases, CAUSAL, BLOCK_KEYS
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
    rotation = _rotation(heads, start + count - 1, channel)
    gains = _gains(heads, query_norm, channel)
    wait(EARLY)
    first, length = tl.load(span + request * span_stride), tl.load(span + request * span_stride + 1)
    queries: tl.tuple = ()
    scores: tl.tuple = ()
    for i in tl.static_range(len(CHOSEN)):
        query = _read_head(x, heads, first_row + count - 1, CHOSEN[i], channel, real)
        query = _rotate(query, heads, query_norm, gains, rotation, channel)
        queries += (tl.where(real, query * heads.size**-0.5, 0),)
        scores += (tl.zeros((BLOCK_KEYS, KEY_BLOCKS), tl.float32),)
    key, key_block = tl.arange(0, BLOCK_KEYS)[:, None], tl.arange(0, KEY_BLOCKS)[None, :]
    for block in range(tl.cdiv(length, BLOCK_KEYS)):
        index = block * BLOCK_KEYS + key
        later: tl.tuple = ()
        for i in tl.static_range(len(CHOSEN)):
            shared = CHOSEN[i] // (heads.queries // heads.keys)
            entry = _entries(cache, heads, slot, shared, first + index, index < length)
            keys = _read_cache(cache, heads, entry, channel, index < length).to(tl.float32)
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
