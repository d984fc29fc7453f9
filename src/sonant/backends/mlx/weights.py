"""Matrices and vectors as MLX arrays, and the products that read them."""

from collections.abc import Collection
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
_LAYOUT = "mlx1"
# Bits, and inputs for each scale. MLX holds scales in the activations' type, which is fp32 here,
# so 8 bits take its usual block of 64 to keep them a small share of the bytes.
_INTEGERS = {"int8": (8, 64), "int4": (4, BLOCK)}
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Dense:
    values: mx.array  # [outputs, taps * inputs]

    def multiply(self, x: mx.array) -> mx.array:
        # Mixed types would make MLX widen the whole matrix on every call.
        return (x.astype(self.values.dtype) @ self.values.T).astype(mx.float32)

    def convolve(self, padded: mx.array, taps: ops.Taps) -> mx.array:
        kernel = self.values.reshape(len(self.values), taps.count, -1)
        y = mx.conv1d(padded.astype(kernel.dtype), kernel, taps.stride, 0, taps.dilation)
        return y.astype(mx.float32)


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
            x = mx.pad(x, [(0, 0), (0, 0), (0, missing)])
        parts = self.levels, self.scales, self.offsets
        return mx.quantized_matmul(x, *parts, group_size=self.block, bits=self.bits)

    def convolve(self, padded: mx.array, taps: ops.Taps) -> mx.array:
        firsts = mx.arange(0, padded.shape[1] - taps.context, taps.stride)
        rows = firsts[:, None] + mx.arange(taps.count) * taps.dilation
        return self.multiply(mx.take(padded, rows, 1).flatten(2))


class Weights:
    def __init__(self, programs: Collection[Program], origin: Origin, precision: Precision) -> None:
        self._precision = precision
        self._vectors: dict[int, mx.array] = {}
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

    def vector(self, array: Floats) -> mx.array:
        """Copied once. Programs keep their arrays, so ids hold."""
        if id(array) not in self._vectors:
            self._vectors[id(array)] = mx.array(np.ascontiguousarray(array, np.float32))
        return self._vectors[id(array)]

    def _form(self, op: ops.Linear | ops.Embed) -> tuple[Matrix, str]:
        matrix = op.table if isinstance(op, ops.Embed) else op.weight
        format = self._precision.of(matrix.part)
        if format in ("fp32", "int16"):  # MLX has no 16-bit levels.
            return matrix, "fp32"
        if isinstance(op, ops.Embed):
            return matrix, "fp32" if matrix.part == "codec" else "bf16"
        return matrix, format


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
        values = mx.array(rows(2 * depth).view(np.uint16)).view(mx.bfloat16)
        mx.eval(values)  # Work left pending could be finished by this thread only.
        return Dense(values)
    bits, block = _INTEGERS[format]
    blocks = -(-depth // block)
    size = blocks * block * bits // 8
    levels, halves = map(np.ascontiguousarray, np.hsplit(rows(size + 2 * blocks), [size]))
    scales = from_bf16(halves.view(np.uint16))
    offsets = scales * -(1 << bits - 1)
    return Quantized(
        mx.array(levels.view(np.uint32)), mx.array(scales), mx.array(offsets), bits, block
    )
