"""What both speech encoders share, on the way from a recording to the backbone's input rows."""

from typing import Protocol

from sonant.arrays import Floats
from sonant.audio.recordings import Recording
from sonant.backends.graph import Graph
from sonant.backends.ops import Value
from sonant.layers.transformer import layer_norm
from sonant.models.base import Encode
from sonant.weights.checkpoint import Checkpoint

RATE = 16000
LONGEST_CLIP_S = 30
BANDS, WINDOW, HOP = 128, 400, 160


class Encoder(Protocol):
    def hear(self, clip: Recording, encode: Encode) -> Floats: ...


def adapt(g: Graph, x: Value, w: Checkpoint, width: int) -> Value:
    in_proj, norm = w.linear("1", width, x.channels, bias=True), layer_norm(w, "0", x.channels)
    hidden = g.linear(x, in_proj, norm=norm, activation="gelu")
    return g.linear(hidden, w.linear("3", width, width, bias=True))
