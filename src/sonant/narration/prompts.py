"""Reads a file of prompts: each row's text, its name, and any options of its own."""

import logging
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from sonant.engine.request import Options, Request
from sonant.errors import InputError
from sonant.narration.books.structure import check_length, printable
from sonant.narration.rows import csv_rows, json_rows
from sonant.text import read_text_file

PROMPT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")
MAX_PROMPTS = 200_000

# The headings that mean each field, the most telling first.
_HEADINGS = {
    "text": "text texte texto testo tekst текст 文本 prompt sentence transcript script input",
    "name": "filename file output datei dateiname fichier archivo id key name nom nombre nome naam",
    "voice": "voice stimme voix voz voce",
    "language": "language lang sprache langue idioma lingua",
    "speed": "speed",
    "seed": "seed",
    "instruction": "instruction instructions",
    "ref_text": "reftext",
    "ref_language": "reflanguage",
}
_log = logging.getLogger("sonant")


class Prompt(NamedTuple):
    """`place` is where it stands in its file, for messages."""

    place: str
    name: str
    text: str
    options: Options


def read_prompts(path: Path, encoding: str | None = None) -> list[Prompt]:
    text = read_text_file(path, encoding)
    check_length(len(text), path.name)
    is_json = "json" in path.suffix.lower()
    rows = json_rows(text, path.name) if is_json else csv_rows(text, path.name, _columns)
    prompts, unused = list[Prompt](), dict[str, None]()
    for place, row in rows:
        columns = _columns(list(row))
        if "text" not in columns:
            raise InputError(f'{place} has no "text"; write it like {{"text": "Hello."}}')
        unused |= dict.fromkeys(key for key in row if key and key not in columns.values())
        try:
            values = _values({field: row[key] for field, key in columns.items()}, path.parent)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        if "text" not in values:
            _log.warning("%s has no text, and is skipped", place)
        elif len(prompts) == MAX_PROMPTS:
            raise InputError(f"{path.name} is over the limit of {MAX_PROMPTS:,} prompts; split it")
        else:
            name, said = values.pop("name", f"{len(prompts) + 1:04}"), values.pop("text")
            prompts.append(Prompt(place, name, said, cast(Options, values)))
    if not prompts:
        raise InputError(f"{path.name} has no prompts")
    if unused:
        _log.warning("these columns are not used: %.200s", ", ".join(map(repr, unused)))
    return prompts


def _columns(headings: list[str]) -> dict[str, str]:
    """The heading, as written, of each field that has one."""
    plain = {re.sub(r"[\W_]", "", heading.casefold()): heading for heading in headings}
    return {
        field: plain[found[0]]
        for field, names in _HEADINGS.items()
        if (found := [name for name in names.split() if name in plain])
    }


def _values(cells: Mapping[str, object], folder: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for field, cell in cells.items():
        if isinstance(cell, bool) or not isinstance(cell, str | int | float | None):
            raise InputError(f"{field} must be text or a number, not {cell!r:.40}")
        if cell is not None and (text := printable(str(cell)).strip()):
            values[field] = _number(field, text) if field in ("speed", "seed") else text
    voice = values.get("voice", "")
    if re.search(r"[./\\]", voice) and (file := folder / voice.replace("\\", "/")).is_file():
        values["voice"] = str(file.absolute())
    Request("", **{field: values[field] for field in values.keys() - {"name", "text"}})
    return values


def _number(field: str, text: str) -> float:
    """A seed is whole and a speed is small, so neither's separators are ambiguous."""
    text = unicodedata.normalize("NFKC", text)
    try:
        if field == "seed":
            return int(re.sub(r"[., '’](?=\d{3}\b)|[.,]0{1,2}$", "", text))
        return float(text.replace(",", ".").rstrip("x×"))
    except ValueError:
        example = "7" if field == "seed" else "1.2"
        raise InputError(f"{field} must be a number like {example}, not {text!r:.40}") from None
