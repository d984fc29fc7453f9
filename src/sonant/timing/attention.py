"""Follows alignment heads through a piece's text."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from sonant.arrays import Array, Floats

Decode = Callable[[Sequence[int]], str]

# Reasons to doubt an attempt.
INCOMPLETE = "incomplete"
OVERRUN = "overrun"

# The log-probability of moving on by 0, 1, 2 or 3 tokens in a frame.
_MOVES = np.array([[0], [0], [-1], [-4]], np.float32)
# Heads wander in pauses and at the end. With this floor, one such frame cannot drag the path.
_FLOOR = 1e-3
# A path is well formed if, on average, this share of the attention is within a token of it.
_FOCUSED = 0.5


def letters(text: str) -> int:
    return sum(map(str.isalnum, text))


def _letters_so_far(tokens: Sequence[int], decode: Decode) -> Iterator[int]:
    """After each token. Those that hold part of a character are decoded with the next."""
    first = before = 0
    for end in range(1, len(tokens) + 1):
        text = decode(tokens[first:end])
        yield (total := before + letters(text))
        if not text.endswith("\ufffd"):
            first, before = end, total


class AttentionPath:
    """The likeliest way through the tokens that never goes back (Viterbi), a frame at a time."""

    def __init__(self, tokens: Sequence[int], decode: Decode, offset_s: float = 0.0) -> None:
        self.offset_s = offset_s
        # Letters line tokens up with words, whatever a family does to case or punctuation.
        self._letters = np.maximum.accumulate([0, *_letters_so_far(tokens, decode)])
        self._letters_in = np.diff(self._letters).clip(1)
        # Entry k of a frame's row is its attention on the tokens before token k.
        self._before = np.zeros((0, len(tokens) + 1), np.float32)
        self._moves: list[list[int]] = []
        self._best = np.full(len(_MOVES) - 1 + len(tokens), -np.inf, np.float32)
        self._best[len(_MOVES) - 1] = 0
        self._sources = np.arange(len(tokens)) + np.arange(len(_MOVES))[::-1, None]

    def add(self, scores: Floats) -> None:
        """[frames, width]"""
        scores = scores[:, : self._sources.shape[1]]
        shares = scores / np.maximum(scores.sum(1, keepdims=True), _FLOOR)
        before = np.zeros((len(shares), self._before.shape[1]), np.float32)
        shares.cumsum(1, out=before[:, 1:])
        self._before = np.concatenate([self._before, before])
        arrivals = np.empty((len(shares), *self._sources.shape), np.float32)
        best = self._best[len(_MOVES) - 1 :]
        for likelihoods, options in zip(np.log(shares + _FLOOR), arrivals, strict=True):
            np.add(self._best[self._sources], _MOVES, out=options)
            np.add(np.maximum.reduce(options), likelihoods, out=best)
        self._moves += arrivals.argmax(1).tolist()

    def starts(self, shares: Array) -> Array | None:
        """The frame at which each share of the text's letters is reached, or infinity if it has
        not been. None if the heads are not following the text."""
        token, path = int(self._best.argmax()) - len(_MOVES) + 1, []
        for moves in reversed(self._moves):
            path.append(token)
            token -= moves[token]
        tokens, frames, before = np.array(path[::-1]), np.arange(len(path)), self._before
        count, seen = before.shape[1] - 1, before[:, -1] > 0
        low, high = np.maximum(tokens - 1, 0), np.minimum(tokens + 2, count)
        near = before[frames, high] - before[frames, low]
        if not self._letters[-1] or (seen.any() and near[seen].mean() < _FOCUSED):
            return None
        # A token starts in the frame that first reaches it, or a little before or after, by how the
        # attention is split across the move.
        reached = np.arange(1, tokens[-1] + 1)
        first = np.searchsorted(tokens, reached)
        earlier = np.maximum(first - 1, 0)
        times = first + before[first, reached] - (before[earlier, -1] - before[earlier, reached])
        times = np.maximum.accumulate([0, *times.tolist(), len(frames)])
        wanted = shares * self._letters[-1]
        # Punctuation has no letters, so a word starts at the last of the tokens that tie.
        index = np.searchsorted(self._letters, wanted + 1e-6, "right") - 1
        started, index = index <= tokens[-1], np.minimum(index, tokens[-1])
        within = (wanted - self._letters[index]) / self._letters_in[index]
        return np.where(started, times[index] + within * (times[index + 1] - times[index]), np.inf)


def last_word_token(tokens: Sequence[int], decode: Decode, word: str) -> int:
    first, wanted = len(tokens) - 1, letters(word)
    while first and letters(decode(tokens[first:])) < wanted:
        first -= 1
    return first


def coverage_fault(focus: Sequence[int], last_word: int, spare_frames: float) -> str | None:
    """Judges a whole attempt by the token that each of its frames of sound attended to most.

    It should reach the token `last_word`, and end within `spare_frames` of that. A head that does
    not move steadily through the text proves nothing, and gives no fault.
    """
    steady, visited, reached = 0, set(), None
    for frame, (before, token) in enumerate(pairwise(focus), 1):
        if -1 <= token - before <= 3:
            steady += 1
            visited.add(token)
            if token >= last_word:
                reached = frame
                break
    frames = reached or len(focus)
    if steady < 0.7 * frames or len(visited) < max(0.15 * frames, 3):
        return None
    if len(visited) < max(visited) / 2:
        return None
    if reached is None:
        return INCOMPLETE
    return OVERRUN if len(focus) - reached > spare_frames else None
