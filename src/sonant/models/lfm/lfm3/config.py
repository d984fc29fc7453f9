"""The keys that sonant reads from a checkpoint's JSON files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from sonant.layers.bounds import Range, Size, Temperature, TopK
from sonant.layers.lfm import Lfm3Stack
from sonant.models.lfm.lfm3.hearing import Lfm3Encoder


@dataclass(frozen=True)
class Config:
    lfm: Lfm3Stack
    encoder: Lfm3Encoder
    depthformer: Lfm3Stack
    codebooks: Annotated[int, Range(2, 64)] = 12
    audio_vocab_size: Size = 2017
    maskgit_steps: Annotated[int, Range(1, 64)] = 3
    maskgit_schedule: tuple[Size, ...] | None = None
    interleaved_n_text: Size = 6
    interleaved_n_audio: Size = 12

    @property
    def schedule(self) -> Sequence[int]:
        """The codebooks that each pass fixes."""
        each, rest = divmod(self.codebooks, self.maskgit_steps)
        return self.maskgit_schedule or [*[each] * (self.maskgit_steps - 1), each + rest]


@dataclass(frozen=True)
class Generation:
    audio_temperature: Temperature = 1.0
    audio_top_k: TopK = 128
    audio_repetition_penalty: Annotated[float, Range(0, 100)] = 1.1
    audio_repetition_window: Annotated[int, Range(0, 2**24)] = 64
