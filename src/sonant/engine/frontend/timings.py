"""Estimates when each word is said, by sharing out its piece's sound. No model reports this."""

from collections.abc import Iterator, Sequence

from sonant.audio.subtitles import TimedWord
from sonant.text import Word, speaking_seconds

_PUNCTUATION = ",;:.!?…—、，。！？।\"'”’)"
_OPENERS = "([（"


def estimate_words(
    words: Sequence[Word], written: str, start_s: float, end_s: float
) -> list[TimedWord]:
    """Spoken words that stand for one written word, as in a number, are timed as that word."""
    spans, clock = [], 0.0
    words = [Word(word.spoken, *word.bare) if word.bare else word for word in words]
    for *span, spoken in _as_written(words, written):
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


def _as_written(words: Sequence[Word], written: str) -> Iterator[tuple[int, int, str]]:
    """Joins words whose spans overlap. A bracket is heard after a word but written on the next."""
    first = 0
    start: int | None = None
    for index, word in enumerate(words):
        start = word.start if start is None else start
        end = max(earlier.end for earlier in words[first : index + 1])
        following = words[index + 1].start if index + 1 < len(words) else None
        if following is not None and following < end:
            continue
        bare = written[start:end].rstrip(_OPENERS) if following == end else written[start:end]
        spoken = " ".join(earlier.spoken for earlier in words[first : index + 1])
        yield start, start + len(bare.rstrip()), spoken
        first, start = index + 1, start + len(bare) if start + len(bare) < end else None
