"""Where a chapter or a part starts, and the measures used to find that."""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from sonant.narration.books.labels import read_label, unmarked
from sonant.narration.books.structure import Block, letters, one_line
from sonant.text.characters import has_speech

# Characters of text, about two minutes' worth. Less than this before a chapter is its lead-in.
LEAD_IN = 1800

_BYLINE = re.compile(r"(?i)(?:(?:\w+ed )?by|author of|par|von|por|door)\b")


class Mark(NamedTuple):
    """A chapter starts at block `at`, or a part that holds some. `parts` names those around it."""

    at: int
    title: str
    parts: tuple[str, ...] = ()
    is_part: bool = False


def text_offsets(blocks: Sequence[Block]) -> list[int]:
    """The characters before each block and after the last, without headings and ornaments."""
    return [0, *accumulate(len(b.text) * (not b.level and has_speech(b.text)) for b in blocks)]


def prose_length(blocks: Sequence[Block]) -> int:
    """Title pages and lists of characters are short lines, which do not count."""
    texts = (block.text for block in blocks if block.role == "prose" and not block.omit)
    return sum(len(text) for text in texts if len(text) > max(150, 50 * text.count("\n")))


def is_byline(text: str) -> bool:
    return _BYLINE.match(unmarked(text)) is not None


def is_title_page(text: str, facts: Mapping[str, str]) -> bool:
    """Whether a heading only repeats the book's title or its author."""
    key = letters(text)
    names = {letters(facts.get(fact, "")) for fact in ("title", "author")} - {""}
    return is_byline(text) or any(key.startswith(n) or (len(key) > 3 and key in n) for n in names)


def part_name(title: str) -> str:
    """A part's name in its chapters' titles: "Book One" for "Book One: Sowing"."""
    label = read_label(title)
    name = title.removesuffix(label.title) if label and label.kind else title
    return one_line(name.rstrip(" .:,–—-"), 60)
