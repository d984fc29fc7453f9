"""The keys that sonant reads from config.json. Defaults are the published values."""

from dataclasses import dataclass
from typing import Annotated

from sonant.layers.bounds import Range, Size
from sonant.layers.lfm import Lfm2Stack
from sonant.models.lfm.lfm2.hearing import Lfm2Encoder

CODES = 2048


@dataclass(frozen=True)
class Depth:
    layers: Annotated[int, Range(1, 256)] = 6
    dim: Size = 1024


@dataclass(frozen=True)
class Config:
    lfm: Lfm2Stack
    encoder: Lfm2Encoder
    depthformer: Depth
    codebooks: Annotated[int, Range(2, 32)] = 8
    interleaved_n_text: Size = 6
    interleaved_n_audio: Size = 12
