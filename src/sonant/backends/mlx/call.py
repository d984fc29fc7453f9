"""One call of a program, as its ops see it while it is traced."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import mlx.core as mx
import numpy as np

from sonant.backends import ops
from sonant.backends.mlx.kv_pool import Addresses, Layer
from sonant.backends.mlx.states import Item
from sonant.backends.mlx.weights import Weights

_T = TypeVar("_T")
_TYPES = {"float32": mx.float32, "int32": mx.int32}


@dataclass
class Call:
    """Even a reshape or a cast is an operation that the host must issue. So a value stays as its
    op left it, [requests * rows, channels] or [requests, rows, channels] and perhaps in bf16, until
    a reader needs another form.
    """

    weights: Weights
    values: dict[ops.Value, mx.array]
    starts: mx.array  # [requests, 1]
    steps: mx.array | None  # likewise: how many are real, if the rest are padding
    states: dict[Item, mx.array]
    layers: dict[ops.KvCache, Layer]
    addresses: dict[int, Addresses]  # by the positions in a step
    written: set[Item] = field(default_factory=set)
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def requests(self) -> int:
        return len(self.starts)

    def typed(self, value: ops.Value) -> mx.array:
        return self.values[value].astype(_TYPES[value.dtype])

    def flat(self, x: mx.array) -> mx.array:
        return reshape(x, -1, x.shape[-1])

    def by_request(self, x: mx.array) -> mx.array:
        return reshape(x, self.requests, -1, x.shape[-1])

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """For what every layer would otherwise compute again."""
        if key not in self._shared:
            self._shared[key] = make()
        return cast(_T, self._shared[key])

    def arange(self, count: int) -> mx.array:
        """A constant, where `mx.arange` would launch a kernel in every call."""
        return self.once(("arange", count), lambda: mx.array(np.arange(count, dtype=np.int32)))

    def real_rows(self, value: ops.Value) -> mx.array | None:
        """[requests, 1], or None if all are."""
        if self.steps is None or not value.stepped:
            return None
        return self.steps if value.rows == 1 else self.steps * value.rows

    def write(self, item: Item, x: mx.array) -> None:
        self.states[item] = self.by_request(x.astype(mx.float32))
        self.written.add(item)

    def slide(self, item: Item, old: mx.array, new: mx.array, value: ops.Value) -> mx.array:
        """`old` then `new`. The last real rows, as many as `old` has, are kept for next time."""
        joined, count = mx.concatenate([old, new], 1), old.shape[1]
        if (real := self.real_rows(value)) is not None:
            self.write(item, take_rows(joined, real + self.arange(count)))
        elif new.shape[1] > count:  # A view would keep all those rows alive.
            self.write(item, mx.contiguous(joined[:, -count:]))
        else:
            self.write(item, joined[:, -count:])
        return joined

    def normalize(
        self, x: mx.array, norm: ops.Norm | None, dtype: mx.Dtype = mx.float32
    ) -> mx.array:
        if norm is None:
            return x
        x, vector = x.astype(dtype), self.weights.vector
        gain, bias = (v if v is None else vector(v, dtype) for v in (norm.gain, norm.bias))
        if norm.kind == "layer":
            return mx.fast.layer_norm(x, gain, bias, norm.eps)
        y = mx.fast.rms_norm(x, gain, norm.eps)
        return y if bias is None else y + bias


def reshape(x: mx.array, *shape: int) -> mx.array:
    """MLX drops a reshape that changes nothing only if no size is left as -1."""
    rest = x.size // abs(math.prod(shape))
    return x.reshape([rest if size == -1 else size for size in shape])


def take_rows(x: mx.array, rows: mx.array) -> mx.array:
    """From [requests, rows, channels], each request's own `rows`."""
    return mx.take_along_axis(x, rows[..., None], 1)
