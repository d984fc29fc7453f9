"""When a piece ends: the controlled stop and the loop guard."""

from collections.abc import Sequence

import numpy as np

from sonant.arrays import Array
from sonant.models.maya2.settings import Settings

ENDINGS = ("aeos_argmax", "aeos_tau", "aeos_hazard")


class ControlledStop:
    """End-of-audio is never drawn. A piece ends once the model clearly wants it to."""

    def __init__(self, minimum: int, settings: Settings) -> None:
        self._minimum, self._settings = minimum, settings
        self._hazard = 0.0

    def reason(self, frames: int, probability: float, on_top: bool) -> str | None:
        """Why to stop after `frames`, given what the sampler made of end-of-audio."""
        if frames < self._minimum:
            return None
        if on_top:
            return "aeos_argmax"
        if probability >= self._settings.stop_threshold:
            return "aeos_tau"
        self._hazard += (1 - self._hazard) * probability
        return "aeos_hazard" if self._hazard >= self._settings.stop_hazard else None


class LoopGuard:
    """While the first codes loop, favours end-of-audio by `boost`, and in the end gives up."""

    def __init__(self, exempt: Sequence[range], settings: Settings) -> None:
        self._exempt, self._settings, self._rule = exempt, settings, settings.loop_rule
        self._codes: list[int] = []
        self._looping_since: int | None = None
        # Whether the next code could change anything, whichever it is.
        self.alert = False

    @property
    def boost(self) -> float:
        return 0.0 if self._looping_since is None else self._settings.loop_boost

    def reason(self, code: int) -> str | None:
        """Takes the next frame's first code, and says why to stop after that frame."""
        self._codes.append(code)
        reason = self._check() if self.alert else None
        upcoming = len(self._codes) + 1
        self.alert = self._is_due(upcoming) and (self._looping_since is not None or self._near())
        return reason

    def _is_due(self, frames: int) -> bool:
        settings = self._settings
        if settings.loop_guard == "off" or frames % settings.loop_every:
            return False
        return frames >= self._rule.stall and not any(frames in window for window in self._exempt)

    def _near(self) -> bool:
        """A cheap test that every loop passes one code early, and ordinary speech does not."""
        codes, rule = self._codes, self._rule
        if codes[-1] == codes[1 - rule.stall] and len(set(codes[1 - rule.stall :])) == 1:
            return True
        # Each pair that matches is one distinct code fewer.
        fewest_matches = rule.agreement * (rule.window - rule.longest_period)
        full = len(codes) + 1 >= rule.window
        return full and len(set(codes[1 - rule.window :])) <= rule.window - fewest_matches

    def _check(self) -> str | None:
        frames, rule = len(self._codes), self._rule
        recent: Array = np.array(self._codes[-max(rule.window, rule.stall) :])
        found = rule.find(list(recent[:, None]))
        if found is None:
            self._looping_since = None
        elif self._settings.loop_guard == "stop":
            return f"loop_{found}"
        elif self._looping_since is None:
            self._looping_since = frames
        elif frames - self._looping_since >= self._settings.loop_backstop:
            return "loop_backstop"
        return None
