"""Matrices and vectors on the card. Packing is quick there, so nothing is cached on disk."""

from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import triton.language as tl

from sonant.arrays import Array, Floats
from sonant.backends import ops
from sonant.backends.cuda.formats import BITS, product_format, table_type
from sonant.backends.cuda.kernels.common import HALF_TF32, Function, Norm
from sonant.backends.cuda.kernels.product import Weight
from sonant.backends.cuda.launches import LOADING_THREADS
from sonant.backends.graph import Program
from sonant.weights.checkpoint import Matrix
from sonant.weights.precision import Precision
from sonant.weights.quantize import BLOCK, quantize


def padded_width(channels: int) -> int:
    """Every tap of a product's input is a whole number of quantiser blocks."""
    return channels + -channels % BLOCK


class Weights:
    def __init__(self, programs: Iterable[Program], precision: Precision, device: str) -> None:
        self._device = device
        self._small: dict[Hashable, torch.Tensor] = {}
        every = [(op, program.stage) for program in programs for op in program.ops]
        self.formats = {
            op: product_format(op, stage, precision)
            for op, stage in every
            if isinstance(op, ops.Linear)
        }
        products = {self._product_key(op): op for op in self.formats}
        tables = {_key(op.table): op for op, _ in every if isinstance(op, ops.Embed)}

        def pack_table(op: ops.Embed) -> torch.Tensor:
            return self._upload(op.table.values()).to(table_type(op, precision))

        with ThreadPoolExecutor(LOADING_THREADS) as readers:
            read = readers.map(pack_table, tables.values())
            packed = readers.map(self._pack, products.values())
            self._tables = dict(zip(tables, read, strict=True))
            self._products = dict(zip(products, packed, strict=True))

    def of(self, op: ops.Linear) -> Weight:
        return self._products[self._product_key(op)]

    def table(self, op: ops.Embed) -> torch.Tensor:
        return self._tables[_key(op.table)]

    def bias(self, op: ops.Linear) -> torch.Tensor:
        return self.vector(op.weight.bias, _alternate if op.gated else None)

    def vector(
        self, array: Floats | None, arrange: Callable[..., Array] | None = None, *settings: Hashable
    ) -> torch.Tensor:
        """`arrange(array, *settings)`, uploaded once. Programs keep their arrays, so ids hold."""
        if array is None:
            return None
        key = id(array), arrange, settings
        if key not in self._small:
            arranged = array if arrange is None else arrange(array, *settings)
            self._small[key] = self._upload(arranged.astype(np.float32)).flatten()
        return self._small[key]

    def norm(self, norm: ops.Norm | None) -> Norm:
        if norm is None:
            return Norm()
        kind = tl.constexpr(norm.kind)
        return Norm(kind, float(norm.eps), self.vector(norm.gain), self.vector(norm.bias))

    def function(self, activation: ops.Activation | None, repeats: int = 1) -> Function:
        """`repeats` is for rows that hold several of the rows it is meant for."""
        if isinstance(activation, ops.Snake):
            frequency = self.vector(activation.frequency, np.tile, repeats)
            gain = self.vector(activation.gain, np.tile, repeats)
            return Function(tl.constexpr("snake"), frequency, gain)
        return Function() if activation is None else Function(tl.constexpr(activation))

    def _upload(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self._device)

    def _product_key(self, op: ops.Linear) -> Hashable:
        return _key(op.weight), op.gated, self.formats[op]

    def _pack(self, op: ops.Linear) -> Weight:
        matrix, gated, format = op.weight, op.gated, self.formats[op]
        values, bits, scales, rest = matrix.values(), BITS[format], None, None
        if missing := padded_width(matrix.inputs) - matrix.inputs:
            values = np.pad(values, ((0, 0), (0, 0), (0, missing)))
        values = values.reshape(matrix.outputs, -1)
        values = _alternate(values) if gated else values
        if format == "tf32":
            data = (self._upload(values).view(torch.int32) + HALF_TF32.value).view(torch.float32)
        elif format == "bf16x3":
            whole = self._upload(values)
            data = whole.to(torch.bfloat16)
            rest = (whole - data).to(torch.bfloat16)
        elif bits >= 16:
            data = self._upload(values).to(torch.float32 if bits == 32 else torch.bfloat16)
        else:
            levels, steps = quantize(values.reshape(-1, BLOCK), format)
            unsigned = (levels + (1 << bits - 1)).astype(np.uint8)
            if bits == 4:
                unsigned = (unsigned[:, 0::2] | unsigned[:, 1::2] << 4).astype(np.uint8)
            data = self._upload(unsigned.view(np.int32))
            scales = self._upload(steps.view(np.int16)).view(torch.bfloat16)
        outputs, depth = values.shape
        return Weight(data, scales, rest, outputs, depth, tl.constexpr(bits), tl.constexpr(gated))


def _key(matrix: Matrix) -> Hashable:
    """Matrices that differ only in their bias share one copy."""
    return matrix.name, matrix.outputs, matrix.taps, matrix.inputs, matrix.part


def _alternate(values: Floats) -> Floats:
    return values.reshape(2, len(values) // 2, -1).swapaxes(0, 1).reshape(values.shape)
