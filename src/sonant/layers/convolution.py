"""PyTorch's convolution weights, rearranged as matmuls over rows."""

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph
from sonant.backends.ops import Activation, Value
from sonant.weights.checkpoint import Checkpoint, Matrix


def convolution(
    w: Checkpoint, name: str, outputs: int, inputs: int, taps: int, *, bias: bool = True
) -> Matrix:
    stored = w.tensor(f"{name}.weight", outputs, inputs, taps)
    return Matrix(
        w.prefix + name,
        outputs,
        inputs,
        lambda: stored.read().swapaxes(1, 2),
        w.part,
        taps,
        w.array(f"{name}.bias", outputs) if bias else None,
    )


def transposed_convolution(
    g: Graph,
    x: Value,
    w: Checkpoint,
    name: str,
    outputs: int,
    *,
    stride: int,
    taps: int = 2,
    before: Activation | None = None,
) -> Value:
    """Causal, with a kernel of `taps` strides: each row gives all its `stride` rows at once."""
    stored = w.tensor(f"{name}.weight", x.channels, outputs, taps * stride)

    def read() -> Floats:
        phases = stored.read().reshape(x.channels, outputs, taps, stride)
        return phases[:, :, ::-1].transpose(3, 1, 2, 0)

    bias = np.tile(w.array(f"{name}.bias", outputs), stride)
    matrix = Matrix(w.prefix + name, stride * outputs, x.channels, read, w.part, taps, bias)
    return g.reshape(g.linear(x, matrix, before=before), outputs)


def depthwise_taps(w: Checkpoint, name: str, channels: int, taps: int) -> Floats:
    """The weight for `Graph.depthwise`."""
    return np.ascontiguousarray(w.array(f"{name}.weight", channels, 1, taps).transpose(1, 2, 0))


def depthwise_upsample(g: Graph, x: Value, w: Checkpoint, name: str, stride: int) -> Value:
    """A transposed convolution of each channel alone, with a kernel of two strides."""
    weight = w.array(f"{name}.weight", x.channels, 1, 2 * stride).reshape(x.channels, 2, stride)
    return g.depthwise(x, np.ascontiguousarray(weight[:, ::-1].T))
