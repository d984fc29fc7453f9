"""Reads a book in any of its formats. Each reader is imported only when needed."""

import logging
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from sonant.audio.formats import picture_type
from sonant.errors import InputError
from sonant.narration.books.chapters import clean_facts, make_book
from sonant.narration.books.plain import read_plain
from sonant.narration.books.structure import FACTS, KEEPABLE, Book, Source, check_length
from sonant.text import read_text_file

MAX_FILE_BYTES = 2**30
MAX_COVER_BYTES = 16 * 2**20

_MARKDOWN = (".md", ".markdown", ".mdown", ".mkd", ".mdx", ".qmd")
_HTML = (".html", ".htm", ".xhtml")
_HTML_STARTS = (b"<!doctype html", b"<html")
_ZIP = b"PK\x03\x04"
_OTHERS = {
    **dict.fromkeys((".mobi", ".azw", ".azw3", ".kfx", ".fb2"), "convert it to EPUB"),
    **dict.fromkeys((".doc", ".odt", ".rtf", ".pages"), "save it as DOCX, HTML or text"),
    **dict.fromkeys((".xls", ".xlsx", ".ods", ".numbers"), "save it as CSV"),
}
# In a typeset book these are the author's own marks, which `sonant.text` would take for markup.
_ANGLED = re.compile(
    r"<(?!/?(?:voice|break|say-as|sub|speak|prosody|emphasis|phoneme|lang|[ps](?=>))"
    r"\b(?: \w+=|\s*/?>))(?=[^\W\d])([^<>]{1,2000})(?<! )>"
)
_BRACKETED = re.compile(r"(?<=\w )\[(\d{1,4})\](?= \w)")
_log = logging.getLogger("sonant")


def read_book(path: Path, encoding: str | None = None, keep: Collection[str] = ()) -> Book:
    """`keep` holds the kinds of omission that are to be read after all."""
    try:
        book = _read(path, encoding, keep)
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r:.200}: {error.strerror}") from None
    if not book.chapters:
        reasons = {omitted.reason for omitted in book.omitted}
        flags = " ".join(f"--keep {name}" for name, kind in KEEPABLE.items() if kind in reasons)
        raise InputError(f"{path.name} has no text to read" + f"; try {flags}" * bool(flags))
    check_length(sum(len(chapter.text) for chapter in book.chapters), path.name)
    return book


def read_cover(path: Path) -> bytes:
    """A JPEG or PNG picture, or the one in an EPUB."""
    try:
        if path.exists() and not path.is_file():  # Reading a pipe or a device may never end.
            raise InputError(f"the cover {path.name} is not a file")
        with path.open("rb") as file:
            data = file.read(MAX_COVER_BYTES + 1)
        if data.startswith(_ZIP):
            from sonant.narration.books.epub import read_epub_cover

            data = read_epub_cover(path)
    except OSError as error:
        raise InputError(f"cannot read the cover {str(path)!r:.200}: {error.strerror}") from None
    if not picture_type(data):
        raise InputError(f"the cover {path.name} is not a JPEG or PNG picture; convert it to one")
    if len(data) > MAX_COVER_BYTES:
        raise InputError(f"the cover {path.name} is over {MAX_COVER_BYTES >> 20} MB; shrink it")
    return data


def _read(path: Path, encoding: str | None, keep: Collection[str]) -> Book:
    if source := _typeset(path, encoding):
        check_length(sum(len(block.text) for block in source.blocks), path.name)
        for block in source.blocks:
            block.text = _BRACKETED.sub(r"\1", _ANGLED.sub(r"“\1”", block.text))
        return replace(
            make_book(source, path.stem, keep), cover_file=path if source.cover else None
        )
    text = read_text_file(path, encoding)
    check_length(len(text), path.name)
    is_markdown = path.suffix.lower() in _MARKDOWN
    if is_markdown or text.startswith("---"):
        from sonant.narration.books import markdown

        front, body = markdown.split_front_matter(text)
        if markdown.is_script(front):
            facts = clean_facts({key: front[key] for key in FACTS if key in front}, path.stem)
            book = Book(facts, markdown.read_script(body, facts["title"]))
            return _with_cover(book, path, front.get("cover"))
        if is_markdown:
            book = make_book(markdown.read_markdown(body, front, path.name), path.stem, keep)
            return _with_cover(book, path, front.get("cover") or front.get("cover-image"))
    return make_book(read_plain(text), path.stem, keep)


def _typeset(path: Path, encoding: str | None) -> Source | None:
    """None for a file of text."""
    suffix, head = path.suffix.lower(), _head(path)
    if suffix in _OTHERS:
        raise InputError(f"narrate cannot read {suffix} files; {_OTHERS[suffix]}")
    if head.startswith(b"%PDF-") or suffix == ".pdf":
        from sonant.narration.books.pdf import read_pdf

        return read_pdf(path)
    if suffix in (".docx", ".docm"):
        from sonant.narration.books.docx import read_docx

        return read_docx(path)
    if head.startswith(_ZIP) or suffix == ".epub":
        from sonant.narration.books.epub import read_epub

        return read_epub(path)
    if suffix in _HTML or head.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith(_HTML_STARTS):
        from sonant.narration.books.html import read_html

        return read_html(path, encoding)
    return None


def _with_cover(book: Book, path: Path, name: str | None) -> Book:
    if not name:
        return book
    try:
        return replace(book, cover=read_cover(file := path.parent / name), cover_file=file)
    except (InputError, ValueError) as error:
        _log.warning("%s", error)
        return book


def _head(path: Path) -> bytes:
    if path.is_dir():
        advice = "zip it first" if path.suffix.lower() == ".epub" else "name one file"
        raise InputError(f"{path} is a folder; {advice}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path.name} is over the limit of {MAX_FILE_BYTES >> 30} GB; split it")
    if not path.is_file():  # What is taken from a pipe cannot be read again.
        return b""
    with path.open("rb") as file:
        return file.read(64)
