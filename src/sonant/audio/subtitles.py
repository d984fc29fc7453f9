"""Timed words to SRT or WebVTT cues that are comfortable to read."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, Literal, NamedTuple, Self

from sonant.errors import InputError

_LINE_WIDTH = 42
_MAX_CUE_SECONDS = 7.0
_MIN_CUE_SECONDS = 1.0
_LONG_PAUSE_SECONDS = 0.8

_SENTENCE_END = re.compile(r"[.!?…。！？।॥؟][\"'”’»)\]」』）]*$")
_CLAUSE_END = re.compile(r"[,;:—，、；：،][\"'”’»)\]」』）]*$")
# "Dr.", "Mrs.", "J." and "e.g.", which seldom end a sentence.
_ABBREVIATION = re.compile(r"[A-Z][a-z]{0,2}\.|(?:\w\.){2,}")
_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")
# SRT has no escapes. Players read <i>, {\an8}, \N and --> unless something invisible splits them.
_SRT_MARKUP = re.compile(r"[<{\\]|-(?=>)")


class _Timed(NamedTuple):
    text: str
    start_s: float
    end_s: float
    start: int
    end: int


class TimedWord(_Timed):
    """`start` and `end` are the word's span in the caller's text, with any markup around it.

    `aligned` says that the times come from the model's attention, and are no estimate. `plain` is
    the word without its markup, if it has any. Neither is a field, since callers unpack the five.
    """

    aligned = False
    plain: str | None = None

    def _replace(self, **changes: Any) -> Self:
        word = super()._replace(**changes)
        word.aligned, word.plain = self.aligned, None if "text" in changes else self.plain
        return word


class _Piece(NamedTuple):
    """What a line may break before. `text` starts with a space if one parts it from the last."""

    text: str
    start_s: float
    end_s: float


def subtitles(words: Sequence[TimedWord], format: Literal["srt", "vtt"]) -> str:
    """Cues of up to two lines, which end at sentences, pauses and clauses where they can."""
    if format not in ("srt", "vtt"):
        raise InputError(f"unknown subtitle format {format!r}; choose srt or vtt")
    return "".join(subtitle_blocks([words], format))


def subtitle_blocks(paragraphs: Iterable[Sequence[TimedWord]], format: str) -> Iterator[str]:
    """Subtitles one cue at a time, for a text of any length. No cue spans two paragraphs."""
    if format == "vtt":
        yield "WEBVTT\n\n"
    mark = "." if format == "vtt" else ","
    cues = (cue for words in paragraphs for cue in _cues(_pieces(words)))
    for number, (cue, start, end) in enumerate(_with_spans_ms(cues), 1):
        text = _escape("\n".join(_lines(cue)), format)
        yield f"{number}\n{timestamp(start, mark)} --> {timestamp(end, mark)}\n{text}\n\n"


def _pieces(words: Sequence[TimedWord]) -> Iterator[_Piece]:
    previous_end = None
    for word in words:
        if not (text := _CONTROLS.sub(" ", word.plain or word.text).strip()):
            continue
        space = "" if word.start == previous_end else " "
        previous_end = word.end
        seconds_each = (word.end_s - word.start_s) / len(text)
        start_s = word.start_s
        for part in _parts(text):
            end_s = start_s + seconds_each * len(part)
            yield _Piece(space + part, start_s, end_s)
            space, start_s = "", end_s


def _parts(word: str) -> Iterator[str]:
    """Splits what is wider than a line, such as a sentence in a script with no spaces."""
    if _width(word) <= _LINE_WIDTH:
        yield word
        return
    start = 0
    for index in range(1, len(word)):
        kind, before = unicodedata.category(word[index]), unicodedata.category(word[index - 1])
        may_break = kind[0] in "LNSZ" or kind in ("Ps", "Pi")
        if (may_break and before not in ("Ps", "Pi", "Cf", "Zs")) or index - start >= 8:
            yield word[start:index]
            start = index
    yield word[start:]


def _cues(pieces: Iterator[_Piece]) -> Iterator[list[_Piece]]:
    cue: list[_Piece] = []
    for piece in pieces:
        if cue and _is_complete(cue, piece):
            yield cue
            cue = []
        cue.append(piece)
        while len(cue) > 1 and not _fits(cue):
            cut = _clause_cut(cue)
            yield cue[:cut]
            cue = cue[cut:]
    if cue:
        yield cue


def _is_complete(cue: list[_Piece], following: _Piece) -> bool:
    if following.start_s - cue[-1].end_s >= _LONG_PAUSE_SECONDS:
        return True
    last = cue[-1].text.strip()
    return (
        bool(_SENTENCE_END.search(last))
        and not _ABBREVIATION.fullmatch(last)
        and not following.text.lstrip()[:1].islower()
        and following.start_s - cue[0].start_s >= _MIN_CUE_SECONDS
    )


def _fits(cue: list[_Piece]) -> bool:
    if cue[-1].end_s - cue[0].start_s > _MAX_CUE_SECONDS:
        return False
    # Counting pieces too bounds a cue of invisible characters, which have no width.
    return len(cue) <= 2 * _LINE_WIDTH and all(_width(line) <= _LINE_WIDTH for line in _lines(cue))


def _clause_cut(cue: list[_Piece]) -> int:
    """After the last clause that is not very early, or else before the piece that overflowed."""
    cuts = range(len(cue) - 1, len(cue) // 3, -1)
    return next((cut for cut in cuts if _ends_clause(cue[cut - 1])), len(cue) - 1)


def _ends_clause(piece: _Piece) -> bool:
    if _ABBREVIATION.fullmatch(piece.text.strip()):
        return False
    return bool(_CLAUSE_END.search(piece.text) or _SENTENCE_END.search(piece.text))


def _lines(cue: list[_Piece]) -> list[str]:
    """One line if it fits, or else two, parted at a clause or evenly."""
    texts = [cue[0].text.lstrip(), *(piece.text for piece in cue[1:])]
    ends = list(accumulate(map(_width, texts)))
    if ends[-1] <= _LINE_WIDTH or len(cue) == 1:
        return ["".join(texts)]

    def awkwardness(cut: int) -> tuple[bool, bool, int]:
        widest = max(ends[cut - 1], ends[-1] - ends[cut - 1] - texts[cut].startswith(" "))
        return widest > _LINE_WIDTH, not _ends_clause(cue[cut - 1]), widest

    cut = min(range(1, len(cue)), key=awkwardness)
    return ["".join(texts[:cut]), "".join(texts[cut:]).lstrip()]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = (char for char in text if unicodedata.category(char) not in ("Mn", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


def _with_spans_ms(cues: Iterable[list[_Piece]]) -> Iterator[tuple[list[_Piece], int, int]]:
    """Never empty or overlapping. A brief cue lingers if the next one leaves room."""
    end = 0
    for cue, following in pairwise(chain(cues, [[]])):
        start = max(end, round(1000 * cue[0].start_s))
        end_s = max(cue[-1].end_s, cue[0].start_s + _MIN_CUE_SECONDS)
        if following:
            end_s = min(end_s, following[0].start_s)
        end = max(start + 1, round(1000 * end_s))
        yield cue, start, end


def timestamp(milliseconds: int, mark: str) -> str:
    seconds, fraction = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{mark}{fraction:03}"


def _escape(text: str, format: str) -> str:
    if format == "vtt":
        return html.escape(text, quote=False)
    return _SRT_MARKUP.sub("\\g<0>\N{WORD JOINER}", text)
