"""Random draws, made on the host so that every back end gets the same ones.

Row i depends only on the seed and i. RandomState's streams are frozen across NumPy releases.
"""

import math
from statistics import NormalDist

import numpy as np

from sonant.arrays import Array, Floats

# The largest float32 below 1, since rounding a draw could otherwise reach 1.
_ALMOST_ONE = 1 - 2**-24


def uniform(seed: int, frames: int, count: int) -> Floats:
    return np.minimum(_stream(seed).random_sample((frames, count)), _ALMOST_ONE).astype(np.float32)


def normal(seed: int, frames: int, count: int, deviation: float, bound: float | None) -> Floats:
    """With a `bound`, the distribution is truncated there, not clipped."""
    if deviation == 0:
        return np.zeros((frames, count), np.float32)
    if bound is None:
        return (_stream(seed).standard_normal((frames, count)) * deviation).astype(np.float32)
    mass = min(math.erf(bound / deviation / math.sqrt(2)), _ALMOST_ONE)
    quantiles = 0.5 + (_stream(seed).random_sample(frames * count) - 0.5) * mass
    values = map(NormalDist(0, deviation).inv_cdf, quantiles.tolist())
    return np.fromiter(values, np.float32).reshape(frames, count)


def permutations(seed: int, frames: int, count: int) -> Array:
    stream = _stream(seed)
    return np.array([stream.permutation(count) for _ in range(frames)])


def _stream(seed: int) -> np.random.RandomState:
    return np.random.RandomState(np.random.PCG64(seed))
