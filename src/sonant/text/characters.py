"""Kinds of character that several stages need to tell apart."""

import unicodedata
from collections.abc import Sequence

from sonant.text.traced import Match, Traced

STOPS = ".!?…。！？｡।॥؟۔։።"
CLAUSE_MARKS = ",;:—–，、；：،؛"
CLOSERS = "\"'”’»›)]」』）】》〉"
DIGITS = "0123456789"
# The characters of `is_unspaced`, for a pattern.
UNSPACED = r"\u3001-\u30ff\u3400-\u9fff\uff01-\uff9f\U00020000-\U0003ffff"
# Put after a number that `<say-as>` marks, for the language's rules to read and remove.
AS_ORDINAL, AS_CARDINAL = "ᵗʰ", "ᶜᵃ"
_JOINERS = "\u200c\u200d"


def is_unspaced(char: str) -> bool:
    """Whether this is Chinese or Japanese writing or punctuation, which takes no spaces."""
    return char >= "\u3001" and (
        char <= "\u30ff"
        or "\u3400" <= char <= "\u9fff"
        or "\uff01" <= char <= "\uff9f"
        or "\U00020000" <= char <= "\U0003ffff"
    )


def is_mark(char: str) -> bool:
    """Whether this belongs to the letter before it, as Indic vowel signs do."""
    return unicodedata.category(char)[0] == "M" or char in _JOINERS


def run_together(texts: Sequence[str]) -> str:
    """Joined by spaces, except after writing that takes none."""
    return "".join(text if is_unspaced(text[-1]) else f"{text} " for text in texts[:-1]) + texts[-1]


def has_speech(text: str) -> bool:
    return any(map(str.isalnum, text))


def without_controls(text: Traced) -> Traced:
    """Turns every kind of space into a plain one, and drops what cannot be printed."""
    return text if text.text.isprintable() else text.sub(r"[^ -~\w\n]", _printable)


def _printable(match: Match) -> str | None:
    char = match[0]
    if char.isspace():
        return " "
    # Joiners are part of Indic and Persian spelling.
    spelling = char in _JOINERS and "\u0600" <= match.string[match.start() - 1] <= "\u0dff"
    return None if char.isprintable() or spelling else ""
