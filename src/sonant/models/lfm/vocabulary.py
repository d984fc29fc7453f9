"""From text, tokens and frames to the backbone's input rows, and from tokens back to text."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from sonant.arrays import Array, Floats
from sonant.errors import InputError
from sonant.models.lfm.tools import TAGS
from sonant.models.messages import DrawnStep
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

    @property
    def name(self) -> str:
        """Models with the same name can read each other's tokens and frames."""
        return f"lfm {self.tokens.shape[0]} tokens, {self.codebooks} x {self.end_code} codes"

    @cached_property
    def end_row(self) -> Floats:
        return self.embed_frames(np.full((1, self.codebooks), self.end_code))

    @cached_property
    def _tags(self) -> dict[int, str]:
        return {id: tag for tag in TAGS if (id := self.tokenizer.token_id(tag)) is not None}

    def ends_audio(self, codes: Sequence[int]) -> bool:
        return self.end_code in codes[: self.deciding]

    def tag(self, name: str) -> PromptPart:
        """Its own token, if the tokenizer has one."""
        return self.tokenizer.token_id(name) or name

    def encode(self, text: str) -> list[int]:
        markers = [_MARKERS, *(re.escape(tag[1:]) for tag in self._tags.values())]
        return encode_typed(self.tokenizer, text, "|".join(markers))

    def decode(self, ids: Collection[int]) -> str:
        """A tokenizer would leave out a tool's tags, if they are marked special."""
        runs = groupby((id for id in ids if id not in self.controls.values()), self._tags.get)
        return "".join(
            tag * len(list(run)) if tag else self.tokenizer.decode(list(run)) for tag, run in runs
        )

    def embed(self, ids: Collection[int]) -> Floats:
        return self.tokens.read_rows(np.array(ids, np.intp))

    def embed_frames(self, frames: Array) -> Floats:
        """[frames, width], from [frames, codebooks]"""
        entries = frames + (self.end_code + 1) * np.arange(self.codebooks)
        return np.asarray(self.codes.read_rows(entries.ravel()).reshape(*frames.shape, -1).sum(1))

    def replay(self, steps: Sequence[DrawnStep]) -> Floats:
        """The rows that the steps fed back, and an end frame if the audio is still open."""
        drawn = [step.codes for step in steps]
        if (frames := [c for c in drawn if len(c) > 1]) and not self.ends_audio(frames[-1]):
            drawn.append((self.end_code,) * self.codebooks)
        rows = [self.rows()]
        for size, group in groupby(drawn, len):
            codes, limit = np.array(list(group)), self.end_code + 1
            limit = self.tokens.shape[0] if size == 1 else limit * (size == self.codebooks)
            if not codes.size or codes.min() < 0 or codes.max() >= limit:
                raise InputError("a reply in the history holds codes that this model does not have")
            if size > 1:
                codes[(codes[:, : self.deciding] == self.end_code).any(1)] = self.end_code
            rows.append(self.embed_frames(codes) if size > 1 else self.embed(codes.ravel()))
        return np.concatenate(rows)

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
