"""A conformer with relative positions, under NeMo's config keys and tensor names."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Annotated

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, KvCache, Value
from sonant.layers.bounds import Range, Size
from sonant.layers.convolution import convolution, depthwise_taps
from sonant.layers.transformer import layer_norm
from sonant.weights.checkpoint import Checkpoint, Matrix, Tensor, stack

_BATCH_NORM_EPS = 1e-5
_POSITION_BASE = 1e4


@dataclass(frozen=True)
class Conformer:
    n_layers: Annotated[int, Range(1, 256)] = 17
    d_model: Size = 512
    n_heads: Size = 8
    ff_expansion_factor: Size = 4
    conv_kernel_size: Size = 9

    def layer(self, g: Graph, x: Value, w: Checkpoint, cache: KvCache, positions: Floats) -> Value:
        """Takes a whole clip in one call. All layers can share what `attention_inputs` gives."""
        x = self._feed_forward(g, x, w, "feed_forward1")
        x = self._attend(g, x, w, cache, positions)
        x = self._convolve(g, x, w)
        x = self._feed_forward(g, x, w, "feed_forward2")
        return g.norm(x, layer_norm(w, "norm_out", self.d_model))

    def attention_inputs(self, longest: int) -> tuple[KvCache, Floats]:
        """For clips of at most `longest` rows."""
        cache = KvCache(self.n_heads, self.d_model // self.n_heads, longest)
        return cache, self._sinusoids(longest)

    def _feed_forward(self, g: Graph, x: Value, w: Checkpoint, name: str) -> Value:
        width, wide = self.d_model, self.d_model * self.ff_expansion_factor
        up = w.linear(f"{name}.linear1", wide, width, bias=True)
        down = w.linear(f"{name}.linear2", width, wide, bias=True)
        hidden = g.linear(x, up, norm=layer_norm(w, f"norm_{name}", width), activation="silu")
        return g.linear(hidden, down.scaled(np.full(width, 0.5, np.float32)), add=x)

    def _convolve(self, g: Graph, x: Value, layer: Checkpoint) -> Value:
        w, width = layer.at("conv"), self.d_model
        stored = w.tensor("pointwise_conv1.weight", 2 * width, width, 1)
        # PyTorch's GLU gates with its second half, and the op with its first.
        in_proj = Matrix(
            f"{w.prefix}pointwise_conv1 swapped",
            2 * width,
            width,
            lambda: np.roll(stored.read(), width, 0),
            w.part,
            bias=np.roll(w.array("pointwise_conv1.bias", 2 * width), width),
        )
        hidden = g.linear(x, in_proj, norm=layer_norm(layer, "norm_conv", width), activation="glu")

        norm = w.at("batch_norm")
        norm.tensor("num_batches_tracked")
        gain = norm.array("weight", width) / np.sqrt(
            norm.array("running_var", width) + _BATCH_NORM_EPS
        )
        taps = depthwise_taps(w, "depthwise_conv", width, self.conv_kernel_size)
        centred = w.array("depthwise_conv.bias", width) - norm.array("running_mean", width)
        bias = centred * gain + norm.array("bias", width)
        hidden = g.depthwise(hidden, taps * gain, bias, "centred_zeros")
        outward = convolution(w, "pointwise_conv2", width, width, 1)
        return g.linear(hidden, outward, before="silu", add=x)

    def _attend(
        self, g: Graph, x: Value, layer: Checkpoint, cache: KvCache, positions: Floats
    ) -> Value:
        w, width, size = layer.at("self_attn"), self.d_model, cache.head_size
        query, key, value, out = (
            w.linear(f"linear_{name}", width, width, bias=True) for name in ("q", "k", "v", "out")
        )
        u, v = (w.array(f"pos_bias_{name}", self.n_heads, size) for name in "uv")
        query = replace(query, bias=w.array("linear_q.bias", width) + u.ravel())
        norm = layer_norm(layer, "norm_self_att", width)
        qkv = g.linear(x, stack([query, key, value]), norm=norm)

        # Queries meet the keys with u added, and the positions with v.
        projection = w.tensor("linear_pos.weight", width, width)
        shifts = np.einsum("hs,hsi->hi", v - u, projection.read().reshape(-1, size, width))
        scores = []
        for head, shift in enumerate(shifts):
            read = partial(_position_keys, positions, projection, head * size, size)
            name = f"{w.prefix}positions of head {head}"
            keys = Matrix(name, len(positions), size, read, w.part, 1, np.vecdot(positions, shift))
            scores.append(g.linear(g.columns(qkv, head * size, size), keys))
        attention = Attention(self.n_heads, causal=False)
        return g.linear(g.attend(qkv, cache, attention, 0, reduce(g.concat, scores)), out, add=x)

    def _sinusoids(self, longest: int) -> Floats:
        """One for each distance from key to query, largest first, and scaled as scores are."""
        rates = _POSITION_BASE ** -(np.arange(0, self.d_model, 2) / self.d_model)
        angles = np.arange(longest - 1, -longest, -1)[:, None] * rates
        waves = np.stack([np.sin(angles), np.cos(angles)], 2).reshape(len(angles), -1)
        return np.asarray(waves * (self.d_model // self.n_heads) ** -0.5, np.float32)


def _position_keys(positions: Floats, projection: Tensor, first: int, size: int) -> Floats:
    return np.asarray(np.vecdot(positions[:, None], projection.read()[first : first + size]))
