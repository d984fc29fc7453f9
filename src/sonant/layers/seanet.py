"""SEANet, the causal convolution stack at both ends of the Mimi codec.

Stored layers are numbered in order, and each activation takes a number too.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from sonant.backends.graph import Graph
from sonant.backends.ops import Padding, Value
from sonant.layers.bounds import Range
from sonant.layers.convolution import convolution, transposed_convolution
from sonant.weights.checkpoint import Checkpoint

_Size = Annotated[int, Range(1, 1 << 16)]


@dataclass(frozen=True)
class Seanet:
    dimension: _Size
    n_filters: _Size
    ratios: tuple[_Size, ...]
    n_residual_layers: Annotated[int, Range(0, 64)] = 1
    kernel_size: _Size = 7
    residual_kernel_size: _Size = 3
    last_kernel_size: _Size = 3
    dilation_base: _Size = 2
    compress: _Size = 2
    pad_mode: Literal["constant", "replicate"] = "constant"

    def encode(self, g: Graph, audio: Value, w: Checkpoint) -> Value:
        first = convolution(w, "0.conv", self.n_filters, 1, self.kernel_size)
        x, index = g.linear(audio, first, padding=self._padding), 1
        for ratio in reversed(self.ratios):
            x = self._residual_units(g, x, w, index)
            index += self.n_residual_layers + 2
            down = convolution(w, f"{index - 1}.conv", 2 * x.channels, x.channels, 2 * ratio)
            x = g.linear(x, down, before="elu", stride=ratio, padding=self._padding)
        return self._last(g, x, w, index, self.dimension)

    def decode(self, g: Graph, x: Value, w: Checkpoint, transposed_name: str = "convtr") -> Value:
        widest = self.n_filters << len(self.ratios)
        first = convolution(w, "0.conv", widest, x.channels, self.kernel_size)
        x, index = g.linear(x, first, padding=self._padding), 1
        # Rounding in the last, narrow convolutions is heard as hiss.
        exact = replace(w, part="exact")
        for ratio in self.ratios:
            name = f"{index + 1}.{transposed_name}"
            x = transposed_convolution(g, x, w, name, x.channels // 2, stride=ratio, before="elu")
            x = self._residual_units(g, x, exact if x.channels == self.n_filters else w, index + 2)
            index += self.n_residual_layers + 2
        return self._last(g, x, exact, index, 1)

    @property
    def _padding(self) -> Padding:
        return "repeat" if self.pad_mode == "replicate" else "zeros"

    def _residual_units(self, g: Graph, x: Value, w: Checkpoint, index: int) -> Value:
        narrow = x.channels // self.compress
        for unit in range(self.n_residual_layers):
            block = w.at(f"{index + unit}.block")
            squeeze = convolution(block, "1.conv", narrow, x.channels, self.residual_kernel_size)
            hidden = g.linear(
                x,
                squeeze,
                before="elu",
                activation="elu",
                dilation=self.dilation_base**unit,
                padding=self._padding,
            )
            x = g.linear(hidden, convolution(block, "3.conv", x.channels, narrow, 1), add=x)
        return x

    def _last(self, g: Graph, x: Value, w: Checkpoint, index: int, outputs: int) -> Value:
        last = convolution(w, f"{index + 1}.conv", outputs, x.channels, self.last_kernel_size)
        return g.linear(x, last, before="elu", padding=self._padding)
