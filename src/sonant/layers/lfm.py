"""The LFM stack: gated short convolutions and attention, under transformers' keys and names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from sonant.arrays import Floats
from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, KvCache, Norm, State, Value
from sonant.layers.bounds import Epsilon, HeadSize, Range, RotaryBase, Share, Size, Window
from sonant.layers.convolution import depthwise_taps
from sonant.layers.transformer import Block, Mixer, SelfAttention, rms_norm, rotary_frequencies
from sonant.weights.checkpoint import Checkpoint, Matrix, stack

Kind = Literal["conv", "full_attention", "sliding_attention"]


@dataclass(frozen=True)
class ShortConvolution:
    in_proj: Matrix
    taps: Floats
    history: State  # Prefill and steps are separate programs, which must share it.
    out: Matrix

    def mix(self, g: Graph, x: Value, position: int | None) -> Value:
        width = self.out.inputs
        before, after, values = (g.columns(x, index * width, width) for index in range(3))
        mixed = g.depthwise(g.multiply(before, values), self.taps, history=self.history)
        return g.multiply(mixed, after)


class GatedAttention(SelfAttention):
    """`in_proj` also gives a gate for each head."""

    def mix(self, g: Graph, x: Value, position: int | None) -> Value:
        heads = self.attention.heads
        attended = super().mix(g, g.columns(x, 0, x.channels - heads), position)
        return g.multiply(attended, g.activate(g.columns(x, x.channels - heads, heads), "sigmoid"))


def lfm_block(
    w: Checkpoint, operator: Mixer, wide: int, eps: float, *, sandwich: bool = False
) -> Block:
    width, ffn = operator.out.outputs, w.at("feed_forward")
    after = ("post_operator_norm", "post_ffn_norm") if sandwich else ()
    return Block(
        rms_norm(w, "operator_norm", width, eps),
        operator,
        rms_norm(w, "ffn_norm", width, eps),
        stack([ffn.linear("w1", wide, width), ffn.linear("w3", wide, width)]),
        "swiglu",
        ffn.linear("w2", width, wide),
        *(rms_norm(w, name, width, eps) for name in after),
    )


@dataclass(frozen=True)
class Rope:
    rope_theta: RotaryBase = 1e6
    partial_rotary_factor: Share = 1

    def frequencies(self, head_size: int) -> Floats:
        """Partial rotation stills the slowest pairs, and leaves the others as in a whole head."""
        frequencies = rotary_frequencies(head_size, self.rope_theta)
        frequencies[int(head_size * self.partial_rotary_factor) // 2 :] = 0
        return frequencies


@dataclass(frozen=True, kw_only=True)
class Stack:
    """The config keys that both generations have."""

    hidden_size: Size
    intermediate_size: Size
    num_attention_heads: Size
    num_key_value_heads: Size
    layer_types: tuple[Kind, ...]
    vocab_size: Size = 1
    conv_L_cache: Annotated[int, Range(2, 64)] = 3
    norm_eps: Epsilon = 1e-5
    sliding_window: Window | None = None

    def final_norm(self, w: Checkpoint) -> Norm:
        return rms_norm(w, "embedding_norm", self.hidden_size, self.norm_eps)

    def _convolution(self, layer: Checkpoint) -> ShortConvolution:
        w, width, count = layer.at("conv"), self.hidden_size, self.conv_L_cache
        return ShortConvolution(
            w.linear("in_proj", 3 * width, width),
            depthwise_taps(w, "conv", width, count),
            State(count - 1, width),
            w.linear("out_proj", width, width),
        )

    def _projections(self, w: Checkpoint, head_size: int) -> list[Matrix]:
        heads = (self.num_attention_heads, self.num_key_value_heads, self.num_key_value_heads)
        return [
            w.linear(f"{name}_proj", count * head_size, self.hidden_size)
            for name, count in zip("qkv", heads, strict=True)
        ]


@dataclass(frozen=True, kw_only=True)
class Lfm2Stack(Stack):
    rope_theta: RotaryBase = 1e6
    rope_parameters: Rope | None = None
    block_ff_dim: Size | None = None
    block_auto_adjust_ff_dim: bool = True
    block_ffn_dim_multiplier: Annotated[float, Range(0, 64)] = 1
    block_multiple_of: Size = 256

    def blocks(self, w: Checkpoint, window: int | None = None) -> list[Block]:
        wide = self.block_ff_dim or self.intermediate_size
        if self.block_auto_adjust_ff_dim:
            wide = int(self.block_ffn_dim_multiplier * (2 * wide // 3))
            wide += -wide % self.block_multiple_of
        blocks = []
        for index, kind in enumerate(self.layer_types):
            own = w.at(f"layers.{index}")
            operator = self._convolution(own) if kind == "conv" else self._attention(own, window)
            blocks.append(lfm_block(own, operator, wide, self.norm_eps))
        return blocks

    def _attention(self, layer: Checkpoint, window: int | None) -> SelfAttention:
        w, width, heads = layer.at("self_attn"), self.hidden_size, self.num_attention_heads
        size, rope = width // heads, self.rope_parameters or Rope(self.rope_theta)
        query, key = (rms_norm(w, f"{name}_layernorm", size, self.norm_eps) for name in "qk")
        return SelfAttention(
            stack(self._projections(w, size)),
            Attention(heads, rope.frequencies(size), query_norm=query, key_norm=key),
            KvCache(self.num_key_value_heads, size, window),
            w.linear("out_proj", width, width),
        )


@dataclass(frozen=True, kw_only=True)
class Lfm3Stack(Stack):
    head_dim: HeadSize
    use_sandwich_norm: bool = False
    rope_parameters: Mapping[str, Rope] = field(default_factory=dict)

    def blocks(self, w: Checkpoint, two_way_rows: int | None = None) -> list[Block]:
        """With `two_way_rows`, attention runs both ways over that many rows and keeps nothing."""
        blocks = []
        for index, kind in enumerate(self.layer_types):
            own = w.at(f"layers.{index}")
            operator = (
                self._convolution(own) if kind == "conv" else self._gated(own, kind, two_way_rows)
            )
            wide, sandwich = self.intermediate_size, self.use_sandwich_norm
            blocks.append(lfm_block(own, operator, wide, self.norm_eps, sandwich=sandwich))
        return blocks

    def _gated(self, layer: Checkpoint, kind: Kind, two_way_rows: int | None) -> SelfAttention:
        w, width, heads = layer.at("self_attn"), self.hidden_size, self.num_attention_heads
        size, window = self.head_dim, self.sliding_window if kind == "sliding_attention" else None
        query, key = (rms_norm(w, f"{name}_norm", size, self.norm_eps) for name in "qk")
        frequencies = self.rope_parameters.get(kind, Rope()).frequencies(size)
        return GatedAttention(
            stack([*self._projections(w, size), w.linear("gate_proj", heads, width)]),
            Attention(heads, frequencies, False, query, key, causal=not two_way_rows),
            KvCache(self.num_key_value_heads, size, two_way_rows or window),
            w.linear("o_proj", width, heads * size),
        )
