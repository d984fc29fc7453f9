"""Estimates how long a text takes to say."""

import unicodedata
from bisect import bisect_right
from functools import lru_cache

from sonant.text.characters import CLAUSE_MARKS, STOPS

_DIGIT_S = 0.38
_CLAUSE_S = 0.2
_STOP_S = 0.3
_SPACE_S = 0.05
# Seconds for a letter, by where its block of Unicode starts. A letter may be a sound or a syllable.
_LETTER_S = {
    0x0000: 0.065,  # Latin, Greek, Cyrillic
    0x0590: 0.095,  # Hebrew and Arabic, which leave vowels out
    0x0900: 0.11,  # Indic
    0x0E00: 0.085,  # Thai, Lao, Burmese
    0x1200: 0.16,  # Ethiopic
    0x1780: 0.085,  # Khmer
    0x1E00: 0.065,  # More Latin and Greek
    0x3040: 0.13,  # Kana
    0x3400: 0.24,  # Han
    0xAC00: 0.17,  # Hangul
    0xD800: 0.065,
    0x20000: 0.24,  # More Han
}
_STARTS = tuple(_LETTER_S)
_VOWEL_SIGN_S = 0.04
_LETTER_NAME_S = 0.15
_LONGEST_WORD = 24  # Only shorter ones are cached.


def speaking_seconds(text: str) -> float:
    """A rough time to say a text in spoken form at an ordinary pace, with its pauses."""
    words = text.split()
    seconds = _SPACE_S * len(words)
    for word in words:
        letters_s, name_s = _remembered(word) if len(word) <= _LONGEST_WORD else _word_seconds(word)
        # Stored narration is keyed by this float, which another order of additions would change.
        seconds = seconds + letters_s + name_s
    return seconds


def _word_seconds(word: str) -> tuple[float, float]:
    """The time for a word's letters, and the extra time if it is the name of one."""
    bare = word.rstrip(STOPS + CLAUSE_MARKS)
    is_letter = len(bare) == 1 and bare.isupper()
    return sum(map(_seconds, word[: len(bare) + 1])), _LETTER_NAME_S * is_letter


_remembered = lru_cache(maxsize=16384)(_word_seconds)


@lru_cache(maxsize=8192)
def _seconds(char: str) -> float:
    if char.isalpha():
        return _LETTER_S[_STARTS[bisect_right(_STARTS, ord(char)) - 1]]
    if char.isnumeric() or char in "%&+=@°" or unicodedata.category(char) == "Sc":
        return _DIGIT_S
    if char in STOPS + CLAUSE_MARKS:
        return _STOP_S if char in STOPS else _CLAUSE_S
    return _VOWEL_SIGN_S if char >= "\u0900" and unicodedata.category(char)[0] == "M" else 0.0
