"""What surrounds every route: the checks of access and size, errors, ids and the log."""

import asyncio
import re
import time

from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sonant.server.access import check_access
from sonant.server.errors import HTTPError, as_http_error, log, new_id, request_id, too_large
from sonant.server.service import Service
from sonant.server.settings import MAX_UPLOAD_BYTES, STALL_S, Settings

_UPLOAD_PATHS = ("/voices", "/voices/add", "/voices/clone", "/transcriptions", "/chat/completions")
_UNLOGGED = ("/health", "/metrics")
_CLIENT_GONE = 499
_USABLE_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        began, connection = time.monotonic(), HTTPConnection(scope)
        exchange = _Exchange(connection, receive, send, self._service.settings)
        try:
            check_access(connection, self._service.settings)
            exchange.check_size(_declared_size(connection))
            await self._app(scope, exchange.receive, exchange.send)
        except ClientDisconnect:
            pass
        except Exception as error:
            await exchange.refuse(as_http_error(error))
        finally:
            self._account(scope, exchange.status or _CLIENT_GONE, time.monotonic() - began)

    def _account(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's pattern, since a path or a query may hold a user's text or the key.
        route = getattr(scope.get("route"), "path", "-")
        self._service.metrics.requests.labels(route, status).inc()
        if route not in _UNLOGGED:
            method = scope.get("method", "WS")
            log.info(
                "%s %s %s %d in %.0f ms", request_id.get(), method, route, status, 1e3 * seconds
            )


class _Exchange:
    """One request's messages, in both directions."""

    def __init__(
        self, connection: HTTPConnection, receive: Receive, send: Send, settings: Settings
    ) -> None:
        self._scope, self._receive, self._send = connection.scope, receive, send
        offered = connection.headers.get("x-request-id", "")
        self._id = offered if _USABLE_ID.fullmatch(offered) else new_id("req")
        request_id.set(self._id)
        uploads = self._scope["path"].endswith(_UPLOAD_PATHS)
        # Base64 takes four bytes for three.
        self._limit = settings.max_message_bytes + uploads * MAX_UPLOAD_BYTES * 4 // 3
        self._received, self._expecting_body = 0, self._scope["type"] == "http"
        self.status = 0

    def check_size(self, size: int) -> None:
        if size > self._limit:
            raise too_large("the request", self._limit)

    async def receive(self) -> Message:
        if not self._expecting_body:
            return await self._receive()
        try:
            async with asyncio.timeout(STALL_S):
                message = await self._receive()
        except TimeoutError:
            raise HTTPError(408, "timeout", f"the request stalled for {STALL_S:g} s") from None
        self._expecting_body = message.get("more_body", False)
        self._received += len(message.get("body", b""))
        self.check_size(self._received)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "websocket.close":
            self.status = self.status or 403
        elif not self.status:
            self.status = message.get("status", 101)
            added = (b"x-request-id", self._id.encode()), (b"x-content-type-options", b"nosniff")
            message["headers"] = [*(message.get("headers") or ()), *added]
        await self._send(message)

    async def refuse(self, error: HTTPError) -> None:
        if self.status:
            # Leaving a reply unfinished drops the connection, which no client takes for an end.
            self.status = error.status
        elif self._scope["type"] == "http" or _can_deny(self._scope):
            await error.response()(self._scope, self._receive, self.send)
        else:
            await self.send({"type": "websocket.close", "code": 1008})


def _declared_size(connection: HTTPConnection) -> int:
    size = connection.headers.get("content-length", "")
    return int(size[:20]) if size.isdecimal() else 0


def _can_deny(scope: Scope) -> bool:
    return "websocket.http.response" in (scope.get("extensions") or {})
