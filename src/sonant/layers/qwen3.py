"""The Qwen3 transformer, under the config keys and tensor names that transformers gives it."""

from dataclasses import dataclass

from sonant.backends.ops import Attention, KvCache, Norm
from sonant.layers.bounds import Epsilon, HeadSize, RotaryBase, Size
from sonant.layers.transformer import (
    Block,
    SelfAttention,
    attention_weights,
    rms_norm,
    rotary_frequencies,
    with_layer_scales,
)
from sonant.weights.checkpoint import Checkpoint, stack


@dataclass(frozen=True, kw_only=True)
class Qwen3:
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    num_key_value_heads: Size
    head_dim: HeadSize = 128
    rms_norm_eps: Epsilon = 1e-6
    rope_theta: RotaryBase = 1e6

    def blocks(
        self,
        w: Checkpoint,
        window: int | None = None,
        *,
        head_norms: bool = True,
        layer_scale: bool = False,
    ) -> list[Block]:
        """`w` is the prefix that holds `layers` and `norm`."""
        width, wide, size = self.hidden_size, self.intermediate_size, self.head_dim
        heads, kv_heads, eps = self.num_attention_heads, self.num_key_value_heads, self.rms_norm_eps
        frequencies = rotary_frequencies(size, self.rope_theta)
        blocks = []
        for index in range(self.num_hidden_layers):
            layer = w.at(f"layers.{index}")
            qkv, out = attention_weights(layer, width, heads * size, kv_heads * size)
            down = layer.linear("mlp.down_proj", width, wide)
            if layer_scale:
                out, down = with_layer_scales(layer, out, down)
            query_norm, key_norm = (
                rms_norm(layer, f"self_attn.{name}_norm", size, eps) if head_norms else None
                for name in "qk"
            )
            attention = Attention(heads, frequencies, query_norm=query_norm, key_norm=key_norm)
            block = Block(
                rms_norm(layer, "input_layernorm", width, eps),
                SelfAttention(qkv, attention, KvCache(kv_heads, size, window), out),
                rms_norm(layer, "post_attention_layernorm", width, eps),
                stack([layer.linear(f"mlp.{name}_proj", wide, width) for name in ("gate", "up")]),
                "swiglu",
                down,
            )
            blocks.append(block)
        return blocks

    def final_norm(self, w: Checkpoint) -> Norm:
        return rms_norm(w, "norm", self.hidden_size, self.rms_norm_eps)
