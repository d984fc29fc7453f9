"""Cartesia's WebSocket."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sonant.audio.subtitles import TimedWord
from sonant.server.contexts import Context, ContextSession, TextPart
from sonant.server.errors import HTTPError, new_id
from sonant.server.protocols.cartesia.messages import (
    PROTOCOL,
    Replies,
    SocketMessage,
    error_reply,
    reply,
)
from sonant.server.sockets import Event, Session

_BUFFER_DELAY_MS = 3000


class _Context(Context):
    """The first message says how all of it is spoken."""

    protocol = PROTOCOL

    def __init__(self, session: Session, id: str, first: SocketMessage) -> None:
        choices = first.model_id, first.voice_name, first.timed_options()
        super().__init__(session.service, *choices, first.raw_coding)
        self._session, self.replies = session, Replies(id)
        self._flush_id = 1  # of the next flush, and of the audio before it
        delay_ms = first.max_buffer_delay_ms
        self.flush_after_s = (_BUFFER_DELAY_MS if delay_ms is None else delay_ms) / 1000

    def read(self, message: SocketMessage) -> None:
        sync, last = bool(message.flush), not message.more
        text = self.replies.tags.remove(message.transcript, last=sync or last)
        self.add(TextPart(text, sync=sync, last=last))

    async def send_audio(self, data: bytes) -> None:
        await self._send(self.replies.chunk(data))

    async def send_words(self, words: Sequence[TimedWord]) -> None:
        if timestamps := self.replies.timestamps(words):
            await self._send(timestamps)

    async def send_synced(self) -> None:
        await self._send(reply("flush_done", self.replies.id, flush_done=True))
        self._flush_id += 1

    async def _send(self, event: Event) -> None:
        await self._session.send({**event, "flush_id": self._flush_id})


class CartesiaSession(ContextSession[_Context]):
    async def handle(self, message: dict[str, Any]) -> None:
        async with self.failing(
            message.get("context_id"), last=message.get("continue") is not True
        ):
            asked = SocketMessage.read(message)
            id = asked.context_id or new_id("context")
            if asked.cancel:
                if await self.abandon(id):
                    await self.send(self.completion(id))
            elif context := await self.opened(
                id, partial(_Context, self, id, asked), last=not asked.more
            ):
                context.read(asked)

    def completion(self, id: str) -> Event:
        return reply("done", id)

    def rejection(self, error: HTTPError, id: str | None) -> Event:
        return error_reply(error, id)
