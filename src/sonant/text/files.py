"""Turns files, however they were saved, into text."""

import codecs
from pathlib import Path

from sonant.errors import InputError

MAX_TEXT_BYTES = 64 * 2**20

_SAMPLE = 2**16
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_FORMATS = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a zip archive, such as an EPUB or a Word document",
    b"{\\rtf": "an RTF document",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x1f\x8b": "a gzip archive",
}
_WINDOWS_PAGES = [
    *(f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 874, 932, 949)),
    *("gb18030", "big5", "euc-jp", "koi8-r", "utf-16-le", "utf-16-be"),
]


def read_text_file(path: Path, encoding: str | None = None) -> str:
    """The text of a file of at most `MAX_TEXT_BYTES`, with plain newlines."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a text file.")
    try:
        _check_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)  # A pipe has no size to check first.
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return decode_text(data, str(path), encoding)


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """Decodes bytes, finding the encoding if none is given. Errors call them `name`."""
    _check_size(len(data), name)
    for signature, kind in _FORMATS.items():
        if data.startswith(signature):
            raise InputError(f"{name} is {kind}, not plain text. Save it as text first.")
    marked = next((codec for mark, codec in _MARKS if data.startswith(mark)), None)
    encoding = encoding or marked or _detect(data, name)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
    except ValueError as error:
        raise InputError(
            f"{name} is not valid {encoding} ({error}). Name its encoding, or save it as UTF-8."
        ) from None
    if _is_binary(text[:_SAMPLE]):
        raise _not_text(name)
    return text.lstrip("\ufeff").rstrip("\x1a\0").replace("\r\n", "\n").replace("\r", "\n")


def _check_size(size: int, name: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{name} is over the {MAX_TEXT_BYTES >> 20} MB limit for text. Split it.")


def _detect(data: bytes, name: str) -> str:
    even, odd = data[:_SAMPLE:2].count(0), data[1:_SAMPLE:2].count(0)
    if even + odd > min(len(data), _SAMPLE) // 20 and min(even, odd) * 4 < max(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    try:
        data.decode("utf-8")
    except UnicodeDecodeError as error:
        start = max(0, error.start - 1024) & ~1
        start = data.find(b"\n", start, error.start) + 1 if start and not even + odd else 0
        return _code_page(data[start : start + _SAMPLE], name)
    return "utf-8"


def _code_page(sample: bytes, name: str) -> str:
    import chardet

    found = chardet.detect(sample, include_encodings=_WINDOWS_PAGES)["encoding"]
    if found is None:
        raise _not_text(name)
    return found


def _is_binary(text: str) -> bool:
    controls = sum(text.count(chr(code)) for code in (*range(9), *range(14, 26), *range(28, 32)))
    return controls > max(1, len(text) // 50)


def _not_text(name: str) -> InputError:
    return InputError(f"{name} does not look like text. If it is, name its encoding.")
