"""A short cut for a line of plain English, which is most of what a server is asked to say.

It accepts only text that no stage would change, and finds the same sentences as they would.
"""

from sonant.text.records import Reading
from sonant.text.sentences import may_be_abbreviation
from sonant.text.spoken.english.abbreviations import DAYS, STOPPED, UNSTOPPED
from sonant.text.traced import Traced, compiled

_LONGEST = 1000
# Only "I" and "A" may be a capital alone, and "I" not where it may be a numeral, as in "Act I".
_WORD = r"(?:[a-z]++|[A-Z][a-z]++|A(?= [a-z])|I(?='[a-z]| [a-z]))(?:['-][a-z]++)*+"
_SENTENCE = rf"(?=[A-Z]){_WORD}(?:[,;:]? {_WORD})*+[.!?]"
_NUMERAL_I = r" I (?:of|and|is|in|was|the)\b|(?:[Ww]ar|[Cc]hapter) I\b"
_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_NUMERALS = ["x" * tens + unit for tens in range(4) for unit in _UNITS]
# The words of letters alone that the English rules may change.
_REWRITTEN = frozenset(word.encode() for word in (*UNSTOPPED, *DAYS, *_NUMERALS))
_TO_SPACES = bytes.maketrans(b",;:.!?'-", b" " * 8)


def plain_sentences(text: str, reading: Reading) -> list[Traced] | None:
    """The sentences of a text that is said as it is written. None for any other text."""
    if len(text) > _LONGEST or reading.pronunciations or not reading.normalize:
        return None
    if (reading.language or reading.fallback or "en") != "en":
        return None
    text = text.replace("’", "'").rstrip(" \n")
    sentences, start = [], 0
    while start < len(text):
        sentence = compiled(rf"{_SENTENCE}(?= |\Z)").match(text, start)
        if not sentence:
            return None
        last = sentence[0][:-1].rpartition(" ")[2]
        if may_be_abbreviation(last) or last.rpartition("-")[2] in STOPPED:
            return None
        sentences.append(Traced.source(sentence[0], start))
        start = sentence.end() + 1
    if not _REWRITTEN.isdisjoint(text.encode().translate(_TO_SPACES).split()):
        return None
    if compiled(r"([a-z])\1\1\1").search(text) or (
        " I" in text and compiled(_NUMERAL_I).search(text)
    ):
        return None
    return sentences
