"""Number formats for weights: bf16, and integers with one scale for each block of inputs."""

import numpy as np

from sonant.arrays import Array, Floats

BLOCK = 32
# An int16 block's Euclidean length. Inputs keep to half of it, so no dot product overflows 32 bits.
_INT16_LENGTH = 65_000
# The levels that a block's peak may get in int4. Past 8, the peak is clipped for a finer step.
_INT4_PEAK_LEVELS = (7.0, 7.5, 8.0, 8.5, 9.0)


def to_bf16(values: Floats) -> Array:
    """The bit patterns of the nearest bf16 values, ties to even."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    rounded = ((bits + (0x7FFF + ((bits >> 16) & 1))) >> 16).astype(np.uint16)
    rounded[np.isnan(values)] = 0x7FC0
    return rounded


def from_bf16(bits: Array) -> Floats:
    return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)


def quantize(blocks: Floats, format: str, input_power: Floats | None = None) -> tuple[Array, Array]:
    """Levels (int16) and bf16 scales for an array whose last axis is one block.

    `input_power` is the mean square expected of each input, which int4 weighs its errors by.
    """
    high, low = blocks.max(-1), blocks.min(-1)
    if format == "int4":
        # With so few levels the spare one, -8, matters: the sign of the scale gives it the peak.
        scales = to_bf16(_fitted_int4_steps(blocks, np.where(high > -low, high, low), input_power))
        return _levels(blocks, from_bf16(scales), -8, 7).astype(np.int16), scales
    largest = 127 if format == "int8" else 32767
    steps = np.maximum(high, -low) / np.float32(largest)
    if format == "int16":
        steps = np.maximum(steps, np.sqrt(np.vecdot(blocks, blocks)) / np.float32(_INT16_LENGTH))
        steps *= np.float32(1.004)  # Outweighs rounding to bf16, which int8's levels absorb.
    scales = to_bf16(steps)
    return _levels(blocks, from_bf16(scales), -largest, largest).astype(np.int16), scales


def _levels(blocks: Floats, steps: Floats, smallest: int, largest: int) -> Floats:
    levels: Array = blocks / np.where(steps == 0, np.float32(1), steps)[..., None]
    return np.clip(np.rint(levels, out=levels), smallest, largest, out=levels)


def _fitted_int4_steps(blocks: Floats, peaks: Floats, input_power: Floats | None) -> Floats:
    """Tries several roundings of each block, fits a step to each by least squares, and keeps the
    step that leaves the least error. Large weights count for more, as they tend to meet large
    inputs: an unweighted fit clips them, and gains nothing on a trained model."""
    squares = np.square(blocks / np.where(peaks == 0, np.float32(1), peaks)[..., None])
    importance = squares + squares.mean(-1, keepdims=True)
    if input_power is not None:
        importance *= input_power
    best_steps: Array = peaks / np.float32(-8)
    best_fits: Array = np.zeros_like(peaks)
    for peak_level in _INT4_PEAK_LEVELS:
        levels = _levels(blocks, peaks / np.float32(-peak_level), -8, 7)
        weighted = importance * levels
        overlap, energy = np.vecdot(weighted, blocks), np.vecdot(weighted, levels)
        steps = overlap / np.where(energy == 0, np.float32(1), energy)
        fits = steps * overlap  # The block's energy, less the squared error.
        best_steps, best_fits = (
            np.where(fits > best_fits, steps, best_steps),
            np.maximum(fits, best_fits),
        )
    return best_steps
