"""Finds where someone starts and stops speaking, with the Earshot voice activity detector."""

from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording, read_chunk
from sonant.audio.resample import Resampler
from sonant.audio.samples import check_rate
from sonant.errors import InputError

_RATE, _FRAME = 16000, 256
_FRAME_S = _FRAME / _RATE
# A score over the threshold keeps a turn going, but starting one takes a few frames in a row
# that score this share of the way from there to 1. Short bursts of noise seldom do.
_SURE_SHARE, _SURE_FRAMES = 0.66, 3
# A run of frames that has not yet started a turn is dropped after this gap, or at this age.
_GAP_FRAMES, _UNSURE_FRAMES = 6, 32
# The score rises about this many frames after the first sound.
_LAG_FRAMES = 2
# The silence that stays at the end of a turn's audio. After it, the speaker has paused.
_TAIL_S = 0.2
_LONGEST_SETTING_S = 10
# Missing a recording's words is worse than transcribing its noise.
LENIENT_THRESHOLD = 0.4


class TurnEvent(NamedTuple):
    """`at_s` is where the speech starts or ends, counted from the detector's first sample."""

    kind: Literal["start", "pause", "stop"]
    at_s: float


class TurnDetector:
    """Cuts a stream of audio into turns. The result does not depend on how it is chunked.

    A turn is `start`, arrays of its audio, `pause` and `stop`. If the speaker goes on after a
    `pause`, more audio follows. The audio begins `prefix_s` before the speech, and a turn stops
    after `silence_s` without any. A higher `threshold` asks for clearer speech.
    """

    def __init__(
        self,
        sample_rate: int,
        *,
        threshold: float = 0.5,
        prefix_s: float = 0.3,
        silence_s: float = 0.5,
    ) -> None:
        import earshot

        self._rate = check_rate(sample_rate)
        self.configure(threshold=threshold, prefix_s=prefix_s, silence_s=silence_s)
        self._detector, self._resampler = earshot.Detector(), Resampler(self._rate, _RATE)
        self._unscored = np.zeros(0, np.float32)
        # The caller's samples that no turn has taken, and the index of the first.
        self._held, self._held_from = deque[Floats](), 0
        # In frames: how many are scored, where the run of speech began, and where it last ended.
        self._frames, self._end, self._sure = 0, 0, 0
        self._start: int | None = None
        self._paused = self.speaking = False

    def configure(self, *, threshold: float, prefix_s: float, silence_s: float) -> None:
        """Changes the settings, even during a turn."""
        for name, value, most in (
            ("threshold", threshold, 1),
            ("prefix_s", prefix_s, _LONGEST_SETTING_S),
            ("silence_s", silence_s, _LONGEST_SETTING_S),
        ):
            if not isinstance(value, int | float) or not 0 <= value <= most:
                raise InputError(f"{name} must be a number from 0 to {most}, not {value!r:.40}")
        self._threshold, self._prefix_s, self._silence_s = threshold, prefix_s, silence_s

    def process(self, samples: Array) -> list[TurnEvent | Floats]:
        """What these samples add, in order."""
        self._held.append(audio := read_chunk(samples, self._rate))
        unscored = np.concatenate([self._unscored, self._resampler.process(audio).clip(-1, 1)])
        whole = len(unscored) - len(unscored) % _FRAME
        self._unscored = unscored[whole:]
        scores = map(self._detector.predict_f32, unscored[:whole].reshape(-1, _FRAME))
        return [event for score in scores for event in self._advance(score)]

    def flush(self) -> Floats:
        """Abandons any turn, and gives the audio that was held back: the latest, between turns."""
        audio = np.concatenate([np.zeros(0, np.float32), *self._held])
        self._held, self._held_from = deque(), self._held_from + len(audio)
        self._start, self._paused, self.speaking = None, False, False
        return audio

    def _advance(self, score: float) -> Iterator[TurnEvent | Floats]:
        self._frames += 1
        if score >= self._threshold:
            if self._start is None:
                self._start = self._frames - 1
            self._end, self._paused = self._frames, False
        sure = score >= self._threshold + _SURE_SHARE * (1 - self._threshold)
        self._sure = self._sure + 1 if sure else 0
        if not self.speaking:
            yield from self._await_start()
        if self.speaking:
            yield from self._follow_turn()

    def _await_start(self) -> Iterator[TurnEvent]:
        if self._frames - self._end >= _GAP_FRAMES:
            self._start = None
        if self._start is not None:
            self._start = max(self._start, self._frames - _UNSURE_FRAMES)
        start_s = ((self._frames if self._start is None else self._start) - _LAG_FRAMES) * _FRAME_S
        self._take(start_s - self._prefix_s)
        if self._start is not None and self._sure >= _SURE_FRAMES:
            self.speaking = True
            yield TurnEvent("start", max(start_s, 0))

    def _follow_turn(self) -> Iterator[TurnEvent | Floats]:
        end_s, quiet_s = self._end * _FRAME_S, (self._frames - self._end) * _FRAME_S
        if not self._paused:
            yield from self._take(self._frames * _FRAME_S)
            if quiet_s and quiet_s >= min(_TAIL_S, self._silence_s):
                self._paused = True
                yield TurnEvent("pause", end_s)
        if self._paused and quiet_s >= self._silence_s:
            self._start, self._paused, self.speaking = None, False, False
            yield TurnEvent("stop", end_s)

    def _take(self, until_s: float) -> list[Floats]:
        taken = []
        while self._held and (count := round(until_s * self._rate) - self._held_from) > 0:
            chunk = self._held.popleft()
            if len(chunk) > count:
                self._held.appendleft(chunk[count:])
            taken.append(chunk[:count])
            self._held_from += len(taken[-1])
        return [chunk for chunk in taken if len(chunk)]


def has_speech(recording: Recording) -> bool:
    """A faint recording is made louder first, since the detector's scores fall with the level."""
    audio, rate = recording.audio - recording.audio.mean(), recording.rate
    if (peak := np.abs(audio).max()) < 2**-16:  # Under one step of 16-bit audio.
        return False
    audio *= max(0.2 / peak, 1)
    detector = TurnDetector(rate, threshold=LENIENT_THRESHOLD)
    return any(detector.process(audio[at : at + rate]) for at in range(0, len(audio), rate))
