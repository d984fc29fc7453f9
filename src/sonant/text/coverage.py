"""Accounts for all of the caller's text: each piece gets its omissions, and spans with no gaps."""

import heapq
from dataclasses import replace

from sonant.text.records import Omission, OmissionKind, Piece, Word
from sonant.text.traced import compiled

_CLOSING_MARKUP = r"(?:[*_`~\]$]|</[\w:-]{1,30}>)*"
# These belong to the word that they touch. Any other omission goes with the word after it.
_TRAILING_KINDS = ("link", "citation")


class Coverage:
    def __init__(self) -> None:
        self._source = ""  # The caller's text from `_offset` on.
        self._offset = 0
        self._covered = 0  # Where the last word's span ends.
        self._omissions: list[tuple[int, int, OmissionKind]] = []  # A heap: stages report in turn.
        self._trailing: dict[int, int] = {}  # The end of each trailing omission, by its start.

    def extend(self, text: str) -> None:
        self._source = self._source[self._covered - self._offset :] + text
        self._offset = self._covered

    def omit(self, kind: OmissionKind, start: int, end: int) -> None:
        heapq.heappush(self._omissions, (start, end, kind))
        if kind in _TRAILING_KINDS:
            self._trailing[start] = end

    def complete(self, piece: Piece, is_last: bool = False) -> Piece:
        """The last piece of a text also takes all that comes after it."""
        if not piece.words and not is_last:
            return piece
        words = self._stretched(piece.words, is_last) if piece.words else ()
        if is_last:
            self._covered = self._offset + len(self._source)
        omitted = []
        while self._omissions and self._omissions[0][0] < self._covered:
            start, end, kind = heapq.heappop(self._omissions)
            self._trailing.pop(start, None)
            omitted.append(Omission(kind, start, end))
        if words is piece.words and not omitted:
            return piece
        return replace(piece, words=words, omitted=tuple(omitted))

    def _stretched(self, words: tuple[Word, ...], is_last: bool) -> tuple[Word, ...]:
        source, offset = self._source, self._offset
        starts: dict[int, int] = {}  # Each edge that moves, and its new place.
        ends: dict[int, int] = {}
        covered = self._covered
        for _, start, end, _ in words:
            if start > covered and not source[covered - offset : start - offset].isspace():
                if covered > self._covered:
                    ends[covered] = self._closed(covered, start)
                gap = source[ends.get(covered, covered) - offset : start - offset]
                starts[start] = start - len(gap.lstrip())
            if end > covered:
                covered = end
        if is_last:
            self._covered = max(covered, offset + len(source.rstrip()))
        else:
            self._covered = self._closed(covered, offset + len(source))
        if self._covered > covered:
            ends[covered] = self._covered
        if not starts and not ends:
            return words
        return tuple(
            _moved(word, starts.get(word.start, word.start), ends.get(word.end, word.end))
            for word in words
        )

    def _closed(self, end: int, most: int) -> int:
        """Moves the end of a word past the markup that closes it."""
        while True:
            markup = compiled(_CLOSING_MARKUP).match(self._source, end - self._offset)
            end = markup.end() + self._offset if markup else end
            if end >= most or end not in self._trailing:
                return min(end, most)
            end = self._trailing[end]


def _moved(word: Word, start: int, end: int) -> Word:
    bare = word.start, word.end
    return word if (start, end) == bare else Word(word.spoken, start, end, bare)
