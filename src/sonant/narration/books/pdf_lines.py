"""The lines of a PDF's pages, with where they stand and how large they are."""

import ctypes
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

from sonant.errors import InputError
from sonant.narration.books.structure import raised

try:
    import pypdfium2 as pdfium
except ImportError as error:
    raise InputError("reading a PDF needs an extra: pip install 'sonant[pdf]'") from error

Document: TypeAlias = pdfium.PdfDocument
PdfError = pdfium.PdfiumError

# PDFium puts one of these for a hyphen at the end of a line, and no newline after it.
_LINE_END_HYPHENS = (0x02, 0xFFFE)


class Line(NamedTuple):
    """In points. `y` is the baseline, and grows up the page."""

    text: str
    page: int
    left: float
    right: float
    y: float
    size: float
    starts_raised: bool
    marks: tuple[str, ...]  # The marks of notes, which are not in `text`.


class _Glyph(NamedTuple):
    char: str
    x: float
    y: float
    size: float


def page_lines(document: pdfium.PdfDocument, number: int) -> list[Line]:
    page = document[number]
    try:
        return [_line(glyphs, number) for glyphs in _rows(_glyphs(page.get_textpage()))]
    finally:
        page.close()


def _glyphs(text: pdfium.PdfTextPage) -> Iterator[_Glyph]:
    raw, handle = pdfium.raw, text.raw
    x, y, matrix = ctypes.c_double(), ctypes.c_double(), raw.FS_MATRIX()
    for index in range(text.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, index)
        char = "-" if code in _LINE_END_HYPHENS else chr(min(code, 0x10FFFF))
        if char.isspace():
            yield _Glyph("\n" if char in "\r\n" else " ", 0, 0, 0)
            continue
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        raw.FPDFText_GetMatrix(handle, index, matrix)
        scale = math.hypot(matrix.c, matrix.d) or 1
        size = abs(raw.FPDFText_GetFontSize(handle, index)) * scale
        # Measured along the glyph's own axes, so that a rotated page reads like any other.
        cos, sin = (part / (math.hypot(matrix.a, matrix.b) or 1) for part in (matrix.a, matrix.b))
        yield _Glyph(char, x.value * cos + y.value * sin, y.value * cos - x.value * sin, size)


def _rows(glyphs: Iterator[_Glyph]) -> Iterator[list[_Glyph]]:
    """By baselines, since PDFium's own newlines also fall around superscripts."""
    row: list[_Glyph] = []
    space = ""
    for glyph in glyphs:
        if glyph.char.isspace():
            space = glyph.char
            continue
        if row and abs(glyph.y - row[-1].y) > 0.7 * max(glyph.size, row[-1].size):
            yield row
            row = []
        if row and (space == " " or (space and glyph.x - row[-1].x > 1.1 * row[-1].size)):
            row.append(row[-1]._replace(char=" "))
        row.append(glyph)
        space = ""
    if row:
        yield row


def _line(glyphs: Sequence[_Glyph], page: int) -> Line:
    places = Counter((round(glyph.size, 1), round(glyph.y, 1)) for glyph in glyphs)
    size, y = places.most_common(1)[0][0]

    def is_raised(glyph: _Glyph) -> bool:
        return glyph.char != " " and glyph.size < 0.9 * size and glyph.y > y + 0.15 * size

    text, marks = "", []
    for is_above, group in groupby(glyphs, key=is_raised):
        run = "".join(glyph.char for glyph in group)
        kept = raised(run, text.rstrip()) if is_above else run
        marks += [] if kept else [run]
        text += kept
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    right = glyphs[-1].x + size / 2
    return Line(text.strip(), page, glyphs[0].x, right, y, size, is_raised(glyphs[0]), tuple(marks))
