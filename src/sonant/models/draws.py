"""Random draws, made on the host so that every back end gets the same ones.

Row i depends only on the seed and i. RandomState's streams are frozen across NumPy releases. The
functions that end in `_blocks` give the rows `frames` at a time, without end.
"""

import math
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

from sonant.arrays import Array, Floats

# The largest float32 below 1, since rounding a draw could otherwise reach 1.
_ALMOST_ONE = 1 - 2**-24


def uniform_blocks(seed: int, count: int, frames: int) -> Iterator[Floats]:
    stream = _stream(seed)
    while True:
        yield np.minimum(stream.random_sample((frames, count)), _ALMOST_ONE).astype(np.float32)


def uniform(seed: int, frames: int, count: int) -> Floats:
    return next(uniform_blocks(seed, count, frames))


def normal_blocks(
    seed: int, count: int, deviation: float, bound: float | None, frames: int
) -> Iterator[Floats]:
    """With a `bound`, the distribution is truncated there, not clipped."""
    stream, shape = _stream(seed), (frames, count)
    while bound is None or deviation == 0:
        yield stream.normal(0, deviation, shape).astype(np.float32)
    mass = min(math.erf(bound / deviation / math.sqrt(2)), _ALMOST_ONE)
    while True:
        quantiles = 0.5 + (stream.random_sample(frames * count) - 0.5) * mass
        values = map(NormalDist(0, deviation).inv_cdf, quantiles.tolist())
        yield np.fromiter(values, np.float32).reshape(shape)


def permutations(seed: int, frames: int, count: int) -> Array:
    stream = _stream(seed)
    return np.array([stream.permutation(count) for _ in range(frames)])


def _stream(seed: int) -> np.random.RandomState:
    return np.random.RandomState(np.random.PCG64(seed))
