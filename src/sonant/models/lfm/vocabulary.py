"""From text, tokens and frames to the backbone's input rows, and from tokens back to text."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from sonant.arrays import Array, Floats
from sonant.models.tokenizing import JsonTokenizer, StandInTokenizer, encode_typed
from sonant.weights.checkpoint import Tensor

# A control token, text, or rows that are ready.
PromptPart = int | str | Floats
_MARKERS = r"\||/?think>"


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: JsonTokenizer | StandInTokenizer
    controls: Mapping[str, int]
    tokens: Tensor
    codes: Tensor  # for each codebook in turn, its codes and then its end code
    codebooks: int
    # How many of the first codebooks can end the audio.
    deciding: int
    # Whether neighbouring parts of text are tokenised as one.
    joins_text: bool

    def __post_init__(self) -> None:
        needed = max(self.tokenizer.size, max(self.controls.values()) + 1)
        if needed > self.tokens.shape[0]:
            raise ValueError(f"it needs {needed} tokens and has {self.tokens.shape[0]}")

    @property
    def end_code(self) -> int:
        return self.codes.shape[0] // self.codebooks - 1

    @cached_property
    def end_row(self) -> Floats:
        return self.embed_frame(np.full(self.codebooks, self.end_code))

    def ends_audio(self, codes: list[int]) -> bool:
        return self.end_code in codes[: self.deciding]

    def encode(self, text: str) -> list[int]:
        return encode_typed(self.tokenizer, text, _MARKERS)

    def decode(self, ids: Collection[int]) -> str:
        return self.tokenizer.decode([id for id in ids if id not in self.controls.values()])

    def embed(self, ids: Collection[int]) -> Floats:
        return self.tokens.read_rows(np.array(ids, np.intp))

    def embed_frame(self, frame: Array) -> Floats:
        """One row."""
        entries = frame + (self.end_code + 1) * np.arange(self.codebooks)
        return np.asarray(self.codes.read_rows(entries).sum(0, keepdims=True))

    def rows(self, *parts: PromptPart) -> Floats:
        rows = [np.empty((0, self.tokens.shape[1]), np.float32)]
        for is_text, group in groupby(parts, lambda part: isinstance(part, str)):
            joined = is_text and self.joins_text
            for part in ["".join(map(str, group))] if joined else group:
                if isinstance(part, np.ndarray):
                    rows.append(part)
                elif ids := self.encode(part) if isinstance(part, str) else [part]:
                    rows.append(self.embed(ids))
        return np.concatenate(rows)
