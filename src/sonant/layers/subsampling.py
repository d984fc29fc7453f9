"""Shrinks a mel spectrogram eightfold with three 3x3 convolutions of stride 2.

A stride of 2 with a padding of 1 never looks past the pair of rows at hand, so this streams.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sonant.arrays import Array, Floats
from sonant.backends.graph import Graph
from sonant.backends.ops import Function, Value
from sonant.weights.checkpoint import Checkpoint, Matrix

FRAMES_A_STEP = 8


@dataclass(frozen=True)
class Subsampler:
    """`names` are the first convolution, then a depthwise and a pointwise one, twice."""

    names: Sequence[str]
    bands: int
    channels: int
    activation: Function
    time_first: bool  # in the stored kernels

    def __call__(self, g: Graph, w: Checkpoint, out: Matrix) -> Value:
        """Takes `subsampler_inputs`. `out` reads the bands of one channel after another."""
        first, channels, rows = self.names[0], self.channels, FRAMES_A_STEP // 2
        kernel, bias = self._kernel(w, first), w.array(f"{first}.bias", channels)
        matrix = Matrix(w.prefix + first, channels, 9, lambda: kernel, w.part, bias=bias)
        patches = g.input("patches", 9, rows=rows * self.bands // 2)
        x = g.linear(patches, matrix, activation=self.activation)
        for depthwise, pointwise in (self.names[1:3], self.names[3:5]):
            x = g.reshape(x, x.rows * channels // rows)
            x = g.multiply(x, g.input(f"within_clip_{rows}", 1, rows=rows))
            x = g.linear(
                self._halve(g, x, self._kernel(w, depthwise)),
                self._pointwise(w, depthwise, pointwise),
                activation=self.activation,
            )
            rows //= 2

        def by_band() -> Floats:
            return out.values().reshape(out.outputs, channels, -1).swapaxes(1, 2)

        matrix = Matrix(
            f"{out.name} by band", out.outputs, out.inputs, by_band, w.part, 1, out.bias
        )
        return g.linear(g.reshape(x, out.inputs), matrix)

    def _kernel(self, w: Checkpoint, name: str) -> Floats:
        """[channels, time, band]"""
        kernel = w.array(f"{name}.weight", self.channels, 1, 3, 3)[:, 0]
        return kernel if self.time_first else kernel.swapaxes(1, 2)

    def _halve(self, g: Graph, x: Value, kernel: Floats) -> Value:
        """From rows of [bands, channels], a row for each output pixel, in two halves to be summed.

        An output covers a pair of bands and the band below, whose share moves up one to join them.
        """
        width, channels = x.channels, self.channels
        pairs = g.reshape(x, 2 * width)

        def over_time(taps: Floats) -> Value:
            weight = np.concatenate([np.zeros_like(taps[:1]), taps]).reshape(1, 2, 2 * width)
            y = g.depthwise(pairs, weight)
            return g.add(g.columns(y, 0, width), g.columns(y, width, width))

        by_band = kernel.transpose(1, 2, 0)
        own = np.tile(by_band[:, 1:], (1, width // channels // 2, 1))
        lent = np.zeros_like(own)
        lent[:, 1:-1:2] = by_band[:, :1]
        below, rest = over_time(lent), width - channels
        moved = g.concat(g.columns(below, rest, channels), g.columns(below, 0, rest))
        return g.reshape(g.add(over_time(own), moved), 2 * channels)

    def _pointwise(self, w: Checkpoint, depthwise: str, name: str) -> Matrix:
        """Also sums the two halves, and takes in the depthwise convolution's bias."""
        size = self.channels
        weight = w.array(f"{name}.weight", size, size, 1, 1).reshape(size, size)
        bias = w.array(f"{name}.bias", size) + np.vecdot(weight, w.array(f"{depthwise}.bias", size))
        return Matrix(w.prefix + name, size, 2 * size, lambda: np.tile(weight, 2), w.part, 1, bias)


def subsampler_inputs(mel: Floats, before: Floats | None = None) -> tuple[dict[str, Array], int]:
    """The inputs and the steps for [frames, bands]. In a stream, `before` is the last frame fed."""
    frames = len(mel)
    image = np.pad(mel, ((1, -frames % FRAMES_A_STEP), (1, 0)))
    if before is not None:
        image[0, 1:] = before
    inputs = {"patches": sliding_window_view(image, (3, 3))[::2, ::2].reshape(-1, 9)}
    for stride in (2, 4):
        starts = np.arange(0, len(image) - 1, stride)
        inputs[f"within_clip_{FRAMES_A_STEP // stride}"] = (starts < frames).astype(np.float32)
    return inputs, -(-frames // FRAMES_A_STEP)
