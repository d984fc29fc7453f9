"""What the WebSocket protocols share: JSON messages, and contexts that speak side by side."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import to_json
from starlette.websockets import WebSocket, WebSocketDisconnect

from sonant.server.errors import HTTPError, as_http_error, too_large
from sonant.server.fields import json_object
from sonant.server.service import Service
from sonant.server.settings import MAX_CONTEXTS

Event = Mapping[str, object]
_LONGEST_ID = 128


def usable_id(id: object) -> str | None:
    return id if isinstance(id, str) and len(id) <= _LONGEST_ID else None


class Session(ABC):
    """One socket. Each context ends exactly once: by `finish`, by `cancel`, or by failing."""

    max_contexts = MAX_CONTEXTS
    subprotocol: str | None = None
    id_field = "context_id"
    extra_message_bytes = 0

    def __init__(self, socket: WebSocket, service: Service) -> None:
        self.service, self._socket = service, socket
        self.contexts: dict[str, asyncio.Task[None]] = {}
        self._tasks = set[asyncio.Task[None]]()
        self._hang_up = asyncio.timeout(None)
        self._expiry: asyncio.TimerHandle | None = None

    def greeting(self) -> Event | None:
        return None

    @abstractmethod
    async def handle(self, message: dict[str, Any]) -> None: ...

    @abstractmethod
    def rejection(self, error: HTTPError, id: str | None) -> Event:
        """The reply to a message that cannot be used. `id` was in its `id_field`."""

    def failure(self, error: HTTPError, context: str) -> Event:
        """The end of a context that failed."""
        return self.rejection(error, context)

    async def reject(self, error: HTTPError, id: str | None) -> None:
        await self.send(self.rejection(error, id))

    async def fail(self, error: HTTPError, context: str) -> None:
        await self.finish(context, self.failure(error, context))

    async def run(self) -> None:
        greeting, offered = self.greeting(), self._socket.scope.get("subprotocols", ())
        await self._socket.accept(self.subprotocol if self.subprotocol in offered else None)
        try:
            with suppress(TimeoutError):
                async with self._hang_up:
                    if greeting:
                        await self.send(greeting)
                    await self._listen()
        finally:
            self.expire_in(None)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def send(self, event: Event | bytes) -> None:
        """If the peer has gone, the session ends and cancels the caller."""
        content = (
            {"bytes": event} if isinstance(event, bytes) else {"text": to_json(event).decode()}
        )
        try:
            await self._socket.send({"type": "websocket.send", **content})
        except (WebSocketDisconnect, RuntimeError):
            await self._end()

    async def close(self, code: int = 1000) -> None:
        """Ends the session, which cancels the caller."""
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._socket.close(code)
        await self._end()

    def start(self, context: str, work: Callable[[], Awaitable[None]]) -> None:
        if len(self.contexts) >= self.max_contexts:
            message = f"a socket may have {self.max_contexts} contexts open; end or cancel one"
            raise HTTPError(429, "too_many_contexts", message)
        self.contexts[context] = task = asyncio.create_task(self._work(context, work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def finish(self, context: str, event: Event) -> None:
        self.forget(context)
        await self.send(event)

    async def cancel(self, context: str) -> bool:
        """Whether it was still open, in which case its last message is the caller's to send."""
        if task := self.contexts.get(context):
            self.forget(context)
            task.cancel()
            await asyncio.wait([task])
        return task is not None

    def forget(self, context: str) -> None:
        del self.contexts[context]

    def expire_in(self, seconds: float | None) -> None:
        if self._expiry:
            self._expiry.cancel()
        if seconds is not None:
            self._expiry = asyncio.get_running_loop().call_later(seconds, self._expire)

    def _expire(self) -> None:
        with suppress(RuntimeError):  # It is ending already.
            self._hang_up.reschedule(0)

    async def _end(self) -> None:
        self._expire()
        await asyncio.Future()

    async def _listen(self) -> None:
        limit = self.service.settings.max_message_bytes + self.extra_message_bytes
        while (received := await self._socket.receive())["type"] == "websocket.receive":
            data, message = received.get("text") or received.get("bytes") or "", {}
            try:
                if len(data) > limit:
                    raise too_large("the message", limit)
                await self.handle(message := json_object(data))
            except Exception as error:
                await self.reject(as_http_error(error), usable_id(message.get(self.id_field)))

    async def _work(self, context: str, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            failure = as_http_error(error)
            if self.contexts.get(context) is asyncio.current_task():
                await self.fail(failure, context)
