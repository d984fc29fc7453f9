"""Turns files, however they were saved, into text."""

from pathlib import Path

from sonant.errors import InputError

MAX_TEXT_BYTES = 64 * 2**20

_FORMATS = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a zip archive, such as an EPUB or a Word document",
    b"{\\rtf": "an RTF document",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x1f\x8b": "a gzip archive",
}


def read_text_file(path: Path, encoding: str | None = None) -> str:
    """The text of a file of at most `MAX_TEXT_BYTES`, with plain newlines."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a text file")
        _check_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)  # A pipe has no size to check first.
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return decode_text(data, str(path), encoding)


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """Decodes bytes, finding the encoding if none is given. Errors call them `name`."""
    _check_size(len(data), name)
    for signature, kind in _FORMATS.items():
        if data.startswith(signature):
            raise InputError(f"{name} is {kind}, not plain text; save it as text first")
    encoding = encoding or _detect(data)
    if encoding is None:
        raise InputError(f"{name} does not look like text; if it is, name its encoding")
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}; try utf-8, utf-16 or cp1252") from None
    except ValueError as error:
        raise InputError(
            f"{name} is not valid {encoding} ({error}); name its encoding, or save it as UTF-8"
        ) from None
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\0", "")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _check_size(size: int, name: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{name} is over the {MAX_TEXT_BYTES >> 20} MB limit for text; split it")


def _detect(data: bytes) -> str | None:
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(data, encoding_era=era, max_bytes=MAX_TEXT_BYTES, prefer_superset=True)
    return found["encoding"]
