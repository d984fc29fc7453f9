"""Records ordinary Python over the ops as a static program, checking shapes as it goes."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Literal, TypeVar

import numpy as np

from sonant.arrays import Floats
from sonant.backends import ops
from sonant.backends.ops import Activation, Function, KvCache, Norm, Op, State, Taps, Value
from sonant.weights.checkpoint import Matrix

# How a program is called, which tells a back end the batch shapes to prepare for.
Stage = Literal["prefill", "frame", "codec"]
_Resource = TypeVar("_Resource", State, KvCache, Matrix)


@dataclass(frozen=True, eq=False)
class Program:
    stage: Stage
    inputs: dict[str, Value]
    ops: tuple[Op, ...]
    outputs: dict[str, Value]


def resources(programs: Iterable[Program], kind: type[_Resource]) -> list[_Resource]:
    """The states, caches or matrices that programs use, once each, in order of first use."""
    found: dict[_Resource, None] = {}
    for program in programs:
        for op in program.ops:
            for field in fields(op):
                item = getattr(op, field.name)
                item = item.history if isinstance(item, Taps) else item
                if isinstance(item, kind):
                    found[item] = None
    return list(found)


def joined(first: Program, second: Program) -> Program:
    """One program that runs two of the same stage in turn. Their inputs' names must differ."""
    _require(first.inputs.keys().isdisjoint(second.inputs), "the programs share an input's name")
    inputs, outputs = first.inputs | second.inputs, first.outputs | second.outputs
    return Program(first.stage, inputs, first.ops + second.ops, outputs)


def has_snake_codec(programs: Iterable[Program]) -> bool:
    """A stack of Snake activations can magnify rounding a hundredfold."""
    codec = (op for program in programs if program.stage == "codec" for op in program.ops)
    return any(isinstance(op, ops.Linear) and isinstance(op.before, ops.Snake) for op in codec)


class Graph:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._inputs: dict[str, Value] = {}
        self._ops: list[Op] = []

    @classmethod
    def after(cls, program: Program) -> "Graph":
        """Goes on recording from a program's last op."""
        g = cls(program.stage)
        g._inputs, g._ops = dict(program.inputs), list(program.ops)
        return g

    def finish(self, **outputs: Value) -> Program:
        return Program(self._stage, self._inputs, tuple(self._ops), outputs)

    def input(
        self,
        name: str,
        channels: int,
        *,
        rows: int = 1,
        stepped: bool = True,
        dtype: Literal["float32", "int32"] = "float32",
    ) -> Value:
        self._inputs[name] = Value(channels, rows, stepped and self._stage != "frame", dtype)
        return self._inputs[name]

    def constant(self, row: Floats) -> Value:
        return self._record(ops.Constant(Value(row.size, 1, False), row.astype(np.float32).ravel()))

    def linear(
        self,
        x: Value,
        weight: Matrix,
        *,
        norm: Norm | None = None,
        before: Activation | None = None,
        activation: Function | Literal["swiglu", "glu"] | None = None,
        gate: Value | None = None,
        add: Value | None = None,
        stride: int = 1,
        dilation: int = 1,
        padding: ops.Padding = "zeros",
    ) -> Value:
        """A matmul, or a convolution if `weight` has several taps."""
        _require(x.channels == weight.inputs, f"{weight.name} does not take {x.channels} channels")
        _require(x.rows % stride == 0 and stride <= weight.taps, "the stride does not fit")
        function: Function | None
        if activation == "swiglu":
            function, gated = "silu", True
        elif activation == "glu":
            function, gated = "sigmoid", True
        else:
            function, gated = activation, False
        taps = _taps(x, weight.taps, stride, dilation, padding) if weight.taps > 1 else None
        out = Value(weight.outputs // (2 if gated else 1), x.rows // stride, x.stepped)
        _require_alike(out, gate, add)
        op = ops.Linear(out, x, weight, norm, before, taps, function, gated, gate, add)
        return self._record(op)

    def depthwise(
        self,
        x: Value,
        weight: Floats,
        bias: Floats | None = None,
        padding: ops.Padding = "zeros",
        history: State | None = None,
    ) -> Value:
        """Programs that continue one stream pass the same `history`."""
        phases, count, channels = weight.shape
        _require(channels == x.channels, "a depthwise weight needs the input's channels")
        out, taps = replace(x, rows=x.rows * phases), _taps(x, count, 1, 1, padding)
        if history is not None:
            _require(vars(history) == vars(State(taps.context, channels)), "the history must fit")
            taps = replace(taps, history=history)
        return self._record(ops.Depthwise(out, x, weight, bias, taps))

    def norm(
        self,
        x: Value,
        norm: Norm,
        *,
        scale: Value | None = None,
        shift: Value | None = None,
        add: Value | None = None,
    ) -> Value:
        _require_alike(x, scale, shift, add)
        return self._record(ops.Normalize(replace(x), x, norm, scale, shift, add))

    def attend(
        self,
        qkv: Value,
        cache: KvCache,
        attention: ops.Attention,
        position: int | None = None,
        bias: Value | None = None,
    ) -> Value:
        width = (attention.heads + 2 * cache.heads) * cache.head_size
        _require(qkv.channels == width, f"attention takes {width} channels")
        _require(attention.heads % cache.heads == 0, "query heads must share KV heads evenly")
        _require(position is None or cache.window is not None, "a scratch cache needs a window")
        _require(attention.causal or position == 0, "two-way attention starts at position 0")
        _require(bias is None or not attention.causal, "only two-way attention takes a bias")
        _require_alike(replace(qkv, channels=attention.heads * (2 * (cache.window or 0) - 1)), bias)
        out = replace(qkv, channels=attention.heads * cache.head_size)
        return self._record(ops.Attend(out, qkv, cache, attention, position, bias))

    def attention_scores(
        self, cache: KvCache, heads: tuple[int, ...], span: Value, width: int
    ) -> Value:
        """For the latest `attend` on `cache`."""
        attend = [op for op in self._ops if isinstance(op, ops.Attend) and op.cache is cache][-1]
        _require(cache.window is None, "only a cache with no window gives scores")
        _require(all(0 <= head < attend.attention.heads for head in heads), "no such head")
        _require_alike(Value(2, 1, False, "int32"), span)
        out = Value(width, 1, False)
        return self._record(
            ops.AttentionScores(out, attend.x, span, cache, attend.attention, heads)
        )

    def write_kv(self, keys_and_values: Value, cache: KvCache) -> None:
        """Fills a cache with keys that are already rotated."""
        self.attend(keys_and_values, cache, ops.Attention(heads=0))

    def activate(self, x: Value, activation: Activation) -> Value:
        return self._record(ops.Activate(replace(x), x, activation))

    def add(self, x: Value, y: Value) -> Value:
        return self._combine(x, y, "add")

    def multiply(self, x: Value, y: Value) -> Value:
        return self._combine(x, y, "multiply")

    def embed(self, ids: Value, table: Matrix, stride: int = 0) -> Value:
        _require(ids.dtype == "int32", "ids must be integers")
        out = replace(ids, channels=table.inputs, dtype="float32")
        return self._record(ops.Embed(out, ids, table, stride))

    def sample(
        self,
        logits: Value,
        settings: Value,
        *,
        memory: int = 0,
        additive: bool = False,
        end: State | None = None,
        recent: State | None = None,
    ) -> Value:
        """Pass `recent` to load, store or share what the penalty remembers."""
        _require_alike(Value(logits.channels, 1, False), logits)
        _require_alike(Value(len(ops.SAMPLE_SETTINGS), 1, False), settings)
        _require(end is None or (end.rows, end.channels) == (1, 2), "`end` holds two floats")
        recent = (recent or State(1, logits.channels)) if memory else None
        out = Value(1, 1, False, "int32")
        return self._record(ops.Sample(out, logits, settings, recent, memory, additive, end))

    def columns(self, x: Value, first: int, count: int) -> Value:
        _require(first >= 0 and first + count <= x.channels, "columns out of range")
        return self._record(ops.Columns(replace(x, channels=count), x, first))

    def reshape(self, x: Value, channels: int) -> Value:
        rows, rest = divmod(x.rows * x.channels, channels)
        sliced = any(op.out is x and isinstance(op, ops.Columns) for op in self._ops)
        _require(rest == 0 and not sliced, "only whole rows can be reshaped")
        return self._record(ops.Reshape(replace(x, channels=channels, rows=rows), x))

    def concat(self, x: Value, y: Value) -> Value:
        _require_alike(replace(x, channels=y.channels), y)
        out = replace(x, channels=x.channels + y.channels)
        return self._record(ops.Concatenate(out, x, y, "channels"))

    def concat_rows(self, x: Value, y: Value) -> Value:
        _require_alike(replace(x, rows=y.rows, stepped=False), y)
        _require(not x.stepped, "only values with fixed rows can be stacked")
        return self._record(ops.Concatenate(replace(x, rows=x.rows + y.rows), x, y, "rows"))

    def pool(self, x: Value, kind: Literal["last", "mean", "max"]) -> Value:
        return self._record(ops.Pool(replace(x, rows=1, stepped=False), x, kind))

    def load(self, state: State) -> Value:
        return self._record(ops.Load(Value(state.channels, state.rows, False), state))

    def store(self, x: Value, state: State) -> None:
        _require_alike(Value(state.channels, state.rows, False), x)
        self._record(ops.Store(Value(0, 1, False), x, state))

    def _combine(self, x: Value, y: Value, kind: Literal["add", "multiply"]) -> Value:
        rows_fit = (y.rows, y.stepped) in ((x.rows, x.stepped), (1, False))
        _require(rows_fit and x.channels % y.channels == 0, f"cannot {kind} {x} and {y}")
        return self._record(ops.Combine(replace(x), x, y, kind))

    def _record(self, op: Op) -> Value:
        self._ops.append(op)
        return op.out


def _taps(x: Value, count: int, stride: int, dilation: int, padding: ops.Padding) -> Taps:
    taps = Taps(count, stride, dilation, padding, None)
    if padding.startswith("centred") or taps.context == 0:
        return taps
    return replace(taps, history=State(taps.context, x.channels))


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _require_alike(expected: Value, *values: Value | None) -> None:
    for value in filter(None, values):
        _require(vars(value) == vars(expected), f"expected {expected}, got {value}")
