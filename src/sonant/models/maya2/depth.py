"""The depth decoder, which draws codebooks 1 to 31 of a frame one after another."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, KvCache, Value
from sonant.layers.transformer import Block, layer_norm, transformer
from sonant.models.maya2.config import CODEBOOK_SIZE, CODEBOOKS, DEPTH_HEADS, Config
from sonant.weights.checkpoint import Checkpoint, Matrix

# The first level that each group of weights serves.
_GROUP_STARTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 17, 25)


def depth_codes(
    g: Graph,
    w: Checkpoint,
    config: Config,
    hidden: Value,
    first_code: Value,
    speaker: Value,
    settings: Sequence[Value],
) -> list[Value]:
    """All of a frame's codes. `speaker` holds what each layer adds, side by side."""
    width, levels = config.depth_width, w.array("level_emb.weight", CODEBOOKS, config.depth_width)
    caches = [
        KvCache(DEPTH_HEADS, width // DEPTH_HEADS, CODEBOOKS) for _ in range(config.depth_layers)
    ]
    terms = [g.columns(speaker, layer * width, width) for layer in range(config.depth_layers)]
    norm, tables = layer_norm(w, "norm", width), _code_tables(w, config.depth_rank)
    project = w.linear("in_proj", width, hidden.channels, part="exact")
    widen = w.linear("code_up", width, config.depth_rank, part="exact")

    inputs, codes = [g.linear(hidden, replace(project, bias=levels[0]))], [first_code]
    for level in range(1, CODEBOOKS):
        embedded = g.embed(codes[-1], tables[level - 1])
        inputs.append(g.linear(embedded, replace(widen, bias=levels[level])))
        if level in _GROUP_STARTS:
            # Keys and values hold only within a group, so a new one reads every position again.
            blocks = _blocks(w.at(f"groups.{_GROUP_STARTS.index(level)}"), config, caches)
            inputs = [reduce(g.below, inputs)]
        x = inputs[-1]
        position = level + 1 - x.rows
        for block, term in zip(blocks, terms, strict=True):
            last_row = block is blocks[-1] and x.rows > 1
            x = g.add(transformer(g, x, [block], position=position, last_row=last_row), term)
        logits = g.linear(x, w.linear(f"heads.{level - 1}", CODEBOOK_SIZE, width), norm=norm)
        codes.append(g.sample(logits, settings[level - 1]))
    return codes


def _blocks(w: Checkpoint, config: Config, caches: Sequence[KvCache]) -> list[Block]:
    width = config.depth_width
    return [
        Block(
            layer_norm(w, f"{index}.n1", width),
            w.linear(f"{index}.qkv", 3 * width, width),
            Attention(DEPTH_HEADS),
            cache,
            w.linear(f"{index}.o", width, width),
            layer_norm(w, f"{index}.n2", width),
            w.linear(f"{index}.f1", config.depth_mlp_width, width),
            "gelu",
            w.linear(f"{index}.f2", width, config.depth_mlp_width),
        )
        for index, cache in enumerate(caches)
    ]


def _code_tables(w: Checkpoint, rank: int) -> list[Matrix]:
    """Left at their low rank: multiplied out, they would be eight times the size."""
    table = w.tensor("code_lo.weight", (CODEBOOKS - 1) * CODEBOOK_SIZE, rank)
    rows = np.arange(table.shape[0]).reshape(-1, CODEBOOK_SIZE)
    readers = {f"{w.prefix}code_lo[{i}]": partial(table.read_rows, r) for i, r in enumerate(rows)}
    return [Matrix(name, CODEBOOK_SIZE, rank, read, w.part) for name, read in readers.items()]
