"""The sampler. Its settings are data, so one trace serves every request."""

import mlx.core as mx

from sonant.backends import ops
from sonant.backends.mlx.call import Call
from sonant.backends.mlx.memory import Item


def sample(call: Call, op: ops.Sample, logits: mx.array, settings: mx.array) -> mx.array:
    temperature, top_k, top_p, penalty, draw, forced = mx.split(settings, settings.shape[2], 2)
    count = logits.shape[2]
    classes = mx.arange(count)
    if op.recent is not None:
        recent = call.read(Item(op.recent))
        scaled = mx.where(logits > 0, logits / penalty, logits * penalty)
        logits = mx.where(recent > 0, logits - penalty if op.additive else scaled, logits)
    best = logits.argmax(2, keepdims=True)
    weights = mx.where(
        temperature == 0, classes == best, _filter(logits, temperature, top_k, top_p)
    )
    if op.end is not None:
        share = weights[..., -1:] / weights.sum(2, keepdims=True)
        call.write(Item(op.end), mx.concatenate([share, best == count - 1], 2))
        logits, weights = logits[..., :-1], weights[..., :-1]
    cumulative = weights.cumsum(2)
    # A parallel sum can rise by a rounding error at a class that has no weight.
    reached = (cumulative > draw * cumulative[..., -1:]) & (weights > 0)
    drawn = mx.where(reached, mx.inf, logits).argmax(2, keepdims=True)
    chosen = mx.where((forced >= 0) & (forced < count), forced, drawn).astype(mx.int32)
    if op.recent is not None:
        left = mx.where(classes == chosen, op.memory, mx.maximum(recent - 1, 0))
        call.write(Item(op.recent), left)
    return chosen


def _filter(logits: mx.array, temperature: mx.array, top_k: mx.array, top_p: mx.array) -> mx.array:
    """Each class's weight. Both filters come down to a lowest logit, which keeps ties together."""
    ranked, count = mx.sort(logits, 2), logits.shape[2]

    def weights(x: mx.array, lowest: mx.array) -> mx.array:
        return mx.where(x >= lowest, mx.exp((x - ranked[..., -1:]) / temperature), 0)

    rank = mx.where((top_k >= 1) & (top_k < count), count - top_k, 0).astype(mx.int32)
    kth = mx.take_along_axis(ranked, rank, 2)
    survivors = weights(ranked, kth)
    above = survivors.cumsum(2, reverse=True, inclusive=False)
    kept = (above <= top_p * (above[..., :1] + survivors[..., :1])) | (top_p >= 1)
    return weights(logits, mx.maximum(kth, mx.where(kept, ranked, mx.inf).min(2, keepdims=True)))
