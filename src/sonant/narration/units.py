"""Cuts a text into units: what is spoken, kept and redone as one.

Where a unit ends depends only on the sentences near it, so an edit never moves a distant cut.
"""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sonant.text import Ending, Piece, Reading, read_pieces, speaking_seconds
from sonant.text.characters import CLAUSE_MARKS, is_unspaced, run_together
from sonant.text.phrases import CONJUNCTIONS, LEADING_WORDS

_SHORT_S = 1.5  # Models are least reliable on a word or two alone.
_MOST_PARTS = 4  # A sentence of more pieces than this is taken to be endless.
_REACH = 4  # words
_WORD = re.compile(r"\[[^\[\]]{1,40}\]\S*|\S+")  # A model's tag may hold a space.
_STRENGTHS = {"paragraph": 3, "sentence": 2, "clause": 1, "word": 0}


class Unit(NamedTuple):
    """Text in its spoken form, and what follows it. A pause alone has no text."""

    text: str
    ending: Ending
    pause_s: float | None


def split_units(text: str, reading: Reading) -> Iterator[Unit]:
    # If everything measures over half the limit, no two sentences share a piece.
    least = reading.limit // 2 + 1
    singly = replace(reading, length=lambda text: max(reading.length(text), least))
    run: list[Unit] = []
    for piece in read_pieces(text, singly):
        if not piece.text:
            yield from _grouped(run, reading)
            run = []
        run.append(Unit(piece.text, piece.ending, piece.pause_s))
        if _closes(piece):
            yield from _grouped(run, reading)
            run = []
    yield from _grouped(run, reading)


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
