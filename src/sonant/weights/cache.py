"""The cache of packed weights: one memory-mapped file for each model and precision.

A file is its arrays, each aligned to 64 bytes, then a JSON index, then the index's checksum and
length. Every load checks each array's XXH3, which runs at memory speed as a CRC does not.
"""

import hashlib
import json
import logging
import mmap
import os
import struct
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from xxhash import xxh3_64_intdigest as _checksum

from sonant.arrays import Array
from sonant.storage import atomic_write, cache_dir
from sonant.weights.checkpoint import Origin

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_ABANDONED_AFTER_S = 3600
_TRAILER = struct.Struct("<QQ")
_LONGEST_INDEX = 1 << 26
_log = logging.getLogger("sonant")


def cached_arrays(origin: Origin, recipes: Mapping[str, Callable[[], Array]]) -> dict[str, Array]:
    """The bytes that each recipe makes, from the cache if it is whole and current."""
    if not recipes:
        return {}
    key = hashlib.sha256(json.dumps([origin.name, sorted(recipes)]).encode()).hexdigest()
    path = _folder() / f"{key[:32]}.packed"
    if (arrays := _read(path, origin)) is not None:
        return arrays
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for abandoned in _abandoned_files():
            abandoned.unlink(missing_ok=True)
        with atomic_write(path) as file:
            _write(file, origin, recipes)
    except OSError as error:
        _log.warning(
            "cannot write the weight cache in %s (%s), so every load will repack; "
            "set SONANT_HOME to a writable folder",
            path.parent,
            error.strerror,
        )
    return _read(path, origin) or {name: _as_bytes(make()) for name, make in recipes.items()}


def _as_bytes(array: Array) -> Array:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return np.pad(data, (0, -data.size % _ALIGNMENT))


def _write(file: BinaryIO, origin: Origin, recipes: Mapping[str, Callable[[], Array]]) -> None:
    entries, unwritten = {}, bytearray()
    for name, make in recipes.items():
        data = _as_bytes(make())
        entries[name] = (file.tell() + len(unwritten), data.size, _checksum(data.data))
        # Linux caches a file in huge pages only where one write covers them whole.
        for start in range(0, data.size, _HUGE_PAGE):
            unwritten += data.data[start : start + _HUGE_PAGE]
            if len(unwritten) >= _HUGE_PAGE:
                file.write(unwritten[:_HUGE_PAGE])
                del unwritten[:_HUGE_PAGE]
    index = {
        "version": origin.version,
        "model": origin.model,
        "sources": list(map(str, origin.paths)),
        "stamps": Origin.of_files(origin.paths).version,
        "arrays": entries,
    }
    encoded = json.dumps(index).encode()
    file.write(unwritten + encoded + _TRAILER.pack(_checksum(encoded), len(encoded)))


def _read(path: Path, origin: Origin) -> dict[str, Array] | None:
    if (opened := _open(path)) is None or opened[1]["version"] != origin.version:
        return None
    mapped, index = opened
    if sys.platform == "linux":
        with suppress(OSError):  # The kernel may have no huge pages, which read faster.
            mapped.madvise(mmap.MADV_HUGEPAGE)
    arrays = {}
    for name, (offset, size, checksum) in index["arrays"].items():
        arrays[name] = np.frombuffer(memoryview(mapped)[offset : offset + size], np.uint8)
        if _checksum(arrays[name].data) != checksum:
            return None
    with suppress(OSError):  # Marks it as in use. The cache may be read-only.
        os.utime(path)
    return arrays


def _open(path: Path) -> tuple[mmap.mmap, dict[str, Any]] | None:
    """The file and its index, unless it is missing or the index is damaged."""
    try:
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        checksum, length = _TRAILER.unpack(mapped[-_TRAILER.size :])
    except (OSError, ValueError, struct.error):
        return None
    encoded = mapped[-_TRAILER.size - min(length, _LONGEST_INDEX) : -_TRAILER.size]
    return (mapped, json.loads(encoded)) if _checksum(encoded) == checksum else None


def _abandoned_files() -> list[Path]:
    partials = _folder().glob(".*.partial")
    return [path for path in partials if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S]


def _folder() -> Path:
    return cache_dir() / "weights"


@dataclass(frozen=True)
class PackedFile:
    path: Path
    size: int
    last_used: float
    # These two are empty for a damaged file, or one from a release with another format.
    model: str
    sources: tuple[Path, ...]
    # False if no load can use it again.
    usable: bool


def packed_files() -> list[PackedFile]:
    found = []
    for path in sorted([*_folder().glob("*.packed"), *_abandoned_files()]):
        status, (_, index) = path.stat(), _open(path) or (None, {})
        sources = tuple(map(Path, index.get("sources", ())))
        try:
            usable = path.suffix == ".packed" and Origin.of_files(sources).version == index.get(
                "stamps"
            )
        except OSError:
            usable = False
        model = index.get("model", "")
        found.append(PackedFile(path, status.st_size, status.st_mtime, model, sources, usable))
    return found
