"""ECAPA-TDNN, which sums up a speaker as one vector."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Value
from sonant.layers.convolution import convolution
from sonant.layers.mimi import Run
from sonant.weights.checkpoint import Checkpoint, Matrix

_BATCH_NORM_EPS = 1e-5
_LEAST_VARIANCE = 1e-12


@dataclass(frozen=True)
class SpeakerEncoder:
    program: Program
    last_norm: tuple[Floats, Floats] | None
    projection: Matrix

    def vector(self, mel: Floats, run: Run) -> Floats:
        """From [frames, bands]; not normalised. `run` runs `program`."""
        outputs = run({"mel": mel}, len(mel))
        x, scores = outputs["features"], outputs["scores"]
        weights = np.exp(scores - scores.max(0))
        weights /= weights.sum(0)
        mean = (weights * x).sum(0)
        variance = np.maximum((weights * (x - mean) ** 2).sum(0), _LEAST_VARIANCE)
        pooled = np.concatenate([mean, np.sqrt(variance)])
        if self.last_norm:
            pooled = pooled * self.last_norm[0] + self.last_norm[1]
        return np.asarray(np.vecdot(self.projection.values()[:, 0], pooled) + self.projection.bias)


@dataclass(frozen=True)
class Ecapa:
    """SpeechBrain's `layout` has batch norms, and wraps each layer in a module of its own."""

    bands: int
    channels: tuple[int, ...]
    outputs: int
    attention_channels: int = 128
    excitation_channels: int = 128
    kernels: tuple[int, ...] = (5, 3, 3, 3, 1)
    dilations: tuple[int, ...] = (1, 2, 3, 4, 1)
    slices: int = 8
    layout: Literal["plain", "speechbrain"] = "plain"

    def encoder(self, w: Checkpoint) -> SpeakerEncoder:
        g = Graph("prefill")
        first, *middle, last = zip(self.channels, self.kernels, self.dilations, strict=True)
        x, results = self._tdnn(g, g.input("mel", self.bands), w.at("blocks.0"), *first), []
        for index, shape in enumerate(middle, 1):
            results.append(x := self._block(g, x, w.at(f"blocks.{index}"), *shape))
        x = self._tdnn(g, reduce(g.concat, results), w.at("mfa"), *last)
        return SpeakerEncoder(
            g.finish(features=x, scores=self._scores(g, x, w.at("asp"))),
            self._batch_norm(w.at("asp_bn"), 2 * x.channels),
            self._convolution(w, "fc", self.outputs, 2 * x.channels),
        )

    def _block(
        self, g: Graph, x: Value, w: Checkpoint, width: int, taps: int, dilation: int
    ) -> Value:
        y, narrow = self._tdnn(g, x, w.at("tdnn1"), width), width // self.slices
        parts = [g.columns(y, first, narrow) for first in range(0, width, narrow)]
        for index in range(1, self.slices):
            part = g.add(parts[index], parts[index - 1]) if index > 1 else parts[index]
            layer = w.at(f"res2net_block.blocks.{index - 1}")
            parts[index] = self._tdnn(g, part, layer, narrow, taps, dilation)
        y = self._tdnn(g, reduce(g.concat, parts), w.at("tdnn2"), width)
        squeeze = self._convolution(w, "se_block.conv1", self.excitation_channels, width)
        excite = self._convolution(w, "se_block.conv2", width, self.excitation_channels)
        squeezed = g.linear(g.pool(y, "mean"), squeeze, activation="relu")
        return g.add(g.multiply(y, g.linear(squeezed, excite, activation="sigmoid")), x)

    def _scores(self, g: Graph, x: Value, w: Checkpoint) -> Value:
        """How much each row counts in each channel, given the whole clip's mean and deviation."""
        mean = g.pool(x, "mean")
        centred = g.add(x, g.multiply(mean, g.constant(np.full(1, -1, np.float32))))
        deviation = g.activate(g.pool(g.multiply(centred, centred), "mean"), "sqrt")
        joint = self._convolution(w, "tdnn.conv", self.attention_channels, 3 * x.channels)
        by_row = replace(_input_columns(joint, 0, x.channels), bias=None)
        by_clip = _input_columns(joint, x.channels, 2 * x.channels)
        y = g.add(g.linear(x, by_row), g.linear(g.concat(mean, deviation), by_clip))
        y = self._normalized(g, g.activate(y, "relu"), w.at("tdnn"))
        return g.linear(y, self._convolution(w, "conv", x.channels, y.channels), before="tanh")

    def _tdnn(
        self, g: Graph, x: Value, w: Checkpoint, width: int, taps: int = 1, dilation: int = 1
    ) -> Value:
        weight = self._convolution(w, "conv", width, x.channels, taps)
        x = g.linear(x, weight, activation="relu", dilation=dilation, padding="centred_reflect")
        return self._normalized(g, x, w)

    def _convolution(
        self, w: Checkpoint, name: str, outputs: int, inputs: int, taps: int = 1
    ) -> Matrix:
        name += ".conv" * (self.layout == "speechbrain")
        return convolution(w, name, outputs, inputs, taps)

    def _normalized(self, g: Graph, x: Value, w: Checkpoint) -> Value:
        if (norm := self._batch_norm(w.at("norm"), x.channels)) is None:
            return x
        return g.add(g.multiply(x, g.constant(norm[0])), g.constant(norm[1]))

    def _batch_norm(self, w: Checkpoint, width: int) -> tuple[Floats, Floats] | None:
        """As a gain and a shift."""
        if self.layout == "plain":
            return None
        w = w.at("norm")
        gain = w.array("weight", width) / np.sqrt(w.array("running_var", width) + _BATCH_NORM_EPS)
        return gain, w.array("bias", width) - gain * w.array("running_mean", width)


def _input_columns(matrix: Matrix, first: int, count: int) -> Matrix:
    return replace(
        matrix,
        name=f"{matrix.name}[{first}:]",
        inputs=count,
        read=lambda: matrix.values()[..., first : first + count],
    )
