"""The sampler. Its settings are data, so two traces serve every request: a *plain* one, which has
no top-p and no forced class and takes six kernels a draw, and a full one."""

from collections.abc import Mapping
from functools import partial

import mlx.core as mx
import numpy as np

from sonant.arrays import Array
from sonant.backends import ops
from sonant.backends.graph import Program
from sonant.backends.mlx.call import Call

_COLUMNS = {name: index for index, name in enumerate(ops.SAMPLE_SETTINGS)}
# Stands for a temperature of 0: every class below the best then has no weight.
_COLDEST = 1e-30


class Samplers:
    """A program's draws. Their settings are usually columns of one input."""

    def __init__(self, program: Program) -> None:
        slices = {op.out: op for op in program.ops if isinstance(op, ops.Columns)}
        self._places: dict[ops.Sample, tuple[ops.Value, int]] = {}
        firsts: dict[ops.Value, list[int]] = {}
        for op in program.ops:
            if isinstance(op, ops.Sample):
                source, first = op.settings, 0
                while source in slices:
                    source, first = slices[source].x, first + slices[source].first
                self._places[op] = source, first
                firsts.setdefault(source, []).append(first)
        self._firsts = {source: np.array(columns) for source, columns in firsts.items()}
        on_host = set(firsts) <= set(program.inputs.values())
        # What `are_plain` can answer.
        self.variants = (True, False) if firsts and on_host else (False,)

    def are_plain(self, inputs: Mapping[ops.Value, Array]) -> bool:
        return True in self.variants and all(
            (inputs[source][:, firsts + _COLUMNS["top_p"]] >= 1).all()
            and (inputs[source][:, firsts + _COLUMNS["forced"]] < 0).all()
            for source, firsts in self._firsts.items()
        )

    def draw(self, call: Call, op: ops.Sample, plain: bool) -> mx.array:
        (source, first), count = self._places[op], op.logits.channels
        settings, logits = call.flat(call.typed(source)), call.flat(call.typed(op.logits))

        def setting(name: str, columns: mx.array = settings) -> mx.array:
            return columns[:, first + _COLUMNS[name] : first + _COLUMNS[name] + 1]

        if op.recent is not None:
            recent, penalty = call.flat(call.states[op.recent]), setting("penalty")
            scaled = mx.where(logits > 0, logits / penalty, logits * penalty)
            logits = mx.where(recent > 0, logits - penalty if op.additive else scaled, logits)

        # Both filters come down to a lowest logit, which keeps ties together.
        ranked, temperature = mx.sort(logits, 1), setting("temperature")
        ranks = call.once(("ranks", source, count), partial(_ranks, settings, count))
        lowest = mx.take_along_axis(ranked, setting("top_k", ranks), 1)
        weigh = partial(_weights, best=ranked[:, -1:], temperature=temperature)
        if not plain:
            lowest = mx.maximum(lowest, _nucleus(ranked, weigh(ranked, lowest), setting("top_p")))
        weights = weigh(logits, lowest)
        cumulative = weights.cumsum(1)
        if op.end is not None:
            on_top = logits[:, -1:] > ranked[:, -2:-1]
            share = mx.where(temperature > 0, weights[:, -1:] / cumulative[:, -1:], on_top)
            call.write(op.end, mx.where(call.arange(2) == 0, share, on_top))
            logits, weights, cumulative = logits[:, :-1], weights[:, :-1], cumulative[:, :-1]

        # A greedy draw takes the first of the best classes.
        target = mx.where(temperature > 0, setting("draw"), 0) * cumulative[:, -1:]
        # A parallel sum can rise by a rounding error at a class that has no weight.
        reached = (cumulative > target) & (weights > 0)
        chosen = mx.where(reached, mx.inf, logits).argmax(1, keepdims=True)
        if not plain:
            forced = setting("forced")
            chosen = mx.where((forced >= 0) & (forced < count), forced, chosen).astype(mx.uint32)
        if op.recent is not None:
            is_chosen = call.arange(count) == chosen.astype(mx.int32)
            call.write(op.recent, mx.where(is_chosen, op.memory, mx.maximum(recent - 1, 0)))
        return chosen


def _ranks(settings: mx.array, count: int) -> mx.array:
    """Where the k-th best lies in ascending order. One kernel does every draw's column, and the
    other columns go unread."""
    return mx.where((settings >= 1) & (settings < count), count - settings, 0).astype(mx.int32)


def _weights(logits: mx.array, lowest: mx.array, best: mx.array, temperature: mx.array) -> mx.array:
    return mx.where(logits >= lowest, mx.exp((logits - best) / (temperature + _COLDEST)), 0)


def _nucleus(ranked: mx.array, weights: mx.array, top_p: mx.array) -> mx.array:
    """The lowest logit that top-p keeps."""
    above = weights.cumsum(1, reverse=True, inclusive=False)
    kept = (above <= top_p * (above[:, :1] + weights[:, :1])) | (top_p >= 1)
    return mx.where(kept, ranked, mx.inf).min(1, keepdims=True)
