"""Opens whatever an output path names: a file, a link, a pipe or a device."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from errno import EACCES
from pathlib import Path
from typing import BinaryIO

from sonant.storage import atomic_write


def is_stream(path: Path) -> bool:
    """Whether `path` is written in place, because no file could be renamed over it."""
    return _descriptor(path) is not None or (path.exists() and not path.is_file())


@contextmanager
def open_destination(path: Path) -> Iterator[BinaryIO]:
    """A regular file, also behind a link, is replaced only when the block ends well."""
    if (descriptor := _descriptor(path)) is not None:
        # Opening it by name would empty a file that the shell appends to, and fails on a socket.
        with open(descriptor, "wb", closefd=False) as file:
            yield file
    elif is_stream(path):
        with path.open("wb") as file:
            yield file
    else:
        target = Path(os.path.realpath(path))
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(EACCES, os.strerror(EACCES))
        with atomic_write(target) as file:
            if sys.platform != "win32":
                with suppress(OSError):  # A new file, or a file system without permissions.
                    os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file


def can_rewind(file: BinaryIO) -> bool:
    """Whether a header at the start can be written again once the length is known."""
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return False
    return file.tell() == 0 and not _appends(file)


def _appends(file: BinaryIO) -> bool:
    if sys.platform == "win32":  # Its shells append by seeking, which `tell` shows.
        return False
    import fcntl

    return bool(fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND)


def _descriptor(path: Path) -> int | None:
    if path == Path("/dev/stdout"):
        return 1
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", str(path))
    return int(numbered[1]) if numbered else None
