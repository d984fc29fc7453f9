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
from sonant.models.lfm.network import Backbone, Penalty, read_codebooks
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

    Which ones differs from request to request, and a program has no branches. So a codebook's
    output is zeros, which add nothing to its logits, in every pass but the one that fixes it. Every
    pass draws from all the logits. A draw depends only on those, so it comes out the same each
    time, and one made too early is ignored.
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
        samplers, undo_draws = sampler_inputs(g, "sampler", count), self.penalty.mark(g)
        logits, known = [end_bias(g, "end_bias", self._classes)] * count, list[Value]()
        for index in range(self._passes):
            if known:
                codes = self._draw_all(g, logits, samplers)
                embedded = reduce(g.concat, map(g.embed, codes, unmasking))
                x = g.add(masked, g.multiply(embedded, known[-1]))
                undo_draws()  # Only the last pass's count towards the penalty.
            now = g.columns(fixing, index * count, count)
            y = g.norm(transformer(g, g.reshape(x, width), blocks, position=0, wanted=now), norm)
            fixed = g.multiply(g.reshape(y, count * width), now)
            logits = [
                g.linear(g.columns(fixed, i * width, width), book.table, norm=book.norm, add=kept)
                for i, (book, kept) in enumerate(zip(books, logits, strict=True))
            ]
            known.append(g.add(known[-1], now) if known else now)
        return reduce(g.concat, self._draw_all(g, logits, samplers))

    def _draw_all(
        self, g: Graph, logits: Sequence[Value], samplers: Sequence[Value]
    ) -> list[Value]:
        return [
            g.sample(own, sampler, memory=self.penalty.memory, recent=recent)
            for own, sampler, recent in zip(logits, samplers, self.penalty.recent, strict=True)
        ]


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
