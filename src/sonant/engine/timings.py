"""Estimates when each word is said, by sharing out its piece's sound. No model reports this."""

from collections.abc import Sequence
from itertools import groupby

from sonant.audio.subtitles import TimedWord
from sonant.text import Word, speaking_seconds

_PUNCTUATION = ",;:.!?…—、，。！？।\"'”’)"


def estimate_words(
    words: Sequence[Word], written: str, start_s: float, end_s: float
) -> list[TimedWord]:
    """Spoken words that stand for one written word, as in a number, are timed as that word."""
    spans, clock = [], 0.0
    for span, group in groupby(words, lambda word: (word.start, word.end)):
        spoken = " ".join(word.spoken for word in group)
        sounding = speaking_seconds(spoken.rstrip(_PUNCTUATION))
        spans.append((span, clock, clock + sounding))
        clock += max(speaking_seconds(f"{spoken} a") - speaking_seconds("a"), sounding)
    if not spans:
        return []
    scale = (end_s - start_s) / (spans[-1][2] or 1)
    return [
        TimedWord(written[start:end], start_s + begin * scale, start_s + finish * scale, start, end)
        for (start, end), begin, finish in spans
    ]
