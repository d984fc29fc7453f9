"""Audio as it is made, for asyncio. Whatever may take long runs on a thread."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import NoReturn, Self, TypeVar

from sonant.arrays import Floats
from sonant.audio.encoding import Encoder
from sonant.background import in_background
from sonant.engine.frontend.client import Client
from sonant.engine.frontend.live import BACKLOG, Arrivals
from sonant.engine.frontend.mailbox import call_on
from sonant.engine.frontend.prepare import PreparedRequest
from sonant.engine.frontend.stream import Pipeline, Reader
from sonant.engine.request import Fragment, LiveText, Request
from sonant.engine.results import Stats

_T = TypeVar("_T")
_Closable = TypeVar("_Closable", bound=AbstractContextManager[object])
# A reader whose audio is all ready would never wait, so it gives other tasks a turn this often.
_TURN_S = 0.005
# Reading more characters than this may take a few milliseconds.
_QUICK_TEXT = 400


class AsyncStream(Reader):
    """An async iterator of float32 chunks. Closing or dropping it cancels the request.

    Work starts with `async with` or the first read. That is also where an unusable voice or
    setting raises, since preparing a voice can take a while and must not block the loop.
    """

    def __init__(self, request: Request, fragments: LiveText | None, client: Client) -> None:
        super().__init__(client)
        self._request, self._fragments, self._waited_at = request, fragments, 0.0

    @property
    def stats(self) -> Stats | None:
        """None before work starts. Covers the pieces read so far, and is final at the end."""
        return self._pipeline.stats if self._pipeline else None

    def encoded(
        self, format: str = "wav", *, sample_rate: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        """The rest of the stream as bytes, such as `encoded("mulaw", sample_rate=8000)`."""
        encoder = Encoder(format, self.sample_rate, sample_rate)

        async def parts() -> AsyncGenerator[bytes, None]:
            async with self:
                async for chunk in self:
                    if data := await asyncio.to_thread(encoder.encode, chunk):
                        yield data
            if last := await asyncio.to_thread(encoder.finish):
                yield last

        return parts()

    def __iter__(self) -> NoReturn:
        raise TypeError("read astream with `async for`, or use stream")

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Floats:
        try:
            pipeline = self._pipeline or await self._start()
            while pipeline and self._end.alive:
                if time.monotonic() > self._waited_at + _TURN_S:
                    await asyncio.sleep(0)
                    self._waited_at = time.monotonic()
                if not pipeline.top_up(_QUICK_TEXT):
                    await asyncio.to_thread(pipeline.top_up)
                if (chunk := pipeline.poll()) is not None:
                    if len(chunk):
                        return chunk
                elif pipeline.finished:
                    break
                else:
                    await self._mailbox.wait_on(self._loop, pipeline.patience)
                    self._waited_at = time.monotonic()
        except BaseException:
            self.close()
            raise
        self.close()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            self._pipeline or await self._start()
        except BaseException:
            self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def _start(self) -> Pipeline | None:
        client, prepare = self._client, partial(PreparedRequest, self._request, self._client)
        # A thread keeps a new voice from blocking the loop, but costs more than a ready one.
        ready = client.voices.is_ready(self._request)
        request = prepare() if ready else await asyncio.to_thread(prepare)
        if not self._end.alive:
            return None
        self._loop = asyncio.get_running_loop()
        if isinstance(fragments := self._fragments, AsyncIterable):
            pipeline = self._open(request, self._follow_async(fragments))
        else:
            pipeline = self._open(request, None if fragments is None else self._follow(fragments))
        if not pipeline.top_up(_QUICK_TEXT):
            await asyncio.to_thread(pipeline.top_up)
        self._waited_at = time.monotonic()
        return pipeline

    def _follow_async(self, fragments: AsyncIterable[Fragment]) -> Arrivals:
        arrivals, credits = Arrivals(self._mailbox.put), asyncio.Semaphore(BACKLOG)
        arrivals.taken = partial(call_on, self._loop, credits.release)

        async def feed() -> BaseException | None:
            try:
                async for fragment in fragments:
                    await credits.acquire()
                    arrivals.put(fragment)
            except (Exception, SystemExit) as error:  # One that left its task would stop the loop.
                return error
            return None

        task = asyncio.create_task(feed())
        # A task that is cancelled before it starts runs none of its own code.
        task.add_done_callback(
            lambda _: arrivals.end(asyncio.CancelledError() if task.cancelled() else task.result())
        )
        self._cleanup.append(partial(call_on, self._loop, task.cancel))
        return arrivals


async def cancellable(work: Callable[[Future[None]], _T]) -> _T:
    """Runs `work` on a thread. The future that it gets completes if this task is cancelled."""
    stop = Future[None]()
    result = asyncio.wrap_future(in_background(partial(work, stop), "sonant-request"))
    try:
        return await asyncio.shield(result)
    finally:
        stop.set_result(None)
        # The engine has its ticket back before the caller goes on.
        await asyncio.gather(result, return_exceptions=True)


async def closed_if_cancelled(start: Callable[[], _Closable]) -> _Closable:
    """Runs `start` on a thread. If this task is cancelled, it waits and closes what was started."""
    result = asyncio.wrap_future(in_background(start, "sonant-request"))
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        with suppress(Exception):
            (await result).__exit__(None, None, None)
        raise
