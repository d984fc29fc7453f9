"""Stored voices: recordings kept under a name, for any model that clones."""

from __future__ import annotations

import builtins
import dataclasses
import logging
import os
import unicodedata
from pathlib import Path

from sonant.audio.recordings import (
    MAX_CLIP_SECONDS,
    Recording,
    Source,
    cut_at_pause,
    cut_back_to_pause,
    read_voice_clip,
    stops_mid_word,
)
from sonant.errors import InputError, VoiceError
from sonant.storage import atomic_write, voices_dir
from sonant.text import language_code
from sonant.voices import checks, files, names
from sonant.voices.cache import RecordingCache
from sonant.voices.files import StoredVoice

__all__ = ["StoredVoice", "add", "list", "remove"]

_KEPT_SECONDS = 30
_MAX_TEXT_LENGTH = 20_000
_MAX_LANGUAGE_LENGTH = 35
_log = logging.getLogger("sonant")
_cache = RecordingCache()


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
    30 s, or one that stops mid-word, is cut at a pause. With one it is kept whole, so that the two
    still match.
    """
    if (path := _path(name)) is None:
        raise VoiceError(
            f"{name!r:.100} cannot name a voice; use up to {names.MAX_LENGTH} letters, digits, "
            "spaces, hyphens, underscores and apostrophes, starting with a letter or digit"
        )
    _check_label("transcript", text, _MAX_TEXT_LENGTH)
    _check_language(language)
    whole = read_voice_clip(recording, text=text, language=language)
    if text and text.strip() and not whole.text:
        raise VoiceError(
            f"{whole.name} is over {MAX_CLIP_SECONDS} s long, too long to keep with its "
            f"transcript; use an excerpt of up to {_KEPT_SECONDS} s, or leave out the transcript"
        )
    cut = cut_at_pause(whole, _KEPT_SECONDS)
    kept = cut if cut.text == whole.text else whole
    if kept is whole and not whole.text and stops_mid_word(whole):
        kept = cut_back_to_pause(whole)
    voice = StoredVoice(name.strip(), kept.seconds, kept.text, kept.language)
    _save(path, voice, dataclasses.replace(kept, clone=_clone), replace)
    _report_length(whole, kept)
    checks.warn_if_quiet(kept)
    checks.warn_if_transcript_misfits(kept)
    checks.warn_if_preset(voice.name)
    return voice


def list() -> builtins.list[StoredVoice]:
    """The stored voices, by name. One that cannot be read is left out, with a logged warning."""
    return [voice for voice, _ in descriptions()]


def descriptions() -> builtins.list[files.Description]:
    found = []
    for path in _voice_files():
        try:
            found.append(files.describe(path))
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


def describe(name: str) -> files.Description | None:
    """Like `find`, but without reading the recording."""
    path = _path(name)
    return files.describe(path) if path and os.path.exists(path) else None  # noqa: PTH110


def _path(name: str) -> Path | None:
    return voices_dir() / file if (file := names.file_name(name)) else None


def _check_label(what: str, value: str | None, limit: int) -> None:
    if value is None:
        return
    if not isinstance(value, str) or len(value) > limit:
        raise VoiceError(f"the {what} must be text of at most {limit} characters")
    if any(unicodedata.category(char) == "Cs" for char in value):
        raise VoiceError(f"the {what} is not valid Unicode; pass it as UTF-8")


def _check_language(language: str | None) -> None:
    _check_label("language", language, _MAX_LANGUAGE_LENGTH)
    try:
        if language and language.strip():
            language_code(language)
    except InputError as error:
        _log.warning("this voice will need ref_language each time it is used: %s", error)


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
        fault = "is long" if whole.seconds > _KEPT_SECONDS else "stops mid-word"
        _log.warning("%s %s, so %.1f s of it was stored", whole.name, fault, kept.seconds)
    elif stops_mid_word(kept):
        _log.warning("%s stops mid-word; one that ends in a pause clones better", whole.name)


def _save(path: Path, voice: StoredVoice, recording: Recording, replace: bool) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, replace=replace) as file:
            files.write(file, voice, recording)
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


def _voice_files() -> builtins.list[Path]:
    try:
        paths = sorted(voices_dir().iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise VoiceError(f"cannot list the voices in {voices_dir()}: {error.strerror}") from None
    return [path for path in paths if path.suffix == names.SUFFIX and not path.name.startswith(".")]
