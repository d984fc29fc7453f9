"""What both codecs are: a windowed LFM stack that predicts spectra, then an inverse STFT."""

import numpy as np

from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Value
from sonant.layers.istft import Istft
from sonant.layers.lfm import Kind, Lfm2Stack, Lfm3Stack
from sonant.weights.checkpoint import Checkpoint

FFT, _HOP, ROWS_A_FRAME = 1280, 320, 6
CODEC_LAYERS: tuple[Kind, ...] = ("conv", *("conv", "sliding_attention") * 3, "conv")


def repeat_rows(g: Graph, x: Value, gain: float) -> Value:
    return g.depthwise(x, np.full((ROWS_A_FRAME, 1, x.channels), gain, np.float32))


def sound(g: Graph, x: Value, w: Checkpoint, shape: Lfm2Stack | Lfm3Stack) -> Program:
    istft = Istft(f"{w.prefix}istft", w.array("istft.window", FFT), _HOP)
    # An error in a phase or a log-magnitude is heard at once.
    to_polar = w.linear("lin", 2 * istft.bins, x.channels, bias=True, part="exact")
    return g.finish(**istft(g, g.linear(x, to_polar, norm=shape.final_norm(w.at("lfm")))))
