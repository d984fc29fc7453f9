"""LFM2 as programs: an LFM stack, an autoregressive depth decoder, and LFM2.5's detokenizer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Attention, KvCache, Value
from sonant.layers.lfm import Lfm2Stack, Rope, lfm_block
from sonant.layers.mimi import Mimi
from sonant.layers.transformer import Block, SelfAttention, rms_norm, transformer
from sonant.models.codes import end_bias, sampler_inputs
from sonant.models.lfm.codec import repeat_rows, waveform
from sonant.models.lfm.lfm2.config import CODES, DETOKENIZER, Config
from sonant.models.lfm.network import Backbone, read_codebooks
from sonant.weights.checkpoint import Checkpoint

# The config leaves these out.
_HEADS, _KV_HEADS, _EPS = 32, 8, 1e-5
_FFN_MULTIPLE = 256
MIMI = Mimi()


def backbone(w: Checkpoint, config: Config, controls: Sequence[int]) -> Backbone:
    shape, books, trunk = config.lfm, config.codebooks, w.at("lfm", "backbone")
    width, entries = shape.hidden_size, books * (CODES + 1)
    # These serve only training.
    w.linear("audio_embedding.to_logits", entries, width)
    w.tensor("audio_embedding.embedding_norm.weight", width)
    w.tensor("audio_loss_weights", books)
    w.tensor("codebook_offsets", books)
    return Backbone(
        shape.blocks(trunk),
        shape.final_norm(trunk),
        trunk.linear("embed_tokens", shape.vocab_size, width),
        w.linear("audio_embedding.embedding", entries, width, part="backbone"),
        controls,
        partial(_draw, replace(w, part="head"), config),
    )


def _draw(w: Checkpoint, config: Config, g: Graph, hidden: Value) -> Value:
    """One small transformer step for each codebook."""
    count, classes, width = config.codebooks, CODES + 1, config.depthformer.dim
    books, trunk = read_codebooks(w, count, classes, width, _EPS), w.at("depthformer.layers")
    blocks = [_block(trunk.at(str(i)), width, count) for i in range(config.depthformer.layers)]
    spread = w.linear("depth_linear", count * width, hidden.channels, bias=True)
    slices, ending = g.linear(hidden, spread), end_bias(g, "end_bias", classes)
    codes: list[Value] = []
    for index, sampler in enumerate(sampler_inputs(g, "sampler", count)):
        x, book = g.columns(slices, index * width, width), books[index]
        if codes:
            x = g.add(x, g.embed(codes[-1], books[index - 1].table))
        x = transformer(g, x, blocks, position=index)
        logits = g.linear(x, book.to_logits, norm=book.norm, add=ending)
        codes.append(g.sample(logits, sampler))
    return reduce(g.concat, codes)


def _block(w: Checkpoint, width: int, positions: int) -> Block:
    size, own = width // _HEADS, w.at("operator")
    query, key = (rms_norm(own, f"bounded_attention.{n}_layernorm", size, _EPS) for n in "qk")
    operator = SelfAttention(
        own.linear("qkv_proj", (_HEADS + 2 * _KV_HEADS) * size, width),
        Attention(_HEADS, Rope().frequencies(size), True, query, key),
        KvCache(_KV_HEADS, size, positions),
        own.linear("out_proj", width, width),
    )
    wide = 8 * width // 3
    return lfm_block(w, operator, wide + -wide % _FFN_MULTIPLE, _EPS)


def detokenizer(w: Checkpoint, shape: Lfm2Stack, codebooks: int) -> Program:
    """It starts from the mean of a frame's embeddings."""
    g, trunk = Graph("codec"), w.at("lfm")
    trunk.tensor("embed_tokens.weight", shape.vocab_size, shape.hidden_size)  # Never read.
    table = w.linear("emb.emb", codebooks * CODES, shape.hidden_size)
    x = g.embed(g.input("frame", codebooks, dtype="int32"), table, CODES)
    blocks = shape.blocks(trunk, shape.sliding_window or DETOKENIZER.sliding_window)
    return waveform(g, transformer(g, repeat_rows(g, x, 1 / codebooks), blocks), w, shape)


def mimi_decoder(w: Checkpoint, codebooks: int) -> Program:
    """The original LFM2's codec."""
    MIMI.encoder(w, codebooks)  # Nothing runs it, but its tensors are in the file.
    return MIMI.decoder(w, codebooks)
