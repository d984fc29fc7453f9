"""LFM3 as programs: an LFM stack, and a MaskGIT depth decoder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph
from sonant.backends.ops import Value
from sonant.layers.lfm import Lfm3Stack
from sonant.layers.transformer import transformer
from sonant.models import draws
from sonant.models.codes import end_bias, sampler_inputs
from sonant.models.lfm.lfm3.config import Config
from sonant.models.lfm.network import Backbone, Codebook, Penalty, read_codebooks
from sonant.weights.checkpoint import Checkpoint, Matrix


def backbone(w: Checkpoint, config: Config, controls: Sequence[int], memory: int) -> Backbone:
    """The repetition penalty counts the last `memory` frames."""
    shape, books, classes = config.lfm, config.codebooks, config.audio_vocab_size
    trunk, width = w.at("lfm.model", "backbone"), shape.hidden_size
    depth = _MaskedDepth(config.depthformer, books, classes, len(config.schedule), memory)
    return Backbone(
        shape.blocks(trunk),
        shape.final_norm(trunk),
        trunk.linear("embed_tokens", shape.vocab_size, width),
        w.linear("codebook_embedding", books * classes, width, part="backbone"),
        controls,
        partial(depth.draw, replace(w, part="head")),
        depth.penalty,
    )


class _MaskedDepth:
    """A few passes over all codebooks, each fixing some of them.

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
        blocks, norm = shape.blocks(trunk, two_way_rows=count), shape.final_norm(trunk)
        books = read_codebooks(w, count, self._classes, width, shape.norm_eps)
        unmasking = [_less(book.table, mask) for book in books]
        spread = w.linear("depth_linear", count * width, hidden.channels)
        bias = w.array("depth_linear.bias", count * width) + np.tile(mask, count)
        x = masked = g.linear(hidden, replace(spread, bias=bias))

        fixing = g.input("fixing", self._passes * count)
        samplers, ending = (
            sampler_inputs(g, "sampler", count),
            end_bias(g, "end_bias", self._classes),
        )
        draw_all = partial(self._draw_all, g, books, samplers, ending)
        undo_draws = self.penalty.mark(g)
        kept, known = list[Value](), list[Value]()
        for index in range(self._passes):
            if kept:
                embedded = reduce(g.concat, map(g.embed, draw_all(kept[-1]), unmasking))
                x = g.add(masked, g.multiply(embedded, known[-1]))
                undo_draws()  # Only the last pass's count towards the penalty.
            y = g.norm(transformer(g, g.reshape(x, width), blocks, position=0), norm)
            now = g.columns(fixing, index * count, count)
            fixed = g.multiply(g.reshape(y, count * width), now)
            kept.append(g.add(kept[-1], fixed) if kept else fixed)
            known.append(g.add(known[-1], now) if known else now)
        return reduce(g.concat, draw_all(kept[-1]))

    def _draw_all(
        self,
        g: Graph,
        books: Sequence[Codebook],
        samplers: Sequence[Value],
        ending: Value,
        outputs: Value,
    ) -> list[Value]:
        codes, width = [], self._shape.hidden_size
        for index, (book, sampler) in enumerate(zip(books, samplers, strict=True)):
            x = g.columns(outputs, index * width, width)
            logits = g.linear(x, book.table, norm=book.norm, add=ending)
            memory, recent = self.penalty.memory, self.penalty.recent[index]
            codes.append(g.sample(logits, sampler, memory=memory, recent=recent))
        return codes


def _less(table: Matrix, row: Floats) -> Matrix:
    return replace(table, name=f"{table.name}-mask", read=lambda: table.values() - row)


def fixing_rows(seed: int, frames: int, schedule: Sequence[int]) -> Floats:
    """For each frame and pass, a 1 at the codebooks that it fixes, taken in a random order."""
    count = sum(schedule)
    orders = draws.permutations(seed, frames, count)
    passes = np.repeat(np.arange(len(schedule)), schedule)
    rows = np.zeros((frames, len(schedule), count), np.float32)
    rows[np.arange(frames)[:, None], passes, orders] = 1
    return rows.reshape(frames, -1)
