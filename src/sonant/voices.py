"""Stored voices: recordings kept under a name, for any model that clones.

The file format is described in docs/voices.md.
"""

from __future__ import annotations

import builtins
import dataclasses
import json
import logging
import os
import threading
import unicodedata
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

from sonant.audio.recordings import (
    MAX_CLIP_SECONDS,
    Recording,
    Source,
    cut_at_pause,
    read_recording,
    read_voice_clip,
)
from sonant.audio.samples import MAX_RATE
from sonant.audio.wav import wav_header
from sonant.errors import InputError, VoiceError
from sonant.storage import atomic_write, voices_dir

__all__ = ["StoredVoice", "add", "list", "remove"]

_VERSION = 1
_SUFFIX = ".voice"
_KEPT_SECONDS = 30
_MAX_NAME_LENGTH = 64
_MAX_FILE_NAME_BYTES = 240
_MAX_TEXT_LENGTH = 20_000
_MAX_LANGUAGE_LENGTH = 35
_MAX_BYTES = {"voice.json": 1 << 20, "recording.wav": 4 * MAX_RATE * (MAX_CLIP_SECONDS + 1)}
_CACHE_BYTES = 256 << 20
_log = logging.getLogger("sonant")


@dataclass(frozen=True)
class StoredVoice:
    """`seconds` is the length of the stored recording, and `text` is what it says."""

    name: str
    seconds: float
    text: str | None
    language: str | None


def add(
    name: str,
    recording: Source,
    *,
    text: str | None = None,
    language: str | None = None,
    replace: bool = False,
    _clone: str | None = None,
) -> StoredVoice:
    """Stores a recording (a path, a file's bytes or `(array, rate)`) under `name`.

    `text` is its exact transcript, which some models need. Without one, a recording longer than
    30 s is cut at a pause. With one it is kept whole, so that the two still match.
    """
    if (path := _path(name)) is None:
        raise VoiceError(
            f"{name!r:.100} cannot name a voice; use up to {_MAX_NAME_LENGTH} letters, digits, "
            "spaces, hyphens, underscores and apostrophes, starting with a letter or digit"
        )
    _check_label("transcript", text, _MAX_TEXT_LENGTH)
    _check_label("language", language, _MAX_LANGUAGE_LENGTH)
    whole = read_voice_clip(recording, text=text, language=language)
    if text and text.strip() and not whole.text:
        raise VoiceError(
            f"{whole.name} is over {MAX_CLIP_SECONDS} s long, too long to keep with its "
            f"transcript; use an excerpt of up to {_KEPT_SECONDS} s, or leave out the transcript"
        )
    cut = cut_at_pause(whole, _KEPT_SECONDS)
    kept = cut if cut.text == whole.text else whole
    voice = StoredVoice(name.strip(), kept.seconds, kept.text, kept.language)
    _save(path, voice, dataclasses.replace(kept, clone=_clone), replace)
    _report_length(whole, kept)
    return voice


def list() -> builtins.list[StoredVoice]:
    """The stored voices, by name. One that cannot be read is left out, with a logged warning."""
    found = []
    for path in _voice_files():
        try:
            found.append(_describe(path))
        except VoiceError as error:
            _log.warning("%s", error)
    return found


def remove(name: str) -> None:
    """Deletes a stored voice, even a damaged one."""
    path = _path(name)
    if path is None or not os.path.lexists(path):
        raise VoiceError(
            f"there is no stored voice named {name!r:.100}; `sonant voices` lists them"
        )
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise VoiceError(f"cannot remove {path}: {error.strerror}") from None


def find(name: str) -> Recording | None:
    """The recording stored under `name`, if any: the same object while the file is unchanged."""
    if (path := _path(name)) is None:
        return None
    try:
        status = path.stat()
    except OSError:
        return None
    return _cache.get(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def clone_modes() -> dict[str, str]:
    """The mode of each stored voice that has one, without reading any recording."""
    modes = {}
    for path in _voice_files():
        with suppress(VoiceError), _opened(path) as (voice, archive):
            if mode := _clone_mode(archive):
                modes[voice.name] = mode
    return modes


def _key(name: str) -> str:
    """Equal for any two names that some file system would confuse."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()).strip()


def _path(name: str) -> Path | None:
    """None unless `name` is valid. With no dot or slash, a name is never mistaken for a path."""
    if not isinstance(name, str) or len(name) > _MAX_NAME_LENGTH or not name.isprintable():
        return None
    key = _key(name)
    allowed = all(unicodedata.category(char)[0] in "LMN" or char in " -_'’" for char in key)
    if not (allowed and key[:1].isalnum() and len(key.encode()) <= _MAX_FILE_NAME_BYTES):
        return None
    return voices_dir() / (key + _SUFFIX)


def _check_label(what: str, value: str | None, limit: int) -> None:
    if value is None:
        return
    if not isinstance(value, str) or len(value) > limit:
        raise VoiceError(f"the {what} must be text of at most {limit} characters")
    if any(unicodedata.category(char) == "Cs" for char in value):
        raise VoiceError(f"the {what} is not valid Unicode; pass it as UTF-8")


def _report_length(whole: Recording, kept: Recording) -> None:
    if kept.seconds > _KEPT_SECONDS:
        _log.warning(
            "%s is %.0f s long and was stored whole, so that it matches its transcript; a model "
            "that takes less will cut it and cannot use the transcript, so an excerpt of up to "
            "%d s clones better",
            whole.name,
            whole.seconds,
            _KEPT_SECONDS,
        )
    elif kept is not whole:
        _log.warning("%s is long, so %.1f s of it was stored", whole.name, kept.seconds)


def _save(path: Path, voice: StoredVoice, recording: Recording, replace: bool) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, replace=replace) as file:
            _write(file, voice, recording)
    except OSError as error:
        if isinstance(error, FileExistsError) and path.parent.is_dir():
            raise VoiceError(
                f"a voice named {voice.name!r} already exists; choose another name, "
                "or replace it (--replace, or replace=True in Python)"
            ) from None
        raise VoiceError(
            f"cannot store the voice in {path.parent} ({error.strerror}); "
            "set SONANT_HOME to a writable folder"
        ) from None


def _write(file: BinaryIO, voice: StoredVoice, recording: Recording) -> None:
    fields = asdict(voice) | ({"clone": recording.clone} if recording.clone else {})
    description = json.dumps({"version": _VERSION, **fields}, ensure_ascii=False, indent=2)
    header = wav_header(recording.rate, recording.audio.size, floating=True)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("voice.json", description + "\n")
        archive.writestr("recording.wav", header + recording.audio.astype("<f4").tobytes())


def _voice_files() -> builtins.list[Path]:
    try:
        paths = sorted(voices_dir().iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise VoiceError(f"cannot list the voices in {voices_dir()}: {error.strerror}") from None
    return [path for path in paths if path.suffix == _SUFFIX and not path.name.startswith(".")]


def _describe(path: Path) -> StoredVoice:
    expected = _path(path.stem)
    if expected is None or expected.name != unicodedata.normalize("NFC", path.name):
        raise VoiceError(f"ignoring {str(path)!r}: rename it to a valid voice name in lower case")
    with _opened(path) as (voice, _):
        return voice


def _load(path: Path) -> Recording:
    with _opened(path) as (voice, archive):
        data = _member(archive, "recording.wav")
        stored = read_recording(data, name="recording.wav", max_seconds=MAX_CLIP_SECONDS)
        labels = voice.text, voice.language, _clone_mode(archive)
    stored.audio.flags.writeable = False  # Every request for this voice shares it.
    return Recording(stored.audio, stored.rate, f"voice {voice.name!r}", *labels)


def _clone_mode(archive: zipfile.ZipFile) -> str | None:
    mode = json.loads(_member(archive, "voice.json")).get("clone")
    return mode if isinstance(mode, str) else None


@contextmanager
def _opened(path: Path) -> Iterator[tuple[StoredVoice, zipfile.ZipFile]]:
    """Reports any fault of the file, within the block too, as a VoiceError."""
    try:
        with zipfile.ZipFile(path) as archive:
            voice = _parse(json.loads(_member(archive, "voice.json")), path)
            if "recording.wav" not in archive.namelist():
                raise InputError("it holds no recording.wav")
            yield voice, archive
    except VoiceError:
        raise
    except PermissionError as error:
        raise VoiceError(f"cannot read the voice {path.stem!r}: {error.strerror}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise VoiceError(
            f"the stored voice {path.stem!r} is damaged ({error}); "
            "add it again with --replace, or remove it"
        ) from None


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{name} is compressed in an unsupported way")
    if entry.file_size > _MAX_BYTES[name]:
        raise InputError(f"{name} is too large")
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)  # Unlike `read()`, never inflates more than this.


def _parse(description: object, path: Path) -> StoredVoice:
    match description:
        case {"version": int(version)} if version > _VERSION:
            raise VoiceError(
                f"the stored voice {path.stem!r} has format version {version}, and this sonant "
                f"reads up to {_VERSION}; run `pip install --upgrade sonant`"
            )
        case {
            "version": 1,
            "name": str(name),
            "seconds": int() | float() as seconds,
            "text": str() | None as text,
            "language": str() | None as language,
        } if 0 < seconds <= MAX_CLIP_SECONDS:
            # The file's name decides, so that renaming the file renames the voice.
            name = name if _key(name) == _key(path.stem) else path.stem
            return StoredVoice(name, float(seconds), text, language)
    raise InputError("voice.json does not describe a voice")


class _Cache:
    """The recordings most recently used, up to a total size."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Path, tuple[object, Recording]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, path: Path, stamp: object) -> Recording:
        with self._lock:
            if (entry := self._entries.get(path)) and entry[0] == stamp:
                self._entries.move_to_end(path)
                return entry[1]
        recording = _load(path)
        with self._lock:
            self._entries.pop(path, None)
            self._entries[path] = stamp, recording
            while sum(held.audio.nbytes for _, held in self._entries.values()) > _CACHE_BYTES:
                self._entries.popitem(last=False)
        return recording


_cache = _Cache()
