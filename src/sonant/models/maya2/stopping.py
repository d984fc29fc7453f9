"""When a piece ends: the controlled stop and the loop guard."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sonant.arrays import Array
from sonant.models.base import Sequence, Stop, StopRule
from sonant.models.maya2.settings import Settings

ENDINGS = ("aeos_argmax", "aeos_tau", "aeos_hazard")
_HISTORY = 256  # codes, which is the longest window that the settings allow
_NOT_LOOPING = -1


class StopParams(NamedTuple):
    """`exempt` holds the frame counts at which the loop guard looks away."""

    settings: Settings
    minimum: int
    exempt: list[range]
    boost: float


class MayaStopRule(StopRule):
    """End-of-audio is never drawn: a piece ends once the model clearly wants it to. While the first
    codes loop, the guard favours end-of-audio by a boost, and in the end it gives up."""

    guards_loops = True

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self._params: dict[int, StopParams] = {}
        self._threshold, self._most_hazard, self._hazard, self._distinct = np.zeros((4, slots))
        self._minimum, self._every, self._stall, self._window = np.ones((4, slots), np.int64)
        self._run, self._looping_since = np.zeros((2, slots), np.int64)
        self._codes = np.zeros((slots, _HISTORY), np.int32)
        self._boost = np.zeros((slots, 1), np.float32)

    def start(self, slot: int, sequence: Sequence) -> None:
        self._params[slot] = params = sequence.stop
        settings, rule = params.settings, params.settings.loop_rule
        self._minimum[slot], self._threshold[slot] = params.minimum, settings.stop_threshold
        self._most_hazard[slot], self._every[slot] = settings.stop_hazard, settings.loop_every
        self._stall[slot], self._window[slot] = rule.stall, rule.window
        # Each pair of codes that matches is one distinct code fewer.
        self._distinct[slot] = rule.window - rule.fewest_matches
        self._hazard[slot] = self._run[slot] = self._boost[slot] = 0
        self._looping_since[slot] = _NOT_LOOPING

    def step_input(self, name: str, slots: Array, steps: Array) -> Array | None:
        return self._boost[slots] if name == "end_boost" else None

    def check(
        self, slots: Array, steps: Array, limits: Array, outputs: Mapping[str, Array]
    ) -> Iterator[Stop]:
        probability, on_top = outputs["signals"].astype(np.float64).T
        allowed = steps >= self._minimum[slots]
        hazard = self._hazard[slots]
        self._hazard[slots] = hazard = hazard + (1 - hazard) * probability * allowed
        endings = allowed & np.array(
            [on_top > 0, probability >= self._threshold[slots], hazard >= self._most_hazard[slots]]
        )
        ended = endings.any(0)
        for row in ended.nonzero()[0]:
            yield Stop(row, steps[row], ENDINGS[endings[:, row].argmax()])

        codes, counts = outputs["frame"][:, 0], steps + 1
        repeats = codes == self._codes[slots, (steps - 1) % _HISTORY]
        self._run[slots] = self._run[slots] * repeats + 1
        self._codes[slots, steps % _HISTORY] = codes
        for row in (self.blocking[slots] & ~ended & (counts < limits)).nonzero()[0]:
            if reason := self._check_loop(slots[row], counts[row]):
                yield Stop(row, counts[row], reason)
        self._mark_suspects(slots, counts)

    def _mark_suspects(self, slots: Array, counts: Array) -> None:
        """Marks the slots whose next code could start or end a boost, so that no step runs ahead of
        it. Every loop passes this test one code early, and ordinary speech does not."""
        self.blocking[slots] = False
        due = ((counts + 1) % self._every[slots] == 0) & (counts + 1 >= self._stall[slots])
        if not due.any():
            return
        slots, counts, windows = slots[due], counts[due], self._window[slots[due]]
        ages = np.minimum(np.arange(1, windows.max()), windows[:, None] - 1)
        recent = np.sort(self._codes[slots[:, None], (counts[:, None] - ages) % _HISTORY])
        distinct = 1 + (recent[:, 1:] != recent[:, :-1]).sum(1)
        suspect = (counts + 1 >= windows) & (distinct <= self._distinct[slots])
        suspect |= self._run[slots] >= self._stall[slots] - 1
        suspect |= self._looping_since[slots] != _NOT_LOOPING
        for slot, count in zip(slots[suspect].tolist(), counts[suspect].tolist(), strict=True):
            params = self._params[slot]
            exempt = any(count + 1 in window for window in params.exempt)
            self.blocking[slot] = params.settings.loop_guard != "off" and not exempt

    def _check_loop(self, slot: int, count: int) -> str | None:
        params, since = self._params[slot], self._looping_since[slot]
        settings, rule = params.settings, params.settings.loop_rule
        recent = self._codes[slot, np.arange(count - rule.span, count) % _HISTORY]
        (stalled,), (periodic,) = rule.find(recent[None, :, None], np.array([count]))
        if not (stalled or periodic):
            self._looping_since[slot], self._boost[slot] = _NOT_LOOPING, 0
        elif settings.loop_guard == "stop":
            return "loop_stall" if stalled else "loop_period"
        elif since == _NOT_LOOPING:
            self._looping_since[slot], self._boost[slot] = count, params.boost
        elif count - since >= settings.loop_backstop:
            return "loop_backstop"
        return None
