"""Changes the speed of speech and keeps its pitch, by waveform-similarity overlap-add (WSOLA)."""

import numpy as np

from sonant.arrays import Floats
from sonant.errors import InputError

MIN_SPEED, MAX_SPEED = 0.25, 4.0
_HOP_SECONDS = 0.015
# Either way, so that the search spans one period of a voice as low as 63 Hz.
_SEARCH_SECONDS = 0.008


class Stretcher:
    """Turns n samples into `round(n / speed)`. The result does not depend on the chunking.

    Each hop of output fades from where the last hop left off in the input to the stretch, near
    where `speed` says it should be, that looks most like it.
    """

    def __init__(self, speed: float, rate: int) -> None:
        if not MIN_SPEED <= speed <= MAX_SPEED:
            raise InputError(f"speed must be from {MIN_SPEED:g} to {MAX_SPEED:g}, not {speed}")
        self._speed = speed
        self._hop = round(_HOP_SECONDS * rate)
        self._search = round(_SEARCH_SECONDS * rate)
        self._fade = np.sin(np.linspace(0, np.pi / 2, self._hop, dtype=np.float32)) ** 2
        self._held = np.zeros(0, np.float32)
        self._held_from = 0
        self._left_off = 0
        self._produced = 0

    def process(self, chunk: Floats) -> Floats:
        if self._speed == 1:
            return chunk
        self._held = np.concatenate([self._held, chunk], dtype=np.float32)
        received = self._held_from + self._held.size
        hops = [self._held[:0]]
        while self._needed() <= received and self._produced + self._hop <= received / self._speed:
            hops.append(self._next_hop())
        keep_from = min(self._left_off, self._candidates().start, received)
        self._held, self._held_from = self._held[keep_from - self._held_from :].copy(), keep_from
        return np.concatenate(hops)

    def finish(self) -> Floats:
        total = round((self._held_from + self._held.size) / self._speed)
        missing = total - self._produced
        hops = [self._held[:0]]
        while self._produced < total:
            padding = self._needed() - self._held_from - self._held.size
            self._held = np.pad(self._held, (0, max(0, padding)))
            hops.append(self._next_hop())
        return np.concatenate(hops)[:missing]

    def _candidates(self) -> range:
        ideal = round(self._produced * self._speed)
        return range(max(0, ideal - self._search), ideal + self._search + 1)

    def _needed(self) -> int:
        return max(self._left_off, self._candidates()[-1]) + self._hop

    def _next_hop(self) -> Floats:
        candidates = self._candidates()
        leaving = self._read(self._left_off, self._hop)
        # Where simply carrying on is allowed, nothing can match better.
        start = self._left_off
        if start not in candidates:
            region = self._read(candidates.start, len(candidates) + self._hop - 1)
            start = candidates[_best_match(region, leaving)]
        self._left_off = start + self._hop
        self._produced += self._hop
        faded: Floats = leaving + (self._read(start, self._hop) - leaving) * self._fade
        return faded

    def _read(self, start: int, count: int) -> Floats:
        return self._held[start - self._held_from :][:count]


def _best_match(region: Floats, pattern: Floats) -> int:
    """The offset in `region` with the highest normalised correlation."""
    # A copy in float64: rounding must not depend on where a chunk happened to lie in memory.
    wide = region.astype(np.float64)
    totals = np.concatenate([[0], np.cumsum(wide * wide)])
    energies = totals[pattern.size :] - totals[: -pattern.size]
    scores = np.correlate(wide, pattern.astype(np.float64)) / np.sqrt(energies + 1e-12)
    # In digital silence every offset ties, and the middle one is on time.
    return int(scores.argmax()) if scores.any() else scores.size // 2
