"""The causal transformer of both the backbone and the codec. Names follow the checkpoint."""

import math

import torch
from torch import nn
from torch.nn import functional as F


def group(**children):
    """A level of the checkpoint's names that computes nothing."""
    return nn.ModuleDict(children)


def _rotate(x, cos, sin):
    real, imaginary = x[..., 0::2], x[..., 1::2]
    pairs = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    return torch.stack(pairs, -1).flatten(-2).to(x.dtype)


class Layer(nn.Module):
    def __init__(self, width, heads, hidden, scale):
        super().__init__()
        self.heads, self.scaled = heads, scale is not None
        self.self_attn = group(
            in_proj=nn.Linear(width, 3 * width, bias=False),
            out_proj=nn.Linear(width, width, bias=False),
        )
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.linear1 = nn.Linear(width, hidden, bias=False)
        self.linear2 = nn.Linear(hidden, width, bias=False)
        if self.scaled:
            self.layer_scale_1 = nn.ParameterDict({"scale": torch.full((width,), scale)})
            self.layer_scale_2 = nn.ParameterDict({"scale": torch.full((width,), scale)})

    def forward(self, x, cos, sin, mask):
        y = self._attend(self.norm1(x), cos, sin, mask)
        x = x + (y * self.layer_scale_1["scale"] if self.scaled else y)
        y = self.linear2(F.gelu(self.linear1(self.norm2(x)), approximate="tanh"))
        return x + (y * self.layer_scale_2["scale"] if self.scaled else y)

    def _attend(self, x, cos, sin, mask):
        projected = self.self_attn.in_proj(x).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        queries, keys = _rotate(queries, cos, sin), _rotate(keys, cos, sin)
        y = F.scaled_dot_product_attention(queries, keys, values, mask, is_causal=mask is None)
        return self.self_attn.out_proj(y.transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    """Takes the keys of a transformer's section in the configuration."""

    def __init__(
        self, d_model, num_heads, num_layers, dim_feedforward, layer_scale=None, context=None, **_
    ):
        super().__init__()
        self.context, self.head_size = context, d_model // num_heads
        self.layers = nn.ModuleList(
            Layer(d_model, num_heads, dim_feedforward, layer_scale) for _ in range(num_layers)
        )

    def forward(self, x):
        positions = torch.arange(x.shape[1], device=x.device)
        pairs = torch.arange(0, self.head_size, 2, device=x.device)
        angles = positions[:, None] * torch.exp(pairs * -math.log(1e4) / self.head_size)
        distance = positions[:, None] - positions
        mask = (distance >= 0) & (distance < self.context) if self.context else None
        x, cos, sin = x.float().contiguous(), angles.cos(), angles.sin()
        for layer in self.layers:
            x = layer(x, cos, sin, mask)
        return x
