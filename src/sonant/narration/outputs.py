"""Where the audio goes, and the names that files get there."""

import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from sonant.audio.destinations import is_stream
from sonant.audio.encoding import FORMATS, format_for
from sonant.errors import InputError
from sonant.storage import can_name_file, user_path

_LONGEST_NAME_BYTES = 120
AUDIO_SUFFIXES = tuple(suffix for format in FORMATS.values() for suffix in format.suffixes)
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9]) *(\.|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Output:
    """One file, or a folder of them. `format` is None where names decide."""

    path: Path
    is_folder: bool
    format: str | None

    @classmethod
    def parse(cls, name: str, format: str | None, *, needs_folder: bool) -> "Output":
        path = user_path(name)
        if name in ("", "-") or (is_stream(path) and not path.is_dir()):
            raise InputError("narrate writes files; for a pipe, use sonant say -f FILE")
        is_folder = (
            name.endswith(("/", os.sep)) or path.is_dir() or not (path.suffix or path.exists())
        )
        if needs_folder and not is_folder and path.suffix.lower() in AUDIO_SUFFIXES:
            raise InputError("each prompt gets its own file, so name a folder, or add --join")
        is_folder = is_folder or needs_folder
        if is_folder and path.is_file():
            raise InputError(f"cannot make the folder {path}: a file has that name")
        return cls(path, is_folder, format if is_folder else format or format_for(path))

    @property
    def takes_path(self) -> Path:
        return self.path / "sonant.takes" if self.is_folder else Path(f"{self.path}.takes")

    def file_for(self, name: str) -> tuple[Path, str]:
        """The path in this folder, and the format, for a name that came from a user's file."""
        stem, dot, suffix = name.rpartition(".")
        suffix = dot + suffix
        if suffix.lower() not in AUDIO_SUFFIXES:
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
    name = "".join(char if _is_allowed(char) else "_" for char in name)
    name = name.lstrip("._ ") if name.startswith(".") else name
    name = f"_{name}" if _WINDOWS_DEVICE.match(name) else name
    return name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore").strip(". ") or "_"


def _is_allowed(char: str) -> bool:
    return char not in "/\\:|" and char.isprintable() and can_name_file(char)
