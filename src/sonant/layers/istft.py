"""The inverse short-time Fourier transform, streamed so that it equals the one-shot transform.

Half of a window's overhang is trimmed from each end, so audio runs that far behind its spectra.
"""

from dataclasses import dataclass

import numpy as np

from sonant.arrays import Array, Floats
from sonant.backends.graph import Graph
from sonant.backends.ops import Value
from sonant.weights.checkpoint import Matrix


@dataclass(frozen=True)
class Istft:
    name: str
    window: Floats  # a whole number of hops
    hop: int

    @property
    def bins(self) -> int:
        return len(self.window) // 2 + 1

    @property
    def lag(self) -> int:
        return (len(self.window) - self.hop) // 2

    def __call__(self, g: Graph, polar: Value) -> dict[str, Value]:
        """From log-magnitudes and then phases. `audio` starts with `lag` zeros, and `tail` holds
        the samples that would end it if no more spectra came. A step must span a window."""
        magnitudes = g.activate(g.columns(polar, 0, self.bins), "exp")
        phases = g.columns(polar, self.bins, self.bins)
        real, imaginary = (g.multiply(g.activate(phases, f), magnitudes) for f in ("cos", "sin"))
        size = len(self.window)
        basis = Matrix(f"{self.name} basis", size, 2 * self.bins, self._basis, "exact")
        now, *later = self._overlap_add(g, g.linear(g.concat(real, imaginary), basis))
        tail = g.pool(later[0], "last")
        for sums in later[1 : -(-self.lag // self.hop)]:
            tail = g.concat(tail, g.pool(sums, "last"))
        first, steady, last = self._gains(polar.rows)
        audio = g.reshape(now, polar.rows * self.hop)
        return {
            "audio": g.reshape(self._level(g, audio, first, steady), 1),
            "tail": g.multiply(g.columns(tail, 0, self.lag), g.constant(last)),
        }

    def _basis(self) -> Floats:
        unit = np.eye(self.bins)
        waves = np.fft.irfft(np.concatenate([unit, 1j * unit]), len(self.window))
        return np.asarray((waves * self.window).T, np.float32)

    def _overlap_add(self, g: Graph, windows: Value) -> list[Value]:
        """For each row, what is known so far of its own hop and of the hops after it."""
        delay = np.zeros((1, 2, self.hop), np.float32)
        delay[0, 0] = 1
        sums: list[Value] = []
        for first in reversed(range(0, windows.channels, self.hop)):
            part = g.columns(windows, first, self.hop)
            sums.insert(0, g.add(part, g.depthwise(sums[0], delay)) if sums else part)
        return sums

    def _gains(self, rows: int) -> tuple[Floats, Floats, Floats]:
        """What undoes the windows in the first step, in any later one, and in the tail."""
        step, size = rows * self.hop, len(self.window)
        envelope = np.zeros(2 * step + size)
        for start in range(0, 2 * step, self.hop):
            envelope[start : start + size] += np.square(self.window, dtype=np.float64)
        gains = np.pad(1 / envelope[self.lag : 2 * step + self.lag], (self.lag, 0))
        first, steady, last = np.split(gains.astype(np.float32), [step, 2 * step])
        return first, steady, last

    def _level(self, g: Graph, audio: Value, first: Floats, steady: Floats) -> Value:
        """A convolution over a channel of ones tells the first step, which has none before it."""
        gains: Array = np.stack([steady - first, first], 1)
        one = Matrix("one", 1, 1, lambda: np.zeros(1, np.float32), "exact", 1, np.ones(1, "f"))
        levels = Matrix(f"{self.name} gains", audio.channels, 1, lambda: gains, "exact", taps=2)
        return g.linear(g.linear(g.columns(audio, 0, 1), one), levels, gate=audio)
