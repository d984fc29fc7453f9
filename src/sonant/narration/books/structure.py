"""What every reader makes of a book: blocks of text, and from them chapters."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sonant.errors import InputError
from sonant.narration.books.headings import (
    chapter_label,
    is_apparatus,
    is_number_only,
    is_part,
    spoken_heading,
)
from sonant.text.characters import has_speech

MAX_CHARACTERS = 16_000_000
SCENE_BREAK = "* * *"

_LONGEST_TITLE = 200
_UNPRINTABLE = re.compile(
    r"\x1b\[[\d;]{0,20}[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufeff\ufffe\uffff]"
)
_POWER_BASE = re.compile(r"(?<![\w'’.,])(?:\d*(?:[b-z]|[kcm]m|ft)|\d{1,2})$")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass
class Block:
    """A paragraph, or a heading of some `level`. With an `entry`, the contents list it."""

    text: str
    level: int = 0
    entry: str | None = None


class Chapter(NamedTuple):
    title: str
    text: str


class Book(NamedTuple):
    title: str
    author: str
    language: str
    chapters: Sequence[Chapter]

    def as_markdown(self) -> str:
        """Front matter, then each chapter under a comment that `read_markdown` understands."""
        facts = {"title": self.title, "author": self.author, "lang": self.language}
        front = [f"{key}: {json.dumps(v, ensure_ascii=False)}" for key, v in facts.items() if v]
        chapters = (f"<!-- chapter: {title} -->\n\n{text}" for title, text in self.chapters)
        return "\n\n".join(["\n".join(["---", *front, "---"]), *chapters])


def make_book(
    blocks: Sequence[Block], path: Path, title: str = "", author: str = "", language: str = ""
) -> Book:
    """Chapters follow the entries of the contents if there are any, and else the headings."""
    blocks = _with_subtitles(_without_empty_apparatus(blocks))
    top = _chapter_level(blocks)
    if not title.strip() and blocks and 0 < blocks[0].level < top:
        title = blocks[0].text
    title = _label(title) or _label(path.stem)
    listed = any(block.entry for block in blocks)
    groups: list[tuple[str, list[str]]] = [(title, [])]
    for block in blocks:
        starts = block.level and (block.level <= top or chapter_label(block.text))
        if name := block.entry if listed else block.text if starts else None:
            groups.append((_label(name), []))
        groups[-1][1].append(_paragraph(block))
    chapters = [Chapter(name, "\n\n".join(texts)) for name, texts in groups]
    kept = [chapter for chapter in chapters if has_speech(chapter.text)]
    return Book(title, _label(author), _label(language), kept)


def check_length(characters: int, name: str) -> None:
    if characters > MAX_CHARACTERS:
        raise InputError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters; split it")


def printable(text: str) -> str:
    """Without what would steer a terminal, or could not be encoded."""
    return _UNPRINTABLE.sub("", text)


def raised(mark: str, before: str) -> str:
    """What is kept of a superscript: a power or an ending such as "st", but no note's mark."""
    if mark.isascii() and mark.isdigit() and _POWER_BASE.search(before[-8:]):
        return mark.translate(_SUPERSCRIPTS)
    return "" if re.fullmatch(r"[\d\s,–*∗†‡§¶\[\]()-]+|\[\w{1,4}\]", mark) else mark


def _label(text: str) -> str:
    return " ".join(printable(text).split())[:_LONGEST_TITLE]


def _paragraph(block: Block) -> str:
    text = printable(block.text)
    if block.level:
        return spoken_heading(text)
    # In a book a row of tildes is an ornament. As a code fence, it would silence all that follows.
    text = re.sub(r"(?m)^[ \t]*(?:~{3,}|`{3,})[ \t~`]*$", SCENE_BREAK, text)
    return re.sub(r"(?m)^[ \t]*(?:~{3,}|`{3,})", "", text)


def _chapter_level(blocks: Sequence[Block]) -> int:
    """The highest level that is used twice, parts aside. A lone heading above it is the title."""
    counts = Counter(block.level for block in blocks if block.level and not is_part(block.text))
    return min((level for level in counts if counts[level] > 1), default=max(counts, default=0) + 1)


def _with_subtitles(blocks: Sequence[Block]) -> list[Block]:
    """Makes one heading of "Chapter 1" and the title under it."""
    joined: list[Block] = []
    for block in blocks:
        above = joined[-1] if joined else Block("")
        is_title = block.level and not block.entry and not chapter_label(block.text)
        if is_title and above.level and is_number_only(above.text):
            joined[-1] = Block(f"{above.text}\n{block.text}", above.level, above.entry)
        else:
            joined.append(block)
    return joined


def _without_empty_apparatus(blocks: Sequence[Block]) -> list[Block]:
    """Drops a heading such as "Notes" or "Contents" whose body has been left out."""
    kept = []
    for block, after in zip(blocks, [*blocks[1:], None], strict=False):
        if not (is_apparatus(block.text) and (after is None or after.level or after.entry)):
            kept.append(block)
    return kept
