"""The takes made so far for one output, in an SQLite file.

SQLite's journal makes each write whole or absent after a kill, and its lock keeps out a second run.
"""

import sqlite3
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.samples import to_int16, to_mono
from sonant.errors import InputError

_APPLICATION = int.from_bytes(b"sont")
_VERSION = 1
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN EXCLUSIVE;
    PRAGMA application_id = {_APPLICATION};
    PRAGMA user_version = {_VERSION};
    CREATE TABLE takes (
        key BLOB UNIQUE, quiet INTEGER, doubt TEXT, checksum INTEGER, pcm16le BLOB
    );
    CREATE TABLE outputs (name BLOB PRIMARY KEY, stamp TEXT);
    COMMIT;
"""
# Release 0.1.0 lacks these tables and ignores them, so they need no new version.
_ADDITIONS = """
    CREATE TABLE IF NOT EXISTS times (key BLOB PRIMARY KEY, float32le BLOB);
    CREATE TABLE IF NOT EXISTS redos (key BLOB PRIMARY KEY, count INTEGER);
"""


class Take(NamedTuple):
    """The last `quiet` of its samples are silent. `doubt` says why it may not match its text."""

    key: bytes
    samples: int
    quiet: int
    doubt: str | None


class Takes:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM takes").fetchone()[0])

    def find(self, key: bytes) -> Take | None:
        """None if the take is missing or damaged."""
        query = "SELECT quiet, doubt, checksum, pcm16le FROM takes WHERE key = ?"
        for quiet, doubt, checksum, pcm in self._database.execute(query, (key,)).fetchall():
            if isinstance(pcm, bytes) and zlib.crc32(pcm) == checksum and not len(pcm) % 2:
                samples = len(pcm) // 2
                if (
                    isinstance(quiet, int)
                    and 0 <= quiet <= samples
                    and isinstance(doubt, str | None)
                ):
                    return Take(key, samples, quiet, doubt)
        return None

    def add(self, key: bytes, audio: Floats, quiet: int, doubt: str | None, times: Array) -> Take:
        self._database.execute(
            "REPLACE INTO times VALUES (?, ?)", (key, times.astype("<f4").tobytes())
        )
        pcm = to_int16(audio).tobytes()
        row = key, quiet, doubt, zlib.crc32(pcm), pcm
        self._database.execute("REPLACE INTO takes VALUES (?, ?, ?, ?, ?)", row)
        return Take(key, len(audio), quiet, doubt)

    def adopt(self, key: bytes, former_keys: Collection[bytes]) -> Take | None:
        """Moves a take from a key that an older sonant gave it."""
        for former in former_keys:
            if take := self.find(former):
                self._database.execute(
                    "UPDATE OR REPLACE takes SET key = ? WHERE key = ?", (key, former)
                )
                return take._replace(key=key)
        return None

    def audio(self, key: bytes) -> Floats:
        query = "SELECT pcm16le FROM takes WHERE key = ?"
        for (pcm,) in self._database.execute(query, (key,)).fetchall():
            if isinstance(pcm, bytes) and not len(pcm) % 2:
                return to_mono(np.frombuffer(pcm, "<i2")[:, None])
        raise sqlite3.DatabaseError("a take has gone")

    def times(self, key: bytes) -> Array:
        """As `captions.word_times` gave them, or no rows if they are missing or damaged."""
        for (data,) in self._database.execute("SELECT float32le FROM times WHERE key = ?", (key,)):
            if isinstance(data, bytes) and not len(data) % 16:
                times = np.frombuffer(data, "<f4").reshape(-1, 2)
                if (np.abs(times) < 1e5).all():
                    return times
        return np.zeros((0, 2))

    def redos(self) -> dict[bytes, int]:
        """How often each line has been redone, by the key of its first take."""
        rows = self._database.execute("SELECT key, count FROM redos").fetchall()
        return {key: count for key, count in rows if isinstance(count, int)}

    def note_redo(self, key: bytes, count: int) -> None:
        self._database.execute("REPLACE INTO redos VALUES (?, ?)", (key, count))

    def keep_only(self, keys: Collection[bytes]) -> None:
        for (key,) in self._database.execute("SELECT key FROM takes").fetchall():
            if key not in keys:
                self._database.execute("DELETE FROM takes WHERE key = ?", (key,))
        self._database.execute("DELETE FROM times WHERE key NOT IN (SELECT key FROM takes)")

    def is_written(self, path: Path, contents: str) -> bool:
        """Whether `path` is still the file that was written with these contents."""
        query = "SELECT 1 FROM outputs WHERE name = ? AND stamp = ?"
        return path.exists() and bool(
            self._database.execute(query, _row(path, contents)).fetchall()
        )

    def note_written(self, path: Path, contents: str) -> None:
        self._database.execute("REPLACE INTO outputs VALUES (?, ?)", _row(path, contents))


def _row(path: Path, contents: str) -> tuple[bytes, str]:
    status = path.stat()
    return bytes(Path(path.name)), f"{contents} {status.st_size} {status.st_mtime_ns}"


@contextmanager
def open_takes(path: Path) -> Iterator[Takes]:
    try:
        with closing(sqlite3.connect(path.absolute(), timeout=0, isolation_level=None)) as database:
            database.text_factory = lambda data: data.decode(errors="replace")
            try:
                _claim(database, path)
            except UnicodeDecodeError:  # SQLite's own message quotes the damaged schema.
                raise _damaged(path) from None
            yield Takes(database)
    except sqlite3.DatabaseError as error:
        raise _explained(error, path) from None


def _claim(database: sqlite3.Connection, path: Path) -> None:
    """Takes the lock, and changes nothing in a file that is not ours."""
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    application, version, pages = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("application_id", "user_version", "page_count")
    )
    empty = not database.execute("SELECT 1 FROM sqlite_master").fetchall()
    if empty and not application and (pages or not path.stat().st_size):
        database.executescript(_SCHEMA)
    elif application != _APPLICATION:
        raise _not_ours(path)
    elif version != _VERSION:
        raise InputError(f"{path} is from a newer sonant; upgrade, or delete it to start again")
    # With this journal a power cut may cost the last takes, but no commit waits for the disk.
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE; COMMIT"
    )
    database.executescript(_ADDITIONS)


def _explained(error: sqlite3.DatabaseError, path: Path) -> InputError:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_BUSY:
            return InputError(f"another run is using {path}; wait for it, or choose another output")
        case sqlite3.SQLITE_NOTADB:
            return _not_ours(path)
        case 0 | sqlite3.SQLITE_ERROR | sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_CONSTRAINT:
            return _damaged(path)
    return InputError(
        f"cannot write {path} ({error}); check the folder's permissions and free space, "
        "then run the command again"
    )


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged; delete it to start again")


def _not_ours(path: Path) -> InputError:
    return InputError(f"{path} is not sonant's file of takes; move it, or choose another output")
