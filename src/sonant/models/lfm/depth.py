"""The two depth decoders, which turn one hidden state into a frame of codes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Annotated, NamedTuple

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, KvCache, Norm, State, Value
from sonant.layers.bounds import Range, Size
from sonant.layers.lfm import Layer, Lfm3Stack, Rope, SelfAttention, read_layer, run_layers
from sonant.layers.transformer import rms_norm
from sonant.models.codes import class_bias, sampler_inputs
from sonant.weights.checkpoint import Checkpoint, Matrix

# LFM2's config leaves these out.
_HEADS, _KV_HEADS, _EPS = 32, 8, 1e-5
_FFN_MULTIPLE = 256


class _Codebook(NamedTuple):
    table: Matrix
    norm: Norm
    to_logits: Matrix


def _codebooks(w: Checkpoint, count: int, classes: int, width: int, eps: float) -> list[_Codebook]:
    return [
        _Codebook(
            own.linear("embedding", classes, width),
            rms_norm(own, "embedding_norm", width, eps),
            own.linear("to_logits", classes, width),
        )
        for own in (w.at(f"depth_embeddings.{index}") for index in range(count))
    ]


def _end_bias(g: Graph, classes: int) -> Value:
    return class_bias(g, g.input("end_bias", 1), classes, classes - 1)


@dataclass(frozen=True)
class CausalDepth:
    """LFM2's: one small transformer step for each codebook."""

    layers: Annotated[int, Range(1, 256)] = 6
    dim: Size = 1024

    def draw(self, w: Checkpoint, count: int, classes: int, g: Graph, hidden: Value) -> Value:
        width, books = self.dim, _codebooks(w, count, classes, self.dim, _EPS)
        layers = [self._layer(w.at(f"depthformer.layers.{i}"), count) for i in range(self.layers)]
        spread = w.linear("depth_linear", count * width, hidden.channels, bias=True)
        slices, end_bias = g.linear(hidden, spread), _end_bias(g, classes)
        codes: list[Value] = []
        for index, sampler in enumerate(sampler_inputs(g, "sampler", count)):
            x, book = g.columns(slices, index * width, width), books[index]
            if codes:
                x = g.add(x, g.embed(codes[-1], books[index - 1].table))
            x = run_layers(g, x, layers, position=index)
            logits = g.linear(x, book.to_logits, norm=book.norm, add=end_bias)
            codes.append(g.sample(logits, sampler))
        return reduce(g.beside, codes)

    def _layer(self, w: Checkpoint, positions: int) -> Layer:
        width, size, own = self.dim, self.dim // _HEADS, w.at("operator")
        query, key = (rms_norm(own, f"bounded_attention.{n}_layernorm", size, _EPS) for n in "qk")
        operator = SelfAttention(
            own.linear("qkv_proj", (_HEADS + 2 * _KV_HEADS) * size, width),
            Attention(_HEADS, Rope().frequencies(size), True, query, key),
            KvCache(_KV_HEADS, size, positions),
            own.linear("out_proj", width, width),
        )
        wide = 8 * width // 3
        return read_layer(w, operator, wide + -wide % _FFN_MULTIPLE, _EPS)


class Penalty:
    """What the repetition penalty remembers of each codebook: the codes of this turn's frames."""

    def __init__(self, count: int, classes: int, memory: int) -> None:
        self.memory = memory
        self.recent, self._before = ([State(1, classes) for _ in range(count)] for _ in range(2))

    def clear(self, g: Graph) -> None:
        nothing = g.constant(np.zeros(self.recent[0].channels, np.float32))
        for state in self.recent:
            g.store(nothing, state)

    def mark(self, g: Graph) -> Callable[[], None]:
        """Before a frame. What it returns undoes the draws made since."""
        marked = [g.load(state) for state in self.recent]

        def store(states: Sequence[State]) -> None:
            for value, state in zip(marked, states, strict=True):
                g.store(value, state)

        store(self._before)
        return partial(store, self.recent)

    def take_back(self, g: Graph, ended: Value) -> None:
        """Forgets the last frame where `ended` is 1, since an end frame's codes do not count."""
        one, minus = (g.constant(np.full(1, sign, np.float32)) for sign in (1, -1))
        stands = g.add(g.multiply(ended, minus), one)
        for state, before in zip(self.recent, self._before, strict=True):
            kept = g.multiply(g.load(state), stands)
            g.store(g.add(kept, g.multiply(g.load(before), ended)), state)


class MaskedDepth:
    """LFM3's MaskGIT: a few passes over all codebooks, each fixing some of them.

    Which ones differs from request to request, and a program has no branches. So each codebook
    keeps its output from the pass that fixes it, and every pass draws from what is kept. A draw
    depends only on that, so it comes out the same each time, and one made too early is ignored.
    """

    def __init__(self, shape: Lfm3Stack, count: int, classes: int, passes: int, memory: int):
        self._shape, self._count, self._classes = shape, count, classes
        self._passes, self.penalty = passes, Penalty(count, classes, memory)

    def draw(self, w: Checkpoint, g: Graph, hidden: Value) -> Value:
        shape, count, width = self._shape, self._count, self._shape.hidden_size
        trunk, mask = w.at("depthformer.model"), w.array("mask_embedding", width)
        layers, norm = shape.layers(trunk, two_way_rows=count), shape.final_norm(trunk)
        books = _codebooks(w, count, self._classes, width, shape.norm_eps)
        unmasking = [_less(book.table, mask) for book in books]
        spread = w.linear("depth_linear", count * width, hidden.channels)
        bias = w.array("depth_linear.bias", count * width) + np.tile(mask, count)
        x = masked = g.linear(hidden, replace(spread, bias=bias))

        fixing = g.input("fixing", self._passes * count)
        samplers, end_bias = sampler_inputs(g, "sampler", count), _end_bias(g, self._classes)
        draw_all = partial(self._draw_all, g, books, samplers, end_bias)
        undo_draws = self.penalty.mark(g)
        kept, known = list[Value](), list[Value]()
        for index in range(self._passes):
            if kept:
                embedded = reduce(g.beside, map(g.embed, draw_all(kept[-1]), unmasking))
                x = g.add(masked, g.multiply(embedded, known[-1]))
                undo_draws()  # Only the last pass's count towards the penalty.
            y = g.norm(run_layers(g, g.reshape(x, width), layers, position=0), norm)
            now = g.columns(fixing, index * count, count)
            fixed = g.multiply(g.reshape(y, count * width), now)
            kept.append(g.add(kept[-1], fixed) if kept else fixed)
            known.append(g.add(known[-1], now) if known else now)
        return reduce(g.beside, draw_all(kept[-1]))

    def _draw_all(
        self,
        g: Graph,
        books: Sequence[_Codebook],
        samplers: Sequence[Value],
        end_bias: Value,
        outputs: Value,
    ) -> list[Value]:
        codes, width = [], self._shape.hidden_size
        for index, (book, sampler) in enumerate(zip(books, samplers, strict=True)):
            x = g.columns(outputs, index * width, width)
            logits = g.linear(x, book.table, norm=book.norm, add=end_bias)
            memory, recent = self.penalty.memory, self.penalty.recent[index]
            codes.append(g.sample(logits, sampler, memory=memory, recent=recent))
        return codes


def _less(table: Matrix, row: Floats) -> Matrix:
    return replace(table, name=f"{table.name}-mask", read=lambda: table.values() - row)


def fixing_rows(seed: int, frames: int, schedule: Sequence[int]) -> Floats:
    """For each frame and pass, a 1 at the codebooks that it fixes, taken in a random order."""
    stream, count = np.random.RandomState(np.random.PCG64(seed)), sum(schedule)
    orders = np.array([stream.permutation(count) for _ in range(frames)])
    passes = np.repeat(np.arange(len(schedule)), schedule)
    rows = np.zeros((frames, len(schedule), count), np.float32)
    rows[np.arange(frames)[:, None], passes, orders] = 1
    return rows.reshape(frames, -1)
