"""What the generations share on the way from audio to rows, and from codes to audio.

Both audio encoders read the same mel frames and end in the same adapter. Both decoders are a
windowed LFM stack that predicts spectra, and then an inverse STFT.
"""

from typing import Protocol

import numpy as np

from sonant.arrays import Floats
from sonant.audio.recordings import Recording
from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Value
from sonant.layers.istft import Istft
from sonant.layers.lfm import Kind, Lfm2Stack, Lfm3Stack
from sonant.layers.transformer import layer_norm
from sonant.models.base import Encode
from sonant.weights.checkpoint import Checkpoint

RATE = 16000
LONGEST_CLIP_S = 30
BANDS, WINDOW, HOP = 128, 400, 160
FFT, _HOP, ROWS_A_FRAME = 1280, 320, 6
CODEC_LAYERS: tuple[Kind, ...] = ("conv", *("conv", "sliding_attention") * 3, "conv")


class AudioEncoder(Protocol):
    def hear(self, clip: Recording, encode: Encode) -> Floats: ...


def adapt(g: Graph, x: Value, w: Checkpoint, width: int) -> Value:
    in_proj, norm = w.linear("1", width, x.channels, bias=True), layer_norm(w, "0", x.channels)
    hidden = g.linear(x, in_proj, norm=norm, activation="gelu")
    return g.linear(hidden, w.linear("3", width, width, bias=True))


def repeat_rows(g: Graph, x: Value, gain: float) -> Value:
    return g.depthwise(x, np.full((ROWS_A_FRAME, 1, x.channels), gain, np.float32))


def waveform(g: Graph, x: Value, w: Checkpoint, shape: Lfm2Stack | Lfm3Stack) -> Program:
    istft = Istft(f"{w.prefix}istft", w.array("istft.window", FFT), _HOP)
    # An error in a phase or a log-magnitude is heard at once.
    to_polar = w.linear("lin", 2 * istft.bins, x.channels, bias=True, part="exact")
    return g.finish(**istft(g, g.linear(x, to_polar, norm=shape.final_norm(w.at("lfm")))))
