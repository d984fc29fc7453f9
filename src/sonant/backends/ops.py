"""The op contract. `reference/` defines each op's meaning, and other back ends must agree with it.

A program runs over a batch of requests. Each request brings a slot, a start and a count of steps.
A value holds the rows of all requests, one request after another.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Literal

from sonant.arrays import Floats
from sonant.weights.checkpoint import Matrix


@dataclass(frozen=True, eq=False)
class Value:
    """A [rows, channels] array: `rows` for each step if `stepped`, else for each request."""

    channels: int
    rows: int
    stepped: bool
    dtype: Literal["float32", "int32"] = "float32"

    def count(self, steps: int, requests: int = 1) -> int:
        return self.rows * (steps if self.stepped else requests)


@dataclass(frozen=True, eq=False)
class State:
    """Floats that live in a request's slot from one call to the next. They start as zeros."""

    rows: int
    channels: int


@dataclass(frozen=True, eq=False)
class KvCache:
    """One layer's keys and values.

    With a `window`, a query sees that many positions, its own included, and the cache has a fixed
    size. Without one it sees them all, and the cache counts against the KV budget.
    """

    heads: int
    head_size: int
    window: int | None = None


@dataclass(frozen=True, eq=False)
class Norm:
    kind: Literal["layer", "rms"]
    eps: float
    gain: Floats | None = None
    bias: Floats | None = None


@dataclass(frozen=True, eq=False)
class Snake:
    """x + gain * sin(frequency * x)^2, for each channel."""

    frequency: Floats
    gain: Floats


Function = Literal[
    "relu", "elu", "silu", "gelu", "gelu_tanh", "sigmoid", "tanh", "exp", "sqrt", "sin", "cos",
    "clamp",
]  # fmt: skip
Activation = Function | Snake
Padding = Literal["zeros", "repeat", "centred_zeros", "centred_reflect"]


@dataclass(frozen=True, eq=False)
class Taps:
    """How a convolution reads rows.

    `zeros` and `repeat` (of the first row) are causal: they pad at position 0 and stream through
    `history` after that. The centred paddings take a whole clip in one call.
    """

    count: int
    stride: int
    dilation: int
    padding: Padding
    history: State | None

    @property
    def context(self) -> int:
        """Rows of padding."""
        return (self.count - 1) * self.dilation + 1 - self.stride


@dataclass(frozen=True, eq=False)
class Attention:
    """`frequencies` rotate pairs of channels: neighbours if `interleaved`, else i and i + half."""

    heads: int
    frequencies: Floats | None = None
    interleaved: bool = False
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    causal: bool = True


@dataclass(frozen=True, eq=False)
class Op:
    out: Value

    def operands(self) -> Iterator[Value]:
        for field in fields(self)[1:]:
            if isinstance(value := getattr(self, field.name), Value):
                yield value


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """The same row for every request."""

    row: Floats


@dataclass(frozen=True, eq=False)
class Linear(Op):
    """add + gate * activation(weight @ taps(before(norm(x))) + bias): a matmul or a convolution.

    If `gated`, the first half of the outputs is activated and multiplies the second half.
    """

    x: Value
    weight: Matrix
    norm: Norm | None
    before: Activation | None
    taps: Taps | None
    activation: Function | None
    gated: bool
    gate: Value | None
    add: Value | None


@dataclass(frozen=True, eq=False)
class Depthwise(Op):
    """A convolution of each channel alone. `weight` is [phases, taps, channels], and every row
    gives one output row for each phase, which makes it a transposed convolution too."""

    x: Value
    weight: Floats
    bias: Floats | None
    taps: Taps


@dataclass(frozen=True, eq=False)
class Normalize(Op):
    """add + norm(x) * (1 + scale) + shift."""

    x: Value
    norm: Norm
    scale: Value | None
    shift: Value | None
    add: Value | None


@dataclass(frozen=True, eq=False)
class Attend(Op):
    """Stores the keys and values of rows laid out as [queries, keys, values], then attends.

    Rows follow on from the request's start. With `position` they start there instead, which makes
    the cache scratch space for one call. With no query heads, the op only fills the cache.

    `bias` gives two-way attention relative positions. A query's row of it is [heads, 2 window - 1],
    and entry window - 1 + j - i is added to the scaled score of query i for key j.
    """

    x: Value
    cache: KvCache
    attention: Attention
    position: int | None
    bias: Value | None


@dataclass(frozen=True, eq=False)
class AttentionScores(Op):
    """Where chosen query heads look within a span of positions, such as a prompt's text.

    It follows the `Attend` that stored `x` in a cache with no window, and takes the query of each
    request's last row. `span` holds the first position and a count, which is at most the output's
    width and reaches no further than that row. Each head's scores go through a softmax over the
    span alone, and the heads are summed. Channels past the count are 0.
    """

    x: Value
    span: Value
    cache: KvCache
    attention: Attention
    heads: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Activate(Op):
    x: Value
    activation: Activation


@dataclass(frozen=True, eq=False)
class Combine(Op):
    """x + y or x * y. `y` may have one row a request, and one channel for each group of x's."""

    x: Value
    y: Value
    kind: Literal["add", "multiply"]


@dataclass(frozen=True, eq=False)
class Embed(Op):
    """The sum over channels c of table[ids[c] + c * stride]. Ids outside the table add nothing."""

    ids: Value
    table: Matrix
    stride: int


SAMPLE_SETTINGS = ("temperature", "top_k", "top_p", "penalty", "draw", "forced")


@dataclass(frozen=True, eq=False)
class Sample(Op):
    """One class for each request, under its row of SAMPLE_SETTINGS.

    In order: the penalty, on classes among the last `memory` drawn (subtracted if `additive`, else
    dividing positive logits and multiplying negative ones); the temperature, where 0 is greedy;
    top-k, where ties stay and 0 is off; top-p, which drops a class if more than p ranks strictly
    above it. The result is the first class whose cumulative probability exceeds `draw`, or
    `forced` unless that is negative. `recent` counts down each class's time left under penalty.

    With `end`, the last class is filtered like the rest but never drawn. The draw is among the
    other survivors, or is the best other class if there are none. `end` gets two floats: the last
    class's probability after the filters, and 1 if it alone is on top, else 0.
    """

    logits: Value
    settings: Value
    recent: State | None
    memory: int
    additive: bool
    end: State | None = None


@dataclass(frozen=True, eq=False)
class Columns(Op):
    x: Value
    first: int


@dataclass(frozen=True, eq=False)
class Reshape(Op):
    x: Value


@dataclass(frozen=True, eq=False)
class Concatenate(Op):
    """x then y: side by side, or one below the other within each request."""

    x: Value
    y: Value
    axis: Literal["channels", "rows"]


@dataclass(frozen=True, eq=False)
class Pool(Op):
    """One row for each request."""

    x: Value
    kind: Literal["last", "mean", "max"]


@dataclass(frozen=True, eq=False)
class Load(Op):
    state: State


@dataclass(frozen=True, eq=False)
class Store(Op):
    x: Value
    state: State
