"""Spectrograms and mel filterbanks, as upstream computes them."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sonant.arrays import Array, Floats

# Slaney's scale is linear up to a knee, and logarithmic above it.
_KNEE_HZ = 1000
_KNEE_MEL = 15
_LOG_STEP = np.log(6.4) / 27


def hann(size: int, *, periodic: bool = True) -> Array:
    return np.hanning(size + periodic)[:size]


def hamming(size: int) -> Array:
    """Periodic."""
    return np.hamming(size + 1)[:size]


def power_spectrogram(audio: Floats, window: Array, hop: int, fft: int | None = None) -> Floats:
    """[frames, fft / 2 + 1]. The caller pads the audio; a short window is centred in the FFT."""
    fft = fft or len(window)
    spare = fft - len(window)
    window = np.pad(window, (spare // 2, spare - spare // 2))
    spectrum = np.fft.rfft(sliding_window_view(audio, fft)[::hop] * window)
    return np.asarray(spectrum.real**2 + spectrum.imag**2, np.float32)


def filtered(spectrogram: Floats, filters: Floats) -> Floats:
    """[frames, bands]"""
    # Not `@`: that would wake BLAS threads, which then spin beside the engine's own.
    return np.asarray(np.vecdot(spectrogram[:, None], filters))


@cache
def slaney_filters(rate: int, fft: int, bands: int) -> Floats:
    """[bands, bins] up to half the rate, on Slaney's scale and each of unit area."""
    mels = np.linspace(0, _KNEE_MEL + np.log(rate / 2 / _KNEE_HZ) / _LOG_STEP, bands + 2)
    above_knee = _KNEE_HZ * np.exp(_LOG_STEP * (mels - _KNEE_MEL))
    edges = np.where(mels < _KNEE_MEL, mels * _KNEE_HZ / _KNEE_MEL, above_knee)[:, None]
    low, centre, high, bins = edges[:-2], edges[1:-1], edges[2:], np.fft.rfftfreq(fft, 1 / rate)
    triangles = np.minimum((bins - low) / (centre - low), (high - bins) / (high - centre))
    return np.asarray(np.maximum(triangles, 0) * 2 / (high - low), np.float32)


def symmetric_filters(rate: int, fft: int, bands: int) -> Floats:
    """SpeechBrain's [bands, bins]: on the HTK scale, of unit height, with equal sides."""
    edges = 700 * (np.geomspace(1, 1 + rate / 2 / 700, bands + 2)[:, None] - 1)
    low, centre, bins = edges[:-2], edges[1:-1], np.fft.rfftfreq(fft, 1 / rate)
    return np.asarray(np.maximum(1 - abs(bins - centre) / (centre - low), 0), np.float32)
