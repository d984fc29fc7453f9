"""Where sonant keeps files, and how it writes them."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def cache_dir() -> Path:
    """Holds only what can be rebuilt."""
    return _folder("cache", "XDG_CACHE_HOME", ".cache")


def voices_dir() -> Path:
    return _folder("", "XDG_DATA_HOME", ".local/share") / "voices"


def _folder(under_home: str, xdg_variable: str, xdg_default: str) -> Path:
    if home := os.environ.get("SONANT_HOME"):
        return Path(home).expanduser() / under_home
    return Path(os.environ.get(xdg_variable) or Path.home() / xdg_default) / "sonant"


@contextmanager
def atomic_write(path: Path, *, replace: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `path` complete or not at all.

    Without `replace`, raises FileExistsError if `path` exists by then.
    """
    partial = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            _link_new(partial, path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _link_new(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # Either it exists, or this file system has no hard links.
        if target.exists():
            raise FileExistsError(target) from None
