import numpy as np


def median_pitch(audio, rate=24000):
    """In Hz, over the voiced stretches, by autocorrelation."""
    size, shortest, longest = rate // 20, rate // 350, rate // 70
    windows = np.lib.stride_tricks.sliding_window_view(audio, size)[:: size // 4]
    windows = windows[windows.std(1) > 0.5 * audio.std()]
    correlation = np.fft.irfft(np.abs(np.fft.rfft(windows, 2 * size)) ** 2)
    peaks = correlation[:, shortest:longest]
    voiced = peaks.max(1) > 0.4 * correlation[:, 0]
    return rate / np.median(shortest + peaks.argmax(1)[voiced])
