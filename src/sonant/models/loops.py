"""Notices a model that has stopped making progress."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from sonant.arrays import Array

# Continuous frames count as equal when their distance is below this share of their length.
_NEAR = 0.1


@dataclass(frozen=True)
class LoopRule:
    stall: int = 32  # equal frames in a row
    window: int = 64
    longest_period: int = 16
    agreement: float = 0.7  # the share of the window that repeats at one period

    def find(self, frames: Sequence[Array]) -> Literal["stall", "period"] | None:
        """Looks at the latest frames. Frames of codes are compared by their first code."""
        if not self._might_loop(frames):
            return None
        equal = _equal_pairs(np.array(frames[-max(self.window, self.stall) :]))
        if equal[-1, -self.stall :].all():
            return "stall"
        if len(equal) < self.window:
            return None
        pairs, starts, counts = _lagged_pairs(len(equal), self.window, self.longest_period)
        matches = np.add.reduceat(equal.ravel()[pairs], starts, dtype=np.int32)
        return "period" if (matches >= self.agreement * counts).any() else None

    def _might_loop(self, frames: Sequence[Array]) -> bool:
        """A quick test, which every loop passes."""
        if len(frames) < self.stall:
            return False
        if len(frames) >= self.window:
            return True
        return bool(_equal_pairs(np.array([frames[-1], frames[-self.stall]]))[0, 1])


def _equal_pairs(frames: Array) -> Array:
    if frames.dtype.kind == "i":
        return np.asarray(frames[:, :1] == frames[:, 0])
    products = frames @ frames.T
    energies = products.diagonal()[:, None] + products.diagonal()
    return np.asarray(energies - 2 * products <= _NEAR**2 / 2 * energies)


@cache
def _lagged_pairs(size: int, window: int, longest: int) -> tuple[Array, Array, Array]:
    """Flat indices of the pairs at each lag from 2 up, where each lag starts, and its count."""
    lags = range(2, min(longest, window - 1) + 1)
    groups = [np.arange(size - window, size - lag) * (size + 1) + lag for lag in lags]
    counts = np.array([len(group) for group in groups])
    return np.concatenate(groups), counts.cumsum() - counts, counts
