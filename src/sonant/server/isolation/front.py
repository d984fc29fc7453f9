"""Stands in for an engine that runs in another process."""

import asyncio
import os
import socket
import subprocess
import sys
from collections import OrderedDict
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from typing import Any, Self, Unpack

import numpy as np

from sonant.arrays import Floats
from sonant.audio.recordings import Recording, Source
from sonant.audio.subtitles import TimedWord
from sonant.engine.dialogue.transcription import Transcript
from sonant.engine.request import Fragment, Options
from sonant.engine.results import Stats
from sonant.errors import GenerationError
from sonant.server.errors import request_id
from sonant.server.isolation import worker
from sonant.server.isolation.channel import Channel, Message
from sonant.server.loading import Facts, Opener
from sonant.server.settings import Settings

_KEPT_VOICES = 64
_EXIT_S = 5


class _Call:
    """The replies to one message. As a stream, it gives their audio."""

    def __init__(self, id: int, channel: Channel, sample_rate: int) -> None:
        self.id, self._channel, self.sample_rate = id, channel, sample_rate
        self._replies = asyncio.Queue[tuple[str, Any]]()
        self._audio: list[Floats] = []
        self.words: list[TimedWord] = []
        self.stats: Stats | None = None
        self.over = False
        self._unreported = 0

    def receive(self, kind: str, content: Any) -> None:
        if kind == "words":
            self.words += content
        elif kind != "audio":
            self._replies.put_nowait((kind, content))
        else:
            # Chunks that wait are joined, so a front end that falls behind has fewer to send.
            if not self._audio:
                self._replies.put_nowait((kind, None))
            self._audio.append(content)

    async def next(self) -> Any:
        kind, content = await self._replies.get()
        if kind == "failed":
            raise content
        self.over = kind == "finished"
        return content

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Floats:
        content = await self.next()
        if self.over:
            self.stats = content
            raise StopAsyncIteration
        chunk = self._audio[0] if len(self._audio) == 1 else np.concatenate(self._audio)
        self._audio = []
        self._unreported += len(chunk)
        if self._unreported > worker.WINDOW // 2:
            self._channel.send("read", self.id, self._unreported)
            self._unreported = 0
        return chunk


class EngineProcess:
    """Made on the event loop. As with `Engine`, `close` blocks, so call it on another thread.
    `died` is called if the process ends unasked."""

    def __init__(self, opener: Opener, settings: Settings, died: Callable[[], None]) -> None:
        self._link, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        self._arguments, self._died = (opener, settings), died
        self._channel = Channel(self._link, self._receive, self._lost)
        self._calls: dict[int, _Call] = {}
        self._ids, self._sample_rate, self._gone = count(), 0, False
        self._voices = OrderedDict[str, None]()

    @property
    def pid(self) -> int:
        return self._process.pid

    async def load(self, *, measure: bool) -> tuple[Facts, float]:
        with self._call() as call:
            self._channel.send("load", call.id, *self._arguments, measure)
            facts, rate = await call.next()
        self._sample_rate = facts.sample_rate
        return facts, rate

    @asynccontextmanager
    async def astream(
        self, text: str | AsyncIterable[Fragment], **options: Unpack[Options]
    ) -> AsyncIterator[_Call]:
        whole, digest = text if isinstance(text, str) else None, None
        if isinstance(voice := options.get("voice"), Recording):
            options["voice"], digest = None, self._share(voice)
        with self._call() as call:
            self._channel.send("speak", call.id, request_id.get(), whole, options, digest)
            feeder = None if isinstance(text, str) else asyncio.create_task(self._feed(call, text))
            try:
                call.stats = await call.next()
                yield call
            finally:
                if feeder:
                    feeder.cancel()

    async def transcribe(self, recording: Source, language: str | None) -> Transcript:
        with self._call() as call:
            self._channel.send("transcribe", call.id, request_id.get(), recording, language)
            transcript: Transcript = await call.next()
        return transcript

    def close(self) -> None:
        self._gone = True
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_S)
        self._process.kill()

    @contextmanager
    def _call(self) -> Iterator[_Call]:
        if self._gone:
            raise _ended()
        call = _Call(next(self._ids), self._channel, self._sample_rate)
        self._calls[call.id] = call
        try:
            yield call
        finally:
            del self._calls[call.id]
            if not call.over:
                self._channel.send("cancel", call.id)

    def _share(self, voice: Recording) -> str:
        """A recording crosses once, and after that only its digest."""
        if (digest := voice.digest()) not in self._voices:
            self._channel.send("keep", digest, voice)
        self._voices[digest] = None
        self._voices.move_to_end(digest)
        if len(self._voices) > _KEPT_VOICES:
            self._channel.send("forget", self._voices.popitem(last=False)[0])
        return digest

    async def _feed(self, call: _Call, fragments: AsyncIterable[Fragment]) -> None:
        try:
            async for fragment in fragments:
                self._channel.send("fragment", call.id, fragment)
        except Exception as error:
            call.receive("failed", error)
        else:
            self._channel.send("fragment", call.id, None)

    def _receive(self, message: Message) -> None:
        kind, id, content = message
        if call := self._calls.get(id):
            call.receive(kind, content)

    def _lost(self) -> None:
        asked, self._gone = self._gone, True
        for call in self._calls.values():
            call.receive("failed", _ended())
        if not asked:
            self._died()


def _ended() -> GenerationError:
    return GenerationError("the engine's process has ended; the server's log may say why")
