"""The codec's decoder: a windowed transformer, then causal convolutions with Snake activations."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sonant.arrays import Ints
from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Depthwise, Linear, Snake, Value
from sonant.layers.codebooks import Quantizer, codebook, dequantize
from sonant.layers.convolution import convolution, depthwise_taps, transposed_convolution
from sonant.layers.transformer import layer_norm, transformer
from sonant.models.base import Segment
from sonant.models.qwen3.config import Decoder, Talker
from sonant.weights.checkpoint import Checkpoint, Spread

_TAPS = 7
_DILATIONS = (1, 3, 9)
_CONVNEXT_EPS = 1e-6
_CONVNEXT_WIDENING = 4
_SNAKE_EPS = 1e-9
# Random weights drawn this way magnify rounding as the published ones do. By default, each Snake
# would have a frequency near e and each residual branch full gain, which costs another 26 dB.
TRAINED_SPREADS = (
    Spread("decoder.decoder.*.alpha", deviation=0.3),
    Spread("decoder.decoder.*.beta", deviation=0.3),
    Spread("decoder.decoder.*.conv2.conv.weight", deviation=0.3),
    Spread("decoder.decoder.?.block.1.conv.weight", deviation=1.5),
    Spread("decoder.decoder.6.conv.weight", deviation=0.04),  # Keeps the audio off its clamp.
    Spread("decoder.decoder.6.conv.bias", deviation=0.001),
)


@dataclass(frozen=True)
class StreamingDecoder:
    """`listen` is the start of `codec`, up to the end of the transformer, and shares its state."""

    codec: Program
    listen: Program

    def priming(self, frames: Ints) -> list[Segment]:
        """Leaves the state that decoding `frames` would. The convolutions, which are most of the
        work, run only over the last few frames, since they remember no more than that."""
        later = self.codec.ops[len(self.listen.ops) :]
        convolutions = [op for op in later if isinstance(op, Linear | Depthwise)]
        reach = math.ceil(sum(op.taps.context / op.x.rows for op in convolutions if op.taps))
        parts = {"listen": frames[:-reach], "codec": frames[-reach:]}
        return [Segment(name, {"frame": part}, len(part)) for name, part in parts.items()]


def streaming_decoder(w: Checkpoint, shape: Decoder, talker: Talker) -> StreamingDecoder:
    g, w = Graph("codec"), w.at("decoder", "codec")
    codes = g.input("frame", talker.num_code_groups, dtype="int32")
    x = dequantize(g, codes, _quantizers(w.at("quantizer", "exact"), shape, talker))
    x = g.linear(x, convolution(w, "pre_conv.conv", shape.latent_dim, x.channels, 3))
    x = _transformer(g, x, w.at("pre_transformer"), shape)
    listen = g.finish()
    for index, ratio in enumerate(shape.upsampling_ratios):
        layer = w.at(f"upsample.{index}")
        x = transposed_convolution(g, x, layer, "0.conv", x.channels, stride=ratio, taps=1)
        x = _convnext(g, x, layer.at("1"))
    return StreamingDecoder(g.finish(audio=_vocoder(g, x, w.at("decoder"), shape)), listen)


def _quantizers(w: Checkpoint, shape: Decoder, talker: Talker) -> list[Quantizer]:
    quantizers = []
    for name, count in ("rvq_first", 1), ("rvq_rest", talker.num_code_groups - 1):
        layers = [w.at(f"{name}.vq.layers.{index}._codebook") for index in range(count)]
        size = talker.codebook_size, shape.codebook_dim // 2
        books = [codebook(layer, "embedding_sum", *size) for layer in layers]
        quantizers.append(Quantizer.read(w.at(name), books, shape.codebook_dim))
    return quantizers


def _transformer(g: Graph, x: Value, w: Checkpoint, shape: Decoder) -> Value:
    outer, inner = x.channels, shape.hidden_size
    x = g.linear(x, w.linear("input_proj", inner, outer, bias=True))
    x = transformer(g, x, shape.blocks(w, shape.sliding_window, head_norms=False, layer_scale=True))
    return g.linear(x, w.linear("output_proj", outer, inner, bias=True), norm=shape.final_norm(w))


def _convnext(g: Graph, x: Value, w: Checkpoint) -> Value:
    width, wide = x.channels, _CONVNEXT_WIDENING * x.channels
    taps = depthwise_taps(w, "dwconv.conv", width, _TAPS)
    y = g.depthwise(x, taps, w.array("dwconv.conv.bias", width))
    norm = layer_norm(w, "norm", width, _CONVNEXT_EPS)
    y = g.linear(y, w.linear("pwconv1", wide, width, bias=True), norm=norm, activation="gelu")
    down = w.linear("pwconv2", width, wide, bias=True).scaled(w.array("gamma", width))
    return g.linear(y, down, add=x)


def _vocoder(g: Graph, x: Value, w: Checkpoint, shape: Decoder) -> Value:
    x = g.linear(x, convolution(w, "0.conv", shape.decoder_dim, x.channels, _TAPS))
    stages = len(shape.upsample_rates)
    for index, rate in enumerate(shape.upsample_rates, 1):
        block = w.at(f"{index}.block")
        snake = _snake(block.at("0"), x.channels)
        x = transposed_convolution(
            g, x, block, "1.conv", x.channels // 2, stride=rate, before=snake
        )
        # Rounding in the last, narrow convolutions is heard as hiss.
        block = replace(block, part="exact") if index == stages else block
        for unit, dilation in enumerate(_DILATIONS, 2):
            x = _residual_unit(g, x, block.at(str(unit)), dilation)
    last = convolution(w.at(str(stages + 2), "exact"), "conv", 1, x.channels, _TAPS)
    return g.linear(x, last, before=_snake(w.at(str(stages + 1)), x.channels), activation="clamp")


def _residual_unit(g: Graph, x: Value, w: Checkpoint, dilation: int) -> Value:
    width = x.channels
    wide = convolution(w, "conv1.conv", width, width, _TAPS)
    y = g.linear(x, wide, before=_snake(w.at("act1"), width), dilation=dilation)
    pointwise = convolution(w, "conv2.conv", width, width, 1)
    return g.linear(y, pointwise, before=_snake(w.at("act2"), width), add=x)


def _snake(w: Checkpoint, width: int) -> Snake:
    alpha, beta = (np.exp(w.array(name, width)) for name in ("alpha", "beta"))
    return Snake(alpha, np.reciprocal(beta + _SNAKE_EPS))
