"""Conversions between float samples and the ways that files and telephones store them."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np

from sonant.arrays import Array, Floats
from sonant.errors import InputError

MIN_RATE = 4_000
MAX_RATE = 384_000

# No model hears more than half of this, and a recording's memory grows with its rate.
HIGHEST_KEPT_RATE = 48_000

# Channels cancel if their sum is 20 dB below their difference, over the first minutes.
_CANCELLED = 0.01
_JUDGED_FRAMES = 1 << 23

Mix = Callable[[Array], Floats]
Law = Literal["mulaw", "alaw"]


def check_rate(rate: object) -> int:
    """`rate` as an int, if it is a sample rate that sonant handles."""
    if isinstance(rate, int | float | np.integer | np.floating):
        value = float(rate) if isinstance(rate, np.generic) else rate
        if MIN_RATE <= value <= MAX_RATE and value == int(value):
            return int(value)
    raise InputError(
        f"the sample rate must be a whole number from {MIN_RATE} to {MAX_RATE} Hz, not {rate!r}"
    )


def kept_rate(rate: int, highest: int) -> int:
    """The rate at which a file is held in memory. 88.2 kHz and its multiples become 44.1 kHz."""
    if rate <= highest:
        return rate
    factor = -(-rate // highest)
    return highest if rate % factor else rate // factor


def to_mono(frames: Array) -> Floats:
    """Averages `[n, channels]` samples of any real type, with integers scaled to -1..1."""
    # Callers report values that are not finite.
    with np.errstate(all="ignore"):
        mono: Floats = np.einsum("ij->i", frames.astype(np.float32)) / np.float32(frames.shape[1])
    if frames.dtype.kind != "f":
        mono /= 2.0 ** (8 * frames.itemsize - 1)
    if frames.dtype.kind == "u":
        mono -= 1
    return mono


class Downmix:
    """`to_mono` for the blocks of one recording, which notices stereo channels that cancel.

    A balanced microphone on a stereo input records that way.
    """

    def __init__(self, *, invert_right: bool = False) -> None:
        self._invert_right, self._unjudged = invert_right, _JUDGED_FRAMES
        self._mid = self._side = 0.0

    def __call__(self, frames: Array) -> Floats:
        mid = to_mono(frames)
        if frames.shape[1] != 2 or not len(frames) or self._unjudged <= 0:
            return mid
        with np.errstate(all="ignore"):
            side: Floats = to_mono(frames[:, :1]) - mid
            if self._invert_right:
                return side
            self._mid += len(frames) * float(mid.var())
            self._side += len(frames) * float(side.var())
        self._unjudged -= len(frames)
        return mid

    @property
    def cancels(self) -> bool:
        return self._mid < _CANCELLED * self._side


def to_int16(audio: Floats) -> Array:
    scaled: Array = np.rint(np.clip(audio, -1, 32767 / 32768) * 32768)
    return scaled.astype("<i2")


def compress(audio: Floats, law: Law) -> Array:
    """G.711 codes, one byte a sample."""
    return _codes(law).take(to_int16(audio).view("<u2"))


def expand(codes: Array, law: Law) -> Array:
    """The 16-bit samples that G.711 codes stand for."""
    return _levels(law).take(codes)


@cache
def _levels(law: Law) -> Array:
    codes = np.arange(256)
    bits = codes ^ (0xFF if law == "mulaw" else 0x55)
    exponent, mantissa = (bits >> 4) & 7, bits & 15
    if law == "mulaw":
        size = ((8 * mantissa + 132) << exponent) - 132
    else:
        size = np.where(exponent, (8 * mantissa + 132) << exponent, 16 * mantissa + 8)
    levels: Array = np.where(codes & 0x80, size, -size)
    return levels.astype(np.int16)


@cache
def _codes(law: Law) -> Array:
    """The nearest code to each 16-bit sample, indexed by the sample's bits."""
    order = np.argsort(_levels(law), kind="stable")
    levels = _levels(law)[order].astype(np.float64)
    samples = np.arange(1 << 16, dtype=np.uint16).view(np.int16)
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, samples, side="right")
    return order[nearest].astype(np.uint8)
