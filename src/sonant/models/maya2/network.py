"""Maya 2 as programs: a Qwen3 backbone, the first codebook's head and the depth decoder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Attention, KvCache, Norm, State, Value
from sonant.layers.tables import embed_for_block, projected_table
from sonant.layers.transformer import (
    Block,
    SelfAttention,
    backbone_program,
    layer_norm,
    transformer,
)
from sonant.models.codes import end_bias, sampler_inputs
from sonant.models.maya2.config import CODEBOOK_SIZE, CODEBOOKS, DEPTH_HEADS, Config
from sonant.weights.checkpoint import Checkpoint, Matrix

# PyTorch's default for fp32, which upstream's norm of audio rows uses at every precision.
AUDIO_EPS = 2**-23
# The first level that each group of weights serves.
_GROUP_STARTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 17, 25)


def programs(w: Checkpoint, config: Config, penalty_window: int) -> dict[str, Program]:
    """A prompt's position is either a row, with codes of -1, or a frame, with a row of zeros."""
    lm, width = w.at("backbone.lm.model", "backbone"), config.backbone.hidden_size
    blocks, final_norm = config.backbone.blocks(lm), config.backbone.final_norm(lm)
    table = w.linear("audio_in.table", CODEBOOKS * CODEBOOK_SIZE, width, part="backbone")
    # Upstream divides a frame's sum by the root of its count, which only rescales the epsilon.
    audio_norm = Norm("rms", CODEBOOKS * AUDIO_EPS, w.array("audio_in.norm.weight", width))
    hidden, feedback = State(1, width), State(1, width)
    speaker = State(1, config.depth_layers * config.depth_width)
    backbone = partial(backbone_program, blocks=blocks, norm=final_norm, hidden=hidden)

    prefill, step, head = Graph("prefill"), Graph("frame"), Graph("frame")
    prefill.store(prefill.input("speaker", speaker.channels, stepped=False), speaker)
    frames = prefill.embed(prefill.input("codes", CODEBOOKS, dtype="int32"), table, CODEBOOK_SIZE)
    rows = prefill.norm(frames, audio_norm, add=prefill.input("rows", width))

    frame, signals = _frame(head, w, config, head.load(hidden), head.load(speaker), penalty_window)
    head.store(head.norm(head.embed(frame, table, CODEBOOK_SIZE), audio_norm), feedback)
    return {
        "prefill": backbone(prefill, rows),
        "step": backbone(step, step.load(feedback)),
        "head": head.finish(frame=frame, signals=signals),
    }


def _frame(
    g: Graph, w: Checkpoint, config: Config, hidden: Value, speaker: Value, penalty_window: int
) -> tuple[Value, Value]:
    """The codes; and the probability of end-of-audio, beside whether it is the top class."""
    classes, end = CODEBOOK_SIZE + 1, State(1, 2)
    first_settings, *depth_settings = sampler_inputs(g, "samplers", CODEBOOKS)
    boost = end_bias(g, "end_boost", classes)
    first_head = w.linear("backbone.cb0_head", classes, hidden.channels, part="head")
    logits = g.linear(hidden, first_head, add=boost)
    first = g.sample(logits, first_settings, memory=penalty_window, additive=True, end=end)
    codes = _depth(g, w.at("depth", "head"), config, hidden, first, speaker, depth_settings)
    return reduce(g.concat, codes), g.load(end)


def _depth(
    g: Graph,
    w: Checkpoint,
    config: Config,
    hidden: Value,
    first_code: Value,
    speaker: Value,
    settings: Sequence[Value],
) -> list[Value]:
    """Draws codebooks 1 to 31 in turn. `speaker` holds what each layer adds, side by side."""
    width, levels = config.depth_width, w.array("level_emb.weight", CODEBOOKS, config.depth_width)
    caches = [
        KvCache(DEPTH_HEADS, width // DEPTH_HEADS, CODEBOOKS) for _ in range(config.depth_layers)
    ]
    terms = [g.columns(speaker, layer * width, width) for layer in range(config.depth_layers)]
    norm, tables = layer_norm(w, "norm", width), _code_tables(w, config.depth_rank)
    project = w.linear("in_proj", width, hidden.channels, part="exact")
    widen = w.linear("code_up", width, config.depth_rank)

    inputs, codes = [g.linear(hidden, replace(project, bias=levels[0]))], [first_code]
    for level in range(1, CODEBOOKS):
        table = projected_table(tables[level - 1], replace(widen, bias=levels[level]))
        if level in _GROUP_STARTS:
            # Keys and values hold only within a group, so a new one reads every position again.
            blocks = _depth_blocks(w.at(f"groups.{_GROUP_STARTS.index(level)}"), config, caches)
            x, qkv = reduce(g.concat_rows, [*inputs, g.embed(codes[-1], table)]), None
            inputs = [x]
        else:
            x, qkv = embed_for_block(g, codes[-1], table, blocks[0])
            inputs.append(x)
        position = level + 1 - x.rows
        for block, term in zip(blocks, terms, strict=True):
            last_row = block is blocks[-1] and x.rows > 1
            x = transformer(g, x, [block], position=position, last_row=last_row, projected=qkv)
            x, qkv = g.add(x, term), None
        logits = g.linear(x, w.linear(f"heads.{level - 1}", CODEBOOK_SIZE, width), norm=norm)
        codes.append(g.sample(logits, settings[level - 1]))
    return codes


def _depth_blocks(w: Checkpoint, config: Config, caches: Sequence[KvCache]) -> list[Block]:
    width = config.depth_width
    return [
        Block(
            layer_norm(w, f"{index}.n1", width),
            SelfAttention(
                w.linear(f"{index}.qkv", 3 * width, width),
                Attention(DEPTH_HEADS),
                cache,
                w.linear(f"{index}.o", width, width),
            ),
            layer_norm(w, f"{index}.n2", width),
            w.linear(f"{index}.f1", config.depth_mlp_width, width),
            "gelu",
            w.linear(f"{index}.f2", width, config.depth_mlp_width),
        )
        for index, cache in enumerate(caches)
    ]


def _code_tables(w: Checkpoint, rank: int) -> list[Matrix]:
    table = w.tensor("code_lo.weight", (CODEBOOKS - 1) * CODEBOOK_SIZE, rank)
    rows = np.arange(table.shape[0]).reshape(-1, CODEBOOK_SIZE)
    readers = {f"{w.prefix}code_lo[{i}]": partial(table.read_rows, r) for i, r in enumerate(rows)}
    return [Matrix(name, CODEBOOK_SIZE, rank, read, w.part) for name, read in readers.items()]
