"""The pre-norm transformer block that every family's backbone and codec is built from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, Function, KvCache, Norm, Value
from sonant.weights.checkpoint import Checkpoint, Matrix


@dataclass(frozen=True)
class Block:
    attention_norm: Norm
    qkv: Matrix
    attention: Attention
    cache: KvCache
    out: Matrix
    mlp_norm: Norm
    up: Matrix
    activation: Function | Literal["swiglu"]
    down: Matrix


def transformer(
    g: Graph,
    x: Value,
    blocks: Sequence[Block],
    *,
    position: int | None = None,
    last_row: bool = False,
) -> Value:
    """With `last_row`, gives only that, which spares the other rows most of the last block."""
    for block in blocks:
        qkv = g.linear(x, block.qkv, norm=block.attention_norm)
        attended = g.attend(qkv, block.cache, block.attention, position)
        if last_row and block is blocks[-1]:
            x, attended = g.pool(x, "last"), g.pool(attended, "last")
        x = g.linear(attended, block.out, add=x)
        hidden = g.linear(x, block.up, norm=block.mlp_norm, activation=block.activation)
        x = g.linear(hidden, block.down, add=x)
    return x


def layer_norm(w: Checkpoint, name: str, width: int, eps: float = 1e-5) -> Norm:
    return Norm("layer", eps, w.array(f"{name}.weight", width), w.array(f"{name}.bias", width))


def rotary_frequencies(head_size: int, base: float) -> Floats:
    return (base ** -(np.arange(0, head_size, 2) / head_size)).astype(np.float32)
