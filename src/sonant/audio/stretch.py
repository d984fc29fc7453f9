"""Changes the speed of speech and keeps its pitch, with FFmpeg's `atempo` filter."""

import numpy as np

from sonant.arrays import Floats
from sonant.errors import InputError

MIN_SPEED, MAX_SPEED = 0.25, 4.0


class Stretcher:
    """Turns n samples into `round(n / speed)`. The result does not depend on the chunking."""

    def __init__(self, speed: float, rate: int) -> None:
        if not MIN_SPEED <= speed <= MAX_SPEED:
            raise InputError(f"speed must be from {MIN_SPEED:g} to {MAX_SPEED:g}, not {speed}")
        self._speed = speed
        # The filter's output depends on the sizes of its inputs, so it gets blocks of one size.
        # A block is half of the filter's window, since smaller ones make it click at the start.
        self._block = (1 << (rate // 24).bit_length()) // 2
        self._input = self._output = np.zeros(0, np.float32)
        self._received = self._produced = 0
        if speed != 1:
            from sonant.audio import ffmpeg

            self._filter = ffmpeg.Tempo(speed, rate)

    def process(self, chunk: Floats) -> Floats:
        if self._speed == 1:
            return chunk
        self._received += len(chunk)
        self._feed(chunk)
        return self._release()

    def finish(self) -> Floats:
        # Silence pushes out what the filter still holds.
        while len(self._output) < self._owed():
            self._feed(np.zeros(self._block, np.float32))
        return self._release()

    def _feed(self, chunk: Floats) -> None:
        audio = np.concatenate([self._input, chunk], dtype=np.float32)
        whole = len(audio) - len(audio) % self._block
        blocks = audio[:whole].reshape(-1, self._block)
        stretched = [part for block in blocks for part in self._filter.process(block)]
        self._input = audio[whole:].copy()
        self._output = np.concatenate([self._output, *stretched])

    def _owed(self) -> int:
        return round(self._received / self._speed) - self._produced

    def _release(self) -> Floats:
        owed = self._owed()
        ready, self._output = self._output[:owed], self._output[owed:].copy()
        self._produced += len(ready)
        return ready
