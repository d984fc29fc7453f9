"""A PDF's running text. A PDF has only positions, so paragraphs and the rest are inferred."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from sonant.errors import InputError
from sonant.narration.books.labels import is_heading, read_label
from sonant.narration.books.pdf_lines import Document, Line, PdfError, page_lines
from sonant.narration.books.structure import (
    NOTE,
    NOTE_MARK,
    PAGE_NUMBER,
    Block,
    Entry,
    Source,
    check_length,
    letters,
)
from sonant.text.characters import CLOSERS, STOPS, is_unspaced

MAX_PAGES = 10_000

_DEEPEST_OUTLINE = 8
_LARGER, _SMALLER = 1.12, 0.93  # than the body's type
_APART = 1.3  # times the usual distance between lines
_PAGE_NUMBER = re.compile(r"(?i)[-–—\[( ]*(?:page )?(?:\d{1,4}|[ivx]{1,6})(?: ?(?:of|/) ?\d+)?\W*")
_NOTE_START = re.compile(r"[*∗†‡§¹²³⁴⁵⁶⁷⁸⁹]|\[?(\d{1,3})\b")
_DOT_LEADER = re.compile(r"(?:\. ?){5}\s*(?:\d+|[ivx]+)$")
_PLACEHOLDER = re.compile(r"(?i)^\(?(?:untitled|anonymous\))|\.(?:docx?|odt|indd|tex|dvi|pdf)$")
_COMPOUND = re.compile(r"\b\w++-\w+")
_log = logging.getLogger("sonant")

_Page = list[Line]


def read_pdf(path: Path) -> Source:
    try:
        with Document(path) as document:
            pages, outline = _pages(document, path.name), list(_outline(document))
            title, author = map(document.get_metadata_value, ("Title", "Author"))
    except PdfError as error:
        if "password" in str(error).lower() or "security" in str(error).lower():
            raise InputError(f"{path.name} is locked; save a copy without a password") from None
        raise InputError(f"{path.name} is damaged or not a PDF; download it again") from None
    body = _Body(pages)
    lines = [line for page in body.without_margins(pages) for line in body.without_notes(page)]
    blocks = list(body.blocks(lines))
    if len(outline) > 1:
        _list_outline(outline, blocks)
    facts = {"title": title, "author": author}
    facts = {name: fact for name, fact in facts.items() if not _PLACEHOLDER.search(fact)}
    marks = [Block(mark, omit=NOTE_MARK) for line in lines for mark in line.marks]
    return Source([*(block for block, _ in blocks), *body.omitted, *marks], facts)


def _pages(document: Document, name: str) -> list[_Page]:
    if len(document) > MAX_PAGES:
        raise InputError(f"{name} is over the limit of {MAX_PAGES:,} pages; split it")
    pages, characters = [], 0
    for number in range(len(document)):
        pages.append([line for line in page_lines(document, number) if line.text])
        characters += sum(len(line.text) for line in pages[-1])
        check_length(characters, name)
    if not characters:
        raise InputError(f"{name} has no text, as with scanned pages; run OCR on it first")
    if 4 * (blank := pages.count([])) > len(pages):
        _log.warning("%d of the %d pages have no text; scans need OCR first", blank, len(pages))
    return list(filter(None, pages))


def _outline(document: Document) -> Iterator[tuple[Entry, int]]:
    for bookmark in document.get_toc(max_depth=_DEEPEST_OUTLINE):
        if (destination := bookmark.get_dest()) and (page := destination.get_index()) is not None:
            yield Entry(bookmark.get_title(), bookmark.level), page


def _list_outline(
    outline: Sequence[tuple[Entry, int]], blocks: Sequence[tuple[Block, int]]
) -> None:
    """An entry starts at its own heading if that can be found, and else at the top of its page."""
    free = defaultdict[int, list[Block]](list)
    for block, page in blocks:
        free[page].append(block)
    for entry, page in outline:
        title = entry.title
        named = (b for b in free[page] if letters(title) in letters(b.text[: len(title) + 20]))
        if start := next(named, None) or next(iter(free[page]), None):
            start.entries = [*start.entries, entry]


class _Body:
    """How the running text is set, which tells it from everything else."""

    def __init__(self, pages: Sequence[_Page]) -> None:
        lines = [line for page in pages for line in page]
        sizes = Counter[float]()
        for line in lines:
            sizes[line.size] += len(line.text)
        self._size = sizes.most_common(1)[0][0]
        usual = [line for line in lines if line.size == self._size]
        drops = [a.y - b.y for a, b in pairwise(usual) if a.page == b.page and a.y > b.y]
        self._leading = sorted(drops)[len(drops) // 4] if drops else 1.2 * self._size
        widths = sorted(line.right - line.left for line in usual)
        self._width = widths[len(widths) * 9 // 10]
        self._margins = {page[0].page: median_low(line.left for line in page) for page in pages}
        self.omitted: list[Block] = []
        self._compounds = {word for line in lines for word in _COMPOUND.findall(line.text.lower())}

    def without_margins(self, pages: Sequence[_Page]) -> Iterator[_Page]:
        """Drops page numbers, and lines at a height where the same words keep coming back."""
        bands = defaultdict[int, list[Line]](list)
        for page in pages:
            for line in self._outermost(page):
                bands[round(line.y / 2)].append(line)
        dropped = set[Line]()
        for band in bands.values():
            counts = Counter(map(_running_form, band))
            repeated = sum(count for count in counts.values() if count > 1)
            runs = 2 * repeated >= len(band) and repeated >= min(3, max(2, len(pages) - 1))
            dropped.update(line for line in band if runs or _PAGE_NUMBER.fullmatch(line.text))
        for line in (line for page in pages for line in page if line in dropped):
            reason = PAGE_NUMBER if _PAGE_NUMBER.fullmatch(line.text) else "running head"
            self.omitted.append(Block(line.text, omit=reason))
        return ([line for line in page if line not in dropped] for page in pages)

    def _outermost(self, page: _Page) -> Iterator[Line]:
        """The small lines at the top and the bottom that stand apart from the rest."""
        ordered = sorted(page, key=lambda line: line.y)
        for lines in (ordered, ordered[::-1]):
            gaps = [abs(a.y - b.y) > _APART * self._leading for a, b in pairwise(lines[:4])]
            count = gaps.index(True) + 1 if True in gaps else 0
            if not count and _PAGE_NUMBER.fullmatch(lines[0].text):
                count = 1
            yield from (line for line in lines[:count] if line.size < _LARGER * self._size)

    def without_notes(self, page: _Page) -> _Page:
        """Footnotes are the small type under the body, from the first line with a note's mark."""
        floor = min((line.y for line in page if line.size > _SMALLER * self._size), default=0)
        above = [line for line in page if line.y >= floor]
        marks = {number for line in above for number in re.findall(r"\d+", " ".join(line.marks))}
        text = " ".join(line.text for line in above)

        def starts_note(line: Line) -> bool:
            """A number must be referred to, since a quoted letter may start with a date."""
            if not (start := _NOTE_START.match(line.text)) or not (number := start[1]):
                return line.starts_raised or start is not None
            return number in marks or bool(re.search(rf"[^\d\s]{{2}}{number}\b|\[{number}\]", text))

        top = max((line.y for line in page if line.y < floor and starts_note(line)), default=None)
        if top is None:
            return page
        notes = [line for line in page if line.y <= top]
        self.omitted.append(Block(self._joined(notes), omit=NOTE))
        return [line for line in page if line.y > top]

    def blocks(self, lines: Sequence[Line]) -> Iterator[tuple[Block, int]]:
        """Each with the page that it starts on."""
        sizes = sorted({round(line.size) for line in lines}, reverse=True)
        groups: list[list[Line]] = []
        for line in lines:
            if not groups or self._parts(groups[-1], line):
                groups.append([])
            groups[-1].append(line)
        for group in groups:
            text, size = self._joined(group), median_low(line.size for line in group)
            level = sizes.index(round(size)) + 1 if size >= _LARGER * self._size else 0
            yield Block(text, level if len(group) <= 3 else 0), group[0].page

    def _parts(self, above: Sequence[Line], line: Line) -> bool:
        """Whether `line` starts a new paragraph."""
        last, size = above[-1], line.size
        if not _SMALLER < last.size / (size or 1) < 1 / _SMALLER:
            return not _is_initial(above)
        drop = last.y - line.y if last.page == line.page else 0
        if size >= _LARGER * self._size:
            return not 0 < drop < 2 * size or read_label(last.text) is not None
        if _DOT_LEADER.search(last.text):
            return True
        ends = last.text.rstrip(CLOSERS)[-1:] in STOPS + ":"
        if not ends and line.text[0].islower():
            return False
        if drop > _APART * self._leading or line.text[0] in "•▪●":
            return True
        width = last.right - last.left
        first_word = size * (len(line.text.split()[0]) + 1) * 0.6
        if width + first_word + 3 * size < self._width:
            return ends or width < self._width / 2
        margins = [self._margins[line.page], *([last.left] if drop > 0 else [])]
        return ends and any(0.7 * size < line.left - margin < 4 * size for margin in margins)

    def _joined(self, lines: Sequence[Line]) -> str:
        parts = [lines[0].text]
        for last, line in pairwise(lines):
            if re.search(r"\w[-\xad]$", last.text[-2:]):
                # `sonant.text` judges a split word, unless the book hyphenates it elsewhere too.
                word = last.text.split()[-1] + line.text.split()[0]
                is_compound = self._compounds.intersection(_COMPOUND.findall(word.lower()))
                parts.append("" if is_compound else "\n")
            elif not (is_unspaced(last.text[-1]) or (last is lines[0] and _is_initial([last]))):
                parts.append(" ")
            parts.append(line.text)
        return "".join(parts)


def _is_initial(lines: Sequence[Line]) -> bool:
    """Whether this is a large first letter, which belongs to the word after it."""
    text = lines[0].text.lstrip("“‘\"'")
    return len(lines) == len(text) == 1 and text.isupper() and text not in "IVX"


def _running_form(line: Line) -> str:
    """What stays the same from page to page. "Chapter 1" and "Chapter 2" do not."""
    text = re.sub(r"\s\d+$", "", line.text) if len(line.text.split()) > 2 else line.text
    return text if is_heading(text) else re.sub(r"\d+", "#", line.text)
