"""A Mimi with no codebooks, which goes between audio and continuous latents."""

from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Value
from sonant.layers.convolution import convolution, depthwise_upsample
from sonant.layers.moshi import Transformer
from sonant.layers.transformer import transformer
from sonant.models.pocket.config import Config, Mimi
from sonant.weights.checkpoint import Checkpoint, Matrix


def decoder(w: Checkpoint, shape: Mimi) -> Program:
    g, mimi, size = Graph("codec"), w.at("mimi", "codec"), shape.quantizer.dimension
    x = g.multiply(g.input("frame", size), g.constant(w.array("flow_lm.emb_std", size)))
    x = g.add(x, g.constant(w.array("flow_lm.emb_mean", size)))
    quantizer, width = mimi.at("quantizer", "exact"), shape.quantizer.output_dimension
    x = g.linear(x, convolution(quantizer, "output_proj", width, size, 1, bias=False))
    if shape.stride > 1:
        x = depthwise_upsample(g, x, mimi, "upsample.convtr.convtr", shape.stride)
    layers = shape.decoder_transformer or shape.transformer
    x = _projected_transformer(g, x, mimi.at("decoder_transformer"), layers)
    seanet = shape.decoder_seanet or shape.seanet
    return g.finish(audio=seanet.decode(g, x, mimi.at("decoder.model")))


def encoder(w: Checkpoint, config: Config) -> Program:
    """From a clip to the backbone's input rows, and the latents that those are made from."""
    g, mimi, shape = Graph("codec"), w.at("mimi"), config.mimi
    audio = g.input("audio", 1, rows=shape.frame_samples)
    x = shape.seanet.encode(g, audio, mimi.at("encoder.model"))
    x = _projected_transformer(g, x, mimi.at("encoder_transformer"), shape.transformer)
    if shape.stride > 1:
        inner, taps = shape.inner_dim or x.channels, 2 * shape.stride
        down = convolution(mimi, "downsample.conv.conv", inner, x.channels, taps, bias=False)
        x = g.linear(x, down, stride=shape.stride, padding="repeat")
    return g.finish(rows=g.linear(x, _speaker_projection(w, config, x.channels)), latents=x)


def _speaker_projection(w: Checkpoint, config: Config, inputs: int) -> Matrix:
    name, width = "flow_lm.speaker_proj_weight", config.flow_lm.transformer.d_model
    return Matrix(name, width, inputs, w.tensor(name, width, inputs).read, "exact")


def _projected_transformer(g: Graph, x: Value, w: Checkpoint, shape: Transformer) -> Value:
    outer, inner = x.channels, shape.d_model
    if outer != inner:
        x = g.linear(x, w.linear("input_proj", inner, outer))
    x = transformer(g, x, shape.blocks(w.at("transformer"), layer_scale=True))
    return x if outer == inner else g.linear(x, w.linear("output_projs.0", outer, inner))
