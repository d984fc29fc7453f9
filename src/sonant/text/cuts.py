"""Chooses where to cut a sentence that is too long: at a clause, else a phrase, word or letter."""

from sonant.text.characters import CLAUSE_MARKS, CLOSERS, STOPS, is_mark, is_unspaced
from sonant.text.phrases import CONJUNCTIONS, LEADING_WORDS, PREPOSITIONS
from sonant.text.records import Ending
from sonant.text.traced import Traced, compiled

# How good each kind of place is. Being a whole piece away from the target costs _DISTANCE.
_STRONG_MARK, _COMMA, _CONJUNCTION, _PREPOSITION, _SPACE, _POOR = 10.0, 9.0, 5.0, 3.5, 2.0, -4.0
_DISTANCE = 7.0
_PLACES = r" +|(?<=[—，、；：])"


def best_cut(text: Traced, target: int, most: int) -> tuple[int, Ending]:
    """A place near character `target`, and no later than `most`, with the kind of break it is."""
    best: tuple[float, int, float] | None = None
    for place in compiled(_PLACES).finditer(text.text, 1, most + 1):
        if place.start() <= most and place.end() < len(text):
            quality = _quality(text, place.start(), place.end())
            score = quality - _DISTANCE * abs(place.start() - target) / most
            if min(place.start(), len(text) - place.end()) < most // 6:
                score -= _DISTANCE  # A scrap of a word or two sounds abrupt.
            if best is None or score > best[0]:
                best = score, place.start(), quality
    if best is None:
        return _letter_edge(text.text, min(target, most)), "word"
    return best[1], "clause" if best[2] >= _CONJUNCTION else "word"


def _quality(text: Traced, start: int, end: int) -> float:
    before = text.text[max(0, start - 30) : start]
    last = before.rstrip(CLOSERS)[-1:]
    following = text.text[end : end + 30].split(" ")[0]
    one_written_form = text.starts[end] < text.ends[start - 1]
    if before.rfind("[") > before.rfind("]") or not any(map(str.isalnum, following)):
        return 2 * _POOR
    if one_written_form or (last in "0123456789," and before[-2:].strip(",").isdigit()):
        return _SPACE if last == "," else _POOR
    if last and last in CLAUSE_MARKS + STOPS:
        return _COMMA if last in ",，、." else _STRONG_MARK
    if before.rsplit(" ", 1)[-1].lower() in LEADING_WORDS and not is_unspaced(last):
        return _POOR
    if following in CONJUNCTIONS:
        return _CONJUNCTION
    return _PREPOSITION if following in PREPOSITIONS else _SPACE


def _letter_edge(text: str, at: int) -> int:
    """The nearest place before `at` that leaves a letter with its accents and vowel signs."""
    for edge in range(min(at, len(text) - 1), max(0, at - 8), -1):
        if not is_mark(text[edge]) and text[edge] not in STOPS + CLAUSE_MARKS + CLOSERS:
            return edge
    return max(at, 1)
