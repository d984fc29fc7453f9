"""The Mimi codec, under the config keys and tensor names that transformers gives it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np

from sonant.arrays import Array, Floats, Ints
from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Attention, KvCache, Value
from sonant.layers.bounds import Epsilon, HeadSize, Range, RotaryBase, Size, Window
from sonant.layers.codebooks import Quantizer, codebook, dequantize
from sonant.layers.convolution import convolution, depthwise_upsample
from sonant.layers.seanet import Seanet
from sonant.layers.transformer import (
    Block,
    SelfAttention,
    attention_weights,
    layer_norm,
    rotary_frequencies,
    transformer,
    with_layer_scales,
)
from sonant.weights.checkpoint import Checkpoint

_ROWS_A_FRAME = 2  # in the transformers

# Runs a program over (inputs, steps).
Run = Callable[[Mapping[str, Array], int], Mapping[str, Array]]


@dataclass(frozen=True)
class MimiEncoder:
    program: Program
    quantizers: Sequence[Quantizer]

    def codes(self, audio: Floats, run: Run) -> Ints:
        """[frames, books] for a clip of any length. `run` runs `program`."""
        frame_samples = self.program.inputs["audio"].rows
        frames = math.ceil(len(audio) / frame_samples)
        inputs: dict[str, Array] = {}
        for name, value in self.program.inputs.items():
            starts = np.arange(0, frames * frame_samples, frame_samples // value.rows)
            inputs[name] = (starts < len(audio)).astype(np.float32)
        inputs["audio"][: len(audio)] = audio
        outputs = run(inputs, frames)
        return np.hstack([q.nearest(outputs[str(i)]) for i, q in enumerate(self.quantizers)])


@dataclass(frozen=True)
class Mimi:
    """The defaults are the published codec's. `w` is the prefix that holds `quantizer`."""

    hidden_size: Size = 512
    intermediate_size: Size = 2048
    num_hidden_layers: Size = 8
    num_attention_heads: Size = 8
    num_key_value_heads: Size = 8
    head_dim: HeadSize = 64
    norm_eps: Epsilon = 1e-5
    rope_theta: RotaryBase = 1e4
    sliding_window: Window | None = 250
    num_filters: Size = 64
    upsampling_ratios: tuple[Annotated[int, Range(2, 64)], ...] = (8, 6, 5, 4)
    num_quantizers: Annotated[int, Range(2, 256)] = 32
    num_semantic_quantizers: Literal[1] = 1
    codebook_size: Size = 2048
    codebook_dim: Size = 256

    @property
    def frame_samples(self) -> int:
        return _ROWS_A_FRAME * math.prod(self.upsampling_ratios)

    def encoder(self, w: Checkpoint, books: int) -> MimiEncoder:
        g, width = Graph("codec"), self.hidden_size
        seanet = _ClipSeanet(width, self.num_filters, self.upsampling_ratios)
        x = seanet.encode(g, g.input("audio", 1, rows=self.frame_samples), w.at("encoder.layers"))
        x = _repeat_last_row(g, transformer(g, x, self._blocks(w.at("encoder_transformer"))))
        down = convolution(w, "downsample.conv", width, width, 2 * _ROWS_A_FRAME, bias=False)
        x = g.linear(x, down, stride=_ROWS_A_FRAME, padding="repeat")
        quantizers = self._quantizers(w, books)
        projected = {str(i): g.linear(x, q.in_proj) for i, q in enumerate(quantizers)}
        return MimiEncoder(g.finish(**projected), quantizers)

    def decoder(self, w: Checkpoint, books: int) -> Program:
        """A family's "codec", for frames that hold the first `books` codes."""
        g, w = Graph("codec"), replace(w, part="codec")
        x = dequantize(g, g.input("frame", books, dtype="int32"), self._quantizers(w, books))
        x = depthwise_upsample(g, x, w, "upsample.conv", _ROWS_A_FRAME)
        x = transformer(g, x, self._blocks(w.at("decoder_transformer")))
        seanet = Seanet(self.hidden_size, self.num_filters, self.upsampling_ratios)
        return g.finish(audio=seanet.decode(g, x, w.at("decoder.layers"), transposed_name="conv"))

    def _quantizers(self, w: Checkpoint, books: int) -> list[Quantizer]:
        """Every stored book is checked, though only the first `books` are used."""
        quantizers = []
        for kind, stored, used in (
            ("semantic", 1, 1),
            ("acoustic", self.num_quantizers - 1, books - 1),
        ):
            own = w.at(f"quantizer.{kind}_residual_vector_quantizer", "exact")
            layers = [own.at(f"layers.{index}.codebook") for index in range(stored)]
            for layer in layers:
                layer.tensor("initialized", 1)
            found = [
                codebook(x, "embed_sum", self.codebook_size, self.codebook_dim) for x in layers
            ]
            quantizers.append(Quantizer.read(own, found[:used], self.hidden_size))
        return quantizers

    def _blocks(self, w: Checkpoint) -> list[Block]:
        width, wide, size = self.hidden_size, self.intermediate_size, self.head_dim
        heads, kv_heads = self.num_attention_heads, self.num_key_value_heads
        attention = Attention(heads, rotary_frequencies(size, self.rope_theta))
        blocks = []
        for index in range(self.num_hidden_layers):
            layer = w.at(f"layers.{index}")
            qkv, out = attention_weights(layer, width, heads * size, kv_heads * size)
            out, down = with_layer_scales(layer, out, layer.linear("mlp.fc2", width, wide))
            block = Block(
                layer_norm(layer, "input_layernorm", width, self.norm_eps),
                SelfAttention(qkv, attention, KvCache(kv_heads, size, self.sliding_window), out),
                layer_norm(layer, "post_attention_layernorm", width, self.norm_eps),
                layer.linear("mlp.fc1", wide, width),
                "gelu",
                down,
            )
            blocks.append(block)
        return blocks


class _ClipSeanet(Seanet):
    """Mimi completes a clip's last frame with zeros before each stride, which is not the same as
    completing the audio with zeros."""

    def _residual_units(self, g: Graph, x: Value, w: Checkpoint, index: int) -> Value:
        return g.multiply(super()._residual_units(g, x, w, index), _within_clip(g, x))


def _within_clip(g: Graph, x: Value) -> Value:
    """1 for each row that starts before the clip ends, and 0 for the rest."""
    return g.input(f"within_clip_{x.rows}", 1, rows=x.rows)


def _repeat_last_row(g: Graph, x: Value) -> Value:
    """If a frame's second row is past the end of the clip, its first row stands in."""
    pairs = g.reshape(x, _ROWS_A_FRAME * x.channels)
    first, second = (g.columns(pairs, start, x.channels) for start in (0, x.channels))
    within = g.columns(g.reshape(_within_clip(g, x), _ROWS_A_FRAME), 1, 1)
    change = g.add(second, g.multiply(first, g.constant(np.full(1, -1, np.float32))))
    return g.reshape(g.concat(first, g.add(first, g.multiply(change, within))), x.channels)
