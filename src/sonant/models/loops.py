"""Notices a model that has stopped making progress."""

from dataclasses import dataclass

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

    @property
    def span(self) -> int:
        return max(self.window, self.stall)

    @property
    def fewest_matches(self) -> float:
        """The equal pairs of frames that a loop of any period has."""
        return self.agreement * (self.window - min(self.longest_period, self.window - 1))

    def find(self, frames: Array, counts: Array) -> tuple[Array, Array]:
        """Which sequences have stalled, and which repeat at some period.

        `frames` is [batch, span, channels], the latest last, and `counts` says how many frames each
        sequence has made. Frames of codes are compared by their first code.
        """
        stalled = _equal(frames[:, -1:], frames[:, -self.stall :]).all((1, 2))
        periodic = np.zeros(len(frames), bool)
        rows = np.flatnonzero(counts >= self.window)
        recent = frames[rows, -self.window :]
        equal = _equal(recent, recent)
        for row, pairs in zip(rows.tolist(), equal, strict=True):
            if np.count_nonzero(pairs) - self.window >= 2 * self.fewest_matches:
                lags = range(2, min(self.longest_period, self.window - 1) + 1)
                periodic[row] = any(pairs.diagonal(lag).mean() >= self.agreement for lag in lags)
        return stalled & (counts >= self.stall), periodic


def _equal(a: Array, b: Array) -> Array:
    """[batch, a's frames, b's frames]"""
    if a.dtype.kind == "i":
        return np.asarray(a[:, :, :1] == b[:, None, :, 0])
    # |a - b|^2 <= NEAR^2 (|a|^2 + |b|^2) / 2, rearranged so that one matmul does the work.
    share = np.float32((1 - _NEAR**2 / 2) / 2)
    products = a @ np.ascontiguousarray(b.swapaxes(1, 2))
    products -= share * np.einsum("btc,btc->bt", b, b)[:, None]
    return np.asarray(products >= share * np.einsum("btc,btc->bt", a, a)[:, :, None])
