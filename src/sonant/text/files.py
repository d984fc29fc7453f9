"""Turns files, however they were saved, into text."""

import codecs
from collections import Counter
from functools import partial
from pathlib import Path
from unicodedata import category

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
_CODE_PAGES = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "cp949", "gb18030", "big5", "euc-jp", "koi8-r", "utf-16-le", "utf-16-be"),
)
# The accents of each Western language, and the marks that all of them use.
_WESTERN_LETTERS = ("àâçéèêëîïôœùûü", "äöüßé", "áéíñóúü¿¡", "áàâãçéêíóôõú", "àèéìòù", "åæøäöé")
_WESTERN_MARKS = "‘’“”„«»–—…•·€£°ºª©®™§½¼¾×\xa0\xad"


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
    marked = next((codec for mark, codec in _MARKS if data.startswith(mark)), None)
    given = encoding or marked
    encoding = given or _detect(data, name)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}; try utf-8, utf-16 or cp1252") from None
    except ValueError as error:
        if not given:
            raise _not_text(name) from None
        raise InputError(
            f"{name} is not valid {encoding} ({error}); name its encoding, or save it as UTF-8"
        ) from None
    if _unprintable(text[:_SAMPLE]) > max(1, len(text[:_SAMPLE]) // 50):
        raise _not_text(name)
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\0", "")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _check_size(size: int, name: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{name} is over the {MAX_TEXT_BYTES >> 20} MB limit for text; split it")


def _detect(data: bytes, name: str) -> str:
    sample = data[:_SAMPLE]
    if b"\0" in sample:
        likeliest = min("utf-8", "utf-16-le", "utf-16-be", key=partial(_oddness, sample))
        if likeliest != "utf-8":
            return likeliest
    try:
        data.decode("utf-8")
    except UnicodeDecodeError as error:
        start = data.rfind(b"\n", 0, error.start) + 1
        return _code_page(data[max(start, error.start - _SAMPLE // 2) :][:_SAMPLE], name)
    return "utf-8"


def _oddness(sample: bytes, codec: str) -> int:
    text = sample.decode(codec, "replace")
    return 2 * _unprintable(text, allowed="") - sum(map(str.isascii, text))


def _code_page(sample: bytes, name: str) -> str:
    # chardet takes short Western texts for rarer code pages.
    unusual = {char for char in sample.decode("cp1252", "replace").lower() if not char.isascii()}
    if any(unusual <= set(letters + _WESTERN_MARKS) for letters in _WESTERN_LETTERS):
        return "cp1252"
    import chardet

    found = chardet.detect(sample, include_encodings=_CODE_PAGES)["encoding"]
    if found is None:
        raise _not_text(name)
    return found


def _unprintable(text: str, allowed: str = "\t\n\v\f\r\x1b") -> int:
    counts = Counter(text)
    odd = (char for char in counts if category(char) in ("Cc", "Co") or char == "\ufffd")
    return sum(counts[char] for char in odd if char not in allowed)


def _not_text(name: str) -> InputError:
    return InputError(f"{name} does not look like text; if it is, name its encoding")
