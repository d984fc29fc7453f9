"""Winograd's fast convolution, for the long convolutions that bound a codec.

Filter and outputs are polynomials, known by their values at a few points. With seven taps, a tile
of four rows takes ten matmuls in place of 28, and rounding errors grow a few times.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from sonant.arrays import Array, Floats
from sonant.backends import ops
from sonant.backends.cpu import packing

# Part of every cached array's name. Change it with the points or the layout.
LAYOUT = "winograd1"
# As kWinogradRows and kTaskPanels in native/kernels.h.
_TILE_ROWS = 4
_TASK_PANELS = 4
# For each count of taps; the last point is infinity. These lie near the points that magnified
# rounding least in a search, and are short enough that the rows' transforms are exact in fp32.
_POINTS = {
    2: (0, 3 / 4, -3 / 4, 2),
    3: (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2),
    7: (0, 3 / 8, -3 / 8, 3 / 4, -3 / 4, 11 / 8, -11 / 8, 5 / 2, -5 / 2),
}
_FEWEST_CHANNELS = 32  # The fewer there are, the larger the transforms' share of the work.
_FEWEST_ROWS = 16  # In a step. With fewer, reading the weights takes the time, and they grow.


class Transforms(NamedTuple):
    to_points: Array  # [input rows, points]
    weights: Array  # [points, taps]
    to_outputs: Array  # [points, tile rows]


def suits(op: ops.Linear, format: str) -> bool:
    taps = op.taps
    if format not in ("fp32", "int16", "bf16x3") or op.gated or taps is None or taps.stride > 1:
        return False
    # Encoders run in fp32, and stored narration is keyed by the bits of their direct sums.
    if format == "fp32" and taps.count == 3:
        return False
    return (
        taps.count in _POINTS
        and min(op.weight.inputs, op.weight.outputs) >= _FEWEST_CHANNELS
        and op.out.rows >= max(_FEWEST_ROWS, 3 * taps.dilation)
    )


def share_of_work(taps: int) -> float:
    """Multiply-adds, as a share of the direct sum's."""
    return (len(_POINTS[taps]) + 1) / (_TILE_ROWS * taps)


@cache
def transforms(taps: int) -> Transforms:
    points = np.array(_POINTS[taps])

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    # Each column is the polynomial that is zero at every point but its own.
    others = [np.delete(points, index) for index in range(len(points))]
    basis = np.array([*(np.append(np.poly(p)[::-1], 0) for p in others), np.poly(points)[::-1]]).T
    own_values = np.diag(powers(len(basis)) @ basis)
    return Transforms(basis, powers(taps) / own_values[:, None], powers(_TILE_ROWS))


def pack(values: Floats, format: str) -> Array:
    """For each task's outputs, their panels at one point after another."""
    factors, width = transforms(values.shape[1]).weights, _TASK_PANELS * packing.PANEL
    tasks = (values[first : first + width] for first in range(0, len(values), width))
    at_points = (at for task in tasks for at in np.einsum("pt,oti->poi", factors, task))
    return np.concatenate(
        [packing.pack(at[:, None].astype(np.float32), format, gated=False) for at in at_points]
    )
