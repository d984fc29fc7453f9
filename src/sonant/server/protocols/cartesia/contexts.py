"""Cartesia's WebSocket. A context is one text in many messages, spoken on one seat."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from starlette.websockets import WebSocket

from sonant.engine.request import FLUSH, Fragment
from sonant.server.errors import HTTPError, new_id
from sonant.server.protocols.cartesia.messages import PROTOCOL, Message
from sonant.server.protocols.cartesia.tags import Tags
from sonant.server.replies import as_base64
from sonant.server.seats import Seat
from sonant.server.service import Service
from sonant.server.settings import WORDS_EVERY_S
from sonant.server.sockets import Event, Session
from sonant.server.speaking import Speaking, check_length

# LiveKit abandons a context without a word, so one that gets no text for this long is ended.
IDLE_S = 10.0
_BUFFER_DELAY_MS = 3000
_END = Message.read({})


class Contexts(Session):
    def __init__(self, socket: WebSocket, service: Service) -> None:
        super().__init__(socket, service)
        self._open: dict[str, _Context] = {}

    async def handle(self, message: dict[str, Any]) -> None:
        try:
            await self._handle(Message.read(message))
        except HTTPError:
            if isinstance(id := message.get("context_id"), str):
                await self.cancel(id)  # Clients take an error for the end of its context.
            raise

    def rejection(self, error: HTTPError, id: str | None) -> Event:
        # With `done`, LiveKit would take this for a clean end.
        cause = {"error": str(error), "message": str(error), "error_code": error.code}
        return {"type": "error", "context_id": id, "status_code": error.status, **cause}

    def forget(self, context: str) -> None:
        super().forget(context)
        del self._open[context]

    async def _handle(self, asked: Message) -> None:
        id = asked.context_id or new_id("context")
        if asked.cancel:
            if await self.cancel(id):
                await self.send(_reply("done", id))
            return
        if id not in self._open:
            context = _Context(self, id, asked)
            self.start(id, context.run)
            self._open[id] = context
        self._open[id].add(asked)


class _Context:
    """A flush ends the engine's stream, since only that shows when its audio is complete."""

    def __init__(self, session: Session, id: str, first: Message) -> None:
        self._session, self._service = session, session.service
        self._id, self._first, self._coding = id, first, first.raw_coding
        self._inbox = asyncio.Queue[Message]()
        self._latest = first
        self._characters = self._words_sent = 0
        self._flush_id = 1  # of the next flush, and of the audio before it
        self._audio_s = 0.0
        self._tags = Tags()

    def add(self, message: Message) -> None:
        self._characters += len(message.transcript) or 1  # This bounds the inbox as well.
        check_length(self._characters - 1, self._service.settings.max_characters)
        self._inbox.put_nowait(message)

    async def run(self) -> None:
        options = self._first.options()
        with await self._service.seat(PROTOCOL, options["speed"]) as seat:
            while self._goes_on or not self._inbox.empty():
                await self._take_next(IDLE_S)
                # A context with nothing to say still gives a silence, as clients need some audio.
                if self._latest.transcript.strip() or not (self._audio_s or self._goes_on):
                    await self._speak(seat)
                if self._latest.flush:
                    await self._send("flush_done", flush_done=True)
                    self._flush_id += 1
            await self._session.finish(self._id, _reply("done", self._id))

    @property
    def _goes_on(self) -> bool:
        return bool(self._latest.more)

    async def _take_next(self, patience: float) -> None:
        self._latest = await self._next(patience) or _END

    async def _next(self, patience: float) -> Message | None:
        try:
            async with asyncio.timeout(patience):
                return await self._inbox.get()
        except TimeoutError:
            return None

    async def _fragments(self) -> AsyncIterator[Fragment]:
        """From the latest message to a flush or the end."""
        delay_ms = self._first.max_buffer_delay_ms
        delay_s = (_BUFFER_DELAY_MS if delay_ms is None else delay_ms) / 1000
        while self._goes_on and not self._latest.flush:
            yield self._tags.remove(self._latest.transcript, last=False)
            if delay_s and (message := await self._next(delay_s)):
                self._latest = message
            else:
                yield FLUSH
                await self._take_next(IDLE_S - delay_s)
        yield self._tags.remove(self._latest.transcript, last=True)

    async def _speak(self, seat: Seat) -> None:
        self._tags, self._words_sent = Tags(), 0
        options, voice = self._first.options(), self._first.voice_name
        options["word_timings"] = bool(self._first.add_timestamps)
        async with self._service.speak(
            PROTOCOL, self._fragments(), voice, options, seat
        ) as speaking:
            timer = asyncio.create_task(self._keep_sending_words(speaking))
            try:
                last_sent = time.monotonic()
                async for data in speaking.streamed(self._coding):
                    step_ms = round(1e3 * (time.monotonic() - last_sent), 3)
                    await self._send_words(speaking)
                    await self._send("chunk", data=as_base64(data), step_time=step_ms)
                    last_sent = time.monotonic()
                await self._send_words(speaking)
            finally:
                timer.cancel()
            self._audio_s += speaking.audio_s

    async def _keep_sending_words(self, speaking: Speaking) -> None:
        while self._first.add_timestamps:
            await asyncio.sleep(WORDS_EVERY_S)
            await self._send_words(speaking)

    async def _send_words(self, speaking: Speaking) -> None:
        new, self._words_sent = speaking.words[self._words_sent :], len(speaking.words)
        if words := self._tags.as_written(new):
            timings = {
                "words": [word.text for word in words],
                "start": [round(self._audio_s + word.start_s, 3) for word in words],
                "end": [round(self._audio_s + word.end_s, 3) for word in words],
            }
            await self._send("timestamps", word_timestamps=timings)

    async def _send(self, kind: str, **content: object) -> None:
        await self._session.send(_reply(kind, self._id, flush_id=self._flush_id, **content))


def _reply(kind: str, id: str, **content: object) -> Event:
    done = kind == "done"
    status = 200 if done else 206
    return {"type": kind, "context_id": id, "done": done, "status_code": status, **content}
