"""Ways to read a text in tests."""

import json
from pathlib import Path

from sonant.text import LiveReader, Reading, read_pieces

_LINES = Path(__file__).with_name("cases.jsonl").read_text(encoding="utf-8").splitlines()
CASES = [json.loads(line) for line in _LINES]


def pieces(text, language="en", limit=2000, **settings):
    return list(read_pieces(text, Reading(language, len, limit, **settings)))


def texts(text, language="en", limit=2000, **settings):
    return [piece.text for piece in pieces(text, language, limit, **settings)]


def said(text, language="en", **settings):
    return " ".join(texts(text, language, **settings))


def live(language="en", limit=2000, **settings):
    return LiveReader(Reading(language, len, limit, **settings))


def sentences(text, language="en"):
    """A live reader packs nothing, so past its first clause it shows where sentences end."""
    reader = live(language)
    reader.feed("Go.\n\n")
    return [piece.text for piece in reader.feed(text) + reader.flush()]


def rows(table):
    """Reads entries of the form `written => spoken`, where indented lines continue an entry."""
    entries = table.strip("\n").replace("\n    ", " ").splitlines()
    return [tuple(entry.split(" => ")) for entry in entries]


def in_fragments(text, language="en", limit=2000, rng=None, **settings):
    """The pieces of a text that arrives a character at a time, or in sizes that `rng` draws."""
    reader, read, done = live(language, limit, **settings), [], 0
    while done < len(text):
        size = rng.randint(1, 7) if rng else 1
        read += reader.feed(text[done : done + size])
        done += size
    return read + reader.flush()


def omitted(text, read):
    return [(one.kind, text[one.start : one.end]) for piece in read for one in piece.omitted]
