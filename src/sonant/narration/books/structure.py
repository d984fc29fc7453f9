"""What every reader makes of a file: blocks of text. And the book that is built from them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from sonant.errors import InputError

MAX_CHARACTERS = 16_000_000
LONGEST_CHAPTER = 250_000  # characters, about four and a half hours
SCENE_BREAK = "* * *"
# The kinds of omission that a user can ask to hear, by their names on the command line.
FRONT, BACK, NOTE = "front matter", "back matter", "note"
KEEPABLE = {"front": FRONT, "back": BACK, "notes": NOTE}
CONTENTS, LICENCE, CREDITS = "contents", "licence", "transcriber's note"
NOTE_MARK, PAGE_NUMBER, LINE_NUMBER = "note mark", "page number", "line number"

# An empty block with the role "narrator" ends a speech in a play.
Role = Literal["prose", "heading", "verse", "row", "speaker", "direction", "narrator"]
Target = tuple[str, str]  # a document, and an id in it or ""

_LONGEST_TITLE = 200
_UNPRINTABLE = re.compile(
    r"\x1b\[[\d;]{0,20}[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufeff\ufffe\uffff]"
)
_POWER_BASE = re.compile(r"(?<![\w'’.,])(?:\d*(?:[b-z]|[kcm]m|ft)|\d{1,2})$")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Entry(NamedTuple):
    """An item of an EPUB's navigation or a PDF's outline. The outermost have depth 0."""

    title: str
    depth: int


@dataclass(eq=False, slots=True)
class Block:
    """A paragraph or a heading."""

    text: str
    level: int = 0  # of a heading in the markup, from 1
    entries: Sequence[Entry] = ()  # those that point here
    gap: int = 1  # blank lines above it
    role: Role = "prose"
    omit: str | None = None  # why it is left out
    anchors: Sequence[Target] = ()  # the names by which a link can point here
    links: Sequence[Target] = ()
    is_link: bool = False  # It is nothing but a link within the book.
    is_listed: bool = False  # The book's printed contents name it.
    is_group: bool = False  # They set it as a heading over other entries.
    has_initial: bool = False  # Its first letter is an ornament.


class Omitted(NamedTuple):
    reason: str
    text: str


class Chapter(NamedTuple):
    """`text` is in the notation of `sonant.narration.script`."""

    title: str
    text: str


@dataclass
class Source:
    """What a reader found. `facts` has the keys of `FACTS`."""

    blocks: list[Block]
    facts: dict[str, str] = field(default_factory=dict)
    cover: bytes = b""


FACTS = (
    *("title", "author", "lang", "narrator", "date", "publisher", "description", "series"),
    *("series-part", "genre", "copyright", "kind"),
)


@dataclass(frozen=True)
class Book:
    facts: Mapping[str, str]
    chapters: Sequence[Chapter]
    omitted: Sequence[Omitted] = ()
    cover: bytes = b""
    cover_file: Path | None = None  # The picture, or the EPUB that holds it.

    @property
    def title(self) -> str:
        return self.facts["title"]


def live(blocks: Sequence[Block]) -> list[Block]:
    return [block for block in blocks if not block.omit]


def leave_out(blocks: Sequence[Block], reason: str) -> None:
    for block in blocks:
        block.omit = block.omit or reason


def check_length(characters: int, name: str) -> None:
    if characters > MAX_CHARACTERS:
        raise InputError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters; split it")


def printable(text: str) -> str:
    """Without what would steer a terminal, or could not be encoded."""
    return _UNPRINTABLE.sub("", text)


def one_line(text: str, longest: int = _LONGEST_TITLE) -> str:
    return " ".join(printable(text).split())[:longest].strip()


def letters(text: str) -> str:
    """What two spellings of one title have in common."""
    return re.sub(r"[\W_]+", "", text.casefold())


def raised(mark: str, before: str) -> str:
    """What is kept of a superscript: a power or an ending such as "st", but no note's mark."""
    if mark.isascii() and mark.isdigit() and _POWER_BASE.search(before[-8:]):
        return mark.translate(_SUPERSCRIPTS)
    return "" if re.fullmatch(r"[\d\s,–*∗†‡§¶\[\]()-]+|\[\w{1,4}\]", mark) else mark
