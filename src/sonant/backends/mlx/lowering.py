"""Each op as MLX operations. Under `mx.compile` this runs once for each shape."""

import math
from collections import Counter
from collections.abc import Callable
from functools import reduce

import mlx.core as mx

from sonant.backends import ops
from sonant.backends.graph import Program
from sonant.backends.mlx.attention import Attender
from sonant.backends.mlx.call import Call, reshape, take_rows
from sonant.backends.mlx.sampling import Samplers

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


def lower(program: Program, call: Call, samplers: Samplers, plain: bool) -> list[mx.array]:
    """The program's outputs. What it stores is left in `call`."""
    lowering = _Lowering(program, call, samplers, plain)
    matmuls = (op for op in program.ops if isinstance(op, ops.Linear))
    in_bf16 = {op.x for op in matmuls if lowering.norms_in_bf16(op)}
    for op in program.ops:
        y = getattr(lowering, f"_{type(op).__name__.lower()}")(op)
        call.values[op.out] = y.astype(mx.bfloat16) if op.out in in_bf16 else y
    return [call.typed(value) for value in program.outputs.values()]


class _Lowering:
    def __init__(self, program: Program, call: Call, samplers: Samplers, plain: bool) -> None:
        self._call, self._samplers, self._plain = call, samplers, plain
        self._values, self._vector = call.values, call.weights.vector
        self._attender = Attender(call)
        self._producers = {op.out: op for op in program.ops}
        self._readers = Counter(value for op in program.ops for value in op.operands())
        self._parts: dict[ops.Value, list[mx.array]] = {}

    def norms_in_bf16(self, op: ops.Linear) -> bool:
        """A bf16 head keeps its residual in bf16, so that the cast fuses with the addition before
        the norm. After the norm, it would be a kernel of its own."""
        in_head = op.norm is not None and op.weight.part == "head"
        return in_head and self._call.weights.precision.of("head") == "bf16"

    def _function(self, x: mx.array, activation: ops.Activation | None) -> mx.array:
        if activation is None:
            return x
        x = x.astype(mx.float32)
        if isinstance(activation, ops.Snake):
            wave = mx.sin(self._vector(activation.frequency) * x)
            return x + self._vector(activation.gain) * mx.square(wave)
        return _FUNCTIONS[activation](x)

    def _like(self, x: mx.array, value: ops.Value) -> mx.array:
        """A value with as many rows as `x`, laid out as `x` is."""
        return reshape(self._values[value], *x.shape[:-1], -1).astype(mx.float32)

    def _plus(self, x: mx.array, value: ops.Value | None) -> mx.array:
        return x if value is None else x + self._like(x, value)

    def _blank_padding(self, x: mx.array, value: ops.Value, blank: float) -> mx.array:
        if (real := self._call.real_rows(value)) is None:
            return x
        return mx.where((self._call.arange(x.shape[1]) < real)[..., None], x, blank)

    def _with_context(self, x: mx.array, value: ops.Value, taps: ops.Taps) -> mx.array:
        call, x = self._call, self._call.by_request(x)
        if taps.history is not None:
            old = call.states[taps.history]
            if taps.padding == "repeat":
                old = mx.where(call.starts[..., None] > 0, old, x[:, :1])
            return call.slide(taps.history, old, x, value)
        if not taps.context:
            return x
        before, after = taps.context // 2, taps.context - taps.context // 2
        if taps.padding == "centred_zeros":
            return mx.pad(self._blank_padding(x, value, 0), [(0, 0), (before, after), (0, 0)])
        real = call.real_rows(value)
        period = mx.maximum(2 * (x.shape[1] if real is None else real) - 2, 1)
        phases = mx.abs(call.arange(x.shape[1] + taps.context)[None] - before) % period
        return take_rows(x, mx.minimum(phases, period - phases))

    def _constant(self, op: ops.Constant) -> mx.array:
        return mx.broadcast_to(self._vector(op.row), (self._call.requests, op.row.size))

    def _linear(self, op: ops.Linear) -> mx.array:
        call, matrix, add = self._call, self._call.weights.matrix(op), op.add
        dtype = mx.bfloat16 if self.norms_in_bf16(op) else mx.float32
        x = self._function(call.normalize(self._values[op.x], op.norm, dtype), op.before)
        bias = None if op.weight.bias is None else self._vector(op.weight.bias)
        if op.taps is not None:
            y = matrix.convolve(self._with_context(x, op.x, op.taps), op.taps)
        elif op.activation or op.gate or (bias is None) == (add is None):
            y = matrix.multiply(call.flat(x))
        else:  # Nothing else follows, so the matmul's own kernel may do the one addition.
            return matrix.multiply_add(call.flat(x), call.flat(call.typed(add)) if add else bias)
        y = y if bias is None else y + bias
        if op.gated:
            activated, multiplier = mx.split(y, 2, -1)
            y = self._function(activated, op.activation) * multiplier
        else:
            y = self._function(y, op.activation)
        return self._plus(y if op.gate is None else y * self._like(y, op.gate), add)

    def _depthwise(self, op: ops.Depthwise) -> mx.array:
        """A sum of shifted rows, which fuses into one kernel."""
        padded = self._with_context(self._call.typed(op.x), op.x, op.taps)
        rows = padded.shape[1] - op.taps.context
        padded = padded if len(op.weight) == 1 else padded[:, :, None]
        weights = self._call.weights.constant(op, lambda: list(op.weight.swapaxes(0, 1)))
        y = reduce(mx.add, (padded[:, tap : tap + rows] * w for tap, w in enumerate(weights)))
        return self._call.by_request(y if op.bias is None else y + self._vector(op.bias))

    def _normalize(self, op: ops.Normalize) -> mx.array:
        y = self._call.normalize(self._values[op.x], op.norm)
        y = y if op.scale is None else y * (1 + self._like(y, op.scale))
        return self._plus(self._plus(y, op.shift), op.add)

    def _attend(self, op: ops.Attend) -> mx.array:
        return self._attender.attend(op)

    def _attentionscores(self, op: ops.AttentionScores) -> mx.array:
        return self._attender.scores(op)

    def _activate(self, op: ops.Activate) -> mx.array:
        return self._function(self._values[op.x], op.activation)

    def _combine(self, op: ops.Combine) -> mx.array:
        call, combine = self._call, mx.add if op.kind == "add" else mx.multiply
        x, y = call.typed(op.x), call.typed(op.y)
        if (op.x.rows, op.x.stepped) == (op.y.rows, op.y.stepped):
            y = self._like(x, op.y)
        elif call.requests > 1:
            x, y = call.by_request(x), call.by_request(y)
        if op.y.channels in (1, op.x.channels):  # A reshape would end a fused kernel.
            return combine(x, y)
        return combine(mx.unflatten(x, -1, (op.y.channels, -1)), y[..., None]).flatten(-2)

    def _embed(self, op: ops.Embed) -> mx.array:
        table, producer = self._call.weights.table(op), self._producers.get(op.ids)
        if isinstance(producer, ops.Sample) and producer.logits.channels <= len(table):
            return table[self._values[op.ids]]  # A drawn class needs no check.
        ids = self._call.flat(self._call.typed(op.ids))
        rows = ids + self._call.arange(op.ids.channels) * op.stride if op.stride else ids
        valid = (ids >= 0) & (rows < len(table))
        found = table[mx.where(valid, rows, 0)].astype(mx.float32)
        return mx.where(valid[..., None], found, 0).sum(1)

    def _sample(self, op: ops.Sample) -> mx.array:
        return self._samplers.draw(self._call, op, self._plain)

    def _columns(self, op: ops.Columns) -> mx.array:
        return self._values[op.x][..., op.first : op.first + op.out.channels]

    def _reshape(self, op: ops.Reshape) -> mx.array:
        return reshape(self._values[op.x], self._call.requests, -1, op.out.channels)

    def _concatenate(self, op: ops.Concatenate) -> mx.array:
        """A chain of these becomes one, which copies each part once."""
        shaped = self._call.flat if op.axis == "channels" else self._call.by_request
        earlier = self._producers.get(op.x)
        chained = isinstance(earlier, ops.Concatenate) and earlier.axis == op.axis
        if chained and self._readers[op.x] == 1:
            parts = self._parts[op.x]
        else:
            parts = [shaped(self._values[op.x])]
        self._parts[op.out] = [*parts, shaped(self._values[op.y])]
        return mx.concatenate(self._parts[op.out], 1)

    def _pool(self, op: ops.Pool) -> mx.array:
        x, real = self._call.by_request(self._values[op.x]), self._call.real_rows(op.x)
        if op.kind == "last":
            return x[:, -1:] if real is None else take_rows(x, real - 1)
        if op.kind == "max":
            return self._blank_padding(x, op.x, -mx.inf).max(1)
        total = self._blank_padding(x.astype(mx.float32), op.x, 0).sum(1)
        return total / (x.shape[1] if real is None else real)

    def _load(self, op: ops.Load) -> mx.array:
        return self._call.states[op.state]

    def _store(self, op: ops.Store) -> mx.array:
        self._call.write(op.state, self._values[op.x])
        return self._values[op.x]
