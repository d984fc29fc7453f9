"""Reads a book in any of its formats. Each reader is imported only when needed."""

from pathlib import Path

from sonant.errors import InputError
from sonant.narration.books.structure import Book, check_length
from sonant.text import read_text_file

MAX_FILE_BYTES = 2**30

_MARKDOWN = (".md", ".markdown", ".mdown", ".mkd", ".mdx", ".qmd")
_HTML = (".html", ".htm", ".xhtml")
_HTML_STARTS = (b"<!doctype html", b"<html")
_OTHERS = {
    **dict.fromkeys((".mobi", ".azw", ".azw3", ".kfx", ".fb2"), "convert it to EPUB"),
    **dict.fromkeys((".doc", ".docx", ".odt", ".rtf", ".pages"), "save it as HTML or text"),
    **dict.fromkeys((".xls", ".xlsx", ".ods", ".numbers"), "save it as CSV"),
}


def read_book(path: Path, encoding: str | None = None) -> Book:
    try:
        book = _read(path, encoding)
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r:.200}: {error.strerror}") from None
    if not book.chapters:
        raise InputError(f"{path.name} has no text to read")
    check_length(sum(len(chapter.text) for chapter in book.chapters), path.name)
    return book


def _read(path: Path, encoding: str | None) -> Book:
    suffix, head = path.suffix.lower(), _head(path)
    if suffix in _OTHERS:
        raise InputError(f"narrate cannot read {suffix} files; {_OTHERS[suffix]}")
    if head.startswith(b"%PDF-") or suffix == ".pdf":
        from sonant.narration.books.pdf import read_pdf

        return read_pdf(path)
    if head.startswith(b"PK\x03\x04") or suffix == ".epub":
        from sonant.narration.books.epub import read_epub

        return read_epub(path)
    if suffix in _HTML or head.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith(_HTML_STARTS):
        from sonant.narration.books.html import read_html

        return read_html(path, encoding)
    text = read_text_file(path, encoding)
    check_length(len(text), path.name)
    if suffix in _MARKDOWN:
        from sonant.narration.books.markdown import read_markdown

        return read_markdown(text, path)
    from sonant.narration.books.plain import read_plain

    return read_plain(text, path)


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
