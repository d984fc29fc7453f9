"""Text from standard input: a redirected file whole, and a pipe as it arrives."""

import codecs
import os
import stat
import sys
from collections.abc import Iterator
from functools import partial

from sonant.errors import InputError
from sonant.text import MAX_TEXT_BYTES, decode_text

_NAME = "standard input"


def read_standard_input(encoding: str | None) -> str | Iterator[str]:
    descriptor = sys.stdin.fileno()
    # Unbuffered, since a thread blocked in a buffered read would crash the exit.
    blocks = iter(partial(os.read, descriptor, 1 << 16), b"")
    if encoding or stat.S_ISREG(os.fstat(descriptor).st_mode):
        return _whole(b"", blocks, encoding)
    return _as_it_arrives(blocks)


def _as_it_arrives(blocks: Iterator[bytes]) -> Iterator[str]:
    """UTF-8 flows. Any other encoding can only be guessed from all of the text."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")()
    for block in blocks:
        undecoded = decoder.getstate()[0] + block
        try:
            text = decoder.decode(block)
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            yield _whole(undecoded, blocks, None)
            return
        yield text
    if undecoded := decoder.getstate()[0]:
        yield decode_text(undecoded, _NAME)


def _whole(start: bytes, blocks: Iterator[bytes], encoding: str | None) -> str:
    data = bytearray(start)
    for block in blocks:
        data += block
        if len(data) > MAX_TEXT_BYTES:
            raise InputError(f"{_NAME} is over the limit of {MAX_TEXT_BYTES >> 20} MB")
    return decode_text(bytes(data), _NAME, encoding)
