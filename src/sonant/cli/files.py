"""Checks a command's files before a model loads, which may mean a download of gigabytes."""

import glob
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from sonant.audio.destinations import is_stream
from sonant.audio.encoding import format_for
from sonant.errors import InputError
from sonant.storage import user_path


def expand_wildcards(names: Iterable[str]) -> list[str]:
    """Windows' shells leave this to the program. A file's own name is never a pattern."""
    if sys.platform != "win32":
        return list(names)
    found = []
    for name in names:
        matches = [] if os.path.exists(name) else glob.glob(name)  # noqa: PTH110, PTH207
        found += sorted(matches) or [name]
    return found


def check_input(name: str) -> None:
    try:
        is_folder = stat.S_ISDIR(user_path(name).stat().st_mode)
    except OSError as error:
        cause = "it does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(f"cannot read {name!r:.200}: {cause}") from None
    if is_folder:
        raise InputError(f"cannot read {name!r}: it is a folder; name a file")


def check_output(name: str | Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuses a file that cannot be written, or that would replace one of the `inputs`."""
    path = user_path(name)
    if path.is_dir() or os.fspath(name).endswith(("/", os.sep)):
        raise InputError(f"cannot write {os.fspath(name)!r}: it is a folder; add a file name")
    if is_stream(path):
        return
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    if not all(os.access(part, os.W_OK) for part in (target.parent, target) if part.exists()):
        raise InputError(f"cannot write {path}: Permission denied")
    for source in map(user_path, filter(None, inputs)):
        if target.exists() and source.exists() and source.samefile(target):
            raise InputError(f"{path} is the file being read; choose another output")


def check_audio_output(name: str, format: str | None, inputs: Iterable[str | Path | None]) -> None:
    check_output(name, inputs)
    if not format and not is_stream(user_path(name)):
        format_for(name)


def voice_file(voice: object) -> str | None:
    """A voice with no dot or slash is a name first, even where a file has that name too."""
    return voice if isinstance(voice, str) and set(voice) & {".", "/", os.sep} else None
