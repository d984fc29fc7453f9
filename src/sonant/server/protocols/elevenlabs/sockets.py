"""ElevenLabs' two WebSockets: one text until the socket closes, or many contexts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from starlette.websockets import WebSocket

from sonant.audio.subtitles import TimedWord
from sonant.server.access import bearer_token, check_key, offered_keys
from sonant.server.contexts import SENTENCE_END, Context, ContextSession, TextPart
from sonant.server.errors import HTTPError
from sonant.server.protocols.elevenlabs.messages import (
    PROTOCOL,
    Character,
    CharacterTimer,
    SocketMessage,
    SocketQuery,
)
from sonant.server.replies import as_base64
from sonant.server.service import Service
from sonant.server.settings import STALL_S
from sonant.server.sockets import Event

_UNNAMED = ""
_POLICY_VIOLATION, _INTERNAL_ERROR = 1008, 1011


class _Context(Context):
    protocol = PROTOCOL

    def __init__(self, session: "MultiStreamSession", id: str, first: SocketMessage) -> None:
        query = self._query = session.query
        options = query.options(first.voice_settings, timed=True)
        super().__init__(session.service, query.model_id, session.voice, options, session.coding)
        self._session, self._id, self._alignment = session, id, CharacterTimer()

    def read(self, message: SocketMessage, *, last: bool) -> None:
        text = message.text or ""
        flush = bool(message.flush or (self._query.auto_mode and SENTENCE_END.search(text)))
        if flush and not text[-1:].isspace():  # Pipecat sends sentences with nothing between.
            text += " "
        if text or last:
            self.add(TextPart(text, flush=flush, last=last))

    async def send_audio(self, data: bytes) -> None:
        await self._send(as_base64(data), None)

    async def send_words(self, words: Sequence[TimedWord]) -> None:
        # Pipecat adds up the spans of the messages. LiveKit, which alone asks for
        # `sync_alignment`, takes the times as they are.
        origin_ms = 0 if self._query.sync_alignment else self._alignment.end_ms
        if not (characters := self._alignment.extend(self.text, words)):
            return
        if words[-1].end == len(self.text):
            characters.append(Character(" ", self._alignment.end_ms, self._alignment.end_ms))
        alignment = {
            "chars": [" " if each.text.isspace() else each.text for each in characters],
            "charStartTimesMs": [each.start_ms - origin_ms for each in characters],
            "charDurationsMs": [each.end_ms - each.start_ms for each in characters],
        }
        await self._send(None, alignment)

    async def _send(self, audio: str | None, alignment: Event | None) -> None:
        content = {"audio": audio, "alignment": alignment, "normalizedAlignment": alignment}
        await self._session.send({**content, "isFinal": None, "contextId": self._id or None})


class MultiStreamSession(ContextSession[_Context]):
    def __init__(self, socket: WebSocket, service: Service, voice: str) -> None:
        super().__init__(socket, service)
        self.voice, self.query = voice, SocketQuery.read(socket.query_params, strict=False)
        self.coding = self.query.coding
        self._needs_key = bool(service.settings.api_key) and not offered_keys(socket)
        self._closing = False
        if self._needs_key:
            self.expire_in(STALL_S)

    async def handle(self, message: dict[str, Any]) -> None:
        if self._needs_key:
            first = SocketMessage.read(message)
            offers = [first.key or "", bearer_token(first.authorization or "")]
            check_key(offers, self.service.settings)
            self._needs_key = False
            self.expire_in(None)
        await self._read(message)

    def completion(self, id: str) -> Event:
        return {"audio": None, "isFinal": True, "contextId": id or None}

    def rejection(self, error: HTTPError, id: str | None) -> Event:
        cause = {"error": error.code, "message": str(error), "code": error.status}
        return {**cause, "contextId": id or None}

    async def reject(self, error: HTTPError, id: str | None) -> None:
        await super().reject(error, id)
        if self._needs_key:
            await self.close(_POLICY_VIOLATION)

    async def finish(self, context: str, event: Event) -> None:
        await super().finish(context, event)
        if self._closing and not self.open:
            await self.close()

    async def _read(self, message: dict[str, Any]) -> None:
        id = message.get("context_id") or _UNNAMED
        async with self.failing(id, last=message.get("close_context") is True):
            asked = SocketMessage.read(message)
            last = bool(asked.close_context)
            # An empty text only keeps the socket alive, and Pipecat closes a context twice.
            if asked.text or self.knows(id):
                await self._add(id, asked, last=last)
        if asked.close_socket:
            self._closing = True
            for context in self.open.values():
                context.close()
            if not self.open:
                await self.close()

    async def _add(self, id: str, asked: SocketMessage, *, last: bool) -> None:
        if context := await self.opened(id, partial(_Context, self, id, asked), last=last):
            context.read(asked, last=last)


class SingleStreamSession(MultiStreamSession):
    """An empty text ends it, and its end or any error closes the socket."""

    async def reject(self, error: HTTPError, id: str | None) -> None:
        await self.cancel(_UNNAMED)
        await self.fail(error, _UNNAMED)

    async def fail(self, error: HTTPError, context: str) -> None:
        await self.send(self.rejection(error, None))
        await self.close(_POLICY_VIOLATION if error.status < 500 else _INTERNAL_ERROR)

    async def _read(self, message: dict[str, Any]) -> None:
        asked = SocketMessage.read(message)
        self._closing = True
        await self._add(_UNNAMED, asked, last=asked.text == "" and not asked.flush)
