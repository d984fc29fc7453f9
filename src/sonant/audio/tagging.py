"""The tags that FFmpeg leaves out or writes wrongly. The usual library, mutagen, is GPL."""

import base64
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from sonant.audio.formats import Tags, picture_type
from sonant.audio.subtitles import timestamp

_FRONT_COVER = 3
_ID3_TEXTS = {
    "title": "TIT2",
    "album": "TALB",
    "artist": "TPE1",
    "album_artist": "TPE2",
    "composer": "TCOM",
    "genre": "TCON",
    "track": "TRCK",
    "publisher": "TPUB",
    "copyright": "TCOP",
    "grouping": "TIT1",
}
_MOST_ENTRIES = 255  # A table of contents counts its entries in one byte.
_TOP_LEVEL, _ORDERED = 2, 1
_MP4_FREEFORM = ("publisher", "series", "series-part")
_MP4_TEXT, _MP4_PICTURES = 1, {"image/jpeg": 13, "image/png": 14}


def id3(tags: Tags) -> bytes:
    """An ID3v2.3 tag. In v2.4, players built on FFmpeg 8 drop a chapter with a long title."""
    frames = [frame for field in tags.fields.items() for frame in _id3_field(*field)]
    if kind := picture_type(tags.cover):
        frames.append(_frame("APIC", b"\0%s\0%c\0" % (kind.encode(), _FRONT_COVER) + tags.cover))
    names = [b"ch%d\0" % index for index in range(len(tags.chapters))]
    frames += _id3_contents(names) if names else []
    for name, (title, start_s, end_s) in zip(names, tags.chapters, strict=True):
        times = struct.pack(">IIii", round(1000 * start_s), round(1000 * end_s), -1, -1)
        frames.append(_frame("CHAP", name + times + _text_frame("TIT2", title)))
    body = b"".join(frames)
    return b"ID3\3\0\0" + bytes(len(body) >> shift & 0x7F for shift in (21, 14, 7, 0)) + body


def _id3_field(name: str, value: str) -> Iterator[bytes]:
    if name == "date" and value[:4].isdecimal():
        year, *month_and_day = value.split("-")
        yield _text_frame("TYER", year)
        if len(month_and_day) == 2:
            yield _text_frame("TDAT", "".join(reversed(month_and_day)))
    elif name == "comment":
        yield _frame("COMM", b"\1eng" + _utf16("") + _utf16(value))
    elif name in _ID3_TEXTS:
        yield _text_frame(_ID3_TEXTS[name], value)
    elif name != "media_type":
        yield _text_frame("TXXX", name, value)


def _id3_contents(entries: Sequence[bytes], depth: int = 0) -> list[bytes]:
    """One table if the entries fit in it, and else a table of tables. The top one comes first."""
    if len(entries) <= _MOST_ENTRIES:
        return [_table(b"toc\0", _TOP_LEVEL | _ORDERED, entries)]
    groups = {
        b"toc%d.%d\0" % (depth, start): entries[start : start + _MOST_ENTRIES]
        for start in range(0, len(entries), _MOST_ENTRIES)
    }
    tables = [_table(name, _ORDERED, group) for name, group in groups.items()]
    return [*_id3_contents(list(groups), depth + 1), *tables]


def _table(name: bytes, flags: int, entries: Sequence[bytes]) -> bytes:
    return _frame("CTOC", name + bytes([flags, len(entries)]) + b"".join(entries))


def _text_frame(name: str, *texts: str) -> bytes:
    return _frame(name, b"\1" + b"".join(map(_utf16, texts)))


def _frame(name: str, body: bytes) -> bytes:
    return struct.pack(">4sIH", name.encode(), len(body), 0) + body


def _utf16(text: str) -> bytes:
    return f"\ufeff{text}\0".encode("utf-16-le", "replace")


def vorbis_comments(tags: Tags) -> dict[str, str]:
    """For Ogg and FLAC. FFmpeg's own chapter comments are up to a second late."""
    # FFmpeg would write a comment over the description.
    comments = {k: v for k, v in tags.fields.items() if k not in ("media_type", "comment")}
    for index, (title, start_s, _) in enumerate(tags.chapters):
        comments[f"CHAPTER{index:03}"] = timestamp(round(1000 * start_s), ".")
        comments[f"CHAPTER{index:03}NAME"] = title
    if kind := picture_type(tags.cover):
        # The zeros are an empty description, and sizes that readers take from the picture itself.
        block = struct.pack(">II", _FRONT_COVER, len(kind)) + kind.encode() + bytes(20)
        block += struct.pack(">I", len(tags.cover)) + tags.cover
        comments["METADATA_BLOCK_PICTURE"] = base64.b64encode(block).decode()
    return comments


def complete_mp4(path: Path, tags: Tags) -> None:
    """Adds the cover and the freeform tags to a file that FFmpeg wrote, with its index last."""
    added = b""
    for name in filter(tags.fields.get, _MP4_FREEFORM):
        label = _box(b"mean", bytes(4), b"com.apple.iTunes")
        label += _box(b"name", bytes(4), name.encode())
        added += _box(b"----", label, _data(_MP4_TEXT, tags.fields[name].encode()))
    if kind := picture_type(tags.cover):
        added += _box(b"covr", _data(_MP4_PICTURES[kind], tags.cover))
    with path.open("r+b") as file:
        for box in (b"moov", b"udta", b"meta", b"ilst"):
            start, size = _find_box(file, box)
            file.seek(start)
            file.write(struct.pack(">I", size + len(added)))
            file.seek(start + (12 if box == b"meta" else 8))
        file.seek(start + size)
        rest = file.read()
        file.seek(start + size)
        file.write(added + rest)


def _find_box(file: BinaryIO, wanted: bytes) -> tuple[int, int]:
    """The start and the size of the next box of this type."""
    while True:
        start = file.tell()
        size, kind = struct.unpack(">I4s", file.read(8))
        if kind == wanted:
            return start, size
        file.seek(start + (int.from_bytes(file.read(8)) if size == 1 else size))


def _data(kind: int, value: bytes) -> bytes:
    return _box(b"data", struct.pack(">II", kind, 0), value)


def _box(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return struct.pack(">I4s", 8 + len(body), kind) + body
