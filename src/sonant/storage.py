"""Where sonant keeps files, and how it writes them."""

import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")


def user_path(name: str | os.PathLike[str]) -> Path:
    """With `~` expanded. `Path.expanduser` raises on an unknown user."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def can_name_file(name: str) -> bool:
    """Whether the locale's encoding has all of these characters."""
    try:
        os.fsencode(name)
    except UnicodeEncodeError:
        return False
    return True


def cache_dir() -> Path:
    """Holds only what can be rebuilt."""
    return _folder("cache", "XDG_CACHE_HOME", ".cache")


def voices_dir() -> Path:
    return _folder("", "XDG_DATA_HOME", ".local/share") / "voices"


def _folder(under_home: str, xdg_variable: str, xdg_default: str) -> Path:
    if home := os.environ.get("SONANT_HOME"):
        return user_path(home) / under_home
    return Path(os.environ.get(xdg_variable) or Path.home() / xdg_default) / "sonant"


@contextmanager
def atomic_write(path: Path, *, replace: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `path` complete or not at all.

    Without `replace`, raises FileExistsError if `path` exists by then.
    """
    partial = path.with_name(f".{_stem(path)}.{secrets.token_hex(4)}.partial")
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


def remove_partials(paths: Sequence[Path]) -> None:
    """Removes what a killed process had written of these files, which share a folder."""
    targets = [path.resolve() for path in paths]
    stems = set(map(_stem, targets))
    for entry in targets[0].parent.iterdir():
        if (match := _PARTIAL.fullmatch(entry.name)) and match[1] in stems:
            with suppress(OSError):
                entry.unlink()


def _stem(path: Path) -> str:
    """Short enough to leave room for the rest of a partial file's name, in any script."""
    stem = path.name[:100]
    return stem if len(os.fsencode(stem)) <= 200 else stem[:50]


def _link_new(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # Either it exists, or this file system has no hard links.
        if target.exists():
            raise FileExistsError(target) from None
