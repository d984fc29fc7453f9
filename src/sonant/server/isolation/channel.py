"""Pickled messages between two event loops, over a socket that only their processes hold."""

import asyncio
import pickle
import queue
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

Message = tuple[Any, ...]
_HEADER = struct.Struct("<QQ")  # the count of parts, and the bytes that follow
_PARTS_IN_A_CALL = 512  # sendmsg takes up to 1024


class Channel:
    """A turn of the loop is one write, made by a thread without the GIL. Audio is not copied."""

    def __init__(
        self, link: socket.socket, receive: Callable[[Message], None], lost: Callable[[], None]
    ) -> None:
        self._link, self._receive, self._lost = link, receive, lost
        self._loop = asyncio.get_running_loop()
        self._pending: list[Message] = []
        self._outbox = queue.SimpleQueue[list[Message] | None]()
        for work in (self._keep_writing, self._keep_reading):
            threading.Thread(target=work, name="sonant-channel", daemon=True).start()

    def send(self, *message: object) -> None:
        if not self._pending:
            self._loop.call_soon(self._flush)
        self._pending.append(message)

    def _flush(self) -> None:
        self._outbox.put(self._pending)
        self._pending = []

    def _deliver(self, messages: list[Message]) -> None:
        for message in messages:
            self._receive(message)

    def _keep_writing(self) -> None:
        with self._link:
            while (messages := self._outbox.get()) is not None:
                while not self._outbox.empty():
                    if (more := self._outbox.get()) is None:
                        return
                    messages += more
                with suppress(OSError):  # The reader reports that the peer has gone.
                    write(self._link, messages)

    def _keep_reading(self) -> None:
        try:
            with suppress(OSError, EOFError, RuntimeError):
                while True:
                    self._loop.call_soon_threadsafe(self._deliver, read(self._link))
        finally:
            self._outbox.put(None)
            with suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(self._lost)


def write(link: socket.socket, content: object) -> None:
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(content, 5, buffer_callback=arrays.append)
    parts = [memoryview(pickled), *(array.raw() for array in arrays)]
    sizes = struct.pack(f"<{len(parts)}Q", *map(len, parts))
    parts.insert(0, memoryview(_HEADER.pack(len(parts), len(sizes) + sum(map(len, parts))) + sizes))
    done = 0
    while done < len(parts):
        sent = link.sendmsg(parts[done : done + _PARTS_IN_A_CALL])
        while done < len(parts) and sent >= len(parts[done]):
            sent, done = sent - len(parts[done]), done + 1
        if sent:
            parts[done] = parts[done][sent:]


def read(link: socket.socket) -> Any:
    count, size = _HEADER.unpack(_exactly(link, _HEADER.size))
    body = _exactly(link, size)
    ends = accumulate(struct.unpack_from(f"<{count}Q", body), initial=8 * count)
    # Copies, so that a slow reader's chunk does not keep everybody's in memory.
    pickled, *arrays = (bytearray(body[start:end]) for start, end in pairwise(ends))
    return pickle.loads(pickled, buffers=arrays)


def _exactly(link: socket.socket, size: int) -> memoryview:
    data, done = memoryview(bytearray(size)), 0
    while done < size:
        if not (received := link.recv_into(data[done:], 0, socket.MSG_WAITALL)):
            raise EOFError
        done += received
    return data
