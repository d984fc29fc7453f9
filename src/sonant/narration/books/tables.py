"""Says each value of a table with the heading of its column."""

from collections.abc import Iterator

from sonant.narration.books.tree import BLOCKS, Element
from sonant.text.characters import has_speech

_WIDEST = 100
_LONGEST_HEADING = 80


def label_cells(table: Element) -> None:
    """Rewrites the rows under a header as "Year: 1901; Oats: 40". Other tables stay as they are."""
    rows = list(_rows(table))
    grid = _grid(rows)
    count = next((at for at, cells in enumerate(grid) if not _is_header(cells, rows[at])), 0)
    if not count and len(grid) > 2 and _heads_figures(grid):
        count = 1
    headings = [
        " ".join(dict.fromkeys(_text(cells[column]) for cells in grid[:count] if column in cells))
        for column in range(_WIDEST)
    ]
    if (
        not count
        or len(set(filter(None, headings))) < 2
        or max(map(len, headings)) > _LONGEST_HEADING
    ):
        return
    for row in rows[:count]:
        row.children = []
    for row, cells in zip(rows[count:], grid[count:], strict=True):
        row.children, last = [], None
        for column, cell in sorted(cells.items()):
            if cell is not last and (has_speech(text := _text(cell)) or text.strip("-–—.·… ")):
                spans_row = len(cells) > 1 and all(other is cell for other in cells.values())
                label = "" if spans_row else headings[column].strip(" :")
                row.children += ["; " * bool(row.children) + f"{label}: " * bool(label)]
                row.children += _inline(cell)
            last = cell


def _rows(element: Element) -> Iterator[Element]:
    for child in element.children:
        if isinstance(child, Element) and child.tag != "table":
            if child.tag == "tr":
                child.attributes["in"] = element.tag
                yield child
            else:
                yield from _rows(child)


def _grid(rows: list[Element]) -> list[dict[int, Element]]:
    """Each row's cells by column. A cell that spans several stands in each."""
    grid: list[dict[int, Element]] = [{} for _ in rows]
    for at, row in enumerate(rows):
        column = 0
        for cell in row.children:
            if isinstance(cell, Element) and cell.tag in ("td", "th"):
                while column in grid[at]:
                    column += 1
                width = _span(cell, "colspan")
                if column + width > _WIDEST:
                    return []
                for cells in grid[at : at + _span(cell, "rowspan")]:
                    cells |= dict.fromkeys(range(column, column + width), cell)
    return grid


def _span(cell: Element, name: str) -> int:
    text = cell.get(name).strip()
    return max(int(text), 1) if text.isdecimal() and len(text) < 3 else 1


def _is_header(cells: dict[int, Element], row: Element) -> bool:
    filled = [cell for cell in cells.values() if _text(cell)]
    return row.get("in") == "thead" or bool(filled and all(cell.tag == "th" for cell in filled))


def _heads_figures(grid: list[dict[int, Element]]) -> bool:
    """Whether a first row of plain cells is a header: words, above columns of numbers."""

    def is_figure(cell: Element) -> bool:
        return any(map(str.isdigit, text := _text(cell))) and sum(map(str.isalpha, text)) < 3

    figures = sum(is_figure(cell) for cells in grid[1:] for cell in cells.values())
    is_linked = any(next(cell.find_all("a"), None) for cell in grid[1].values())
    is_words = not any(map(is_figure, grid[0].values()))
    return is_words and not is_linked and figures >= 1.5 * (len(grid) - 1)


def _text(cell: Element) -> str:
    return " ".join(cell.text().split())


def _inline(element: Element) -> list[Element | str]:
    """A cell's content on one line, although editors wrap it in paragraphs."""
    found: list[Element | str] = []
    for child in element.children:
        is_break = isinstance(child, Element) and (child.tag in BLOCKS or child.tag == "br")
        found += [" ", *_inline(child)] if isinstance(child, Element) and is_break else [child]
    return found
