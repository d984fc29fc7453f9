"""Number formats for weights: bf16, and integers with one scale for each block of inputs."""

import numpy as np

from sonant.arrays import Array, Floats

BLOCK = 32
# int16 stops at 14 bits so that a block of products cannot overflow a 32-bit sum.
LARGEST_LEVEL = {"int16": 8191, "int8": 127, "int4": 7}


def to_bf16(values: Floats) -> Array:
    """The bit patterns of the nearest bf16 values, ties to even."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    rounded = ((bits + (0x7FFF + ((bits >> 16) & 1))) >> 16).astype(np.uint16)
    rounded[np.isnan(values)] = 0x7FC0
    return rounded


def from_bf16(bits: Array) -> Floats:
    return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)


def quantize(blocks: Floats, format: str) -> tuple[Array, Array]:
    """Levels (int16) and bf16 scales for an array whose last axis is one block."""
    largest = LARGEST_LEVEL[format]
    high, low = blocks.max(-1), blocks.min(-1)
    if format == "int4":
        # With so few levels the spare one, -8, matters: the sign of the scale gives it the peak.
        scales = to_bf16(np.where(high > -low, high, low) / np.float32(-8))
        smallest = -8
    else:
        # The margin outweighs rounding to bf16, so that the peak is never clipped.
        scales = to_bf16(np.maximum(high, -low) * np.float32(1.004 / largest))
        smallest = -largest
    steps = from_bf16(scales)
    levels = np.rint(blocks / np.where(steps == 0, np.float32(1), steps)[..., None])
    return np.clip(levels, smallest, largest, out=levels).astype(np.int16), scales
