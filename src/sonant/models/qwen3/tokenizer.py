"""Qwen's byte-level BPE, with no control tokens, so that a typed one is only text.

`tokenizers` takes most of a second to index 151,000 merges, which was half of a command's start-up.
So it only normalises a text and splits it into words, and their bytes are merged here.
"""

import heapq
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import count, pairwise
from pathlib import Path

from sonant.errors import ModelError
from sonant.models.tokenizing import JsonTokenizer

_SIGN = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
# Unlike plain Qwen's pattern, this one also splits where the case changes, as in "iPhone".
WORDS = (
    rf"{_SIGN}{_UPPER}*{_LOWER}+|{_SIGN}{_UPPER}+{_LOWER}*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# A vocabulary writes each byte as a visible character: itself, or else the next from U+0100 on.
_STAND_INS = count(256)
_SYMBOLS = [
    chr(byte if chr(byte).isprintable() and byte != 32 else next(_STAND_INS)) for byte in range(256)
]
_BYTES = {ord(symbol): byte for byte, symbol in enumerate(_SYMBOLS)}
_WORD_END = "</w>"
_CACHED_WORDS, _LONGEST_CACHED = 1 << 14, 64


class BpeTokenizer:
    """Each of `merges` is two tokens with a space between them."""

    unknown: int | None = None

    def __init__(self, ids: Mapping[str, int], merges: Sequence[str], source: Path) -> None:
        self.size, self._ids, self._source = len(ids), ids, source
        self._merge = partial(_merged, dict(zip(merges, count())))
        self._merge_short = lru_cache(_CACHED_WORDS)(self._merge)
        # With no merges, this gives each byte's value, plus 256 if it is the last of a word.
        alphabet = dict(zip([*_SYMBOLS, *(each + _WORD_END for each in _SYMBOLS)], count()))
        self._splitter = JsonTokenizer.byte_level(
            alphabet, [], WORDS, source, nfc=True, word_end=_WORD_END
        )

    def encode(self, text: str) -> list[int]:
        tokens, word = list[str](), ""
        for value in self._splitter.encode(text):
            word += _SYMBOLS[value % 256]
            if value >= 256:
                tokens += (self._merge if len(word) > _LONGEST_CACHED else self._merge_short)(word)
                word = ""
        try:
            return [self._ids[token] for token in tokens]
        except KeyError:
            raise ModelError(
                f"the vocabulary in {self._source} lacks a token that its merges make; "
                "download it again"
            ) from None

    def decode(self, ids: Sequence[int]) -> str:
        symbols = "".join(self._tokens.get(id, "") for id in ids)
        return symbols.translate(_BYTES).encode("latin-1", "replace").decode(errors="replace")

    @cached_property
    def _tokens(self) -> dict[int, str]:
        return dict(zip(self._ids.values(), self._ids, strict=True))


def _merged(ranks: Mapping[str, int], word: str) -> list[str]:
    """Joins neighbours, the lowest rank and then the leftmost first."""
    tokens = [*word, ""]  # Each lies at its first symbol, and leaves "" at its others.
    before = list(range(-1, len(word)))
    pairs = enumerate(map(" ".join, pairwise(word)))
    heapq.heapify(queue := [(ranks[pair], at, pair) for at, pair in pairs if pair in ranks])

    def pair_at(at: int) -> str:
        return f"{tokens[at]} {tokens[at + len(tokens[at])]}"

    while queue:
        _, at, pair = heapq.heappop(queue)
        if pair == pair_at(at):  # Otherwise one of the two has been merged since.
            right = at + len(tokens[at])
            tokens[at], tokens[right] = tokens[at] + tokens[right], ""
            before[at + len(tokens[at])] = at
            for start in (before[at], at):
                if start >= 0 and (pair := pair_at(start)) in ranks:
                    heapq.heappush(queue, (ranks[pair], start, pair))
    return list(filter(None, tokens))
