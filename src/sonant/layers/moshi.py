"""The transformer of Kyutai's models, under the config keys and tensor names that they use."""

from dataclasses import dataclass

from sonant.backends.ops import Attention, KvCache
from sonant.layers.bounds import Size, Window
from sonant.layers.transformer import Block, SelfAttention, layer_norm, rotary_frequencies
from sonant.weights.checkpoint import Checkpoint


@dataclass(frozen=True)
class Transformer:
    d_model: Size
    num_heads: Size
    num_layers: Size
    dim_feedforward: Size | None = None
    hidden_scale: Size = 4
    attn_dim: Size | None = None
    num_kv_heads: Size | None = None
    context: Window | None = None
    max_period: float = 10000.0

    @property
    def head_size(self) -> int:
        return (self.attn_dim or self.d_model) // self.num_heads

    @property
    def kv_heads(self) -> int:
        return self.num_kv_heads or self.num_heads

    def blocks(self, w: Checkpoint, *, layer_scale: bool) -> list[Block]:
        width, heads, size = self.d_model, self.num_heads, self.head_size
        wide = self.dim_feedforward or self.hidden_scale * width
        attention = Attention(heads, rotary_frequencies(size, self.max_period), interleaved=True)
        blocks = []
        for index in range(self.num_layers):
            layer = w.at(f"layers.{index}")
            out = layer.linear("self_attn.out_proj", width, heads * size)
            down = layer.linear("linear2", width, wide)
            if layer_scale:
                out = out.scaled(layer.array("layer_scale_1.scale", width))
                down = down.scaled(layer.array("layer_scale_2.scale", width))
            qkv = layer.linear("self_attn.in_proj", (heads + 2 * self.kv_heads) * size, width)
            block = Block(
                layer_norm(layer, "norm1", width),
                SelfAttention(qkv, attention, KvCache(self.kv_heads, size, self.context), out),
                layer_norm(layer, "norm2", width),
                layer.linear("linear1", wide, width),
                "gelu_tanh",
                down,
            )
            blocks.append(block)
        return blocks
