"""Notices a model that has stopped making progress."""

import math
from dataclasses import dataclass

import numpy as np

from sonant.arrays import Array

# Continuous frames count as equal when their distance is below this share of their length.
_NEAR = 0.1
# |a - b|^2 <= NEAR^2 (|a|^2 + |b|^2) / 2 is the same as a.b >= SHARE (|a|^2 + |b|^2).
_SHARE = (1 - _NEAR**2 / 2) / 2
# The `margin` that sets real Mimi codes' pauses apart from loops.
PAUSE_MARGIN = 0.1


@dataclass(frozen=True)
class LoopRule:
    stall: int = 32  # equal frames in a row
    window: int = 64
    longest_period: int = 16
    agreement: float = 0.7  # the share of the window that repeats at one period
    # A pause holds one code, and so repeats at every period. With a margin, that share must also
    # exceed the share of equal neighbours by this much.
    margin: float | None = None

    @property
    def span(self) -> int:
        return max(self.window, self.stall)

    @property
    def fewest_matches(self) -> float:
        """The equal pairs of frames that a loop of any period has."""
        return self.agreement * (self.window - min(self.longest_period, self.window - 1))

    @property
    def screening_span(self) -> int:
        """Any stall or loop has two pairs of equal frames among this many of the latest, so a
        sequence with fewer there need not be searched."""
        mismatches = math.floor((1 - self.agreement) * (self.window - self.longest_period))
        return self.longest_period + mismatches + 2

    def find(self, frames: Array, counts: Array) -> tuple[Array, Array]:
        """Which sequences have stalled, and which repeat at some period.

        `frames` is [batch, span, channels], the latest last, and `counts` says how many frames each
        sequence has made. Frames of codes are compared by their first code.
        """
        stalled = equal_frames(frames[:, -1:], frames[:, -self.stall :]).all(1)
        periodic = np.zeros(len(frames), bool)
        rows = np.flatnonzero(counts >= self.window)
        equal = _equal_pairs(frames[rows, -self.window :])
        likely = equal.sum((1, 2)) - self.window >= 2 * self.fewest_matches
        rows, equal = rows[likely], equal[likely]
        needed = np.full(len(rows), self.agreement)
        if self.margin is not None:
            needed = np.maximum(needed, equal.diagonal(1, 1, 2).mean(1) + self.margin)
        for lag in range(2, min(self.longest_period, self.window - 1) + 1) if len(rows) else ():
            periodic[rows] |= equal.diagonal(lag, 1, 2).mean(1) >= needed
        return stalled & (counts >= self.stall), periodic


def equal_frames(a: Array, b: Array) -> Array:
    """Compares along the last axis."""
    if a.dtype.kind == "i":
        return np.asarray(a[..., 0] == b[..., 0])
    return np.asarray(np.vecdot(a, b) >= _SHARE * (np.vecdot(a, a) + np.vecdot(b, b)))


def has_two_equal_pairs(frames: Array) -> Array:
    """For each sequence of [batch, frames, channels]."""
    # Every frame equals itself, and a pair counts once from each side.
    return np.asarray(_equal_pairs(frames).sum((1, 2), np.int16) > frames.shape[1] + 2)


def _equal_pairs(frames: Array) -> Array:
    """`equal_frames` for every pair within each sequence, by one matmul."""
    if frames.dtype.kind == "i":
        return equal_frames(frames[:, :, None], frames[:, None])
    products = frames @ np.ascontiguousarray(frames.swapaxes(1, 2))
    shares = _SHARE * products.diagonal(0, 1, 2)
    products -= shares[:, None]
    return np.asarray(products >= shares[:, :, None])
