"""The cache of packed weights: one memory-mapped file for each model and precision.

A file is its arrays, each aligned to 64 bytes, then a JSON index, then the index's length.
"""

import hashlib
import json
import logging
import mmap
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sonant.arrays import Array
from sonant.storage import atomic_write, cache_dir
from sonant.weights.checkpoint import Origin

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_ABANDONED_AFTER_S = 3600
_log = logging.getLogger("sonant")


def cached_arrays(origin: Origin, recipes: Mapping[str, Callable[[], Array]]) -> dict[str, Array]:
    """The bytes that each recipe makes, from the cache if it is whole and current."""
    if not recipes:
        return {}
    key = hashlib.sha256(json.dumps([origin.name, sorted(recipes)]).encode()).hexdigest()
    path = cache_dir() / "weights" / f"{key[:32]}.packed"
    if (arrays := _read(path, origin)) is not None:
        return arrays
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(path.parent)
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


def _checksum(data: Array) -> int:
    # Runs at memory speed, which a CRC does not, and every load pays for it.
    return int(data.view(np.uint64).sum())


def _write(file: BinaryIO, origin: Origin, recipes: Mapping[str, Callable[[], Array]]) -> None:
    entries, unwritten = {}, bytearray()
    for name, make in recipes.items():
        data = _as_bytes(make())
        entries[name] = (file.tell() + len(unwritten), data.size, _checksum(data))
        # Linux caches a file in huge pages only where one write covers them whole.
        for start in range(0, data.size, _HUGE_PAGE):
            unwritten += data.data[start : start + _HUGE_PAGE]
            if len(unwritten) >= _HUGE_PAGE:
                file.write(unwritten[:_HUGE_PAGE])
                del unwritten[:_HUGE_PAGE]
    index = json.dumps({"version": origin.version, "names": list(recipes), "arrays": entries})
    file.write(unwritten + index.encode() + len(index).to_bytes(8, "little"))


def _read(path: Path, origin: Origin) -> dict[str, Array] | None:
    try:
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if sys.platform == "linux":
            with suppress(OSError):  # The kernel may have no huge pages, which read faster.
                mapped.madvise(mmap.MADV_HUGEPAGE)
        index = json.loads(mapped[-8 - int.from_bytes(mapped[-8:], "little") : -8])
        if index["version"] != origin.version:
            return None
        arrays = {}
        # Names are stored twice so that damage to one of them shows.
        for name in index["names"]:
            offset, size, checksum = index["arrays"][name]
            arrays[name] = np.frombuffer(mapped, np.uint8, size, offset)
            if _checksum(arrays[name]) != checksum:
                return None
    except (OSError, ValueError, KeyError, TypeError, OverflowError):
        return None
    return arrays


def _remove_abandoned(folder: Path) -> None:
    for partial in folder.glob(".*.partial"):
        if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_S:
            partial.unlink(missing_ok=True)
