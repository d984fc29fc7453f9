"""Shapes the ends of a piece so that pieces join well. The result never depends on chunking."""

from functools import cache

import numpy as np

from sonant.arrays import Floats, end_to_end
from sonant.engine.core.guards import FAINTEST_POWER, SOUND_POWER, block_samples, sound_threshold
from sonant.engine.frontend.mailbox import Chunk

NOTHING = np.zeros(0, np.float32)

# Kept before the first sound, since f, h and th start below any threshold.
_LEAD_IN_S = 0.06
_FADE_S = 0.005
# Audio that never gets loud is still speech if this many blocks stand 15 dB above its background.
_FAINT_BLOCKS, _ABOVE_BACKGROUND = 8, 10 ** (15 / 10)


@cache
def _ramp(samples: int) -> Floats:
    return np.linspace(0, 1, samples, dtype=np.float32)


class RawShaper:
    """Upstream's own edges. Audio that lags behind its frames is realigned."""

    quiet = trimmed = 0

    def __init__(self, fade_in: int) -> None:
        self._fade_in, self._tail = fade_in, NOTHING
        self.sound = (0, 0)  # where speech starts and ends in the output, in samples

    def add(self, chunk: Chunk) -> Floats:
        audio, opening = end_to_end([chunk.pcm]), not self.sound[1]
        self.sound = (0, self.sound[1] + len(audio))
        self._tail = end_to_end([chunk.tail])
        if opening:
            audio[: self._fade_in] *= _ramp(self._fade_in)
        return audio[len(self._tail) :] if opening else audio

    def finish(self, peak_power: float) -> Floats:
        return self._tail


class Shaper:
    """Trims leading silence and fades both ends. `sound` and `quiet`, the samples after the last
    sound, are known once it has finished."""

    def __init__(self, rate: int, frame_samples: int) -> None:
        self._block = block_samples(frame_samples)
        self._blocks_in_frame = frame_samples // self._block
        self._lead_in, self._fade = int(_LEAD_IN_S * rate), int(_FADE_S * rate)
        self._held = bytearray()  # all before the first sound, and then the samples to fade
        self._power = bytearray()
        self._searched = 0  # blocks
        self.trimmed: int | None = None
        self.sound, self.quiet = (0, 0), 0

    def add(self, chunk: Chunk) -> Floats:
        self._power += chunk.power
        self._held += chunk.pcm
        if self.trimmed is None:
            if (onset := self._find_onset()) is None:
                return NOTHING
            self.trimmed = max(onset * self._block - self._lead_in, 0)
            self.sound = (onset * self._block - self.trimmed,) * 2
            del self._held[: 4 * self.trimmed]
            np.frombuffer(self._held, np.float32, self._fade)[:] *= _ramp(self._fade)
        audio, self._held = self._held, self._held[-4 * self._fade :]
        return np.frombuffer(audio, np.float32, len(audio) // 4 - self._fade)

    def finish(self, peak_power: float) -> Floats:
        if self.trimmed is None:
            self.trimmed = 0
            return NOTHING
        power, threshold = memoryview(self._power).cast("f"), float(sound_threshold(peak_power))
        blocks = end = len(power)
        while end and power[end - 1] <= threshold:
            end -= 1
        self.sound = self.sound[0], end * self._block - self.trimmed
        self.quiet = (blocks - end) * self._block
        return np.frombuffer(self._held, np.float32) * _ramp(self._fade)[::-1]

    def _find_onset(self) -> int | None:
        """The first block of speech. It is judged a frame at a time, whatever the chunks were."""
        power = np.frombuffer(self._power, np.float32)
        loud = (power > SOUND_POWER).tobytes().find(1)
        while self._searched < len(power):
            self._searched += self._blocks_in_frame
            heard = 0 <= loud < self._searched
            before = power[: loud if heard else self._searched]
            if len(before) > _FAINT_BLOCKS:
                background = np.sort(before)[len(before) // 8]
                faint = before > max(background * _ABOVE_BACKGROUND, FAINTEST_POWER)
                if faint.sum() >= _FAINT_BLOCKS:
                    return int(faint.argmax())
            if heard:
                return loud
        return None
