"""Cuts a text into units: what is spoken, kept and redone as one.

Where a unit ends depends only on the sentences near it, so an edit never moves a distant cut.
"""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonant.arrays import Array
from sonant.narration.books.structure import Omitted
from sonant.text import Ending, Piece, Reading, read_pieces, speaking_seconds
from sonant.text.characters import CLAUSE_MARKS, is_unspaced, run_together
from sonant.text.phrases import CONJUNCTIONS, LEADING_WORDS

_SHORT_S = 1.5  # Models are least reliable on a word or two alone.
_MOST_PARTS = 4  # A sentence of more pieces than this is taken to be endless.
_REACH = 4  # words
_WORD = re.compile(r"\[[^\[\]]{1,40}\]\S*|\S+")  # A model's tag may hold a space.
_STRENGTHS = {"paragraph": 3, "sentence": 2, "clause": 1, "word": 0}


class Written(NamedTuple):
    """A unit's words as `source` wrote them.

    Each row of `spans` is a word's start and end in the source, and then its start and end in the
    unit's text, counted without spaces.
    """

    source: str
    spans: Array


class Unit(NamedTuple):
    """Text in its spoken form, and what follows it. A pause alone has no text."""

    text: str
    ending: Ending
    pause_s: float | None
    voice: str | None = None
    words: Written | None = None


def split_units(
    text: str, reading: Reading, omitted: list[Omitted] | None = None, with_words: bool = False
) -> Iterator[Unit]:
    """What the text's markup hides is added to `omitted`."""
    # If everything measures over half the limit, no two sentences share a piece.
    least = reading.limit // 2 + 1
    singly = replace(reading, length=lambda text: max(reading.length(text), least))
    for run in _runs(_audible(read_pieces(text, singly), text, [] if omitted is None else omitted)):
        sentences = [Unit(piece.text, piece.ending, piece.pause_s) for piece in run]
        units = [unit._replace(voice=run[0].voice) for unit in _grouped(sentences, reading)]
        yield from _with_words(units, run, text) if with_words else units


def _audible(pieces: Iterable[Piece], text: str, omitted: list[Omitted]) -> Iterator[Piece]:
    for piece in pieces:
        spans = (one for one in piece.omitted if one.kind != "tag")
        omitted += [Omitted(one.kind, text[one.start : one.end]) for one in spans]
        if piece.text or piece.pause_s or not piece.omitted:
            yield piece


def _runs(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """The stretches between paragraphs, pauses and changes of voice."""
    run: list[Piece] = []
    for piece in pieces:
        if run and (_closes(run[-1]) or not piece.text or piece.voice != run[-1].voice):
            yield run
            run = []
        run.append(piece)
    if run:
        yield run


def _with_words(units: Sequence[Unit], pieces: Sequence[Piece], source: str) -> Iterator[Unit]:
    """Units and pieces cut the same text differently, so words are matched by counting."""
    rows: list[list[int]] = []
    offset = 0
    for piece in pieces:
        spoken, at = "".join(piece.text.split()), 0
        for word in piece.words:
            at = max(spoken.find(word.spoken, at), at) + len(word.spoken)
            start, end = word.bare or (word.start, word.end)
            if rows and start < rows[-1][1]:  # One written word, such as "$5", is said as several.
                rows[-1][1::2] = max(end, rows[-1][1]), offset + at
            else:
                rows.append([start, end, offset + at - len(word.spoken), offset + at])
        offset += len(spoken)
    spans, offset = np.array(rows, np.int32).reshape(-1, 4), 0
    for unit in units:
        length = len("".join(unit.text.split()))
        first, end = np.searchsorted(spans[:, 2], [offset, offset + length])
        own = spans[first:end] - np.array([0, 0, offset, offset], np.int32)
        yield unit._replace(words=Written(source, own))
        offset += length


def _closes(piece: Piece) -> bool:
    return piece.ending == "paragraph" or piece.pause_s is not None or not piece.text


def _grouped(sentences: Sequence[Unit], reading: Reading) -> Iterator[Unit]:
    """As if the text were halved at its strongest gap, again and again, until each part fits."""
    sentences = list(_steadied(sentences))
    lengths = [reading.length(sentence.text) for sentence in sentences]
    gaps = list(map(_strength, sentences, sentences[1:]))
    start = 0
    for at, last in enumerate(sentences):
        if at == len(gaps) or _is_cut(at, gaps, lengths, reading.limit):
            yield last._replace(text=run_together([one.text for one in sentences[start : at + 1]]))
            start = at + 1


def _steadied(parts: Sequence[Unit]) -> Iterator[Unit]:
    """An endless sentence comes cut by counting from its start, so it is cut again by its words."""
    start = 0
    for end, part in enumerate(parts, 1):
        if end == len(parts) or part.ending in ("sentence", "paragraph"):
            sentence, start = parts[start:end], end
            spaced = not any(is_unspaced(unit.text[-1:]) for unit in sentence)
            yield from _phrases(sentence) if len(sentence) > _MOST_PARTS and spaced else sentence


def _phrases(sentence: Sequence[Unit]) -> Iterator[Unit]:
    """Cuts at each gap that is better than all those within a few words of it."""
    words = _WORD.findall(" ".join(part.text for part in sentence))
    gaps = list(map(_word_gap, words, words[1:]))
    start = 0
    for at in range(_REACH, len(gaps) - _REACH):
        is_best = gaps[at] == max(gaps[at - _REACH : at + _REACH + 1])
        if (is_best and at - start >= _REACH) or at - start >= 4 * _REACH:
            ending: Ending = "clause" if gaps[at][0] or gaps[at][2] else "word"
            yield Unit(" ".join(words[start : at + 1]), ending, None)
            start = at + 1
    yield sentence[-1]._replace(text=" ".join(words[start:]))


def _word_gap(before: str, after: str) -> tuple[bool, bool, bool, int]:
    marked, may_end = before[-1] in CLAUSE_MARKS, before.lower() not in LEADING_WORDS
    return marked, may_end, after in CONJUNCTIONS, zlib.crc32(f"{before} {after}".encode())


def _strength(before: Unit, after: Unit) -> tuple[int, bool, int]:
    both_long = min(speaking_seconds(before.text), speaking_seconds(after.text)) > _SHORT_S
    return _STRENGTHS[before.ending], both_long, zlib.crc32(after.text[:24].encode())


def _is_cut(
    at: int, gaps: Sequence[tuple[int, bool, int]], lengths: Sequence[int], limit: int
) -> bool:
    """Whether the stretch in which this gap is the strongest is too long to be one unit."""
    total, first, last = lengths[at] + lengths[at + 1], at, at + 1
    while total <= limit and first > 0 and gaps[first - 1] < gaps[at]:
        first -= 1
        total += lengths[first]
    while total <= limit and last < len(gaps) and gaps[last] <= gaps[at]:
        last += 1
        total += lengths[last]
    return total > limit
