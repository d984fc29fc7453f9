"""Speech as an HTTP reply. Nothing is sent before there is audio, so a refusal has its status."""

import asyncio
import base64
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Any, Literal, TypeVar

from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from sonant.audio.encoding import FORMATS
from sonant.server.errors import HTTPError, as_http_error
from sonant.server.settings import STALL_S
from sonant.server.speaking import Coding, Speaking

_T = TypeVar("_T")
Delivery = Literal["whole", "chunks", "events"]
AUDIO_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {"*/*": {}}}}


class SpeechReply(Response):
    """With "events", `usage` gives the content of the last one."""

    def __init__(
        self,
        speech: AbstractAsyncContextManager[Speaking],
        coding: Coding,
        delivery: Delivery,
        headers: Mapping[str, str] | None = None,
        usage: Callable[[Speaking], Mapping[str, object]] = lambda _: {},
    ) -> None:
        self._speech, self._coding, self._delivery, self._usage = speech, coding, delivery, usage
        self.status_code, self.background = 200, None
        stated = {
            "Content-Type": FORMATS[coding.format].media_type,
            "Cache-Control": "no-store",
            "X-Accel-Buffering": "no",  # nginx would otherwise hold audio back.
            "X-Sample-Rate": str(coding.rate),
            "X-Channels": "1",
            "X-Encoding": "pcm_s16le" if coding.format in ("pcm", "wav") else coding.format,
            **({"Content-Type": "text/event-stream"} if delivery == "events" else {}),
            **(headers or {}),
        }
        self.init_headers(stated)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await until_disconnected(receive, self._reply(send))
        await send({"type": "http.response.body", "body": b""})

    async def _reply(self, send: Send) -> None:
        async with self._speech as speaking, aclosing(self._body(speaking)) as body:
            first = await anext(body, b"")
            if self._delivery == "whole":
                self.headers["Content-Length"] = str(len(first))
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await promptly(send(_part(first)))
            try:
                async for data in body:
                    await promptly(send(_part(data)))
            except Exception as error:
                failure = as_http_error(error)
                if self._delivery == "events" and failure.code != "slow_consumer":
                    await promptly(send(_part(event(type="error", error=failure.describe()))))
                raise failure from None

    async def _body(self, speaking: Speaking) -> AsyncGenerator[bytes, None]:
        if self._delivery == "whole":
            yield await speaking.whole(self._coding)
            return
        events = self._delivery == "events"
        async for data in speaking.streamed(self._coding):
            yield event(type="speech.audio.delta", audio=as_base64(data)) if events else data
        if events:
            yield event(type="speech.audio.done", usage=self._usage(speaking))


async def until_disconnected(receive: Receive, work: Coroutine[Any, Any, _T]) -> _T:
    """Cancels the work if the client goes, and then raises ClientDisconnect."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            try:
                return await work
            finally:
                watcher.cancel()
    except TimeoutError:
        raise ClientDisconnect from None


async def promptly(sending: Awaitable[None]) -> None:
    """A client that stops reading must not keep its seat."""
    try:
        async with asyncio.timeout(STALL_S):
            await sending
    except TimeoutError:
        raise HTTPError(408, "slow_consumer", f"nothing was read for {STALL_S:g} s") from None


def as_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _part(data: bytes) -> Message:
    return {"type": "http.response.body", "body": data, "more_body": True}


def event(**content: object) -> bytes:
    return b"data: %b\n\n" % to_json(content)
