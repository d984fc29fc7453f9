"""Seeded noises with a deviation of 1."""

import numpy as np

NOISES = ("white", "pink", "brown", "hum", "typing")


def noise(kind, seconds, rate, seed=0):
    count, random = round(seconds * rate), np.random.default_rng(seed)
    audio, times = random.standard_normal(count), np.arange(count) / rate
    if kind in ("pink", "brown", "gusts"):
        slope = np.maximum(np.fft.rfftfreq(count, 1 / rate), 40) ** (1 if kind == "brown" else 0.5)
        audio = np.fft.irfft(np.fft.rfft(audio) / slope, count)
    if kind == "hum":
        audio = 0.1 * audio + sum(np.sin(200 * np.pi * k * times) / k for k in range(1, 12))
    if kind == "gusts":  # A new level every half second.
        audio *= (random.random(int(2 * seconds) + 1) ** 3)[(2 * times).astype(int)]
    if kind == "typing":
        click = np.exp(-times[: rate // 20] / 0.0075)
        audio *= np.convolve(random.random(count) < 6 / rate, click)[:count] + 0.01
    return (audio / audio.std()).astype(np.float32)
