"""LFM2.5's detokenizer, which starts from the mean of a frame's embeddings."""

from sonant.backends.graph import Graph, Program
from sonant.layers.lfm import Lfm2Stack
from sonant.layers.transformer import transformer
from sonant.models.lfm.codec import repeat_rows, sound
from sonant.models.lfm.lfm2.config import CODES, DETOKENIZER
from sonant.weights.checkpoint import Checkpoint


def decoder(w: Checkpoint, shape: Lfm2Stack, codebooks: int) -> Program:
    g, trunk = Graph("codec"), w.at("lfm")
    trunk.tensor("embed_tokens.weight", shape.vocab_size, shape.hidden_size)  # Never read.
    table = w.linear("emb.emb", codebooks * CODES, shape.hidden_size)
    x = g.embed(g.input("frame", codebooks, dtype="int32"), table, CODES)
    blocks = shape.blocks(trunk, shape.sliding_window or DETOKENIZER.sliding_window)
    return sound(g, transformer(g, repeat_rows(g, x, 1 / codebooks), blocks), w, shape)
