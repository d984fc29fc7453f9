"""Number formats, and weights on the GPU. Packing is quick there, so nothing is cached on disk."""

from collections.abc import Callable, Collection, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
import triton.language as tl

from sonant.arrays import Array, Floats
from sonant.backends import ops
from sonant.backends.cuda.kernels.common import HALF_TF32, Function, Norm
from sonant.backends.cuda.kernels.matmul import INT8_UNIT, Weight
from sonant.backends.cuda.launches import LOADING_THREADS
from sonant.backends.graph import Program, Stage, has_snake_codec
from sonant.weights.checkpoint import Matrix
from sonant.weights.precision import Precision
from sonant.weights.quantize import BLOCK, quantize

_BITS = {"fp32": 32, "tf32": 32, "fp16": 16, "bf16": 16, "int8": 8, "int4": 4}
KV_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.int8}
_WINDOW_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "int8": torch.bfloat16}
# fp16 and tf32 have 11 significant bits, and bf16 has 8. So these serve for the exact parts of a
# rounded codec, except for the convolution that makes the samples.
_EXACT_IN_CODEC = {"fp16": "fp16", "tf32": "tf32", "bf16": "tf32", "int8": "tf32"}


def for_gpu(precision: Precision, programs: Iterable[Program]) -> Precision:
    """Snake activations magnify bf16's rounding too much, and tf32 has the same range."""
    too_coarse = precision.codec == "bf16" and has_snake_codec(programs)
    return replace(precision, codec="tf32") if too_coarse else precision


def window_type(stage: Stage, precision: Precision) -> torch.dtype:
    return _WINDOW_TYPES.get(precision.codec if stage == "codec" else precision.kv, torch.float32)


def padded_width(channels: int) -> int:
    """Every tap of a matmul's input is a whole number of quantiser blocks."""
    return channels + -channels % BLOCK


def weight_bytes(programs: Collection[Program], precision: Precision) -> int:
    sizes: dict[Hashable, int] = {}
    for program in programs:
        for op in program.ops:
            if isinstance(op, ops.Linear):
                matrix, bits = op.weight, _BITS[_matmul_format(op, program.stage, precision)]
            elif isinstance(op, ops.Embed):
                matrix, bits = op.table, 8 * _table_type(op, precision).itemsize
            else:
                continue
            sizes[type(op).__name__, _key(matrix)] = (
                matrix.outputs * matrix.taps * matrix.inputs * bits // 8
            )
    return sum(sizes.values())


def _matmul_format(op: ops.Linear, stage: Stage, precision: Precision) -> str:
    format = precision.of(op.weight.part)
    if op.weight.part == "exact" and stage == "codec" and op.weight.outputs > 1:
        format = _EXACT_IN_CODEC.get(precision.codec, format)
    return "fp32" if format == "int16" else format  # Tensor cores have no use for int16.


def _table_type(op: ops.Embed, precision: Precision) -> torch.dtype:
    exact = op.table.part == "codec" or precision.of(op.table.part) in ("fp32", "int16")
    return torch.float32 if exact else torch.bfloat16


class Weights:
    def __init__(self, programs: Iterable[Program], precision: Precision, device: str) -> None:
        self._device = device
        self._small: dict[Hashable, torch.Tensor] = {}
        every = [(op, program.stage) for program in programs for op in program.ops]
        self.formats = {
            op: _matmul_format(op, stage, precision)
            for op, stage in every
            if isinstance(op, ops.Linear)
        }
        matmuls = {self._matmul_key(op): op for op in self.formats}
        tables = {_key(op.table): op for op, _ in every if isinstance(op, ops.Embed)}

        def pack_table(op: ops.Embed) -> torch.Tensor:
            return self._read(op.table).to(_table_type(op, precision))

        with ThreadPoolExecutor(LOADING_THREADS) as readers:
            read = readers.map(pack_table, tables.values())
            packed = readers.map(self._pack, matmuls.values())
            self._tables = dict(zip(tables, read, strict=True))
            self._matmuls = dict(zip(matmuls, packed, strict=True))

    def of(self, op: ops.Linear) -> Weight:
        return self._matmuls[self._matmul_key(op)]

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

    def function(
        self, activation: ops.Activation | None, repeats: int = 1, *, fast: bool = False
    ) -> Function:
        """`repeats` is for rows that hold several of the rows it is meant for. A `fast` function
        is exact only to about 16 bits."""
        if isinstance(activation, ops.Snake):
            frequency = self.vector(activation.frequency, np.tile, repeats)
            gain = self.vector(activation.gain, np.tile, repeats)
            return Function(tl.constexpr("fast_snake" if fast else "snake"), frequency, gain)
        if fast and activation == "gelu":
            return Function(tl.constexpr("fast_gelu"))
        return Function() if activation is None else Function(tl.constexpr(activation))

    def _read(self, matrix: Matrix) -> torch.Tensor:
        return self._upload(matrix.values())

    def _upload(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self._device)

    def _matmul_key(self, op: ops.Linear) -> Hashable:
        return _key(op.weight), op.gated, self.formats[op]

    def _pack(self, op: ops.Linear) -> Weight:
        matrix, format = op.weight, self.formats[op]
        data, scales = self._read(matrix), None
        if missing := padded_width(matrix.inputs) - matrix.inputs:
            data = torch.nn.functional.pad(data, (0, missing))
        data = data.reshape(matrix.outputs, -1)
        data = _alternate(data).contiguous() if op.gated else data
        outputs, depth = data.shape
        if format == "tf32":
            data = (data.view(torch.int32) + HALF_TF32.value).view(torch.float32)
        elif format == "bf16":
            data = data.to(torch.bfloat16)
        elif format == "fp16":
            # A power of two brings the peak near the top of the range, and rounds nothing.
            scales = (_peaks(data).max().log2().ceil() - 14).exp2().reshape(1)
            data = (data / scales).to(torch.float16)
        elif format == "int8":
            # One scale for each output is applied to its sum, so the inner loop has none to read.
            scales = _peaks(data) / 127
            levels = ((data / scales).round_() + 128).to(torch.uint8).view(outputs, -1, 2, 16)
            data = levels.transpose(2, 3).contiguous().view(torch.int16)
            scales *= INT8_UNIT
        elif format == "int4":
            levels, steps = quantize(data.cpu().numpy().reshape(-1, BLOCK), format)
            unsigned = (levels + 8).astype(np.uint8)
            data = self._upload((unsigned[:, 0::2] | unsigned[:, 1::2] << 4).view(np.int32))
            scales = self._upload(steps.view(np.int16)).view(torch.bfloat16)
        constants = tl.constexpr(_BITS[format]), tl.constexpr(op.gated)
        return Weight(data, scales, outputs, depth, *constants)


def _peaks(rows: torch.Tensor) -> torch.Tensor:
    return rows.abs().amax(1, keepdim=True).clamp(min=1e-30)


def _key(matrix: Matrix) -> Hashable:
    """Matrices that differ only in their bias share one copy."""
    return matrix.name, matrix.outputs, matrix.taps, matrix.inputs, matrix.part


def _alternate(values: torch.Tensor) -> torch.Tensor:
    return values.reshape(2, len(values) // 2, -1).swapaxes(0, 1).reshape(values.shape)
