"""The state of every sequence, as arrays indexed by slot."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sonant.arrays import Array
from sonant.backends.graph import Program
from sonant.engine.core.messages import PLAYBACK_DELAY_S, STAGES, Submission

# A new stream goes before any with more audio in hand than this, and in the end before all.
_NEW_SLACK_S = 0.12
_NEW_PATIENCE_S = 2.0
# A stream that cannot keep up gains nothing by starving the others.
_LATE_SLACK_S = 0.15
_RECOVERED_SLACK_S = 0.5
BULK_SLACK_S = 1.0
# Step inputs are copied into the table this many steps at a time.
_WINDOW = 32


class Deadline(NamedTuple):
    """A stream is due `at` some time, but its slack counts as at `least` and at `most` so long."""

    at: float
    least: float = -math.inf
    most: float = math.inf

    @classmethod
    def first(cls, now: float, *, bulk: bool = False) -> "Deadline":
        if bulk:
            return cls(now, BULK_SLACK_S, BULK_SLACK_S)
        return cls(now + _NEW_PATIENCE_S, most=_NEW_SLACK_S)

    def slack(self, now: float) -> float:
        return min(max(self.at - now, self.least), self.most)

    def resumed(self, now: float) -> "Deadline":
        """After a wait for text, which is no underrun: a listener who has run dry starts anew."""
        playing = self.most == math.inf and self.at >= now
        return self if playing else self.first(now, bulk=self.most == BULK_SLACK_S)


class SlotTable:
    """A sequence's steps are `launched` and then `received`. Those that make sound become `frames`,
    which are `decoding` in the codec and then `decoded`. It ends after `limit` steps."""

    def __init__(self, slots: int, programs: Iterable[Program], head: Program, ring: int) -> None:
        self._counters = np.zeros((8, slots), np.int64)
        self.launched, self.received, self.limit, self.frames = self._counters[:4]
        self.decoding, self.decoded, self.last_sound, self.next_chunk = self._counters[4:]
        self.position, self.codec_position = np.zeros((2, slots), np.int32)
        # It changes whenever a slot is freed, so that a late result is not given to its next user.
        self.epoch = np.zeros(slots, np.int64)
        self.client, self.stream = np.zeros((2, slots), np.int64)
        self.guarded, self.reports, self.listening = np.zeros((3, slots), bool)
        self.peak_power, self.frame_s = np.zeros((2, slots))
        self.deadline = self._at, self._least, self._most = np.zeros((3, slots))
        self.seconds = np.zeros((len(STAGES), slots))
        self.reason = [""] * slots
        # The latest frames, and their scores if the head gives any, at their `ring_rows`.
        self._ring = ring
        self.recent = {
            name: np.zeros((slots * ring, value.channels), value.dtype)
            for name, value in head.outputs.items()
            if name != "signals"
        }
        self._inputs: list[dict[str, Iterator[Array]]] = [{}] * slots
        self._windows = {
            name: np.zeros((slots, _WINDOW, value.rows * value.channels), value.dtype)
            for program in programs
            for name, value in program.inputs.items()
        }
        # An input's last row stays in its window for all later steps.
        self._last_row = {name: np.zeros(slots, np.int64) for name in self._windows}

    def start(self, slot: int, client: int, submission: Submission, frame_s: float) -> None:
        sequence = submission.sequence
        self._inputs[slot] = inputs = {}
        for name, source in sequence.inputs.items():
            if callable(source):
                inputs[name], self._last_row[name][slot] = source(_WINDOW), sequence.limit
            elif source.dtype == (wanted := self._windows[name].dtype):
                inputs[name], self._last_row[name][slot] = _blocks(source), len(source) - 1
            else:
                raise TypeError(f"the step input {name!r} holds {source.dtype}, not {wanted}")
        self._counters[:, slot] = self.peak_power[slot] = 0
        self.limit[slot], self.reason[slot] = sequence.limit, sequence.reason
        self.next_chunk[slot] = 1
        self.client[slot], self.stream[slot] = client, submission.stream
        self.guarded[slot], self.reports[slot] = submission.guarded, submission.report_steps
        self.listening[slot] = submission.speed is not None
        self.frame_s[slot] = frame_s / (submission.speed or 1)

    def free(self, slot: int) -> None:
        self.epoch[slot] += 1
        self.seconds[:, slot], self._inputs[slot] = 0, {}

    def stop(self, slot: int, limit: int, reason: str) -> None:
        if limit <= self.limit[slot]:
            self.limit[slot], self.reason[slot] = limit, reason

    def complete(self, slots: Array) -> Array:
        """Those of `slots` that have nothing left to generate or to decode."""
        generated = self.received[slots] >= self.limit[slots]
        done: Array = slots[generated & (self.decoded[slots] == self.frames[slots])]
        return done

    def refill(self, slots: Array, steps: Array) -> None:
        """Comes before `step_input`, for each step."""
        for slot in slots[steps % _WINDOW == 0].tolist():
            for name, source in self._inputs[slot].items():
                if (rows := next(source, None)) is not None:
                    # NumPy's own copy would give up the interpreter lock.
                    window = self._windows[name][slot]
                    data = rows.astype(window.dtype, copy=False).tobytes()
                    window.data.cast("B")[: len(data)] = data

    def step_input(self, name: str, slots: Array, steps: Array) -> Array:
        window, steps = self._windows[name], np.minimum(steps, self._last_row[name][slots])
        rows: Array = window.reshape(-1, window.shape[2]).take(slots * _WINDOW + steps % _WINDOW, 0)
        return rows

    def ring_rows(self, slots: Array, frames: Array) -> Array:
        return np.asarray(slots * self._ring + frames % self._ring)

    def latest_frames(self, slots: Array, count: int) -> Array:
        numbers = self.frames[slots, None] + np.arange(-count, 0)
        return self.recent["frame"].take(self.ring_rows(slots[:, None], numbers), 0)

    def slack(self, slots: Array, now: float) -> Array:
        due = np.maximum(self._at[slots] - now, self._least[slots])
        return np.asarray(np.minimum(due, self._most[slots]))

    def deadline_of(self, slot: int) -> Deadline:
        return Deadline(*self.deadline[:, slot].tolist())

    def play(self, slots: Array, frames: Array, now: float) -> None:
        """Adds frames to listeners' buffers, which moves their deadlines to when those run dry."""
        at, least, most = self._at, self._least, self._most
        buffered = np.where(most[slots] == math.inf, at[slots] - now, PLAYBACK_DELAY_S)
        late = buffered < _RECOVERED_SLACK_S * (least[slots] > 0)
        at[slots] = now + np.maximum(buffered, 0) + frames * self.frame_s[slots]
        least[slots], most[slots] = np.where(late, _LATE_SLACK_S, -math.inf), math.inf


def _blocks(rows: Array) -> Iterator[Array]:
    return (rows[start : start + _WINDOW] for start in range(0, len(rows), _WINDOW))
