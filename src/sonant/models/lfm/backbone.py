"""The backbone and its two heads as programs.

A step's input is the last frame's embedding, which stays on the device, times `own`, plus a `row`
from the host. That row stands for a token or an end frame, so text and audio share a batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Norm, State, Value
from sonant.layers.lfm import Layer, run_layers
from sonant.models.codes import BAN, sampler_inputs
from sonant.models.lfm.depth import Penalty
from sonant.weights.checkpoint import Checkpoint, Matrix, Tensor


@dataclass(frozen=True)
class Backbone:
    layers: Sequence[Layer]
    norm: Norm
    tokens: Matrix  # also the text head
    codes: Matrix  # every codebook's rows, one codebook after another
    controls: Sequence[int]  # the tokens that can be banned

    def tables(self, w: Checkpoint) -> tuple[Tensor, Tensor]:
        """Tokens and codes as they are stored, for looking rows up on the host."""
        return w.used[f"{self.tokens.name}.weight"], w.used[f"{self.codes.name}.weight"]

    def programs(
        self, draw: Callable[[Graph, Value], Value], penalty: Penalty | None = None
    ) -> dict[str, Program]:
        """`draw` makes a frame from a hidden state."""
        width = self.tokens.inputs
        hidden, feedback = State(1, width), State(1, width)

        def forward(g: Graph, x: Value) -> Program:
            x = run_layers(g, x, self.layers, last_row=x.stepped)
            g.store(g.norm(x, self.norm), hidden)
            return g.finish()

        prefill, step, peek, logits = Graph("prefill"), *(Graph("frame") for _ in range(3))
        text = Graph("frame")
        if penalty:
            penalty.clear(prefill)
            penalty.take_back(text, text.input("ended", 1))
        own = step.multiply(step.load(feedback), step.input("own", 1))
        return {
            "prefill": forward(prefill, prefill.input("rows", width)),
            "step": forward(step, step.add(own, step.input("row", width))),
            "head": self._frame_head(draw, hidden, feedback),
            "text": self._text_head(text, hidden),
            "hidden": peek.finish(frame=peek.load(hidden)),
            "logits": logits.finish(frame=logits.linear(logits.input("row", width), self.tokens)),
        }

    def _frame_head(
        self, draw: Callable[[Graph, Value], Value], hidden: State, feedback: State
    ) -> Program:
        g = Graph("frame")
        x = g.load(hidden)
        codes = draw(g, x)
        g.store(g.embed(codes, self.codes, self.codes.outputs // codes.channels), feedback)
        return g.finish(frame=codes, signals=_witness(g, x))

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
        return g.finish(frame=token, signals=_witness(g, x))


def _witness(g: Graph, hidden: Value) -> Value:
    """A drawn class cannot show a NaN, but the final norm spreads one to every channel."""
    return g.columns(hidden, 0, 1)
