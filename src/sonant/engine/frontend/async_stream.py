"""Audio as it is made, for asyncio. Whatever may take long runs on a thread."""

import asyncio
import time
import weakref
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import NoReturn, Self, TypeVar

from sonant.arrays import Floats
from sonant.audio.encoding import Encoder
from sonant.audio.subtitles import TimedWord
from sonant.background import in_background
from sonant.engine.frontend.client import Client
from sonant.engine.frontend.live import BACKLOG, Arrival, Feeder, LivePieces
from sonant.engine.frontend.prepare import PreparedRequest
from sonant.engine.frontend.stream import Incoming, Pipeline
from sonant.engine.request import Fragment, LiveText, Request
from sonant.engine.results import Stats

_T = TypeVar("_T")
_Closable = TypeVar("_Closable", bound=AbstractContextManager[object])
# A reader whose audio is all ready would never wait, so it gives other tasks a turn this often.
_TURN_S = 0.005


class _Waker:
    """Waking a loop costs a system call, so all of its streams share each one."""

    def __init__(self) -> None:
        self.waiters = deque["asyncio.Future[None]"]()
        self.scheduled = False

    def wake_all(self) -> None:
        self.scheduled = False  # First, so that a waiter added from here on schedules another.
        while self.waiters:
            _wake(self.waiters.popleft())


_wakers = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waker]()


class Mailbox:
    """Carries events from any thread to one task of the running loop."""

    def __init__(self) -> None:
        self.events, self._loop = deque[Incoming](), asyncio.get_running_loop()
        self._waker = _wakers.setdefault(self._loop, _Waker())
        self._waiter: asyncio.Future[None] | None = None

    def is_awaited(self) -> bool:
        return self._waiter is not None

    def put(self, event: Incoming) -> None:
        self.events.append(event)
        if waiter := self._waiter:
            self._waker.waiters.append(waiter)
            if not self._waker.scheduled:
                self._waker.scheduled = True
                self.call(self._waker.wake_all)

    def call(self, function: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(function)

    async def wait(self, timeout: float | None) -> None:
        self._waiter = waiter = self._loop.create_future()
        timer = None if timeout is None else self._loop.call_later(timeout, _wake, waiter)
        try:
            if not self.events:
                await waiter
        finally:
            self._waiter = None
            if timer:
                timer.cancel()


def _wake(waiter: "asyncio.Future[None]") -> None:
    if not waiter.done():
        waiter.set_result(None)


class AsyncStream:
    """An async iterator of float32 chunks. Closing or dropping it cancels the request.

    Work starts with `async with` or the first read. That is also where an unusable voice or
    setting raises, since preparing a voice can take a while and must not block the loop.
    """

    def __init__(self, request: Request, fragments: LiveText | None, client: Client) -> None:
        self.sample_rate: int = client.model.sample_rate
        self._request, self._fragments, self._client = request, fragments, client
        self._pipeline: Pipeline | None = None
        self._waited_at = 0.0
        self._cleanup = ExitStack()
        self._cleanup.callback(client.admit())
        self._end = weakref.finalize(self, self._cleanup.close)

    @property
    def stats(self) -> Stats | None:
        """None before work starts. Covers the pieces read so far, and is final at the end."""
        return self._pipeline.stats if self._pipeline else None

    @property
    def words(self) -> Sequence[TimedWord]:
        """With `word_timings`, grows as the audio is read."""
        return self._pipeline.words if self._pipeline else ()

    @property
    def _starved(self) -> bool:
        return bool(self._pipeline and self._pipeline.starved and not self._mailbox.events)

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
                while self._mailbox.events:
                    pipeline.receive(self._mailbox.events.popleft())
                if not pipeline.top_up(quickly=True):
                    await asyncio.to_thread(pipeline.top_up)
                if (chunk := pipeline.poll()) is not None:
                    if len(chunk):
                        return chunk
                elif pipeline.finished or not self._end.alive:
                    break
                else:
                    self._client.require_same_process()
                    await self._mailbox.wait(pipeline.patience)
                    self._waited_at = time.monotonic()
        except BaseException:
            self.close()
            raise
        self.close()
        raise StopAsyncIteration

    def close(self) -> None:
        if self._pipeline:
            self._pipeline.seal()
        self._end()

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
        self._mailbox = mailbox = Mailbox()
        self._cleanup.callback(mailbox.put, None)
        stream = client.open_stream(mailbox.put, mailbox.is_awaited)
        self._cleanup.callback(client.close_stream, stream)
        self._pipeline = pipeline = Pipeline(request, client, stream, self._listen(request))
        if not pipeline.top_up(quickly=True):
            await asyncio.to_thread(pipeline.top_up)
        self._waited_at = time.monotonic()
        return pipeline

    def _listen(self, request: PreparedRequest) -> LivePieces | None:
        mailbox = self._mailbox
        if self._fragments is None:
            return None
        if not isinstance(self._fragments, AsyncIterable):
            self._cleanup.callback((feeder := Feeder(self._fragments, mailbox.put)).stop)
            return LivePieces(request, feeder.taken)
        credits = asyncio.Semaphore(BACKLOG)
        task = asyncio.create_task(_feed(self._fragments, mailbox, credits))
        # A task that is cancelled before it starts runs none of its own code.
        task.add_done_callback(
            lambda _: mailbox.put(
                Arrival.end(asyncio.CancelledError() if task.cancelled() else task.result())
            )
        )
        self._cleanup.callback(mailbox.call, task.cancel)
        return LivePieces(request, partial(mailbox.call, credits.release))


async def _feed(
    fragments: AsyncIterable[Fragment], mailbox: Mailbox, credits: asyncio.Semaphore
) -> BaseException | None:
    """Returns what the source raised, since a SystemExit that left a task would stop the loop."""
    try:
        async for fragment in fragments:
            await credits.acquire()
            mailbox.put(Arrival(fragment))
    except (Exception, SystemExit) as error:
        return error
    return None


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
