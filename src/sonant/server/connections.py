"""Flow control by progress: a client may read as slowly as it plays, but it may not stop.

This extends uvicorn's private protocol classes, so pyproject.toml pins its minor version. Run
tests/server/test_connections.py before raising that pin.
"""

import asyncio
import socket
import struct
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.protocol import State

from sonant.server.errors import log
from sonant.server.loading import return_memory
from sonant.server.settings import STALL_S

_CHECKS = 30  # in each STALL_S
_MAX_HEADER_BYTES = 1 << 20
_UNSENT_BYTES = 32 << 10
_PING_EVERY_BYTES = 16 << 10
_MIN_WINDOW_BYTES = 32 << 10
_WINDOW_S = 4.0
_POLL_S = 0.05
_UNWIND_S = 1  # for a dropped client's reply to be freed
_COUNT = struct.Struct("!Q")

_watchdogs = set["Watchdog"]()


class Watchdog:
    """Aborts a connection whose peer has read nothing for STALL_S. Closing would not do, since a
    transport keeps its socket and its buffer until it has sent everything."""

    def __init__(self, transport: asyncio.WriteTransport) -> None:
        self.loop, self._transport = asyncio.get_running_loop(), transport
        self._buffered, self._progress_at = 0, time.monotonic()
        self._timer = self.loop.call_later(STALL_S / _CHECKS, self._check)
        _limit_unsent(transport.get_extra_info("socket"))
        _watchdogs.add(self)

    def unread(self) -> int:
        return self._transport.get_write_buffer_size()

    def progress(self) -> None:
        self._progress_at = time.monotonic()

    def stop(self) -> None:
        self._timer.cancel()
        _watchdogs.discard(self)

    def _check(self) -> None:
        before, self._buffered = self._buffered, self.unread()
        if not self._buffered or self._buffered < before:
            self.progress()
        if time.monotonic() - self._progress_at < STALL_S:
            self._timer = self.loop.call_later(STALL_S / _CHECKS, self._check)
            return
        log.info("dropped a client that read nothing for %g s", STALL_S)
        self.stop()
        self._transport.abort()
        self.loop.call_later(_UNWIND_S, self.loop.run_in_executor, None, return_memory)


async def finish_sending(until: float, hurry: Callable[[], bool]) -> None:
    """Waits until this loop's clients have taken their replies, or until that monotonic time."""
    loop = asyncio.get_running_loop()
    while time.monotonic() < until and not hurry():
        if not sum(each.unread() for each in list(_watchdogs) if each.loop is loop):
            return
        await asyncio.sleep(_POLL_S)


def _limit_unsent(connection: socket.socket) -> None:
    """The kernel would take megabytes, and then show no progress until a third had been read."""
    with suppress(OSError):  # The peer has gone already.
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        else:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * _UNSENT_BYTES)


class _Http(HttpToolsProtocol):
    """Also limits the time and the size of a request's headers, which uvicorn does not."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watchdog = Watchdog(transport)
        self._header_bytes: int | None = None
        self._header_timer: asyncio.TimerHandle | None = None
        self._expect_headers()

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._expect_headers()
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > _MAX_HEADER_BYTES:
                self.send_400_response("The request's headers are too large.")

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._stop_expecting()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._header_bytes is not None:  # The next request has begun.
            self._expect_headers()

    def resume_writing(self) -> None:
        self._watchdog.progress()
        super().resume_writing()

    def handle_websocket_upgrade(self) -> None:
        self._watchdog.stop()
        super().handle_websocket_upgrade()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting()
        self._watchdog.stop()
        super().connection_lost(exc)

    def _expect_headers(self) -> None:
        if self._header_timer is None:
            self._header_timer = self.loop.call_later(STALL_S, self.transport.close)

    def _stop_expecting(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
        self._header_timer = self._header_bytes = None


class _SocketWatchdog(Watchdog):
    def __init__(self, protocol: "_WebSocket") -> None:
        super().__init__(protocol.transport)
        self._protocol = protocol

    def unread(self) -> int:
        return self._protocol.unread() or super().unread()


class _WebSocket(WebSocketsSansIOProtocol):
    """Uses pings as acknowledgements: each holds the count of bytes sent before it.

    Only as much may be unacknowledged as the client read in the last few seconds. So whichever
    side pings, the answer never queues behind more audio than a listener plays in that time."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._watchdog = _SocketWatchdog(self)
        self._sent = self._pinged = self._read = 0
        self._pongs = deque[tuple[float, int]]()  # when each came, and the count before it
        self._changed = asyncio.Event()

    def unread(self) -> int:
        """Asks for an acknowledgement of the rest, so that a later call can give 0."""
        if self._sent > self._pinged:
            self._ping()
        return self._sent - self._read if self.conn.state is State.OPEN else 0

    async def send(self, message: Any) -> None:
        size = len(message.get("text") or message.get("bytes") or "")
        while size and self._is_ahead():
            self._changed.clear()
            await self._changed.wait()
        await super().send(message)
        self._sent += size
        if self._sent - self._pinged >= _PING_EVERY_BYTES:
            self._ping()

    def start_keepalive(self) -> None:
        super().start_keepalive()
        self._ping()

    def send_keepalive_ping(self) -> None:
        self._ping()
        self.schedule_ping()

    def handle_pong(self, event: Frame) -> None:
        count = _COUNT.unpack(event.data)[0] if len(event.data) == _COUNT.size else 0
        if self._read < count <= self._pinged:
            self._pongs.append((time.monotonic(), self._read))
            self._read = count
            self._watchdog.progress()
            while self._pongs[0][0] < self._pongs[-1][0] - _WINDOW_S:
                self._pongs.popleft()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.stop()
        super().connection_lost(exc)
        self._changed.set()

    def _is_ahead(self) -> bool:
        # No pong can arrive while reading is paused, and a client may never send any.
        if self.disconnected or self.read_paused or not self._pongs:
            return False
        return self._sent - self._read > max(self._read - self._pongs[0][1], _MIN_WINDOW_BYTES)

    def _ping(self) -> None:
        if self.conn.state is State.OPEN and not self.transport.is_closing():
            self._pinged = self._sent = self._sent + 1
            self.conn.send_ping(_COUNT.pack(self._sent))
            self.transport.write(b"".join(self.conn.data_to_send()))


UVICORN_PROTOCOLS: dict[str, Any] = {"http": _Http, "ws": _WebSocket}
