"""From codes to sound: a windowed LFM stack that predicts spectra, then an inverse STFT."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Value
from sonant.layers.bounds import Range, Size
from sonant.layers.istft import Istft
from sonant.layers.lfm import Kind, Lfm2Stack, Lfm3Stack, run_layers
from sonant.weights.checkpoint import Checkpoint, Matrix

_FFT, _HOP, _ROWS_A_FRAME = 1280, 320, 6
_CODEC_LAYERS: tuple[Kind, ...] = ("conv", *("conv", "sliding_attention") * 3, "conv")
LFM2_DETOKENIZER = Lfm2Stack(
    hidden_size=512,
    intermediate_size=3328,
    num_attention_heads=16,
    num_key_value_heads=8,
    layer_types=_CODEC_LAYERS,
    vocab_size=65536,
    sliding_window=30,
)


def lfm2_detokenizer(w: Checkpoint, shape: Lfm2Stack, codebooks: int, codes: int) -> Program:
    g, trunk = Graph("codec"), w.at("lfm")
    trunk.tensor("embed_tokens.weight", shape.vocab_size, shape.hidden_size)  # Never read.
    table = w.linear("emb.emb", codebooks * codes, shape.hidden_size)
    x = g.embed(g.input("frame", codebooks, dtype="int32"), table, codes)
    layers = shape.layers(trunk, shape.sliding_window or LFM2_DETOKENIZER.sliding_window)
    return _sound(g, run_layers(g, _repeat(g, x, 1 / codebooks), layers), w, shape)


@dataclass(frozen=True)
class Lfm3Codec:
    encoder_dim: Size = 512
    encoder_conv_dim: Size = 256
    quantizer_dim: Size = 256
    fsq_levels: tuple[Annotated[int, Range(2, 64)], ...] = (8, 7, 6, 6)
    decoder_window: Size = 30

    def decoder(self, w: Checkpoint, codebooks: int) -> Program:
        g, digits, shape = Graph("codec"), len(self.fsq_levels), self._stack()
        name, codes = f"latents of {self.fsq_levels}", math.prod(self.fsq_levels)
        table = Matrix(name, codes, digits, self._latents, "exact")
        x = g.embed(g.reshape(g.input("frame", codebooks, dtype="int32"), 1), table)
        x = g.reshape(x, codebooks * digits)
        for name, width in (
            ("quantizer.project_out", self.quantizer_dim),
            ("from_quantizer", self.encoder_dim),
        ):
            x = g.linear(x, w.linear(name, width, x.channels, bias=True, part="exact"))
        self._check_encoder(w, codebooks * digits)
        x = run_layers(g, _repeat(g, x, 1), shape.layers(w.at("decoder.lfm")))
        return _sound(g, x, w.at("decoder"), shape)

    def _stack(self) -> Lfm3Stack:
        """The config leaves most of this out."""
        return Lfm3Stack(
            hidden_size=self.encoder_dim,
            intermediate_size=2304,
            num_attention_heads=8,
            num_key_value_heads=2,
            head_dim=64,
            layer_types=_CODEC_LAYERS,
            conv_L_cache=7,
            sliding_window=self.decoder_window,
            use_sandwich_norm=True,
        )

    def _latents(self) -> Floats:
        levels = np.array(self.fsq_levels)
        digits = np.arange(levels.prod())[:, None] // (levels.cumprod() // levels) % levels
        return np.asarray(digits / (levels // 2) - 1, np.float32)

    def _check_encoder(self, w: Checkpoint, latents: int) -> None:
        """The file also holds the codec's encoder, which nothing here runs."""
        width, narrow, trunk = self.encoder_dim, self.encoder_conv_dim, w.at("encoder.lfm")
        self._stack().layers(trunk)
        self._stack().final_norm(trunk)
        for name, shape in {
            "frontend.in_proj": (narrow, 3 * (_FFT // 2 + 1), 1),
            "frontend.conv": (narrow, narrow, 3),
            "frontend.out": (width, narrow, _ROWS_A_FRAME),
            "to_quantizer": (self.quantizer_dim, width),
            "quantizer.project_in": (latents, self.quantizer_dim),
        }.items():
            w.tensor(f"{name}.weight", *shape)
            w.tensor(f"{name}.bias", shape[0])


def _repeat(g: Graph, x: Value, gain: float) -> Value:
    return g.depthwise(x, np.full((_ROWS_A_FRAME, 1, x.channels), gain, np.float32))


def _sound(g: Graph, x: Value, w: Checkpoint, shape: Lfm2Stack | Lfm3Stack) -> Program:
    istft = Istft(f"{w.prefix}istft", w.array("istft.window", _FFT), _HOP)
    # An error in a phase or a log-magnitude is heard at once.
    to_polar = w.linear("lin", 2 * istft.bins, x.channels, bias=True, part="exact")
    return g.finish(**istft(g, g.linear(x, to_polar, norm=shape.final_norm(w.at("lfm")))))
