"""The rows of a CSV or JSON Lines file, each with its place for messages."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice, zip_longest
from typing import NamedTuple

from sonant.errors import InputError

Rows = Iterator[tuple[str, Mapping[str, object]]]
# Given a row's cells, the fields that they would name if it were the header.
Recognize = Callable[[list[str]], Mapping[str, str]]

# A file of one column has no separator, and its commas are part of the text.
_NO_SEPARATOR = "\x1f"
_SEPARATORS = (_NO_SEPARATOR, ",", ";", "\t", "|")
_HEADER_WITHIN = 30
_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]+|(?://|#|```)[^\n]*)*+")


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def csv_rows(text: str, name: str, recognize: Recognize) -> Rows:
    lines = list(io.StringIO(text))
    header = _find_header(lines, name, recognize)
    skipped = header.line + 1
    reader = csv.reader(
        _trimmed(lines[skipped:]), delimiter=header.separator, skipinitialspace=True, strict=True
    )
    width = max(at for at, cell in enumerate(header.cells, 1) if cell)
    while True:
        place = f"{name}, line {skipped + reader.line_num + 1}"
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(
                f"{place}: cannot read this row ({error}); put the whole text in quotes, "
                "and double each quote inside it"
            ) from None
        if any(cells[width : width + 1] + cells[len(header.cells) :]):
            raise InputError(
                f"{place} has more cells than the header's {width}; "
                f"name every column, and put quotes around a text with {header.separator!r} in it"
            )
        if any(cells) and cells != header.cells:
            yield place, dict(zip_longest(header.cells, cells[: len(header.cells)]))


def _trimmed(lines: list[str]) -> Iterator[str]:
    """Spaces after a closing quote would be an error."""
    return (line.rstrip(" \n") + "\n" for line in lines)


def _find_header(lines: list[str], name: str, recognize: Recognize) -> _Header:
    """The early line that names the most fields, so that titles above it are passed over."""
    best, best_score = None, (0, 0)
    filled = ((at, line) for at, line in enumerate(lines) if line.strip(",;|\t \n"))
    for index, line in islice(filled, _HEADER_WITHIN):
        for separator in _SEPARATORS:
            reader = csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)
            cells = [cell.strip() for cell in next(reader)]
            fields = recognize(cells)
            if "text" not in fields or any(mark in fields["text"] for mark in ",;|\t.!?"):
                continue
            if (score := (len(fields), sum(map(bool, cells)))) > best_score:
                best, best_score = _Header(index, separator, cells), score
    if best is None:
        raise InputError(f'{name} has no column headed "text"; add a header row, like: name,text')
    named = recognize(best.cells).values()
    if twice := [cell for cell in named if best.cells.count(cell) > 1]:
        raise InputError(f"{name} has two columns headed {twice[0]!r}; rename one")
    return best


def json_rows(text: str, name: str) -> Rows:
    """Objects or strings, one after another or in a list."""
    decoder, at, line = json.JSONDecoder(strict=False), 0, 1
    while (gap := _BETWEEN_VALUES.match(text, at)) and gap.end() < len(text):
        line += gap[0].count("\n")
        try:
            value, at = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name}, line {line} is not valid JSON: {error}") from None
        listed = isinstance(value, list)
        for number, item in enumerate(value if listed else [value], 1):
            place = f"{name}, item {number}" if listed else f"{name}, line {line}"
            if not isinstance(item, dict | str):
                raise InputError(f'{place} must look like {{"text": "Hello."}}')
            yield place, item if isinstance(item, dict) else {"text": item}
        line += text.count("\n", gap.end(), at)
