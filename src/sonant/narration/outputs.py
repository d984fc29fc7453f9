"""Where the audio goes, and the names that files get there."""

import os
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sonant.audio.destinations import is_stream
from sonant.audio.encoding import FORMATS, format_for
from sonant.errors import InputError

_LONGEST_NAME_BYTES = 120
_SUFFIXES = {suffix for format in FORMATS.values() for suffix in format.suffixes}
_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")  # as `atomic_write` names them
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9]) *(\.|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Output:
    """One file, or a folder of them. `format` is None where names decide."""

    path: Path
    is_folder: bool
    format: str | None

    @classmethod
    def parse(cls, name: str, format: str | None, *, needs_folder: bool) -> "Output":
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on ~nobody)
        if name in ("", "-") or (is_stream(path) and not path.is_dir()):
            raise InputError("narrate writes files; for a pipe, use sonant say -f FILE")
        is_folder = (
            name.endswith(("/", os.sep)) or path.is_dir() or not (path.suffix or path.exists())
        )
        if needs_folder and not is_folder and path.suffix.lower() in _SUFFIXES:
            raise InputError(f"each prompt gets its own file, so name a folder, not {name}")
        is_folder = is_folder or needs_folder
        if is_folder and path.is_file():
            raise InputError(f"cannot make the folder {path}: a file has that name")
        if not is_folder and not path.absolute().parent.is_dir():
            raise InputError(f"cannot write {path}: its folder does not exist")
        return cls(path, is_folder, format if is_folder else format or format_for(path))

    @property
    def takes_path(self) -> Path:
        return self.path / "sonant.takes" if self.is_folder else Path(f"{self.path}.takes")

    def file_for(self, name: str) -> tuple[Path, str]:
        """The path in this folder, and the format, for a name that came from a user's file."""
        stem, dot, suffix = name.rpartition(".")
        suffix = dot + suffix
        if suffix.lower() not in _SUFFIXES:
            stem, suffix = name, ""
        format = self.format or (format_for(f"_{suffix}") if suffix else "wav")
        if suffix.lower() not in FORMATS[format].suffixes:
            suffix = FORMATS[format].suffixes[0]
        path = self.path / (_safe(stem) + suffix)
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise InputError(f"{path} is a link, a folder or a device; move it out of the way")
        return path, format


def _safe(name: str) -> str:
    """One visible name that any file system takes."""
    name = re.sub(r"[?\"*<>]", "", unicodedata.normalize("NFC", name)).replace(": ", " - ")
    name = "".join("_" if char in "/\\:|" or not char.isprintable() else char for char in name)
    name = name.lstrip("._ ") if name.startswith(".") else name
    name = f"_{name}" if _WINDOWS_DEVICE.match(name) else name
    return name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore").strip(". ") or "_"


def remove_partials(paths: Iterable[Path]) -> None:
    """Removes what a killed run had written of these files, which share a folder."""
    targets = [path.resolve() for path in paths]
    names = {target.name[:100] for target in targets}
    for entry in targets[0].parent.iterdir():
        if (match := _PARTIAL.fullmatch(entry.name)) and match[1] in names:
            with suppress(OSError):
                entry.unlink()
