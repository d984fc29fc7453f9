"""Each op as MLX operations. Under `mx.compile` this runs once for each shape."""

import math
from collections.abc import Callable
from functools import reduce

import mlx.core as mx

from sonant.backends import ops
from sonant.backends.graph import Program
from sonant.backends.mlx.attention import Attender
from sonant.backends.mlx.call import Call
from sonant.backends.mlx.memory import Item
from sonant.backends.mlx.sampling import sample

_TYPES = {"float32": mx.float32, "int32": mx.int32}
_FUNCTIONS: dict[ops.Function, Callable[[mx.array], mx.array]] = {
    "relu": lambda x: mx.maximum(x, 0),
    "elu": lambda x: mx.where(x > 0, x, mx.expm1(x)),
    "silu": lambda x: x * mx.sigmoid(x),
    "gelu": lambda x: x * 0.5 * (1 + mx.erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: x * mx.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "sigmoid": mx.sigmoid,
    "tanh": mx.tanh,
    "exp": mx.exp,
    "sqrt": lambda x: mx.sqrt(mx.maximum(x, 0)),
    "sin": mx.sin,
    "cos": mx.cos,
    "clamp": lambda x: mx.clip(x, -1, 1),
}


def lower(program: Program, call: Call, inputs: list[mx.array]) -> list[mx.array]:
    """The program's outputs. What it stores is left in `call`."""
    values = dict(zip(program.inputs.values(), inputs, strict=True))
    lowering = _Lowering(call, values)
    for op in program.ops:
        result = getattr(lowering, f"_{type(op).__name__.lower()}")(op)
        values[op.out] = result.astype(_TYPES[op.out.dtype])
    return [values[value] for value in program.outputs.values()]


class _Lowering:
    def __init__(self, call: Call, values: dict[ops.Value, mx.array]) -> None:
        self._call, self._values, self._attender = call, values, Attender(call)
        self._vector = call.weights.vector

    def _function(self, x: mx.array, activation: ops.Activation | None) -> mx.array:
        if isinstance(activation, ops.Snake):
            wave = mx.sin(self._vector(activation.frequency) * x)
            return x + self._vector(activation.gain) * mx.square(wave)
        return x if activation is None else _FUNCTIONS[activation](x)

    def _plus(self, x: mx.array, value: ops.Value | None) -> mx.array:
        return x if value is None else x + self._values[value]

    def _blank_padding(self, x: mx.array, value: ops.Value, blank: float) -> mx.array:
        real = self._call.real_rows(value)
        return x if real is None else mx.where(mx.arange(x.shape[1])[:, None] < real, x, blank)

    def _with_context(self, x: mx.array, value: ops.Value, taps: ops.Taps) -> mx.array:
        if taps.history is not None:
            item, edge = Item(taps.history), x[:, :1] if taps.padding == "repeat" else 0
            old = mx.where(self._call.starts[:, None, None] > 0, self._call.read(item), edge)
            return self._call.slide(item, old, x, value)
        if not taps.context:
            return x
        before, after = taps.context // 2, taps.context - taps.context // 2
        if taps.padding == "centred_zeros":
            return mx.pad(self._blank_padding(x, value, 0), [(0, 0), (before, after), (0, 0)])
        real = self._call.real_rows(value)
        period = mx.maximum(2 * (x.shape[1] if real is None else real) - 2, 1)
        phases = mx.abs(mx.arange(-before, x.shape[1] + after)) % period
        return mx.take(x, mx.minimum(phases, period - phases), 1)

    def _constant(self, op: ops.Constant) -> mx.array:
        return mx.broadcast_to(self._vector(op.row), (len(self._call.starts), 1, op.row.size))

    def _linear(self, op: ops.Linear) -> mx.array:
        x = self._function(self._call.normalize(self._values[op.x], op.norm), op.before)
        matrix, width = self._call.weights.matrix(op), op.out.channels
        if op.taps is None:
            y = matrix.multiply(x)
        else:
            y = matrix.convolve(self._with_context(x, op.x, op.taps), op.taps)
        if op.weight.bias is not None:
            y = y + self._vector(op.weight.bias)
        activated = self._function(y[..., :width], op.activation)
        y = activated * y[..., width:] if op.gated else activated
        return self._plus(y if op.gate is None else y * self._values[op.gate], op.add)

    def _depthwise(self, op: ops.Depthwise) -> mx.array:
        """A sum of shifted rows, which compiles to one kernel."""
        x, weight = self._values[op.x], self._vector(op.weight)
        padded = self._with_context(x, op.x, op.taps)[:, :, None]
        terms = (padded[:, tap : tap + x.shape[1]] * weight[:, tap] for tap in range(op.taps.count))
        y = reduce(mx.add, terms)
        return (y if op.bias is None else y + self._vector(op.bias)).flatten(1, 2)

    def _normalize(self, op: ops.Normalize) -> mx.array:
        y = self._call.normalize(self._values[op.x], op.norm)
        y = y if op.scale is None else y * (1 + self._values[op.scale])
        return self._plus(self._plus(y, op.shift), op.add)

    def _attend(self, op: ops.Attend) -> mx.array:
        bias = None if op.bias is None else self._values[op.bias]
        return self._attender(op, self._values[op.x], bias)

    def _attentionscores(self, op: ops.AttentionScores) -> mx.array:
        return self._attender.scores(op, self._values[op.x], self._values[op.span])

    def _activate(self, op: ops.Activate) -> mx.array:
        return self._function(self._values[op.x], op.activation)

    def _combine(self, op: ops.Combine) -> mx.array:
        x, y = self._values[op.x], self._values[op.y]
        combine = mx.add if op.kind == "add" else mx.multiply
        if op.y.channels in (1, op.x.channels):  # A reshape would end a fused kernel.
            return combine(x, y)
        return combine(mx.unflatten(x, 2, (op.y.channels, -1)), y[..., None]).flatten(2)

    def _embed(self, op: ops.Embed) -> mx.array:
        ids = self._values[op.ids]
        rows = ids + mx.arange(op.ids.channels) * op.stride
        valid = (ids >= 0) & (rows < op.table.outputs)
        found = self._call.weights.table(op)[mx.where(valid, rows, 0)]
        return mx.where(valid[..., None], found.astype(mx.float32), 0).sum(2)

    def _sample(self, op: ops.Sample) -> mx.array:
        return sample(self._call, op, self._values[op.logits], self._values[op.settings])

    def _columns(self, op: ops.Columns) -> mx.array:
        return self._values[op.x][..., op.first : op.first + op.out.channels]

    def _reshape(self, op: ops.Reshape) -> mx.array:
        return self._values[op.x].reshape(len(self._call.starts), -1, op.out.channels)

    def _concatenate(self, op: ops.Concatenate) -> mx.array:
        axis = 2 if op.axis == "channels" else 1
        return mx.concatenate([self._values[op.x], self._values[op.y]], axis)

    def _pool(self, op: ops.Pool) -> mx.array:
        x, real = self._values[op.x], self._call.real_rows(op.x)
        if op.kind == "last":
            return x[:, -1:] if real is None else mx.take(x, real[None] - 1, 1)
        if op.kind == "max":
            return self._blank_padding(x, op.x, -mx.inf).max(1, keepdims=True)
        total = self._blank_padding(x, op.x, 0).sum(1, keepdims=True)
        return total / (x.shape[1] if real is None else real)

    def _load(self, op: ops.Load) -> mx.array:
        return self._call.read(Item(op.state))

    def _store(self, op: ops.Store) -> mx.array:
        self._call.write(Item(op.state), self._values[op.x])
        return self._values[op.x]
