"""Shapes the ends of a piece so that pieces join well. The result never depends on chunking."""

import math
from functools import cache

import numpy as np

from sonant.arrays import Array, Floats, end_to_end
from sonant.engine.guards import LONGEST_SILENCE_S
from sonant.text import Ending

# The least quiet between two pieces, counting what the model made itself.
PAUSES_S: dict[Ending, float] = {"paragraph": 0.7, "sentence": 0.35, "clause": 0.18, "word": 0.0}

_QUIET_POWER = 10 ** (-54 / 10)
_BLOCKS_IN_FRAME = 8
# Kept before the first sound, since f, h and th start below any threshold.
_LEAD_IN_S = 0.06
_FADE_S = 0.005
_NOTHING = np.zeros(0, np.float32)


@cache
def _ramp(samples: int) -> Floats:
    return np.linspace(0, 1, samples, dtype=np.float32)


def _block_samples(frame_samples: int) -> int:
    return math.gcd(frame_samples, frame_samples // _BLOCKS_IN_FRAME)


def survey(frames: Floats) -> tuple[bytes, bytes]:
    """A 1 for each row of samples that is finite, and for each block that holds sound."""
    size = _block_samples(frames.shape[1])
    blocks = frames.reshape(len(frames), -1, size)
    energy: Array = np.einsum("fbs,fbs->fb", blocks, blocks)
    return np.isfinite(energy.sum(1)).tobytes(), (energy > _QUIET_POWER * size).tobytes()


class RawEdges:
    """Upstream's own joins."""

    gave_up = False

    def __init__(self, frame_samples: int, fade_in: int, gap: int) -> None:
        self._frame, self._fade_in, self._gap = frame_samples, fade_in, gap
        self.frames = 0
        self.sound = (0, 0)  # where speech starts and ends in the output, in samples

    def process(self, audio: Floats, loud: bytes) -> Floats:
        if not self.frames:
            audio[: self._fade_in] *= _ramp(self._fade_in)
        self.frames += len(audio) // self._frame
        self.sound = (0, self.frames * self._frame)
        return audio

    def finish(self, *, pause: bool) -> Floats:
        return np.zeros(self._gap * pause, np.float32)


class SmoothEdges:
    """Trims leading silence, fades both ends, and tops the quiet at the end up to a pause.

    `gave_up` is set, and later frames are ignored, once the model has been silent for too long.
    """

    def __init__(self, rate: int, frame_samples: int, pause_s: float) -> None:
        self._frame = frame_samples
        self._block = _block_samples(frame_samples)
        self._lead_in, self._fade = int(_LEAD_IN_S * rate), int(_FADE_S * rate)
        self._pause, self._patience = int(pause_s * rate), int(LONGEST_SILENCE_S * rate)
        self._held = _NOTHING  # the lead-in, and later the samples that may need fading out
        self._trimmed: int | None = None
        self._first_sound = self._last_sound = 0
        self.frames = 0
        self.gave_up = False

    @property
    def sound(self) -> tuple[int, int]:
        return self._first_sound - (self._trimmed or 0), self._last_sound - (self._trimmed or 0)

    def process(self, audio: Floats, loud: bytes) -> Floats:
        """`loud` is from `survey`."""
        start = self.frames * self._frame
        audio = end_to_end([self._held, audio[: self._listen(loud)]])
        if not self._last_sound:
            self._held = audio[-self._lead_in :]
            return _NOTHING
        if self._trimmed is None:
            self._trimmed = max(self._first_sound - self._lead_in, 0)
            audio = audio[self._trimmed - (start - len(self._held)) :]
            audio[: self._fade] *= _ramp(self._fade)
        self._held = audio[-self._fade :].copy()
        return audio[: -self._fade]

    def finish(self, *, pause: bool) -> Floats:
        if self._trimmed is None:
            return np.zeros(self._pause * pause, np.float32)
        quiet = self.frames * self._frame - self._last_sound
        silence = np.zeros(max(self._pause - quiet, 0) * pause, np.float32)
        return end_to_end([self._held * _ramp(len(self._held))[::-1], silence])

    def _listen(self, loud: bytes) -> int:
        """Notes where there is sound, and returns how many samples count."""
        start = self.frames * self._frame
        # Frames go in one at a time only if silence could outlast patience among them.
        near = start + len(loud) * self._block - self._last_sound >= self._patience
        stride, end = self._frame // self._block if near else len(loud), 0
        while end < len(loud) and not self.gave_up:
            end += stride
            if (last := loud.rfind(1, 0, end)) >= 0:
                if not self._last_sound:
                    self._first_sound = start + loud.find(1) * self._block
                self._last_sound = start + (last + 1) * self._block
            self.gave_up = start + end * self._block - self._last_sound >= self._patience
        self.frames += end * self._block // self._frame
        return end * self._block
