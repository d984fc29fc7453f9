"""Matrices and vectors as MLX arrays, and the matmuls that read them."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from functools import partial

import mlx.core as mx
import numpy as np

from sonant.arrays import Array, Floats
from sonant.backends import ops
from sonant.backends.graph import Program
from sonant.weights.cache import cached_arrays
from sonant.weights.checkpoint import Matrix, Origin
from sonant.weights.precision import Precision
from sonant.weights.quantize import BLOCK, from_bf16, quantize, to_bf16

# Part of every cached array's name. Change it with the layout or the quantiser.
_LAYOUT = "mlx2"
# Bits, and inputs for each scale. MLX holds scales in the activations' type, which is fp32 here,
# so 8 bits take its usual block of 64 to keep them a small share of the bytes.
_INTEGERS = {"int8": (8, 64), "int4": (4, BLOCK)}
_ROWS_AT_ONCE = 256


class Dense:
    """Results keep the weights' type, so that a cast can fuse with whatever reads them."""

    def __init__(self, values: mx.array) -> None:
        self.values, self._transposed = values, values.T  # [outputs, taps * inputs]
        mx.eval(self._transposed)  # Work left pending would be repeated by every call.

    def multiply(self, x: mx.array) -> mx.array:
        # Mixed types would make MLX widen the whole matrix on every call.
        return x.astype(self.values.dtype) @ self._transposed

    def multiply_add(self, x: mx.array, addend: mx.array) -> mx.array:
        if self.values.dtype != addend.dtype:
            return self.multiply(x) + addend
        return mx.addmm(addend, x.astype(addend.dtype), self._transposed)

    def convolve(self, padded: mx.array, taps: ops.Taps) -> mx.array:
        kernel = self.values.reshape(len(self.values), taps.count, -1)
        return mx.conv1d(padded.astype(kernel.dtype), kernel, taps.stride, 0, taps.dilation)


@dataclass(frozen=True)
class Quantized:
    """Each weight is scale * level + offset."""

    levels: mx.array
    scales: mx.array
    offsets: mx.array
    bits: int
    block: int

    def multiply(self, x: mx.array) -> mx.array:
        if missing := -x.shape[-1] % self.block:
            x = mx.pad(x, [(0, 0), (0, missing)])
        parts = self.levels, self.scales, self.offsets
        return mx.quantized_matmul(x, *parts, group_size=self.block, bits=self.bits)

    def multiply_add(self, x: mx.array, addend: mx.array) -> mx.array:
        return self.multiply(x) + addend

    def convolve(self, padded: mx.array, taps: ops.Taps) -> mx.array:
        firsts = np.arange(0, padded.shape[1] - taps.context, taps.stride)
        rows = firsts[:, None] + np.arange(taps.count) * taps.dilation
        taken = mx.take(padded, mx.array(rows.astype(np.int32)), 1)
        return self.multiply(taken.reshape(len(padded) * len(rows), -1))


class Weights:
    def __init__(self, programs: Collection[Program], origin: Origin, precision: Precision) -> None:
        self.precision = precision
        self._constants: dict[Hashable, list[mx.array]] = {}
        every = [op for program in programs for op in program.ops]
        forms = [self._form(op) for op in every if isinstance(op, ops.Linear | ops.Embed)]
        named = {_name(*form): form for form in forms}
        packed = cached_arrays(origin, {name: partial(_pack, *f) for name, f in named.items()})
        self._matrices = {name: _unpack(packed[name], *form) for name, form in named.items()}

    def matrix(self, op: ops.Linear) -> Dense | Quantized:
        return self._matrices[_name(*self._form(op))]

    def table(self, op: ops.Embed) -> mx.array:
        table = self._matrices[_name(*self._form(op))]
        assert isinstance(table, Dense)
        return table.values

    def vector(self, array: Floats, dtype: mx.Dtype = mx.float32) -> mx.array:
        """Programs keep their arrays, so ids hold."""
        return self.constant(id(array), lambda: [array], dtype)[0]

    def constant(
        self, key: Hashable, make: Callable[[], list[Floats]], dtype: mx.Dtype = mx.float32
    ) -> list[mx.array]:
        """Copied once, for all traces."""
        if (key := (key, dtype)) not in self._constants:
            self._constants[key] = [mx.array(np.ascontiguousarray(a), dtype) for a in make()]
        return self._constants[key]

    def _form(self, op: ops.Linear | ops.Embed) -> tuple[Matrix, str]:
        matrix = op.table if isinstance(op, ops.Embed) else op.weight
        format = self.precision.of(matrix.part)
        if format in ("fp32", "int16"):  # MLX has no 16-bit levels.
            return matrix, "fp32"
        if isinstance(op, ops.Embed):
            return matrix, "fp32" if matrix.part == "codec" else "bf16"
        # Quantising these would save little. MLX's CUDA build refuses a matrix of one row, and on
        # Hopper gives wrong results for one whose rows are a single block.
        tiny = matrix.outputs == 1 or matrix.taps * matrix.inputs <= _INTEGERS["int8"][1]
        return matrix, "fp32" if tiny and format in _INTEGERS else format


def _name(matrix: Matrix, format: str) -> str:
    return f"{_LAYOUT} {format} {matrix.outputs}x{matrix.taps}x{matrix.inputs} {matrix.name}"


def _pack(matrix: Matrix, format: str) -> Array:
    """Row after row. An integer row is its levels, lowest bits first, and then its bf16 scales."""
    values = matrix.values().reshape(matrix.outputs, -1)
    parts = np.split(values, range(_ROWS_AT_ONCE, len(values), _ROWS_AT_ONCE))
    return np.concatenate([_pack_rows(rows, format) for rows in parts])


def _pack_rows(rows: Floats, format: str) -> Array:
    if format not in _INTEGERS:
        return to_bf16(rows) if format == "bf16" else rows.astype(np.float32, copy=False)
    bits, block = _INTEGERS[format]
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % block)))
    levels, scales = quantize(padded.reshape(len(rows), -1, block), format)
    unsigned = (levels + (1 << bits - 1)).astype(np.uint8).reshape(len(rows), -1)
    if bits == 4:
        unsigned = (unsigned[:, 0::2] | unsigned[:, 1::2] << 4).astype(np.uint8)
    return np.concatenate([unsigned, scales.view(np.uint8)], 1)


def _unpack(data: Array, matrix: Matrix, format: str) -> Dense | Quantized:
    def rows(size: int) -> Array:
        return data[: matrix.outputs * size].reshape(matrix.outputs, size)

    depth = matrix.taps * matrix.inputs
    if format == "fp32":
        return Dense(mx.array(rows(4 * depth).view(np.float32)))
    if format == "bf16":
        return Dense(mx.array(rows(2 * depth).view(np.uint16)).view(mx.bfloat16))
    bits, block = _INTEGERS[format]
    blocks = -(-depth // block)
    size = blocks * block * bits // 8
    levels, halves = map(np.ascontiguousarray, np.hsplit(rows(size + 2 * blocks), [size]))
    scales = from_bf16(halves.view(np.uint16))
    offsets = scales * -(1 << bits - 1)
    return Quantized(
        mx.array(levels.view(np.uint32)), mx.array(scales), mx.array(offsets), bits, block
    )
