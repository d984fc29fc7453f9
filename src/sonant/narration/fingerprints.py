"""Identifies a model and a voice by their contents, whatever their files' names and times."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sonant import voices
from sonant.engine.api import Engine
from sonant.engine.introspection import model_of
from sonant.models import registry
from sonant.storage import atomic_write, cache_dir, user_path

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".model", ".jinja")
_PRESET_SUFFIXES = (".safetensors", ".npy")
_REMEMBERED_BYTES = 2**24  # A smaller file is as quick to hash as to look up.


class Asked(NamedTuple):
    """The model as the user asked for it. What "auto" stands for may change between releases."""

    model: str | None
    precision: str
    settings: dict[str, str]


class Fingerprints:
    def __init__(self, engine: Engine, asked: Asked) -> None:
        self._engine, origin = engine, model_of(engine).origin
        self._files = list(_model_files(asked.model, origin.paths))
        configs = [file for file in self._files if _is_config(file)]
        terms = set(asked.precision.lower().replace(" ", "").split(",")) - {"auto"}
        self.model = {
            # A published model's name stands for its configs and presets, which are pinned.
            "name": None if self._files else engine.name,
            "weights": sorted({file_digest(path) for path in origin.paths}),
            "changes": list(origin.changes),
            "configs": sorted(set(map(file_digest, configs))),
            "device": engine.device,
            "precision": sorted(terms),
            "settings": asked.settings,
        }

    def voice(self, voice: object) -> list[str]:
        """For a name or a path that the engine has accepted."""
        name = os.fspath(voice) if isinstance(voice, str | os.PathLike) else None
        if name and (recording := voices.find(name)):
            return [recording.digest()]
        name = name or self._engine.info.default_voice or ""
        if not name or name.casefold() in map(str.casefold, self._engine.voices):
            own = [file for file in self._files if file.stem.casefold() == name.casefold()]
            return [name.casefold(), *sorted(set(map(file_digest, own)))]
        path = user_path(name)
        return [file_digest(path) if path.is_file() else name]


def _model_files(name: str | None, weights: tuple[Path, ...]) -> Iterator[Path]:
    """The configs and presets of a model that is not a published one."""
    if name is None or registry.find_variant(name) or not weights:
        return
    path = user_path(name)
    if path.is_file():  # Its folder may be anything, such as a home folder.
        yield path
        yield from (file for file in path.parent.glob("[ct]*") if _is_companion(file, path))
        yield from path.parent.glob("embeddings/*")
        return
    # A fine-tune's weights lie in several folders, such as its own and its base's.
    for parent in {file.parent for file in weights}:
        yield from (file for file in parent.glob("[!.]*") if _is_config(file))
    for folder, folders, names in os.walk(path):
        folders[:] = [one for one in folders if not one.startswith(".")]
        files = (Path(folder, one) for one in names if not one.startswith("."))
        yield from (file for file in files if _is_config(file) or file.suffix in _PRESET_SUFFIXES)


def _is_config(file: Path) -> bool:
    return file.suffix in _CONFIG_SUFFIXES and file.is_file()


def _is_companion(file: Path, named: Path) -> bool:
    return file != named and file.name.startswith(("config.", "tokenizer")) and file.is_file()


def file_digest(path: Path) -> str:
    """SHA-256 of the contents. A large file's is remembered until the file is touched."""
    status = path.stat()
    stamp = path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    memo = cache_dir() / "digests" / hashlib.sha256(ascii(stamp).encode()).hexdigest()
    with suppress(OSError):
        if len(known := memo.read_bytes()) == 32:
            return known.hex()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    if status.st_size >= _REMEMBERED_BYTES:
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(memo) as out:
                out.write(digest)
    return digest.hex()
