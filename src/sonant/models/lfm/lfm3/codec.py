"""LFM3's codec, whose codes each stand for a few coarse digits."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph, Program
from sonant.layers.bounds import Range, Size, Window
from sonant.layers.lfm import Lfm3Stack
from sonant.layers.transformer import transformer
from sonant.models.lfm.codec import CODEC_LAYERS, FFT, ROWS_A_FRAME, repeat_rows, waveform
from sonant.weights.checkpoint import Checkpoint, Matrix


@dataclass(frozen=True)
class Codec:
    encoder_dim: Size = 512
    encoder_conv_dim: Size = 256
    quantizer_dim: Size = 256
    fsq_levels: tuple[Annotated[int, Range(2, 64)], ...] = (8, 7, 6, 6)
    decoder_window: Window = 30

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
        x = transformer(g, repeat_rows(g, x, 1), shape.blocks(w.at("decoder.lfm")))
        return waveform(g, x, w.at("decoder"), shape)

    def _stack(self) -> Lfm3Stack:
        """The config leaves most of this out."""
        return Lfm3Stack(
            hidden_size=self.encoder_dim,
            intermediate_size=2304,
            num_attention_heads=8,
            num_key_value_heads=2,
            head_dim=64,
            layer_types=CODEC_LAYERS,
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
        self._stack().blocks(trunk)
        self._stack().final_norm(trunk)
        for name, shape in {
            "frontend.in_proj": (narrow, 3 * (FFT // 2 + 1), 1),
            "frontend.conv": (narrow, narrow, 3),
            "frontend.out": (width, narrow, ROWS_A_FRAME),
            "to_quantizer": (self.quantizer_dim, width),
            "quantizer.project_in": (latents, self.quantizer_dim),
        }.items():
            w.tensor(f"{name}.weight", *shape)
            w.tensor(f"{name}.bias", shape[0])
