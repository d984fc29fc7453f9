"""One attempt at a piece: its draws, and the rule that ends it."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from sonant.arrays import Array, Floats
from sonant.layers.bounds import Range, Share, Temperature, TopK
from sonant.models import draws
from sonant.models.base import END, Prefix, Sampling, Script, Segment, Style, Take
from sonant.models.codes import end_bans, sampler_rows
from sonant.models.qwen3.config import Talker


@dataclass(frozen=True)
class Settings:
    feed: Literal["whole", "stream"]
    predictor_temperature: Temperature
    predictor_top_k: TopK
    predictor_top_p: Share
    clone: Literal["auto", "in_context", "speaker_vector"] = "auto"
    min_frames: Annotated[int, Range(0, math.inf)] = 2


class Qwen3Take(Take):
    def __init__(
        self, prefix: Prefix, prompt: Segment, text: Floats, script: Script, talker: Talker
    ) -> None:
        """`text` has a row for each frame that the take may make."""
        frames, samplers = len(text), _samplers(script.style, talker.num_code_groups)
        feed = {
            "text": text,
            "samplers": sampler_rows(samplers, draws.uniform(script.seed, frames, len(samplers))),
            "end_bias": end_bans(frames, max(script.style.settings.min_frames, script.minimum)),
        }
        super().__init__(prefix, [prompt], feed, frames)
        self._end_class = talker.codebook_size

    def observe(self, index: int, frame: Array, signals: Array | None) -> None:
        if frame[0] == self._end_class:
            self.stop(index, END)


def _samplers(style: Style, count: int) -> list[Sampling]:
    settings: Settings = style.settings
    temperature = settings.predictor_temperature if style.sampling.temperature else 0
    predictor = Sampling(temperature, settings.predictor_top_k, settings.predictor_top_p)
    return [style.sampling] + [predictor] * (count - 1)
