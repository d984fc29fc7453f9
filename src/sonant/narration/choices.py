"""Reads what a user picks on the command line: chapters, takes to redo, a cast and tags."""

import difflib
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sonant.errors import InputError
from sonant.narration.books.structure import FACTS, one_line, printable
from sonant.narration.planning import MEDIA_KINDS
from sonant.narration.rows import csv_rows
from sonant.narration.script import role_key
from sonant.storage import user_path
from sonant.text import read_pronunciations, read_text_file

_RANGE = re.compile(r"(\d{1,6})?(?:(-|–|\.\.)(\d{1,6})?)?")
_TIME = re.compile(r"(?:(.+)@)?(?:(\d{1,3}):)?(\d{1,4}):(\d{1,2}(?:\.\d{1,3})?)")
# The reader of prompt files, which finds the header, calls its one required column "text".
_CAST_COLUMNS = {"voice": "text", **dict.fromkeys(("name", "speaker", "character", "role"), "name")}
_HEADER_WITHIN = 10  # lines
_log = logging.getLogger("sonant")


class Moment(NamedTuple):
    """A time in the output. In a folder, `file` is a file's name or number."""

    file: str | None
    seconds: float


def chosen_chapters(text: str | None, count: int) -> list[int]:
    """Reads "1,3-5,9-". The chapters stay in the book's order."""
    if text is None:
        return list(range(1, count + 1))
    chosen = set[int]()
    for term in text.replace(" ", "").split(","):
        if not (match := _RANGE.fullmatch(term)) or not (match[1] or match[3]):
            raise InputError(f"cannot read the chapters {text!r:.80}; write them like 1,3-5,9-")
        first = int(match[1] or 1)
        last = int(match[3] or count) if match[2] else first
        if not 1 <= first <= last <= count:
            raise InputError(f"{term} is not among the chapters, 1-{count}; --list shows them")
        chosen.update(range(first, last + 1))
    return sorted(chosen)


def take_to_redo(text: str) -> int | Moment:
    if re.fullmatch(r"\d{1,9}", text := text.strip()):
        return int(text)
    if not (match := _TIME.fullmatch(text)):
        raise InputError(
            f"--redo takes a take's number or a time such as 1:02:30, not {text!r:.80}"
        )
    return Moment(match[1], 3600 * int(match[2] or 0) + 60 * int(match[3]) + float(match[4]))


def read_cast(given: Sequence[str]) -> dict[str, str]:
    """Each is NAME=VOICE, or a file of such lines whose paths are relative to it."""
    cast = {}
    for item in given:
        if "=" in item and not user_path(item).is_file():
            name, _, voice = item.partition("=")
            cast[role_key(name)] = voice.strip()
            continue
        for name, voice in _cast_in(path := user_path(item)):
            is_file = re.search(r"[./\\]", voice) and (path.parent / voice).is_file()
            cast[role_key(name)] = str(path.parent / voice) if is_file else voice
    if "" in cast or "" in cast.values():
        raise InputError("each of the cast needs a name and a voice, as in --cast Nora=lj")
    return cast


def _cast_in(path: Path) -> list[tuple[str, str]]:
    """A table with a header, in any order and with any other columns, or plain pairs."""

    def recognize(cells: list[str]) -> dict[str, str]:
        keys = {cell.lower(): cell for cell in cells}
        found = {field: keys[key] for key, field in _CAST_COLUMNS.items() if key in keys}
        return found if len(found) == 2 else {}

    text = printable(read_text_file(path))
    lines = text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
    headers = (recognize([cell.strip(' "') for cell in re.split(r"[,;\t]", one)]) for one in lines)
    if header := next(filter(None, headers), None):
        rows = (row for _, row in csv_rows(text, path.name, recognize))
        pairs = [(str(row[header["name"]]), str(row[header["text"]] or "")) for row in rows]
    else:
        pairs = list(read_pronunciations(path).items())
    if not pairs:
        raise InputError(f"{path.name} names no speakers; write lines like: Nora = lj")
    return pairs


def warn_of_strangers(cast: Mapping[str, str], speakers: Collection[str]) -> None:
    known = set(map(role_key, speakers))
    for name in sorted(cast.keys() - known):
        close = difflib.get_close_matches(name, known, 1)
        advice = f"did you mean {close[0]}?" if close else "--list shows the speakers"
        _log.warning("%.80r is in the cast but never speaks; %s", name, advice)


def checked_tags(given: Mapping[str, str]) -> dict[str, str]:
    """An empty value removes the book's own."""
    known = [name for name in FACTS if name != "lang"]
    tags = {name.lower(): one_line(value, 4000) for name, value in given.items()}
    if unknown := [name for name in tags if name not in known]:
        raise InputError(f"there is no tag {unknown[0]!r:.40}; choose from {', '.join(known)}")
    if tags.get("kind", "") not in ("", *MEDIA_KINDS):
        raise InputError(f"the kind must be one of {', '.join(MEDIA_KINDS)}")
    if not re.fullmatch(r"(?:[0-9]{4}(?:-[01][0-9]){0,1}(?:-[0-3][0-9])?)?", tags.get("date", "")):
        raise InputError("write the date like 2021 or 2021-04-01")
    return tags
