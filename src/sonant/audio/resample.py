"""Polyphase resampling that equals `scipy.signal.resample_poly`, which upstream uses."""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sonant.arrays import Floats

_ZERO_CROSSINGS = 10
_KAISER_BETA = 5.0
_FEW_PHASES = 4
_BLOCK = 1 << 16  # Values in each temporary array: few enough to stay in the processor's cache.


def resample(audio: Floats, rate: int, target: int) -> Floats:
    resampler = Resampler(rate, target)
    return np.concatenate([resampler.process(audio), resampler.finish()])


class Resampler:
    """Resamples a stream. The result does not depend on how it is chunked."""

    def __init__(self, rate: int, target: int) -> None:
        common = math.gcd(rate, target)
        self._up, self._down = target // common, rate // common
        self._reach = _ZERO_CROSSINGS * max(self._up, self._down)
        self._phases = _filter_phases(self._up, self._down)
        self._taps = self._phases.shape[1]
        self._held = np.zeros(self._taps - 1, np.float32)
        self._received = 0
        self._produced = 0

    def process(self, chunk: Floats) -> Floats:
        if self._up == self._down:
            return np.asarray(chunk, np.float32)
        self._append(chunk)
        return self._produce(until=self._outputs_before(self._received * self._up - self._reach))

    def finish(self) -> Floats:
        total = self._outputs_before(self._received * self._up)
        self._append(np.zeros(self._taps, np.float32))
        return self._produce(until=total)

    def _outputs_before(self, upsampled_position: int) -> int:
        return -(-upsampled_position // self._down)

    def _append(self, chunk: Floats) -> None:
        self._held = np.concatenate([self._held, chunk], dtype=np.float32)
        self._received += len(chunk)

    def _produce(self, until: int) -> Floats:
        output = np.empty(max(0, until - self._produced), np.float32)
        if not output.size:
            return output
        windows = sliding_window_view(self._held, self._taps)
        # Counted from the end, where the last window ends on the last sample received.
        first = self._produced * self._down + self._reach - self._received * self._up
        # With a stride of one sample, einsum may sum in another order and change the bits.
        if self._up <= _FEW_PHASES and self._down > 1:
            self._by_phase(windows, first, output)
        else:
            self._by_block(windows, first, output)
        self._produced = until
        self._held = self._held[-self._taps :].copy()
        return output

    def _by_phase(self, windows: Floats, first: int, output: Floats) -> None:
        """The outputs of one phase read evenly spaced windows, which need not be copied."""
        for index in range(min(self._up, output.size)):
            newest, phase = divmod(first + index * self._down, self._up)
            own = output[index :: self._up]
            inputs = windows[newest :: self._down][: own.size]
            np.einsum("ij,j->i", inputs, self._phases[phase], out=own)

    def _by_block(self, windows: Floats, first: int, output: Floats) -> None:
        step = max(1, _BLOCK // self._taps)
        for start in range(0, output.size, step):
            block = output[start : start + step]
            positions = first + (start + np.arange(block.size)) * self._down
            newest, phase = np.divmod(positions, self._up)
            np.einsum("ij,ij->i", windows[newest], self._phases.take(phase, axis=0), out=block)


@lru_cache(maxsize=4)
def _filter_phases(up: int, down: int) -> Floats:
    """A windowed sinc as `[up, taps]`, each row ordered from the oldest input to the newest."""
    period = max(up, down)
    reach = _ZERO_CROSSINGS * period
    length = 2 * reach + 1
    weights = np.zeros(length + -length % up, np.float32)
    for start in range(0, length, _BLOCK):
        offsets = np.arange(start, min(start + _BLOCK, length)) - reach
        window = np.i0(_KAISER_BETA * np.sqrt(1 - (offsets / reach) ** 2))
        weights[start : start + offsets.size] = np.sinc(offsets / period) * window
    weights *= up / weights.sum(dtype=np.float64)
    return np.ascontiguousarray(weights.reshape(-1, up)[::-1].T)
