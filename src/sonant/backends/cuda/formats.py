"""Which number format each product and cache uses on the card."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from sonant.backends import ops
from sonant.backends.graph import Program, Stage, has_snake_codec
from sonant.weights.precision import Precision

# tf32 is stored as fp32, and multiplied with 11 significant bits where bf16 has 8.
BITS = {"fp32": 32, "tf32": 32, "bf16": 16, "int8": 8, "int4": 4}
KV_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.int8}


def for_card(precision: Precision, programs: Iterable[Program]) -> Precision:
    too_coarse = precision.codec == "bf16" and has_snake_codec(programs)
    return replace(precision, codec="tf32") if too_coarse else precision


def product_format(op: ops.Linear, stage: Stage, precision: Precision) -> str:
    """The exact parts of a rounded codec get tf32, but for the one that makes the samples."""
    rounded_codec = stage == "codec" and precision.codec in ("tf32", "bf16", "int8")
    if op.weight.part == "exact" and rounded_codec and op.weight.outputs > 1:
        return "tf32"
    format = precision.of(op.weight.part)
    return "fp32" if format == "int16" else format  # Tensor cores have no use for int16.


def table_type(op: ops.Embed, precision: Precision) -> torch.dtype:
    exact = op.table.part == "codec" or precision.of(op.table.part) in ("fp32", "int16")
    return torch.float32 if exact else torch.bfloat16


def window_type(stage: Stage, precision: Precision) -> torch.dtype:
    format = precision.codec if stage == "codec" else precision.kv
    return torch.bfloat16 if format in ("bf16", "int8") else torch.float32
