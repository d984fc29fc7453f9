"""What goes into reading a text, and what comes out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sonant.text.traced import Traced

Ending = Literal["paragraph", "sentence", "clause", "word"]
OmissionKind = Literal[
    "code", "thought", "tool", "comment", "citation", "link", "image", "tag", "phonemes", "emoji"
]


class Word(NamedTuple):
    """A spoken word, with its punctuation, and its span in the caller's text.

    Spans leave only white space between them: markup, and whatever is left out, goes with a
    neighbouring word. `bare` is then the span of the written word alone, as a subtitle shows it.
    The words that one written form becomes ("$5") share a span. In Chinese and Japanese each
    character is a word.
    """

    spoken: str
    start: int
    end: int
    bare: tuple[int, int] | None = None


@dataclass(frozen=True)
class Omission:
    """Characters `start:end` of the caller's text, which were left out on purpose."""

    kind: OmissionKind
    start: int
    end: int


@dataclass(frozen=True)
class Piece:
    """What a model is given in one go. A pause alone has no text.

    `omitted` is what was left out since the piece before. `voice` is the name that a tag in the
    text gave, or None for the request's own voice.
    """

    text: str
    words: tuple[Word, ...]
    ending: Ending
    pause_s: float | None = None
    omitted: tuple[Omission, ...] = ()
    voice: str | None = None


# The least quiet between two pieces, counting what the model made itself.
PAUSES_S: dict[Ending, float] = {"paragraph": 0.7, "sentence": 0.35, "clause": 0.18, "word": 0.0}
# What a text with nothing to say becomes.
SHORT_SILENCE = Piece("", (), "paragraph", 0.25)


@dataclass(frozen=True)
class Reading:
    """How to read. With no `language`, each sentence's is guessed, or else is `fallback`."""

    language: str | None
    length: Callable[[str], int]
    limit: int
    normalize: bool = True
    pronunciations: Mapping[str, str] = field(default_factory=dict)
    fallback: str | None = None


class Sentence(NamedTuple):
    """A sentence, or a part of one. A part has `following`: what is known of the rest."""

    text: Traced
    ending: Ending
    following: Traced | None = None


class Break(NamedTuple):
    """Ends the piece in progress. A pause inside a sentence has no `ending` of its own."""

    ending: Ending | None
    pause_s: float | None = None


class VoiceChange(NamedTuple):
    """Ends the piece in progress, and names the voice of those that follow."""

    voice: str | None


# Each stage reports what it leaves out through one of these: the kind, the start and the end.
Omit = Callable[[OmissionKind, int, int], None]
