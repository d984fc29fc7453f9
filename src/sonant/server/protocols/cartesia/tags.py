"""Takes Cartesia's tags out of a text that may be cut anywhere. The engine reads `<break>`."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from sonant.audio.subtitles import TimedWord

_NAMES = ("spell", "speed", "volume", "emotion")
_LONGEST = 200
_TAG = re.compile(
    rf"<spell>(?P<spelled>[^<>]{{0,{_LONGEST}}})</spell>"
    rf"|</?(?:{'|'.join(_NAMES)})\b[^<>]{{0,{_LONGEST}}}>|\[laughter\]",
    re.IGNORECASE,
)
_BREAK = re.compile(r"<break\b[^<>]*>", re.IGNORECASE)
_UNFINISHED = re.compile(
    rf"(?:<spell>[^<>]{{0,{_LONGEST}}})?<(?:/?[a-z][^<>]{{0,{_LONGEST}}}|/?)\Z"
    rf"|<spell>[^<>]{{0,{_LONGEST}}}\Z|\[[a-z]{{0,8}}\Z",
    re.IGNORECASE,
)


class _Spelled(NamedTuple):
    """Its span is in the text that the engine gets."""

    start: int
    end: int
    written: str


class TagFilter:
    def __init__(self) -> None:
        self._held, self._given = "", 0
        self._spelled: list[_Spelled] = []
        self._first_letter: TimedWord | None = None

    def remove(self, fragment: str, *, last: bool) -> str:
        text = self._held + fragment
        unfinished = None if last else _UNFINISHED.search(text)
        cut = unfinished.start() if unfinished else len(text)
        text, self._held, clean, done = text[:cut], text[cut:], "", 0
        for tag in _TAG.finditer(text):
            clean, done = f"{clean}{text[done : tag.start()]} ", tag.end()
            for word in (tag["spelled"] or "").split():
                start = self._given + len(clean)
                clean += " ".join(filter(str.isalnum, word.upper())) + " "
                self._spelled.append(_Spelled(start, self._given + len(clean), word))
            if text[done : done + 1] in tuple(".,;:!?"):
                clean = clean.rstrip(" ")
        clean += text[done:]
        self._given += len(clean)
        return clean

    def as_written(self, words: Sequence[TimedWord]) -> list[TimedWord]:
        """Joins the letters of each spelled word again. Give each word once, in order."""
        joined: list[TimedWord] = []
        for word in words:
            index = bisect_right(self._spelled, word.start, key=lambda spelled: spelled.start)
            if not index or word.start >= (spelled := self._spelled[index - 1]).end:
                joined.append(word._replace(text=_BREAK.sub("", word.text).strip()))
                continue
            first = self._first_letter = self._first_letter or word
            if word.end >= spelled.end - 1:  # Its span ends with a space.
                text, self._first_letter = spelled.written + _punctuation(word), None
                joined.append(first._replace(text=text, end_s=word.end_s))
        return joined


def _punctuation(word: TimedWord) -> str:
    return word.text[len(word.text.rstrip(".,;:!?")) :]
