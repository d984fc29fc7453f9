"""Measures and sets loudness as ITU-R BS.1770 defines it."""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sonant.arrays import Array, Floats

# The standard's two filters at 48 kHz: a shelf for the head, and a high pass.
_K_WEIGHTING = (
    (
        (1.53512485958697, -2.69169618940638, 1.19839281085285),
        (1.0, -1.69065929318241, 0.73248077421585),
    ),
    ((1.0, -2.0, 1.0), (1.0, -1.99004745483398, 0.99007225036621)),
)
_FILTER_RATE = 48_000
_OFFSET_DB = -0.691
_SILENT_LUFS = -70
_HOP_S, _HOPS_IN_BLOCK = 0.1, 4

_MOST_GAIN_DB = 24  # More would only turn a breath into a roar.
_CEILING = 10 ** (-2 / 20)
_LIMITER_STEP_S, _LIMITER_REACH = 0.005, 4


def loudness(audio: Floats, rate: int) -> float:
    """Gated loudness in LUFS, or -inf for silence."""
    hop = round(_HOP_S * rate)
    hops = max(math.ceil(len(audio) / hop), _HOPS_IN_BLOCK)
    size = 1 << ((hops + 1) * hop).bit_length()
    weighted = np.fft.irfft(np.fft.rfft(audio, size) * _response(size, rate))[: hops * hop]
    powers = np.square(weighted, dtype=np.float64).reshape(hops, hop).mean(1)
    blocks = sliding_window_view(powers, _HOPS_IN_BLOCK).mean(1)
    blocks = blocks[blocks > 10 ** ((_SILENT_LUFS - _OFFSET_DB) / 10)]
    if not blocks.size:
        return -math.inf
    return _OFFSET_DB + 10 * math.log10(blocks[blocks > blocks.mean() / 10].mean())


def level(audio: Floats, rate: int, lufs: float) -> Floats:
    """The audio at this loudness, with its peaks held 2 dB under full scale."""
    measured = loudness(audio, rate)
    if measured == -math.inf:
        return audio
    gain = 10 ** (min(lufs - measured, _MOST_GAIN_DB) / 20)
    return limit(audio * np.float32(gain), rate, _CEILING)


@lru_cache(maxsize=8)
def _response(size: int, rate: int) -> Array:
    hertz = np.minimum(np.fft.rfftfreq(size, 1 / rate), _FILTER_RATE / 2)
    z = np.exp(2j * np.pi * hertz / _FILTER_RATE)
    gains = [np.abs(np.polyval(zeros, z) / np.polyval(poles, z)) for zeros, poles in _K_WEIGHTING]
    return np.asarray(np.prod(gains, axis=0), np.float32)


def limit(audio: Floats, rate: int, ceiling: float, levels: Floats | None = None) -> Floats:
    """Turns the gain down smoothly around each peak, where clipping would crackle.

    `levels` stands in for the samples' sizes, to count peaks that lie between samples.
    """
    step, reach = round(_LIMITER_STEP_S * rate), _LIMITER_REACH
    peaks = np.maximum.reduceat(
        np.abs(audio) if levels is None else levels, np.arange(0, len(audio), step)
    )
    if peaks.max() <= ceiling:
        return audio
    allowed = np.pad(ceiling / np.maximum(peaks, ceiling), 2 * reach + 1, "edge")
    # Held for longer than it is smoothed, so that no step's gain exceeds what its peak allows.
    held = sliding_window_view(allowed, 2 * reach + 3).min(1)
    gains = sliding_window_view(held, 2 * reach + 1).mean(1)
    centres = (np.arange(len(gains)) + 0.5) * step
    return np.asarray(audio * np.interp(np.arange(len(audio)), centres, gains), np.float32)
