"""The one table of op cases. Every back end and instruction set must match the reference on it."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

import numpy as np

from sonant.backends import ops
from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, KvCache, Norm, Snake, State
from sonant.weights.checkpoint import Matrix


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable
    stage: str = "prefill"
    # Changes the standard normal values that an input gets.
    shape_input: Callable = lambda name, values, random: values
    # The op needs a request's rows all in one call.
    whole: bool = False
    # The result depends on the weight format, or on the KV format.
    weighted: bool = False
    cached: bool = False

    def program(self):
        g = Graph(self.stage)
        return g.finish(y=self.build(g))

    def inputs(self, program, steps, request):
        random = np.random.default_rng([request, zlib.crc32(self.name.encode())])
        made = {}
        for name, value in program.inputs.items():
            count = steps if value.stepped or self.stage == "frame" else 1
            values = random.standard_normal((count, value.rows, value.channels))
            made[name] = self.shape_input(name, values, random).astype(value.dtype)
        return made


def matrix(outputs, inputs, taps=1, bias=True):
    values = normal(outputs, taps, inputs) / np.float32((taps * inputs) ** 0.5)
    return Matrix(
        "w", outputs, inputs, lambda: values, "backbone", taps, normal(outputs) if bias else None
    )


def norm(kind, channels):
    bias = normal(channels, seed=2) / 4 if kind == "layer" else None
    return Norm(kind, 1e-5, 1 + normal(channels, seed=1) / 4, bias)


def snake(channels):
    return Snake(np.exp(normal(channels) / 2), np.exp(normal(channels, seed=1) / 2))


def matmul(g, outputs, inputs, rows=1, taps=1, bias=True, extras=(), **options):
    x = g.input("x", inputs, rows=rows)
    width = outputs // 2 if options.get("activation") in ("swiglu", "glu") else outputs
    for name in extras:
        sliced = g.input(name, width + 3, rows=rows // options.get("stride", 1))
        options[name] = g.columns(sliced, 2, width)
    return g.linear(x, matrix(outputs, inputs, taps, bias), **options)


def attention(g, heads, kv_heads, size, rows=1, cache=None, window=None, rotate=True, **options):
    frequencies = (1e4 ** -np.linspace(0, 1, size // 2)).astype(np.float32) if rotate else None
    x = g.input("x", (heads + 2 * kv_heads) * size, rows=rows)
    position = None if options.get("causal", True) else 0
    cache = cache or KvCache(kv_heads, size, window)
    return g.attend(x, cache, Attention(heads, frequencies, **options), position)


def relative_attention(g):
    qkv, bias = g.input("x", 8 * 24), g.input("bias", 4 * 79)
    return g.attend(qkv, KvCache(2, 24, 40), Attention(4, causal=False), 0, bias)


def attention_scores(g, heads, kv_heads, size, scored, rows=1, **options):
    attention(g, heads, kv_heads, size, rows, cache := KvCache(kv_heads, size), **options)
    return g.attention_scores(cache, scored, g.input("span", 2, stepped=False, dtype="int32"), 27)


def spans(name, values, random):
    """Each starts anywhere, and reaches no further than its step's last row. Some are empty."""
    if name != "span":
        return values
    ends = np.arange(1, len(values) + 1)
    firsts = random.integers(0, ends)
    counts = random.integers(0, np.minimum(ends - firsts, 27) + 1)
    return np.stack([firsts, counts], -1)[:, None]


def depth_loop(g):
    """Scratch attention: two rows, then one row at a time."""
    cache, spec = KvCache(2, 16, window=5), Attention(4, np.linspace(1, 0.1, 8, dtype=np.float32))
    y = g.attend(g.concat_rows(g.input("a", 128), g.input("b", 128)), cache, spec, position=0)
    for position in range(2, 5):
        y = g.concat_rows(y, g.attend(g.input(f"x{position}", 128), cache, spec, position))
    return y


def sampling(g, classes, **options):
    return g.sample(g.input("x", classes), g.input("settings", 6), **options)


def sampling_with_end(g):
    end = State(1, 2)
    drawn = g.embed(
        sampling(g, 5, memory=2, additive=True, end=end), replace(matrix(5, 3), part="exact")
    )
    return g.concat(drawn, g.load(end))


def sampling_inputs(name, values, random):
    if name == "x":
        return np.round(values * 8) / 4  # Coarse, so that there are ties.
    choices = [[0, 0.7, 1.3], [0, 1, 5, 50], [1, 0.9, 0.3], [1, 1.5], None, [-1, -1, -1, 3]]
    shape = values.shape[:2]
    return np.stack([random.choice(c, shape) if c else random.random(shape) for c in choices], -1)


def running_sum(g):
    state = State(2, 19)
    total = g.add(g.load(state), g.input("x", 19, rows=2))
    g.store(total, state)
    return total


def views(g):
    x = g.reshape(g.input("x", 30, rows=2), 20)
    joined = g.concat(g.columns(g.columns(x, 3, 15), 1, 7), g.columns(x, 0, 5))
    return g.columns(g.linear(g.columns(joined, 1, 9), replace(matrix(8, 9), part="exact")), 2, 5)


def modulated(g):
    x, rest = g.input("x", 45), g.input("rest", 135)
    scale, shift, add = (g.columns(rest, 45 * i, 45) for i in range(3))
    return g.norm(x, Norm("layer", 1e-6), scale=scale, shift=shift, add=add)


def plant_outliers(name, values, random):
    if name == "x":
        values[::2, :, 7] = 1e5
    return values


def some_zero_rows(name, values, random):
    return values * (random.random((*values.shape[:2], 1)) < 0.5)


def saturating(name, values, random):
    """Neighbours of one sign and size, the worst case for 16-bit sums of products."""
    return np.sign(values[..., :1]) * np.ones_like(values)


def _matmuls():
    def case(name, *sizes, stage="prefill", shape_input=Case.shape_input, **options):
        whole = options.get("padding", "").startswith("centred")
        build = lambda g: matmul(g, *sizes, **options)  # noqa: E731
        return Case(name, build, stage, shape_input, whole, weighted=True)

    yield case("linear-odd", 37, 45)
    yield case("linear-one-output", 1, 100, bias=False)
    yield case("linear-one-input", 21, 1)
    yield case("linear-wide", 272, 1056, stage="frame", extras=["add"])
    yield case("linear-many-rows", 150, 64, rows=29, extras=["gate", "add"])
    yield case(
        "linear-zero-rows",
        202,
        77,
        rows=5,
        norm=norm("rms", 77),
        activation="swiglu",
        shape_input=some_zero_rows,
    )
    yield case("linear-layer-norm", 96, 112, norm=norm("layer", 112), activation="gelu_tanh")
    yield case("linear-swiglu", 202, 77, norm=norm("rms", 77), activation="swiglu")
    yield case(
        "linear-swiglu-frame", 256, 128, stage="frame", norm=norm("rms", 128), activation="swiglu"
    )
    yield case("linear-glu", 64, 32, activation="glu", before="silu", extras=["add"])
    yield case(
        "linear-frame",
        70,
        90,
        stage="frame",
        norm=norm("layer", 90),
        activation="silu",
        extras=["gate", "add"],
    )
    yield case("linear-outliers", 130, 1024, shape_input=plant_outliers)
    yield case("linear-saturating", 48, 128, shape_input=saturating)
    yield case("conv", 40, 24, taps=3, before="elu", stage="codec")
    yield case(
        "conv-tall",
        70,
        33,
        rows=160,
        taps=7,
        dilation=3,
        before="elu",
        extras=["add"],
        stage="codec",
    )
    yield case(
        "conv-long-history", 17, 48, rows=2, taps=7, dilation=9, before=snake(48), stage="codec"
    )
    # On the CPU these go in tiles of four rows, and each step's end cuts some short.
    yield case("conv-tiled", 80, 48, rows=32, taps=7, dilation=9, before=snake(48), stage="codec")
    yield case("conv-tiled-pair", 72, 40, rows=18, taps=2, activation="silu", extras=["gate"])
    yield case("conv-tiled-three", 40, 64, rows=96, taps=3, before="elu", stage="codec")
    yield case("conv-tiled-tall", 48, 32, rows=260, taps=7, dilation=3, stage="codec")
    yield case("conv-to-audio", 1, 43, rows=50, taps=7, activation="clamp", stage="codec")
    yield case("conv-tiled-centred", 33, 35, rows=17, taps=7, padding="centred_reflect")
    yield case("conv-strided", 33, 20, rows=120, taps=10, stride=5, before="elu", stage="codec")
    yield case("conv-without-history", 16, 16, rows=4, taps=2, stride=2, stage="codec")
    yield case("conv-repeat", 12, 64, rows=16, taps=32, stride=16, padding="repeat", stage="codec")
    yield case("conv-one-channel", 18, 1, rows=200, taps=7, stage="codec")
    yield case("conv-centred", 20, 35, rows=3, taps=9, padding="centred_zeros")
    yield case("conv-reflect", 20, 35, rows=40, taps=3, dilation=4, padding="centred_reflect")


def _attentions():
    def case(name, *sizes, stage="prefill", **options):
        build = lambda g: attention(g, *sizes, **options)  # noqa: E731
        return Case(name, build, stage, cached="window" not in options)

    head_norm = norm("rms", 128)
    yield case("attend", 3, 3, 64, interleaved=True)
    yield case("attend-frame", 4, 2, 64, stage="frame", interleaved=True)
    yield case("attend-grouped", 6, 2, 128, query_norm=head_norm, key_norm=head_norm)
    yield case("attend-narrow", 7, 1, 6, rows=3, rotate=False)
    yield case("attend-window", 2, 2, 32, rows=16, window=50, interleaved=True, stage="codec")
    yield case("attend-window-odd", 4, 2, 96, rows=6, window=30, stage="codec")
    yield case("attend-window-of-one", 1, 1, 16, window=1, stage="codec")
    yield case("attend-two-way", 4, 1, 32, rows=20, window=20, causal=False, stage="frame")
    yield Case("attend-relative", relative_attention, whole=True)
    yield Case("attend-scratch", depth_loop, "frame")

    def scores(name, *sizes, stage="frame", shape_input=spans, **options):
        build = lambda g: attention_scores(g, *sizes, **options)  # noqa: E731
        return Case(name, build, stage, shape_input, whole=stage == "prefill", cached=True)

    def fixed(*span):
        return lambda name, values, random: np.array([[span]]) if name == "span" else values

    norms = {"query_norm": head_norm, "key_norm": head_norm}
    yield scores("scores-frame", 4, 4, 64, (2,), interleaved=True)
    yield scores("scores-grouped", 6, 2, 128, (5, 0, 3), **norms)
    yield scores("scores-narrow", 7, 1, 6, (1, 6), rotate=False)
    prefill = {"stage": "prefill", "rows": 3}
    yield scores("scores-prefill", 4, 2, 128, (1, 2), shape_input=fixed(1, 2), **prefill, **norms)


def _others():
    def wide(name, values, random):
        return values * random.choice([0.01, 1, 5], values.shape)

    def ids(name, values, random):
        return random.integers(-1, 11, values.shape)

    def activation(g, function):
        return g.activate(g.input("x", 67), function)

    def depthwise(g, phases, taps, bias=None, padding="zeros"):
        return g.depthwise(g.input("x", 21, rows=2), normal(phases, taps, 21), bias, padding)

    def pool(g, kind):
        return g.pool(g.input("x", 21, rows=3), kind)

    for function in get_args(ops.Function):
        yield Case(function, partial(activation, function=function), shape_input=wide)
    yield Case("snake", partial(activation, function=snake(67)), shape_input=wide)
    yield Case("layer-norm", lambda g: g.norm(g.input("x", 113), norm("layer", 113)))
    yield Case(
        "rms-norm-outliers",
        lambda g: g.norm(g.input("x", 50), norm("rms", 50)),
        shape_input=plant_outliers,
    )
    yield Case("modulated-norm", modulated)
    yield Case("depthwise", partial(depthwise, phases=1, taps=7, bias=normal(21)), "codec")
    yield Case("depthwise-upsample", partial(depthwise, phases=16, taps=2), "codec")
    yield Case(
        "depthwise-centred",
        partial(depthwise, phases=1, taps=9, padding="centred_zeros"),
        whole=True,
    )
    yield Case("add", lambda g: g.add(g.input("x", 33, rows=2), g.input("y", 33, rows=2)))
    yield Case("multiply-by-head", lambda g: g.multiply(g.input("x", 24), g.input("y", 3)))
    yield Case(
        "add-by-request", lambda g: g.add(g.input("x", 9, rows=2), g.input("y", 9, stepped=False))
    )
    yield Case("constant", lambda g: g.multiply(g.input("x", 9), g.constant(normal(9))))
    yield Case(
        "embed",
        lambda g: g.embed(g.input("x", 3, dtype="int32"), matrix(30, 19), stride=10),
        shape_input=ids,
    )
    yield Case(
        "embed-halved",
        lambda g: g.embed(g.input("x", 2, dtype="int32"), matrix(30, 19), stride=10),
        shape_input=lambda name, values, random: random.integers(0, 20, values.shape),
        weighted=True,
    )
    yield Case("sample-end", sampling_with_end, "frame", sampling_inputs)
    yield Case("sample", partial(sampling, classes=301), "frame", sampling_inputs)
    yield Case(
        "sample-penalty", partial(sampling, classes=9, memory=1000), "frame", sampling_inputs
    )
    yield Case(
        "sample-additive",
        partial(sampling, classes=9, memory=3, additive=True),
        "frame",
        sampling_inputs,
    )
    yield Case("state", running_sum, "frame")
    yield Case("views", views)
    for kind in ("last", "mean", "max"):
        yield Case(f"pool-{kind}", partial(pool, kind=kind), whole=True)


CASES = [*_matmuls(), *_attentions(), *_others()]
