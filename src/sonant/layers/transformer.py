"""The pre-norm transformer block that every family's backbone and codec is built from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph, Program
from sonant.backends.ops import Attention, Function, KvCache, Norm, State, Value
from sonant.weights.checkpoint import Checkpoint, Matrix, stack


class Mixer(Protocol):
    """The half of a block that looks at other rows, between its input and output projections."""

    @property
    def in_proj(self) -> Matrix: ...

    @property
    def out(self) -> Matrix: ...

    def mix(self, g: Graph, x: Value, position: int | None) -> Value: ...


@dataclass(frozen=True)
class SelfAttention:
    in_proj: Matrix  # queries, keys and values
    attention: Attention
    cache: KvCache
    out: Matrix

    def mix(self, g: Graph, x: Value, position: int | None) -> Value:
        return g.attend(x, self.cache, self.attention, position)


@dataclass(frozen=True)
class Block:
    mixer_norm: Norm
    mixer: Mixer
    mlp_norm: Norm
    up: Matrix
    activation: Function | Literal["swiglu"]
    down: Matrix
    post_mixer_norm: Norm | None = None
    post_mlp_norm: Norm | None = None


def transformer(
    g: Graph,
    x: Value,
    blocks: Sequence[Block],
    *,
    position: int | None = None,
    last_row: bool = False,
    projected: Value | None = None,
    wanted: Value | None = None,
) -> Value:
    """With `last_row`, gives only that, which spares the other rows most of the last block.
    `projected` is the first block's input projection of `x`, if that is already known.
    `wanted` has a channel for each row. Those with a 0 enter the last MLP as zeros, which cost a
    CPU nothing, and their output means nothing."""
    for block in blocks:
        mixer = block.mixer
        if projected is None or block is not blocks[0]:
            projected = g.linear(x, mixer.in_proj, norm=block.mixer_norm)
        mixed = mixer.mix(g, projected, position)
        if last_row and block is blocks[-1]:
            x, mixed = g.pool(x, "last"), g.pool(mixed, "last")
        x = _join(g, x, mixed, mixer.out, block.post_mixer_norm)
        if wanted and block is blocks[-1]:
            x = g.reshape(g.multiply(g.reshape(x, x.rows * x.channels), wanted), x.channels)
        hidden = g.linear(x, block.up, norm=block.mlp_norm, activation=block.activation)
        x = _join(g, x, hidden, block.down, block.post_mlp_norm)
    return x


def backbone_program(
    g: Graph, x: Value, blocks: Sequence[Block], norm: Norm, hidden: State
) -> Program:
    """Ends a "prefill" or a "step", leaving the normed last row in `hidden` for a head."""
    g.store(g.norm(transformer(g, x, blocks, last_row=x.stepped), norm), hidden)
    return g.finish()


def _join(g: Graph, x: Value, branch: Value, out: Matrix, norm: Norm | None) -> Value:
    return g.norm(g.linear(branch, out), norm, add=x) if norm else g.linear(branch, out, add=x)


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
    in_proj = [layer.linear(f"self_attn.{name}_proj", size, width) for name, size in widths.items()]
    return stack(in_proj), layer.linear("self_attn.o_proj", width, query_width)


def with_layer_scales(layer: Checkpoint, out: Matrix, down: Matrix) -> tuple[Matrix, Matrix]:
    return (
        out.scaled(layer.array("self_attn_layer_scale.scale", out.outputs)),
        down.scaled(layer.array("mlp_layer_scale.scale", down.outputs)),
    )
