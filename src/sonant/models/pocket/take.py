"""One attempt at a piece: its noise, and the rule that ends it."""

import math
from dataclasses import dataclass
from typing import Annotated

from sonant.arrays import Array
from sonant.layers.bounds import Range
from sonant.models import draws
from sonant.models.base import END, Prefix, Script, Segment, Take
from sonant.models.pocket.config import Mimi
from sonant.models.pocket.text import FEW_WORDS
from sonant.models.settings import FIXED

_FRAMES_BEFORE_ANY_END = 6


@dataclass(frozen=True)
class Settings:
    eos_threshold: float
    frames_after_eos: Annotated[int, Range(0, 100)] | None = None
    noise_clamp: Annotated[float, Range(0, math.inf)] | None = None
    flow_steps: Annotated[int, Range(1, 256), FIXED] = 1


class PocketTake(Take):
    def __init__(
        self, voice: Prefix, prompt: Segment, script: Script, tokens: int, mimi: Mimi
    ) -> None:
        settings: Settings = script.style.settings
        frames = script.frames(math.ceil((tokens / 3 + 2) * mimi.frame_rate))
        size, deviation = mimi.quantizer.dimension, math.sqrt(script.style.sampling.temperature)
        noise = draws.normal(script.seed, frames, size, deviation, settings.noise_clamp)
        super().__init__(voice, [prompt], {"noise": noise}, frames)
        usual_tail = 5 if len(script.text.split()) <= FEW_WORDS else 3
        self._tail = usual_tail if settings.frames_after_eos is None else settings.frames_after_eos
        self._earliest = max(_FRAMES_BEFORE_ANY_END, script.minimum - self._tail)
        self._threshold = settings.eos_threshold

    def observe(self, index: int, frame: Array, signals: Array | None) -> None:
        if signals is not None and signals[0] > self._threshold and index >= self._earliest:
            self.stop(index + self._tail, END)
