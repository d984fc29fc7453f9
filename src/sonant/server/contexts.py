"""A context is one text that arrives in many messages, and is spoken as it comes."""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from starlette.websockets import WebSocket

from sonant.audio.subtitles import TimedWord
from sonant.engine.request import FLUSH, Fragment, Options
from sonant.server.errors import HTTPError, invalid
from sonant.server.service import Service
from sonant.server.sockets import Event, Session, usable_id
from sonant.server.speaking import Coding, Speaking, StreamEncoder, check_length

# After this long without text, a context closes its stream in the engine. More text opens another.
PAUSE_S = 10.0
# LiveKit abandons a context without a word, so one that gets no text for this long is ended.
IDLE_S = 600.0
SENTENCE_END = re.compile(r"[.!?…。！？।]\W{0,3}\Z")
# How soon a context notices that it has nothing to do, or has words that came with no audio.
_CHECK_EVERY_S = 0.1
_MAX_OPEN = 64
_MAX_FAILED = 1024


@dataclass(frozen=True)
class TextPart:
    """`flush` speaks an unfinished sentence too. `sync` also reports when all so far is sent."""

    text: str = ""
    flush: bool = False
    sync: bool = False
    last: bool = False


class Context(ABC):
    """Its audio is one file, and its words count time and characters from its start.

    It has a share of the device only while it has something to say."""

    protocol: str
    flush_after_s: float | None = None  # without text

    def __init__(
        self,
        service: Service,
        model: str | None,
        voice: str | None,
        options: Options,
        coding: Coding,
    ) -> None:
        self._service, self._model, self._voice, self._options = service, model, voice, options
        self._coding, self._lease = coding, service.lease()
        self._encoder: StreamEncoder | None = None
        self._waiting = False  # for the client's next part
        self._sending_words = asyncio.Lock()
        self._inbox = asyncio.Queue[TextPart | HTTPError]()
        self._part = TextPart()  # the latest that was taken
        self._characters, self._over = 0, False
        self.text = ""  # as given to the engine
        self.audio_s = 0.0
        self.closed = False  # Its last part has arrived.
        self.added_at = time.monotonic()

    @abstractmethod
    async def send_audio(self, data: bytes) -> None: ...

    async def send_words(self, words: Sequence[TimedWord]) -> None:
        return

    async def send_synced(self) -> None:
        return

    def add(self, part: TextPart) -> None:
        if self._over and part.text.strip():
            raise invalid("that context has ended; use another id", "context_id")
        self._characters += len(part.text)
        size = max(self._characters, self._inbox.qsize())  # Empty parts take memory too.
        check_length(size, self._service.settings.max_characters)
        self.closed, self.added_at = part.last, time.monotonic()
        self._inbox.put_nowait(part)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._inbox.put_nowait(TextPart(last=True))

    def abort(self, error: HTTPError) -> None:
        """Makes `run` raise this once it has spoken the text so far."""
        self._inbox.put_nowait(error)

    async def run(self) -> None:
        patience = IDLE_S
        try:
            while not self._part.last or not self._inbox.empty():
                if (part := await self._take(patience)) is None and patience < IDLE_S:
                    self._lease.release()
                    patience = IDLE_S
                    continue
                self._part = part = part or TextPart(last=True)
                # A context with nothing to say still gives a silence, as clients need some audio.
                if part.text.strip() or (part.last and not self.audio_s):
                    if part.last and not self.audio_s:  # A whole text may queue for longer.
                        self._lease = self._service.lease("whole")
                    await self._speak()
                    self._lease.park()
                    patience = PAUSE_S if self._part.sync else 0
                else:
                    self.text += part.text
                if self._part.sync:
                    await self.send_synced()
        finally:
            self._lease.release()
        self._over = True
        if self._encoder and (data := self._encoder.finish()):
            await self.send_audio(data)

    async def _take(self, patience: float) -> TextPart | None:
        self._waiting = True
        try:
            async with asyncio.timeout(patience):
                part = await self._inbox.get()
        except TimeoutError:
            return None
        finally:
            self._waiting = False
        if isinstance(part, HTTPError):
            raise part
        return part

    async def _fragments(self) -> AsyncIterator[Fragment]:
        """Ends at a `sync` too, since only a stream's end shows that its audio is complete."""
        unfinished = False  # The engine holds the start of a sentence.
        while True:
            text = self._part.text
            self.text += text
            if text.strip():
                unfinished = not SENTENCE_END.search(text.rstrip())
                await self._lease.resume(len(text))
            yield text
            if self._part.sync or self._part.last:
                break
            delay = 0 if self._part.flush else self.flush_after_s
            part = await self._take(delay) if delay else None
            if part is None and delay is not None:
                if unfinished:
                    await self._lease.resume(0)
                unfinished = False
                yield FLUSH
            if (part := part or await self._take(PAUSE_S)) is None:
                break
            self._part = part
        if unfinished:
            await self._lease.resume(0)

    async def _speak(self) -> None:
        start = len(self.text), self.audio_s
        request = self.protocol, self._fragments(), self._voice, self._options, self._lease
        speech = self._service.speak(*request, model=self._model, characters=len(self._part.text))
        async with speech as speaking:
            self._encoder = self._encoder or StreamEncoder(self._coding, speaking.sample_rate)
            checker = asyncio.create_task(self._keep_checking(speaking, start))
            try:
                async for chunk in speaking.chunks():
                    if data := await self._encoder.encode(chunk):
                        await self.send_audio(data)
                    await self._send_new_words(speaking, start)
                await self._send_new_words(speaking, start)
            finally:
                checker.cancel()
            self.audio_s += speaking.audio_s

    async def _keep_checking(self, speaking: Speaking, start: tuple[int, float]) -> None:
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            if self._waiting and speaking.waits_for_text:
                self._lease.park()
            await self._send_new_words(speaking, start)

    async def _send_new_words(self, speaking: Speaking, start: tuple[int, float]) -> None:
        async with self._sending_words:
            if words := speaking.new_words():
                await self.send_words([_moved(word, *start) for word in words])


def _moved(word: TimedWord, characters: int, seconds: float) -> TimedWord:
    word = word._replace(start=word.start + characters, end=word.end + characters)
    return word._replace(start_s=word.start_s + seconds, end_s=word.end_s + seconds)


_C = TypeVar("_C", bound=Context)


class ContextSession(Session, Generic[_C]):
    """A socket of contexts. One that failed takes no more text, or it would resume in the middle
    of a sentence whose start nobody heard. Its id is free again once the client has ended it."""

    max_contexts = _MAX_OPEN

    def __init__(self, socket: WebSocket, service: Service) -> None:
        super().__init__(socket, service)
        self.open: dict[str, _C] = {}
        self._failed = OrderedDict[str, HTTPError]()

    @abstractmethod
    def completion(self, id: str) -> Event:
        """The end of a context that did not fail."""

    async def opened(self, id: str, create: Callable[[], _C], *, last: bool) -> _C | None:
        """The context that a message belongs to, or None if that has failed."""
        if id in self._failed:
            if last:  # The client now waits for an end.
                await self.send(self.failure(self._failed.pop(id), id))
            return None
        if id not in self.open:
            context = create()
            await self._make_room()
            self.start(id, lambda: self._run(id, context))
            self.open[id] = context
        return self.open[id]

    def knows(self, id: str) -> bool:
        return id in self.open or id in self._failed

    @asynccontextmanager
    async def failing(self, id: object, *, last: bool) -> AsyncIterator[None]:
        """A message that cannot be used fails its context, since part of the text is lost."""
        try:
            yield
        except HTTPError as error:
            if (usable := usable_id(id)) is not None:
                await self.abandon(usable, None if last else error)
            raise

    async def abandon(self, id: str, error: HTTPError | None = None) -> bool:
        """Stops a context, and gives whether it was open. With `error`, it stays failed."""
        self._failed.pop(id, None)
        if error:
            self._remember(id, error)
        return await self.cancel(id)

    async def fail(self, error: HTTPError, context: str) -> None:
        if not self.open[context].closed:
            self._remember(context, error)
        await super().fail(error, context)

    def forget(self, context: str) -> None:
        super().forget(context)
        del self.open[context]

    async def _run(self, id: str, context: Context) -> None:
        await context.run()
        await self.finish(id, self.completion(id))

    async def _make_room(self) -> None:
        if len(self.open) < self.max_contexts:
            return
        id = min(self.open, key=lambda id: self.open[id].added_at)
        if not self.open[id].closed and time.monotonic() - self.open[id].added_at > PAUSE_S:
            error = HTTPError(408, "timeout", "this context was left open, and a newer one came")
            await self.abandon(id, error)
            await self.send(self.failure(error, id))

    def _remember(self, id: str, error: HTTPError) -> None:
        # A copy has no traceback, which would keep the context's text in memory.
        self._failed[id] = HTTPError(error.status, error.code, str(error), error.param)
        if len(self._failed) > _MAX_FAILED:
            self._failed.popitem(last=False)
