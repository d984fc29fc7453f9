"""The engine's process. It loads, answers the front end's messages, and ends when that does."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sonant.audio.recordings import Recording, Source
from sonant.engine.api import Engine
from sonant.engine.frontend.async_stream import AsyncStream
from sonant.engine.request import Fragment, Options
from sonant.errors import SonantError
from sonant.server import loading
from sonant.server.errors import as_http_error, request_id
from sonant.server.isolation.channel import Channel, Message
from sonant.server.settings import THREADS, WORDS_EVERY_S, Settings

# A stream pauses when this many of its samples are unread. The front end reports each half.
WINDOW = 30 * 24000


class _Relay:
    """One stream."""

    def __init__(self, send: Callable[..., None]) -> None:
        self._send = send
        self.fragments = asyncio.Queue[Fragment | None]()
        self._unread, self._read = 0, asyncio.Event()
        self._words_sent = 0

    def acknowledge(self, samples: int) -> None:
        self._unread -= samples
        self._read.set()

    async def run(self, engine: Engine, text: str | None, options: Options) -> None:
        async with engine.astream(self._live() if text is None else text, **options) as stream:
            self._send("opened", stream.stats)
            timed = options.get("word_timings")
            timer = asyncio.create_task(self._keep_sending_words(stream)) if timed else None
            try:
                async for chunk in stream:
                    self._send("audio", chunk)
                    self._unread += len(chunk)
                    while self._unread > WINDOW:
                        self._read.clear()
                        await self._read.wait()
            finally:
                if timer:
                    timer.cancel()
        self._send_words(stream)
        self._send("finished", stream.stats)

    async def _live(self) -> AsyncIterator[Fragment]:
        while (fragment := await self.fragments.get()) is not None:
            yield fragment

    async def _keep_sending_words(self, stream: AsyncStream) -> None:
        while True:
            await asyncio.sleep(WORDS_EVERY_S)
            self._send_words(stream)

    def _send_words(self, stream: AsyncStream) -> None:
        if new := stream.words[self._words_sent :]:
            self._words_sent += len(new)
            self._send("words", new)


class _Worker:
    """Messages are (kind, id, ...), where the id is a call's, or a voice's digest."""

    def __init__(self, link: socket.socket) -> None:
        # Nothing here is worth waiting for once the front end has gone, not even a download.
        self._channel = Channel(link, self._receive, partial(os._exit, 0))
        self._engine: Engine
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._relays: dict[int, _Relay] = {}
        self._voices: dict[str, Recording] = {}

    def _receive(self, message: Message) -> None:
        match message:
            case ("load", id, *arguments):
                self._start(id, "loading", partial(self._load, id, *arguments))
            case ("speak", id, request, text, options, digest):
                options |= {"voice": self._voices[digest]} if digest else {}
                self._relays[id] = relay = _Relay(partial(self._reply, id))
                self._start(id, request, partial(relay.run, self._engine, text, options))
            case ("transcribe", id, request, recording, language):
                self._start(id, request, partial(self._transcribe, id, recording, language))
            case ("fragment", id, fragment) if id in self._relays:
                self._relays[id].fragments.put_nowait(fragment)
            case ("read", id, samples) if id in self._relays:
                self._relays[id].acknowledge(samples)
            case ("cancel", id) if id in self._tasks:
                self._tasks[id].cancel()
            case ("keep", digest, recording):
                self._voices[digest] = recording
            case ("forget", digest):
                del self._voices[digest]

    def _reply(self, id: int, kind: str, content: object) -> None:
        self._channel.send(kind, id, content)

    def _start(self, id: int, request: str, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            request_id.set(request)
            try:
                await work()
            except Exception as error:
                self._reply(id, "failed", as_http_error(error))

        self._tasks[id] = task = asyncio.create_task(run())
        task.add_done_callback(lambda _: (self._tasks.pop(id), self._relays.pop(id, None)))

    async def _transcribe(self, id: int, recording: Source, language: str | None) -> None:
        self._reply(id, "finished", await self._engine.atranscribe(recording, language=language))

    async def _load(
        self, id: int, opener: loading.Opener, settings: Settings, measure: bool
    ) -> None:
        try:
            self._engine, *found = await asyncio.to_thread(loading.load, opener, settings, measure)
        except SonantError as error:  # It is the operator's to read, in its own words.
            self._reply(id, "failed", error)
        else:
            gc.freeze()
            self._reply(id, "finished", found)


async def _serve(link: socket.socket) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
    _Worker(link)  # Its channel's threads keep it alive.
    await asyncio.Future()


if __name__ == "__main__":
    import uvloop

    # A terminal or a service manager signals every process, and the front end must drain first.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    logging.basicConfig(format="sonant: %(message)s")
    uvloop.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
