"""What goes into reading a text, and what comes out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

Ending = Literal["paragraph", "sentence", "clause", "word"]


@dataclass(frozen=True)
class Word:
    """A spoken word, with its punctuation, and its span in the caller's text.

    The words that one written form becomes ("$5") share a span. In Chinese and Japanese each
    character is a word.
    """

    spoken: str
    start: int
    end: int


@dataclass(frozen=True)
class Piece:
    """What a model is given in one go. A pause alone has no text."""

    text: str
    words: tuple[Word, ...]
    ending: Ending
    pause_s: float | None = None


@dataclass(frozen=True)
class Reading:
    """How to read. With no `language`, each sentence's is guessed, or else is `fallback`."""

    language: str | None
    length: Callable[[str], int]
    limit: int
    normalize: bool = True
    pronunciations: Mapping[str, str] = field(default_factory=dict)
    fallback: str | None = None


class Break:
    """Ends the piece in progress. A pause inside a sentence has no `ending` of its own."""

    __slots__ = ("ending", "pause_s")

    def __init__(self, ending: Ending | None, pause_s: float | None = None) -> None:
        self.ending = ending
        self.pause_s = pause_s
