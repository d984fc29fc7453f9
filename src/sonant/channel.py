"""Calls between two of our own processes, as pickled messages over a socket that only they hold.

`multiprocessing.connection` would copy each array three times, and read it in many small pieces,
each of which waits for the interpreter lock. Audio from a GPU is too much for that.
"""

import pickle
import queue
import socket
import struct
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np

from sonant.errors import GenerationError

_HEADER = struct.Struct("<QQ")  # the count of parts, and the bytes that follow
_PARTS_IN_A_CALL = 512  # sendmsg takes up to 1024
# A whole codec batch should fit, or the writer sleeps and wakes many times for each.
_BUFFER_BYTES = 4 << 20

# A method and its arguments, or None and a result or an error. Then the number of the call, if any.
_Message = tuple[str | None, Any, int | None]


class Channel:
    """The other side's `send` and `call` go to `serve` on a thread of the channel's, so it must be
    quick; it may return a future. `lost` is called once, when either side closes or dies."""

    def __init__(self, link: socket.socket, peer: str) -> None:
        self._link, self._numbers = link, count()
        with suppress(OSError):  # The system may allow less.
            link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._outbox = queue.SimpleQueue[_Message | None]()
        self._calls: dict[int, Future[Any]] = {}
        self._ended, self.closed = f"{peer} has ended; the server's log may say why", False

    def start(self, serve: Callable[..., Any], lost: Callable[[Exception], object]) -> None:
        for work in (self._keep_writing, partial(self._keep_reading, serve, lost)):
            threading.Thread(target=work, name="sonant-channel", daemon=True).start()

    def send(self, method: str, *arguments: Any) -> None:
        if not self.closed:
            self._outbox.put((method, arguments, None))

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        self._calls[number := next(self._numbers)] = result = Future[Any]()
        result.set_running_or_notify_cancel()
        self._outbox.put((method, arguments, number))
        if self.closed:
            self._settle(number, GenerationError(self._ended))
        return result

    def close(self) -> None:
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)

    def _keep_writing(self) -> None:
        """All that is waiting goes in one write."""
        with self._link, suppress(OSError):
            try:
                while None not in (batch := [self._outbox.get() for _ in self._waiting()]):
                    write(self._link, batch)
                    del batch  # Its arrays may be a GPU's pinned memory.
            finally:
                self.close()  # The reader then reports it.

    def _waiting(self) -> range:
        return range(self._outbox.qsize() or 1)

    def _keep_reading(self, serve: Callable[..., Any], lost: Callable[[Exception], object]) -> None:
        try:
            with suppress(OSError, EOFError):
                while True:
                    for method, content, number in read(self._link):
                        self._receive(serve, method, content, number)
        finally:
            self.closed = True
            self._outbox.put(None)
            for number in list(self._calls):
                self._settle(number, GenerationError(self._ended))
            lost(GenerationError(self._ended))

    def _receive(
        self, serve: Callable[..., Any], method: str | None, content: Any, number: int | None
    ) -> None:
        if number is None:
            serve(method, *content)
        elif method is None:
            self._settle(number, content)
        else:
            try:
                result = serve(method, *content)
            except Exception as error:
                result = error
            if isinstance(result, Future):
                result.add_done_callback(partial(self._reply_when_done, number))
            else:
                self._outbox.put((None, result, number))

    def _reply_when_done(self, number: int, done: Future[Any]) -> None:
        error = GenerationError("it was cancelled") if done.cancelled() else done.exception()
        self._outbox.put((None, error or done.result(), number))

    def _settle(self, number: int, content: Any) -> None:
        if result := self._calls.pop(number, None):
            (result.set_exception if isinstance(content, Exception) else result.set_result)(content)


def write(link: socket.socket, content: object) -> None:
    """Arrays go from where they lie. The pickle comes last, so that they stay aligned."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(content, 5, buffer_callback=arrays.append)
    parts = [*(array.raw() for array in arrays), memoryview(pickled)]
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
    parts, size = _HEADER.unpack(_exactly(link, _HEADER.size))
    body = _exactly(link, size)
    ends = accumulate(struct.unpack_from(f"<{parts}Q", body), initial=8 * parts)
    *arrays, pickled = (body[start:end] for start, end in pairwise(ends))
    return pickle.loads(pickled, buffers=arrays)


def _exactly(link: socket.socket, size: int) -> memoryview:
    data, done = np.empty(size, np.uint8).data, 0
    while done < size:
        if not (received := link.recv_into(data[done:], 0, socket.MSG_WAITALL)):
            raise EOFError
        done += received
    return data
