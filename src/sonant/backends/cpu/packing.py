"""The weight layouts that native/kernels/matmul.h reads, the same for every instruction set.

Outputs go in panels of 16. A float panel is [tap][input][output]. An integer panel is, for each
tap and block of 32 inputs, 16 bf16 scales and then lines that hold four bytes for each output:
two int16 levels, four int8 levels plus 128, or eight int4 levels plus 8 (low nibbles first).
A bf16x3 block is 16 lines of high parts and then 16 of low parts; line i pairs inputs i and i + 16.
"""

import numpy as np

from sonant.arrays import Array, Floats
from sonant.weights.quantize import BLOCK, from_bf16, quantize, to_bf16

PANEL = 16
# Part of every cached array's name. Change it with the layout or the quantiser.
LAYOUT = "cpu2"
_PANELS_AT_ONCE = 8


def panel_count(outputs: int, gated: bool) -> int:
    return 2 * -(-outputs // (2 * PANEL)) if gated else -(-outputs // PANEL)


def panel_bytes(taps: int, inputs: int, format: str) -> int:
    if format == "fp32_row":
        return 4 * taps * inputs
    if format == "bf16x3":
        return PANEL * taps * -(-inputs // BLOCK) * BLOCK * 4
    if format in ("fp32", "bf16"):
        return PANEL * taps * inputs * (4 if format == "fp32" else 2)
    bits = int(format.removeprefix("int"))
    return PANEL * taps * -(-inputs // BLOCK) * (2 + BLOCK * bits // 8)


def to_panels(values: Floats, gated: bool) -> Floats:
    """[outputs, ...] as [panels, 16, ...]. A gated matrix alternates panels of its two halves."""
    halves = values.reshape(2 if gated else 1, -1, *values.shape[1:])
    halves = _pad(halves, 1, PANEL).reshape(len(halves), -1, PANEL, *values.shape[1:])
    return halves.swapaxes(0, 1).reshape(-1, PANEL, *values.shape[1:])


def pack(values: Floats, format: str, gated: bool, gain: Floats | None = None) -> Array:
    """`gain` is that of a norm on the inputs, which tells the quantiser their sizes."""
    if format == "fp32_row":
        return values.astype(np.float32)
    panels = to_panels(values, gated)
    parts = range(0, len(panels), _PANELS_AT_ONCE)  # Small enough to stay in cache.
    return np.concatenate(
        [_pack_panels(panels[i : i + _PANELS_AT_ONCE], format, gain) for i in parts]
    )


def halve(table: Floats) -> Array:
    """An embedding table in bf16, converted a few rows at a time to spare memory."""
    return np.concatenate([to_bf16(table[i : i + 256]) for i in range(0, len(table), 256)])


def _pack_panels(panels: Floats, format: str, gain: Floats | None) -> Array:
    count = len(panels)
    if format in ("fp32", "bf16"):
        columns = np.ascontiguousarray(panels.reshape(count, PANEL, -1).swapaxes(1, 2))
        return to_bf16(columns) if format == "bf16" else columns
    blocks = _pad(panels, 3, BLOCK).reshape(count, PANEL, -1, BLOCK)
    if format == "bf16x3":
        high = to_bf16(blocks)
        parts = np.stack([high, to_bf16(blocks - from_bf16(high))], 3).astype(np.uint32)
        pairs = parts[..., : BLOCK // 2] | parts[..., BLOCK // 2 :] << 16
        return np.ascontiguousarray(np.moveaxis(pairs, 1, -1))
    power = None if gain is None else np.square(_pad(gain, 0, BLOCK)).reshape(-1, BLOCK)
    taps = panels.shape[2]
    levels, scales = quantize(blocks, format, None if power is None else np.tile(power, (taps, 1)))
    if format == "int8":
        levels = (levels + 128).astype(np.uint8)
    elif format == "int4":
        nibbles = (levels + 8).astype(np.uint8).view(np.uint32)
        levels = nibbles[..., 0::2] | nibbles[..., 1::2] << 4
    lines = levels.view(np.uint32).transpose(0, 2, 3, 1).reshape(count, scales.shape[2], -1)
    return np.concatenate([np.ascontiguousarray(scales.swapaxes(1, 2)).view(np.uint32), lines], 2)


def _pad(values: Floats, axis: int, multiple: int) -> Floats:
    missing = -values.shape[axis] % multiple
    widths = [(0, missing if i == axis else 0) for i in range(values.ndim)]
    return np.pad(values, widths) if missing else values
