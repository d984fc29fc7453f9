"""One call of a program, as its ops see it while it is traced."""

from dataclasses import dataclass, field

import mlx.core as mx

from sonant.backends import ops
from sonant.backends.mlx.memory import Item
from sonant.backends.mlx.weights import Weights


@dataclass
class Call:
    """Values are [requests, rows, channels]. If `steps` is given, there is one request, and only
    that many of its steps are real: the rest pad it to a shape that has been traced before."""

    weights: Weights
    starts: mx.array
    steps: mx.array | None
    held: dict[Item, list[mx.array]]  # an array for each request
    written: set[Item] = field(default_factory=set)

    def real_rows(self, value: ops.Value) -> mx.array | None:
        """None if all are."""
        return self.steps * value.rows if self.steps is not None and value.stepped else None

    def read(self, item: Item) -> mx.array:
        return mx.concatenate(self.held[item])

    def write(self, item: Item, x: mx.array) -> None:
        self.replace(item, [x[index : index + 1] for index in range(len(x))])

    def replace(self, item: Item, arrays: list[mx.array]) -> None:
        self.held[item] = arrays
        self.written.add(item)

    def slide(self, item: Item, old: mx.array, new: mx.array, value: ops.Value) -> mx.array:
        """`old` then `new`. The last real rows, as many as `old` has, are kept for next time."""
        joined, count = mx.concatenate([old, new], -2), old.shape[-2]
        if (real := self.real_rows(value)) is None:
            # A mere view would keep all the rows alive.
            self.write(item, mx.contiguous(joined[..., -count:, :]))
        else:
            self.write(item, mx.take(joined, real + mx.arange(count), -2))
        return joined

    def normalize(self, x: mx.array, norm: ops.Norm | None) -> mx.array:
        if norm is None:
            return x
        gain, bias = (v if v is None else self.weights.vector(v) for v in (norm.gain, norm.bias))
        if norm.kind == "layer":
            return mx.fast.layer_norm(x, gain, bias, norm.eps)
        y = mx.fast.rms_norm(x, gain, norm.eps)
        return y if bias is None else y + bias
