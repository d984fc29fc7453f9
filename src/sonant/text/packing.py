"""Fills pieces with whole sentences, up to the model's limit."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from sonant.errors import InputError
from sonant.text.characters import has_speech, is_unspaced, run_together
from sonant.text.cuts import best_cut
from sonant.text.records import Break, Ending, Piece, Reading, Word
from sonant.text.traced import Traced, compiled

_UNSPACED = r"\u3041-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_WORD = r"\[[a-z][a-z _-]{0,40}\]\S*|\S+"
_CHARACTER = rf"[「『（《]*(?:[{_UNSPACED}]|[^\s{_UNSPACED}]+)[^\w\s「『（《]*"


class Packer:
    """Holds the piece in progress until what follows shows how it ends."""

    def __init__(self, reading: Reading, merge: bool, words: bool = True) -> None:
        if reading.limit < 1:
            raise InputError(f"the limit of a piece must be at least 1, not {reading.limit}")
        self._length = reading.length
        self._limit = reading.limit
        self._merge, self._words = merge, words
        self._parts: list[tuple[Piece, int]] = []  # Each with its length.
        self._total = 0
        self._closed = False
        self.voice: str | None = None

    def add(self, sentence: Traced, ending: Ending) -> Iterator[Piece]:
        for part, length in self._fitted(sentence, ending):
            if self._closed or not self._merge:
                yield from self.drain()
            while self._parts and self._total + length > self._limit:
                yield self._take()
            self._parts.append((part, length))
            self._total += length

    def end(self, at: Break) -> Iterator[Piece]:
        if at.pause_s is not None and (not self._parts or self._parts[-1][0].pause_s is not None):
            yield from self.drain()
            self._parts.append((Piece("", (), "word", voice=self.voice), 0))
        if self._parts:
            last, length = self._parts[-1]
            ending = last.ending if last.ending == "paragraph" else at.ending or last.ending
            pause_s = last.pause_s if at.pause_s is None else at.pause_s
            self._parts[-1] = replace(last, ending=ending, pause_s=pause_s), length
            self._closed = True

    def drain(self) -> Iterator[Piece]:
        while self._parts:
            yield self._take()
        self._closed = False

    def _take(self) -> Piece:
        """Joins as many parts as fit. Their lengths need not add up, so the whole is measured."""
        parts = [part for part, _ in self._parts]
        while len(parts) > 1 and self._length(text := _joined(parts)) > self._limit:
            parts.pop()
        del self._parts[: len(parts)]
        self._total = sum(length for _, length in self._parts)
        if len(parts) == 1:
            return parts[0]
        words, last = tuple(chain.from_iterable([part.words for part in parts])), parts[-1]
        return Piece(text, words, last.ending, last.pause_s, voice=last.voice)

    def _fitted(self, text: Traced, ending: Ending) -> Iterator[tuple[Piece, int]]:
        """The sentence in parts of about equal size, none over the limit."""
        length = self._length(text.text)
        while length > self._limit and len(text) > 1:
            head, kind, head_length = self._head(text, length)
            if has_speech(head.text):
                yield self._piece(head, kind), head_length
            before, text = len(text), text[len(head) :].strip()
            length = math.ceil(length * len(text) / before)
            if length <= 2 * self._limit:
                length = self._length(text.text)
        if has_speech(text.text):
            yield self._piece(text, ending), length

    def _piece(self, text: Traced, ending: Ending) -> Piece:
        return Piece(text.text, _words(text) if self._words else (), ending, None, (), self.voice)

    def _head(self, text: Traced, length: int) -> tuple[Traced, Ending, int]:
        most = max(1, len(text) * self._limit // length)
        target = len(text) // math.ceil(length / self._limit)
        while True:
            cut, kind = best_cut(text, min(target, most), most)
            head_length = self._length(text.text[:cut])
            if head_length <= self._limit or cut == 1:
                return text[:cut], kind, head_length
            most = max(1, cut * self._limit // head_length)


def _joined(parts: list[Piece]) -> str:
    return run_together([part.text for part in parts])


def last_word(text: str) -> str:
    """Of a piece's text."""
    return _words(Traced.source(next(filter(has_speech, reversed(text.split(" "))))))[-1].spoken


def _words(text: Traced) -> tuple[Word, ...]:
    unspaced = not text.text.isascii() and any(map(is_unspaced, text.text))
    starts, ends = text.starts, text.ends
    words = []
    if unspaced or "[" in text.text:
        for match in compiled(_CHARACTER if unspaced else _WORD).finditer(text.text):
            if has_speech(match[0]):
                words.append(Word(match[0], starts[match.start()], ends[match.end() - 1]))
    else:  # Splitting is faster than the pattern, and this loop is most of plain prose's cost.
        at, new = 0, tuple.__new__
        for word in text.text.split(" "):
            end = at + len(word)
            if word.isalpha() or word[:1].isalnum() or has_speech(word):
                words.append(new(Word, (word, starts[at], ends[end - 1], None)))
            at = end + 1
    return tuple(words)
