"""Plain text, Project Gutenberg's included. `sonant.text` unwraps the lines later."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from sonant.narration.books.headings import chapter_label, is_apparatus
from sonant.narration.books.structure import Block, Book, make_book
from sonant.text.characters import CLOSERS, STOPS

_START = re.compile(r"(?im)^ *\*{3} ?START OF TH\w+ PROJECT GUTENBERG[^*]{0,400}\*{3}")
_END = re.compile(r"(?im)^ *(?:\*{3} ?END OF TH\w+|End of (?:th\w+ )?) ?PROJECT GUTENBERG")
_NOTE = re.compile(r"\[Footnote (\w{1,4}):")
_ASIDE = re.compile(
    r"\[(?:Illustration|Footnote|Sidenote|Transcriber['’]s [Nn]ote|Pg \w)"
    r"(?:[^\[\]]|\[[^\[\]]{0,500}\]){0,5000}+\]"
)
_HASHES = re.compile(r"(#{1,6})\s+(\S.{0,200})")
_LONGEST_SUBTITLE = 60
_FEWEST_ENTRIES = 3

_Label = tuple[str, str]


def read_plain(text: str, path: Path) -> Book:
    header = ""
    if start := _START.search(text):
        header, text = text[: start.start()], text[start.end() :]
    if end := _END.search(text):
        text = text[: end.start()]
    marks = set(_NOTE.findall(text))
    text = re.sub(r"\[(\w{1,4})\]", lambda m: "" if m[1] in marks else m[0], _ASIDE.sub("", text))
    lines = [line.rstrip() for line in text.replace("\f", "\n").split("\n")]
    facts = (_fact(header, name) for name in ("Title", "Author", "Language"))
    return make_book(list(_blocks(_without_contents(lines))), path, *facts)


def _fact(header: str, name: str) -> str:
    match = re.search(rf"(?m)^ *{name}: *(.+)", header)
    return match[1] if match else ""


def _without_contents(lines: Sequence[str]) -> list[str]:
    """A table of contents is a run of headings with no text between them."""
    filled = [(at, chapter_label(line)) for at, line in enumerate(lines) if line]
    dropped, before = set[int](), 0
    for _, group in groupby(filled, key=lambda entry: entry[1] is not None):
        run = list(group)
        labels = [label for _, label in run if label]
        if count := _entries(labels):
            dropped.update(at for at, _ in run[:count])
            dropped.update([before] if is_apparatus(lines[before]) else [])
        before = run[-1][0]
    return [line for at, line in enumerate(lines) if at not in dropped]


def _entries(labels: Sequence[_Label]) -> int:
    """How many of these consecutive headings are contents. The book's first may follow at once."""
    if labels and labels[0] in labels[1:]:
        labels = labels[: len(labels) - 1 - labels[::-1].index(labels[0])]
    kinds = Counter(kind for kind, _ in labels if kind)  # Bare numbers may be a column of figures.
    return len(labels) if len(labels) >= _FEWEST_ENTRIES and max([0, *kinds.values()]) > 1 else 0


def _blocks(lines: Sequence[str]) -> Iterator[Block]:
    body: list[str] = []
    at = 0
    while at < len(lines):
        heading = _heading(lines, at)
        if body and (heading or not lines[at]):
            yield Block("\n".join(body))
            body = []
        if heading:
            yield heading
            at += heading.text.count("\n")
        elif lines[at]:
            body.append(lines[at])
        at += 1
    if body:
        yield Block("\n".join(body))


def _heading(lines: Sequence[str], at: int) -> Block | None:
    line = lines[at].strip()
    if hashes := _HASHES.fullmatch(line):
        return Block(hashes[2].rstrip("# "), len(hashes[1]))
    if not (label := chapter_label(line)):
        return None
    above = lines[at - 1] if at else ""
    below, further = (text.strip() for text in [*lines[at + 1 : at + 3], "", ""][:2])
    if not label[0] and (above or (below and further)):
        return None  # A number alone is a heading only where it stands apart.
    mid_sentence = len(above) > _LONGEST_SUBTITLE and above.rstrip(CLOSERS)[-1:] not in STOPS
    if mid_sentence or below[:1].islower():
        return None
    has_subtitle = 0 < len(below) <= _LONGEST_SUBTITLE and not further and not chapter_label(below)
    is_sentence = below.rstrip(CLOSERS).endswith(".") and not (below.istitle() or below.isupper())
    return Block(f"{line}\n{below}" if has_subtitle and not is_sentence else line, 2)
