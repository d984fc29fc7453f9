"""Reads and writes `.voice` files. The format is described in docs/voices.md."""

import json
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sonant.audio.recordings import MAX_CLIP_SECONDS, Recording, read_recording
from sonant.audio.samples import MAX_RATE
from sonant.audio.wav import wav_header
from sonant.errors import InputError, VoiceError
from sonant.voices.names import file_name, key

_VERSION = 1
_MAX_BYTES = {"voice.json": 1 << 20, "recording.wav": 4 * MAX_RATE * (MAX_CLIP_SECONDS + 1)}


@dataclass(frozen=True)
class StoredVoice:
    """`seconds` is the length of the stored recording, and `text` is what it says."""

    name: str
    seconds: float
    text: str | None
    language: str | None


class Description(NamedTuple):
    voice: StoredVoice
    clone: str | None  # the mode to clone it in


def write(file: BinaryIO, voice: StoredVoice, recording: Recording) -> None:
    fields = asdict(voice) | ({"clone": recording.clone} if recording.clone else {})
    description = json.dumps({"version": _VERSION, **fields}, ensure_ascii=False, indent=2)
    header = wav_header(recording.rate, recording.audio.size, floating=True)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("voice.json", description + "\n")
        archive.writestr("recording.wav", header + recording.audio.astype("<f4").tobytes())


def describe(path: Path) -> Description:
    if file_name(path.stem) != unicodedata.normalize("NFC", path.name):
        raise VoiceError(f"ignoring {str(path)!r}: rename it to a valid voice name in lower case")
    with _opened(path) as (description, _):
        return description


def load(path: Path) -> Recording:
    with _opened(path) as ((voice, clone), archive):
        data = _member(archive, "recording.wav")
        stored = read_recording(
            data, name="recording.wav", max_seconds=MAX_CLIP_SECONDS, highest_rate=MAX_RATE
        )
    stored.audio.flags.writeable = False  # Every request for this voice shares it.
    labels = voice.text, voice.language, clone
    return Recording(stored.audio, stored.rate, f"voice {voice.name!r}", *labels)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Description, zipfile.ZipFile]]:
    """Reports any fault of the file, within the block too, as a VoiceError."""
    try:
        with zipfile.ZipFile(path) as archive:
            description = _parse(json.loads(_member(archive, "voice.json")), path)
            if "recording.wav" not in archive.namelist():
                raise InputError("it holds no recording.wav")
            yield description, archive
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


def _parse(description: object, path: Path) -> Description:
    match description:
        case {"version": int(version)} if version > _VERSION:
            raise VoiceError(
                f"the stored voice {path.stem!r} has format version {version}, and this sonant "
                f"reads up to {_VERSION}; upgrade sonant"
            )
        case {
            "version": 1,
            "name": str(name),
            "seconds": int() | float() as seconds,
            "text": str() | None as text,
            "language": str() | None as language,
            **others,
        } if 0 < seconds <= MAX_CLIP_SECONDS:
            # The file's name decides, so that renaming the file renames the voice.
            name = name if key(name) == key(path.stem) else path.stem
            voice, clone = StoredVoice(name, float(seconds), text, language), others.get("clone")
            return Description(voice, clone if isinstance(clone, str) else None)
    raise InputError("voice.json does not describe a voice")
