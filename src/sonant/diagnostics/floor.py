"""The least time that one frame of one stream could take on a device."""

from collections.abc import Mapping

from sonant.backends import ops
from sonant.backends.base import Rates
from sonant.backends.graph import Program
from sonant.weights.precision import Precision
from sonant.weights.quantize import BLOCK

# Integer formats carry a two-byte scale for each block.
_WEIGHT_BYTES = {"fp32": 4, "bf16": 2, "int8": 1 + 2 / BLOCK, "int4": 0.5 + 2 / BLOCK}
_KV_BYTES = {"fp32": 4, "bf16": 2, "int8": 1}


def floor_seconds(
    programs: Mapping[str, Program], precision: Precision, positions: float, rates: Rates
) -> dict[str, float]:
    """Backbone and head are bound by the bytes they read, and the codec by fp32 arithmetic."""
    return {
        "backbone": _bytes_read(programs["step"], precision, positions) / rates.bytes_per_s,
        "head": _bytes_read(programs["head"], precision, positions) / rates.bytes_per_s,
        "codec": _multiply_adds(programs["codec"]) / rates.multiply_adds_per_s,
    }


def _bytes_read(program: Program, precision: Precision, positions: float) -> float:
    total = 0.0
    for op in program.ops:
        if isinstance(op, ops.Linear):
            total += _size(op) * _WEIGHT_BYTES[precision.of(op.weight.part)]
        elif isinstance(op, ops.Attend) and op.cache.window is None:
            total += 2 * op.cache.heads * op.cache.head_size * positions * _KV_BYTES[precision.kv]
    return total


def _multiply_adds(program: Program) -> float:
    total = 0
    for op in program.ops:
        if isinstance(op, ops.Linear):
            total += op.out.rows * _size(op)
        elif isinstance(op, ops.Attend):
            total += op.out.rows * 2 * op.out.channels * (op.cache.window or 0)
    return total


def _size(op: ops.Linear) -> int:
    return op.weight.outputs * op.weight.taps * op.weight.inputs
