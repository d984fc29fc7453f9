"""Speech as an HTTP reply. Nothing is sent before there is audio, so an error has its status."""

import asyncio
import base64
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Any, TypeVar

from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from sonant.server.catalog import Route
from sonant.server.errors import HTTPError, as_http_error
from sonant.server.speaking import Coding, Speaking

_T = TypeVar("_T")
_LONGEST_PART_S = 10
EVENT_STREAM = "text/event-stream"
AUDIO_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {"*/*": {}}}}


class Body:
    """How a reply lays out its speech. This one is the audio alone, as it is made."""

    whole = False  # It has one part, whose length the headers give.
    media_type: str | None = None  # None means the audio format's own.

    def __init__(self, coding: Coding) -> None:
        self.coding = coding

    async def parts(self, speaking: Speaking) -> AsyncGenerator[bytes, None]:
        async for data in speaking.streamed(self.coding, _LONGEST_PART_S):
            yield data

    def failure(self, error: HTTPError) -> bytes:
        """What is sent before the connection is dropped."""
        return b""


class WholeFile(Body):
    whole = True

    async def parts(self, speaking: Speaking) -> AsyncGenerator[bytes, None]:
        yield await speaking.whole(self.coding)


class SpeechReply(Response):
    def __init__(
        self,
        speech: AbstractAsyncContextManager[Speaking],
        body: Body,
        headers: Callable[[Route], Mapping[str, str]] = lambda _: {},
    ) -> None:
        self._speech, self._body, coding = speech, body, body.coding
        self.status_code, self.background, self._more_headers = 200, None, headers
        stated = {
            "Content-Type": body.media_type or coding.media_type,
            "Cache-Control": "no-store",
            "X-Accel-Buffering": "no",  # nginx would otherwise hold audio back.
            "X-Sample-Rate": str(coding.rate),
            "X-Channels": "1",
            "X-Encoding": "pcm_s16le" if coding.format in ("pcm", "wav") else coding.format,
        }
        self.init_headers(stated)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await until_disconnected(receive, self._reply(send))
        await send({"type": "http.response.body", "body": b""})

    async def _reply(self, send: Send) -> None:
        async with self._speech as speaking, aclosing(self._body.parts(speaking)) as parts:
            first = await anext(parts, b"")
            self.headers.update(self._more_headers(speaking.route))
            if self._body.whole:
                self.headers["Content-Length"] = str(len(first))
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send(_part(first))
            try:
                async for data in parts:
                    await send(_part(data))
            except Exception as error:
                failure = as_http_error(error)
                await send(_part(self._body.failure(failure)))
                raise failure from None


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


def as_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _part(data: bytes) -> Message:
    return {"type": "http.response.body", "body": data, "more_body": True}


def sse_event(**content: object) -> bytes:
    return b"data: %b\n\n" % to_json(content)
