"""Sampling without a sort. Positive floats order as their bits do, so cut-offs are bisected."""

import triton
import triton.language as tl

from sonant.backends.cuda.kernels.common import (
    Rows,
    View,
    live_rows,
    narrow_range,
    read,
    slot_of,
    wait_then_release,
    write,
)

_ABOVE_ONE = tl.constexpr(0x3F800001)


@triton.jit
def _keep_top_k(weights: tl.tensor, k: tl.tensor) -> tl.tensor:
    keys = weights.to(tl.int32, bitcast=True)
    low, high = tl.full((), 0, tl.int32), tl.full((), _ABOVE_ONE, tl.int32)
    while high - low > 1:
        middle = (low + high) >> 1
        count = tl.sum((keys >= middle).to(tl.int32))
        low = tl.where(count >= k, middle, low)
        high = tl.where(count <= k, middle, high)
    return tl.where(keys >= low, weights, 0)


@triton.jit
def _keep_top_p(weights: tl.tensor, p: tl.tensor) -> tl.tensor:
    keys, allowed = weights.to(tl.int32, bitcast=True), p * tl.sum(weights)
    low, high = tl.full((), 0, tl.int32), tl.full((), _ABOVE_ONE, tl.int32)
    while high - low > 1:
        middle = (low + high) >> 1
        enough = tl.sum(tl.where(keys >= middle, weights, 0)) > allowed
        low, high = tl.where(enough, middle, low), tl.where(enough, high, middle)
    return tl.where(keys >= low, weights, 0)


@triton.jit
def _draw(weights: tl.tensor, index: tl.tensor, draw: tl.tensor) -> tl.tensor:
    cumulative = tl.cumsum(weights, 0)
    total = tl.max(tl.where(weights > 0, cumulative, 0))
    # The last class with any weight stands in if rounding lifts the draw to the total.
    passed = (weights > 0) & ((cumulative > draw * total) | (cumulative == total))
    return tl.min(tl.where(passed, index, index.shape[0]))


@triton.jit
def _first_best(x: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.min(tl.where(x == tl.max(x), index, index.shape[0]))


@triton.jit
def _weigh(
    x: tl.tensor,
    index: tl.tensor,
    temperature: tl.tensor,
    top_k: tl.tensor,
    top_p: tl.tensor,
    CLASSES: tl.constexpr,
) -> tl.tensor:
    if temperature == 0:
        weights = (index == _first_best(x, index)).to(tl.float32)
    else:
        weights = tl.exp((x - tl.max(x)) / temperature)
        if (top_k >= 1) & (top_k < CLASSES):
            weights = _keep_top_k(weights, top_k.to(tl.int32))
        if top_p < 1:
            weights = _keep_top_p(weights, top_p)
    return weights


@triton.jit
def _draw_before_end(
    x: tl.tensor,
    weights: tl.tensor,
    index: tl.tensor,
    draw: tl.tensor,
    report: tl.tensor,
    CLASSES: tl.constexpr,
) -> tl.tensor:
    """Never draws the last class, but reports its probability and whether it is on top."""
    last = index == CLASSES - 1
    tl.store(report, tl.sum(tl.where(last, weights, 0)) / tl.sum(weights))
    tl.store(report + 1, (_first_best(x, index) == CLASSES - 1).to(tl.float32))
    chosen = _draw(tl.where(last, 0, weights), index, draw)
    if chosen >= CLASSES:
        chosen = _first_best(tl.where(last, float("-inf"), x), index)
    return chosen


@triton.jit(do_not_specialize=["settings", "settings_stride", "out", "out_stride"])
def sample_rows(
    logits: View,
    settings: tl.tensor,
    settings_stride: int,
    rows: Rows,
    recent: View,
    end: View,
    memory: float,
    out: tl.tensor,
    out_stride: int,
    table: View,
    entries: int,
    embedded: View,
    WIDTH: tl.constexpr,
    CLASSES: tl.constexpr,
    ADDITIVE: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """With a `table`, it also looks up the `WIDTH` channels of the class that it draws."""
    request, index = tl.program_id(0), tl.arange(0, BLOCK)
    if request >= live_rows(rows):
        return
    slot, real = slot_of(rows, request), index < CLASSES
    wait_then_release(EARLY)
    x = tl.load(logits.data + request * logits.stride + index, real, float("-inf"))
    own = settings + request * settings_stride
    temperature, top_k, top_p = tl.load(own), tl.load(own + 1), tl.load(own + 2)
    penalty, draw, forced = tl.load(own + 3), tl.load(own + 4), tl.load(own + 5)
    if recent.data is not None:
        timers = recent.data + slot * recent.stride + index
        left = tl.load(timers, real, 0)
        penalised = x - penalty if ADDITIVE else tl.where(x > 0, x / penalty, x * penalty)
        x = tl.where(left > 0, penalised, x)

    weights = _weigh(x, index, temperature, top_k, top_p, CLASSES)
    if end.data is None:
        chosen = _draw(weights, index, draw)
    else:
        chosen = _draw_before_end(x, weights, index, draw, end.data + slot * end.stride, CLASSES)
    chosen = tl.where((forced >= 0) & (forced < CLASSES), forced.to(tl.int32), chosen)
    chosen = tl.where(chosen < CLASSES, chosen, 0)  # Logits of NaN choose nothing.
    tl.store(out + request * out_stride, chosen)
    if table.data is not None:
        column = narrow_range(triton.next_power_of_2(WIDTH))
        row = read(table, chosen, column, (column < WIDTH) & (chosen < entries))
        write(embedded, request, column, column < WIDTH, row)
    if recent.data is not None:
        tl.store(timers, tl.where(index == chosen, memory, tl.maximum(left - 1, 0)), real)
