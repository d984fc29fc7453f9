"""The pre-norm transformer block that every family's backbone and codec is built from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, Function, KvCache, Norm, Value
from sonant.weights.checkpoint import Checkpoint, Matrix, stack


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


def rms_norm(w: Checkpoint, name: str, width: int, eps: float) -> Norm:
    return Norm("rms", eps, w.array(f"{name}.weight", width))


def rotary_frequencies(head_size: int, base: float) -> Floats:
    return (base ** -(np.arange(0, head_size, 2) / head_size)).astype(np.float32)


def attention_weights(
    layer: Checkpoint, width: int, query_width: int, key_width: int
) -> tuple[Matrix, Matrix]:
    """The joined projections into attention and the one out of it, under transformers' names."""
    widths = {"q": query_width, "k": key_width, "v": key_width}
    inward = [layer.linear(f"self_attn.{name}_proj", size, width) for name, size in widths.items()]
    return stack(inward), layer.linear("self_attn.o_proj", width, query_width)


def with_layer_scales(layer: Checkpoint, out: Matrix, down: Matrix) -> tuple[Matrix, Matrix]:
    return (
        out.scaled(layer.array("self_attn_layer_scale.scale", out.outputs)),
        down.scaled(layer.array("mlp_layer_scale.scale", down.outputs)),
    )
