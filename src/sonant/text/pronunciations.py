"""Reads a user's list of written forms and how to say them."""

from pathlib import Path

from sonant.errors import InputError
from sonant.text.files import read_text_file
from sonant.text.lexicon import one_line
from sonant.text.traced import compiled, word_set

_SEPARATORS = ("\t", "=>", "->", "→", "=", ": ", "|", ";", ",", ":", " - ")
_WRITTEN_HEADS = word_set("word words written term text phrase from original grapheme spelling")
_SPOKEN_HEADS = word_set("pronunciation spoken say said to replacement alias reading sounds")


def read_pronunciations(path: Path) -> dict[str, str]:
    """Reads a JSON object, or lines of `written = spoken` (or a colon, arrow, tab or comma)."""
    text = read_text_file(path)
    if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
        return _from_json(text, path)
    lines = [
        (number, line.strip(" "))
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(',;|-: \t"') and not compiled(r" *(?:#+(?:\s|$)|//|```|sep=.$)").match(line)
    ]
    header = next((at for at, (_, line) in enumerate(lines[:5]) if _columns(line)), -1)
    written, spoken = (header >= 0 and _columns(lines[header][1])) or (0, 1)
    # A table has one separator throughout. A list typed by hand may mix them.
    separator = _separator(lines[header][1]) if header >= 0 else None
    entries: dict[str, str] = {}
    for number, line in lines[header + 1 :]:
        cells = _cells(line, separator or _separator(line))
        is_filled = len(cells) > max(written, spoken) and cells[written] and cells[spoken]
        if not is_filled or (len(cells) > 2 and header < 0):
            raise InputError(
                f"{path}, line {number}: cannot read {line[:60]!r}; write it as 'written = spoken'"
            )
        entry, said = one_line(cells[written]), one_line(cells[spoken])
        if entries.setdefault(entry, said) != said:
            raise InputError(f"{path}, line {number}: {entry!r} is listed twice; keep one")
    return entries


def _separator(line: str) -> str | None:
    unquoted = compiled(r'"[^"]*"').sub("", line)
    return next((mark for mark in _SEPARATORS if mark in unquoted), None)


def _cells(line: str, separator: str | None) -> list[str]:
    import csv

    if separator is None:
        return [line]
    if separator in ("\t", "|", ";", ",") and len(line) < csv.field_size_limit():
        row = line.strip("|")
        cells = next(csv.reader([row], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.removeprefix("- ").split(separator, 1)
    cells = [compiled(r"""^["'“](.*)["'”]$""").sub(r"\1", cell.strip()) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _columns(line: str) -> tuple[int, int] | None:
    """Where the written and the spoken forms are, if this line is a header."""
    heads = [cell.lower().partition(" ")[0] for cell in _cells(line, _separator(line))]
    written = [at for at, head in enumerate(heads) if head in _WRITTEN_HEADS]
    spoken = [at for at, head in enumerate(heads) if head in _SPOKEN_HEADS]
    return (written[0], spoken[0]) if written and spoken else None


def _from_json(text: str, path: Path) -> dict[str, str]:
    import json

    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(entries, dict) or not all(isinstance(said, str) for said in entries.values()):
        raise InputError(f'{path} must hold one object of texts, like {{"SQL": "sequel"}}')
    return entries
