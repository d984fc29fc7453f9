"""One attempt at a piece: its draws, and the rules that end it."""

from dataclasses import replace

import numpy as np

from sonant.arrays import Array, Floats
from sonant.models import draws
from sonant.models.base import Prefix, Sampling, Script, Segment, Take
from sonant.models.codes import sampler_rows
from sonant.models.maya2.config import CODEBOOKS
from sonant.models.maya2.priors import Prior, exempt_windows, limits
from sonant.models.maya2.settings import Settings
from sonant.models.maya2.stopping import ControlledStop, LoopGuard

_SEED_MODULUS = 2**31 - 1


def piece_seed(seed: int, index: int) -> int:
    return (seed * 1_000_003 + index * 7919) % _SEED_MODULUS


def depth_seed(seed: int) -> int:
    return (seed * 69_069 + 1) % _SEED_MODULUS


class MayaTake(Take):
    guards_loops = True

    def __init__(
        self, prefix: Prefix | None, prompt: Segment, script: Script, prior: Prior
    ) -> None:
        settings: Settings = script.style.settings
        minimum, loose, cap = limits(script.text, prior, settings)
        frames = script.frames(cap)
        # Upstream boosts and penalises after the temperature, and the sampler does so before it.
        self._scale = script.style.sampling.temperature or 1.0
        self._boosts = np.zeros((frames, 1), np.float32)
        feed = {"samplers": self._samplers(script, frames), "end_boost": self._boosts}
        super().__init__(prefix, [prompt], feed, frames)
        if frames == cap < loose:
            self.reason = "cap_guard"
        self._ending = ControlledStop(max(minimum, script.minimum), settings)
        self._guard = LoopGuard(exempt_windows(script.text, prior, settings), settings)

    def _samplers(self, script: Script, frames: int) -> Floats:
        sampling, settings = script.style.sampling, script.style.settings
        penalty = (sampling.repetition_penalty or 0) * self._scale
        depth = Sampling(sampling.temperature and settings.depth_temperature, settings.depth_top_k)
        samplers = [replace(sampling, repetition_penalty=penalty), *[depth] * (CODEBOOKS - 1)]
        first_draws = draws.uniform(script.seed, frames, 1)
        depth_draws = draws.uniform(depth_seed(script.seed), frames, CODEBOOKS - 1)
        return sampler_rows(samplers, np.hstack([first_draws, depth_draws]), additive=True)

    def observe(self, index: int, frame: Array, signals: Array | None) -> None:
        assert signals is not None
        probability, on_top = signals.tolist()
        if reason := self._ending.reason(index, probability, on_top):
            self.stop(index, reason)
        elif index + 1 < self.limit:
            checked = self._guard.alert
            if reason := self._guard.reason(frame.item(0)):
                self.stop(index + 1, reason)
            elif checked:
                self._boosts[index + 1 :] = self._guard.boost * self._scale

    def may_run_ahead(self) -> bool:
        return not self._guard.alert
