"""Which number format each product and cache uses on the card."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from sonant.backends import ops
from sonant.backends.graph import Program, Stage, has_snake_codec
from sonant.weights.precision import Precision
from sonant.weights.quantize import BLOCK

# bf16 has 8 significant bits and tf32 has 11. bf16x3 has 16: a number is the sum of two bf16s, and
# a product takes three.
BITS = {"fp32": 32, "bf16x3": 32, "tf32": 32, "bf16": 16, "int8": 8, "int4": 4}
KV_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.int8}
# Each Snake magnifies the rounding before it. Past this many rows a frame, few are left to come.
_LATE_ROWS = 256
# For the exact parts of a rounded codec, but for the one that makes the samples.
_EXACT_IN_CODEC = {"bf16x3": "bf16x3", "bf16": "tf32", "int8": "tf32"}


def for_card(precision: Precision, programs: Iterable[Program]) -> Precision:
    too_coarse = precision.codec == "bf16" and has_snake_codec(programs)
    return replace(precision, codec="bf16x3") if too_coarse else precision


def product_format(op: ops.Linear, stage: Stage, precision: Precision) -> str:
    format = precision.of(op.weight.part)
    if op.weight.part == "exact" and stage == "codec" and op.weight.outputs > 1:
        format = _EXACT_IN_CODEC.get(precision.codec, format)
    if format == "bf16x3":
        return "tf32" if op.x.rows > _LATE_ROWS else "fp32" if op.x.channels % BLOCK else format
    return "fp32" if format == "int16" else format  # Tensor cores have no use for int16.


def table_type(op: ops.Embed, precision: Precision) -> torch.dtype:
    exact = op.table.part == "codec" or precision.of(op.table.part) in ("fp32", "int16")
    return torch.float32 if exact else torch.bfloat16


def window_type(stage: Stage, precision: Precision) -> torch.dtype:
    format = precision.codec if stage == "codec" else precision.kv
    return torch.bfloat16 if format in ("bf16", "int8") else torch.float32
