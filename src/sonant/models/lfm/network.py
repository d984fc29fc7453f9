"""The backbone and its two heads as programs. Each generation brings its depth decoder.

A step's input is the last frame's embedding, which stays on the device, times `own`, plus a `row`
from the host. That row stands for a token or an end frame, so text and audio share a batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Norm, State, Value
from sonant.layers.transformer import Block, backbone_program, rms_norm
from sonant.models.codes import BAN, nan_probe, sampler_inputs
from sonant.weights.checkpoint import Checkpoint, Matrix, Tensor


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


@dataclass(frozen=True)
class Backbone:
    blocks: Sequence[Block]
    norm: Norm
    tokens: Matrix  # also the text head
    codes: Matrix  # every codebook's rows, one codebook after another
    controls: Sequence[int]  # the tokens that can be banned
    draw: Callable[[Graph, Value], Value]  # a frame from a hidden state
    penalty: Penalty | None = None

    def tables(self, w: Checkpoint) -> tuple[Tensor, Tensor]:
        """Tokens and codes as they are stored, for looking rows up on the host."""
        return w.used[f"{self.tokens.name}.weight"], w.used[f"{self.codes.name}.weight"]

    def programs(self) -> dict[str, Program]:
        width = self.tokens.inputs
        hidden, feedback = State(1, width), State(1, width)
        forward = partial(backbone_program, blocks=self.blocks, norm=self.norm, hidden=hidden)
        prefill, step, peek, logits = Graph("prefill"), *(Graph("frame") for _ in range(3))
        text = Graph("frame")
        if self.penalty:
            self.penalty.clear(prefill)
            self.penalty.take_back(text, text.input("ended", 1))
        own = step.multiply(step.load(feedback), step.input("own", 1))
        return {
            "prefill": forward(prefill, prefill.input("rows", width)),
            "step": forward(step, step.add(own, step.input("row", width))),
            "head": self._frame_head(hidden, feedback),
            "text": self._text_head(text, hidden),
            "hidden": peek.finish(frame=peek.load(hidden)),
            "logits": logits.finish(frame=logits.linear(logits.input("row", width), self.tokens)),
        }

    def _frame_head(self, hidden: State, feedback: State) -> Program:
        g = Graph("frame")
        x = g.load(hidden)
        codes = self.draw(g, x)
        g.store(g.embed(codes, self.codes, self.codes.outputs // codes.channels), feedback)
        return g.finish(frame=codes, signals=nan_probe(g, x))

    def _text_head(self, g: Graph, hidden: State) -> Program:
        count, size = len(self.controls), self.tokens.outputs

        def bans() -> Floats:
            rows = np.zeros((count, size), np.float32)
            rows[range(count), self.controls] = BAN
            return rows

        table = Matrix(f"bans of {self.controls}", count, size, bans, "exact")
        x, banned = g.load(hidden), g.embed(g.input("banned", count, dtype="int32"), table)
        (sampler,) = sampler_inputs(g, "text_sampler", 1)
        token = g.sample(g.linear(x, self.tokens, add=banned), sampler)
        return g.finish(frame=token, signals=nan_probe(g, x))


class Codebook(NamedTuple):
    table: Matrix
    norm: Norm
    to_logits: Matrix


def read_codebooks(
    w: Checkpoint, count: int, classes: int, width: int, eps: float
) -> list[Codebook]:
    return [
        Codebook(
            own.linear("embedding", classes, width),
            rms_norm(own, "embedding_norm", width, eps),
            own.linear("to_logits", classes, width),
        )
        for own in (w.at(f"depth_embeddings.{index}") for index in range(count))
    ]
