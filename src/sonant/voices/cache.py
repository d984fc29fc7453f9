"""Keeps the recordings most recently used, up to a total size."""

import threading
from collections import OrderedDict
from pathlib import Path

from sonant.audio.recordings import Recording
from sonant.voices.files import load

_MAX_BYTES = 256 << 20


class RecordingCache:
    def __init__(self) -> None:
        self._entries: OrderedDict[Path, tuple[object, Recording]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, path: Path, stamp: object) -> Recording:
        with self._lock:
            if (entry := self._entries.get(path)) and entry[0] == stamp:
                self._entries.move_to_end(path)
                return entry[1]
        recording = load(path)
        with self._lock:
            self._entries.pop(path, None)
            self._entries[path] = stamp, recording
            while sum(held.audio.nbytes for _, held in self._entries.values()) > _MAX_BYTES:
                self._entries.popitem(last=False)
        return recording
