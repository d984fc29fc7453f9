"""Sampling without a sort. Positive floats order as their bits do, so cut-offs are bisected."""

import triton
import triton.language as tl

from sonant.backends.cuda.kernels.common import Rows, View, live_rows, release, slot_of, wait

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


@triton.jit(do_not_specialize=["settings", "settings_stride", "out", "out_stride"])
def sample_rows(
    logits: View,
    settings: tl.tensor,
    settings_stride: int,
    rows: Rows,
    recent: View,
    memory: float,
    out: tl.tensor,
    out_stride: int,
    CLASSES: tl.constexpr,
    ADDITIVE: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    release(EARLY)
    request, index = tl.program_id(0), tl.arange(0, BLOCK)
    if request >= live_rows(rows):
        return
    slot, real = slot_of(rows, request), index < CLASSES
    wait(EARLY)
    x = tl.load(logits.data + request * logits.stride + index, real, float("-inf"))
    own = settings + request * settings_stride
    temperature, top_k, top_p = tl.load(own), tl.load(own + 1), tl.load(own + 2)
    penalty, draw, forced = tl.load(own + 3), tl.load(own + 4), tl.load(own + 5)
    if recent.data is not None:
        timers = recent.data + slot * recent.stride + index
        left = tl.load(timers, real, 0)
        penalised = x - penalty if ADDITIVE else tl.where(x > 0, x / penalty, x * penalty)
        x = tl.where(left > 0, penalised, x)

    best = tl.max(x)
    if (forced >= 0) & (forced < CLASSES):
        chosen = forced.to(tl.int32)
    elif temperature == 0:
        chosen = tl.min(tl.where(x == best, index, BLOCK))
    else:
        weights = tl.exp((x - best) / temperature)
        if (top_k >= 1) & (top_k < CLASSES):
            weights = _keep_top_k(weights, top_k.to(tl.int32))
        if top_p < 1:
            weights = _keep_top_p(weights, top_p)
        chosen = _draw(weights, index, draw)
    chosen = tl.where(chosen < CLASSES, chosen, 0)  # Logits of NaN choose nothing.
    tl.store(out + request * out_stride, chosen)
    if recent.data is not None:
        tl.store(timers, tl.where(index == chosen, memory, tl.maximum(left - 1, 0)), real)
