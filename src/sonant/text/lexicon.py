"""Finds the entries of a user's pronunciation list in a text."""

import unicodedata
from collections.abc import Iterator, Mapping

from sonant.text.characters import is_mark, is_unspaced, without_controls
from sonant.text.traced import Traced

_KEY = 3  # Entries are filed under this many of their first letters.


class Lexicon:
    """Finds whole words and phrases. An entry with a capital matches only as it is written."""

    def __init__(self, pronunciations: Mapping[str, str]) -> None:
        self._entries: dict[str, list[tuple[str, str]]] = {}
        for written, said in sorted(pronunciations.items(), key=lambda entry: -len(entry[0])):
            plain = one_line(unicodedata.normalize("NFC", written).replace("’", "'"))
            if plain:
                self._entries.setdefault(plain[:_KEY].lower(), []).append((plain, one_line(said)))

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The span of each entry in the text, and what is said for it."""
        done = 0
        for start in range(len(text) if self._entries else 0):
            if start < done or not _is_edge(text, start):
                continue
            keys = (text[start : start + size].lower() for size in range(_KEY, 0, -1))
            for written, said in (entry for key in keys for entry in self._entries.get(key, ())):
                end = start + len(written)
                found = text[start:end]
                if written in (found, found.lower()) and _is_edge(text, end):
                    yield start, end, said
                    done = end
                    break


def one_line(text: str) -> str:
    return " ".join(without_controls(Traced.source(text)).text.split())


def _is_edge(text: str, at: int) -> bool:
    pair = text[max(0, at - 1) : at + 1]
    inside = all((char.isalnum() or is_mark(char)) and not is_unspaced(char) for char in pair)
    return len(pair) < 2 or not inside
