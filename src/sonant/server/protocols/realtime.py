"""The part of OpenAI's Realtime protocol that clients use to have text read aloud."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import Field
from pydantic_core import to_json
from starlette.websockets import WebSocket

from sonant.engine.request import Options
from sonant.server.catalog import DEFAULT
from sonant.server.errors import HTTPError, invalid, new_id, too_large
from sonant.server.fields import Fields, Instruction, Name, Served, Speed, Voice, voice_name
from sonant.server.replies import as_base64
from sonant.server.service import Service
from sonant.server.sockets import Event, Session
from sonant.server.speaking import Coding, check_length

router = APIRouter()

_PROTOCOL = "realtime"
# A little over OpenAI's own limit of 16 keys, with 512 characters each.
_MAX_METADATA_BYTES = 16 << 10
_CODINGS = {
    "audio/pcm": Coding("pcm", 24000),
    "audio/pcmu": Coding("mulaw", 8000),
    "audio/pcma": Coding("alaw", 8000),
}
# Instructions tell a chat model to read word for word. Pipecat puts any style after this.
_STYLE_MARK = "Delivery instructions: "


class _Format(Fields):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Literal[8000, 24000] | None = None


class _Output(Fields):
    format: _Format | None = None
    voice: Voice = None
    speed: Speed | None = None
    word_timings: bool | None = None


class _Audio(Fields):
    output: _Output | None = None


class _Content(Fields):
    text: str | None = None


class _Item(Fields):
    id: str | None = None
    role: Name | None = None
    content: list[_Content] = Field(default_factory=list)

    @property
    def text(self) -> str:
        parts = [] if self.role in ("system", "developer") else self.content
        return "\n".join(part.text for part in parts if part.text)


class _Configuration(Fields):
    """A session's, or one response's."""

    audio: _Audio | None = None
    instructions: Instruction | None = None
    input: list[_Item] | None = None
    metadata: dict[str, Any] | None = None


class _Message(Fields):
    type: Name
    session: _Configuration | None = None
    response: _Configuration | None = None
    response_id: Name | None = None
    item: _Item | None = None


@dataclass(frozen=True)
class _Manner:
    format: str = "audio/pcm"
    voice: str | None = None
    speed: float | None = None
    style: str | None = None
    timed: bool = False

    def changed(self, change: _Configuration) -> "_Manner":
        output = (change.audio and change.audio.output) or _Output()
        changed = _Manner(
            output.format.type if output.format else self.format,
            voice_name(output.voice) or self.voice,
            output.speed or self.speed,
            self.style,
            self.timed if output.word_timings is None else output.word_timings,
        )
        if output.format and output.format.rate not in (None, _CODINGS[changed.format].rate):
            raise invalid(
                f"the rate of {changed.format} is {_CODINGS[changed.format].rate}", "rate"
            )
        if change.instructions is None:
            return changed
        return replace(changed, style=change.instructions.partition(_STYLE_MARK)[2] or None)

    def describe(self) -> Event:
        format = {"type": self.format, "rate": _CODINGS[self.format].rate}
        output = {"format": format, "voice": self.voice or DEFAULT, "speed": self.speed or 1.0}
        return {"output_modalities": ["audio"], "audio": {"output": output}}


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket, service: Served) -> None:
    await _Realtime(socket, service).run()


class _Realtime(Session):
    """Clients open a response for each sentence and play them in order. So they are made in order,
    and on one lease, which is kept until all are done: a reply is never refused halfway."""

    max_contexts = 128
    subprotocol = "realtime"
    id_field = "event_id"

    def __init__(self, socket: WebSocket, service: Service) -> None:
        super().__init__(socket, service)
        self._id, self._manner = new_id("sess"), _Manner()
        self._unspoken = ""  # what conversation items have added since the last response
        self._responses: dict[str, Event] = {}
        self._turn = asyncio.Lock()
        self._model, self._lease = socket.query_params.get("model"), service.lease()

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            self.contexts.clear()
            self._release_if_done()

    def greeting(self) -> Event:
        return self._session("session.created")

    async def handle(self, message: dict[str, Any]) -> None:
        asked = _Message.read(message)
        if asked.type == "session.update":
            self._manner = self._manner.changed(asked.session or _Configuration())
            await self.send(self._session("session.updated"))
        elif asked.type == "response.create":
            await self._create(asked.response or _Configuration())
        elif asked.type == "response.cancel":
            await self._cancel(asked.response_id)
        elif asked.type == "conversation.item.create" and asked.item:
            await self._add_item(asked.item)
        else:
            cause = f"this server only reads text aloud, and cannot use {asked.type!r}"
            raise HTTPError(400, "unsupported_event", cause, "type")

    def rejection(self, error: HTTPError, id: str | None) -> Event:
        return _event("error", error=error.describe() | {"event_id": id})

    def failure(self, error: HTTPError, context: str) -> Event:
        return self._done(context, "failed", {"error": error.describe()})

    def forget(self, context: str) -> None:
        super().forget(context)
        del self._responses[context]

    async def _add_item(self, item: _Item) -> None:
        text = f"{self._unspoken}\n{item.text}".strip()
        check_length(len(text), self.service.settings.max_characters)
        self._unspoken = text
        kind = "output_text" if item.role == "assistant" else "input_text"
        content = [{"type": kind, "text": item.text}]
        added = _item(item.id or new_id("item"), item.role or "user", content)
        await self.send(_event("conversation.item.added", item=added))

    async def _create(self, asked: _Configuration) -> None:
        if len(to_json(asked.metadata)) > _MAX_METADATA_BYTES:
            raise too_large("metadata", _MAX_METADATA_BYTES)
        if asked.input is None:
            text, left = self._unspoken, ""
        else:
            text, left = "\n".join(filter(None, (i.text for i in asked.input))), self._unspoken
        text = text[: self.service.settings.max_characters + 1]  # Any more only takes memory.
        id, manner = new_id("resp"), self._manner.changed(asked)
        self.start(id, partial(self._respond, id, text, manner))
        self._unspoken = left  # Only now, so that a refused response loses no text.
        identity = {"id": id, "object": "realtime.response", "metadata": asked.metadata}
        self._responses[id] = response = {**identity, **manner.describe(), "output": []}
        await self.send(_event("response.created", response=response | {"status": "in_progress"}))

    async def _cancel(self, id: str | None) -> None:
        if not (open_ids := [open_id for open_id in self.contexts if id in (None, open_id)]):
            raise HTTPError(400, "response_cancel_not_active", "no such response is under way")
        for open_id in reversed(open_ids):  # Last first, so that none of them gets its turn.
            if open_id in self.contexts:
                done = self._done(open_id, "cancelled", {"reason": "client_cancelled"})
                await self.cancel(open_id)
                await self.send(done)
        self._release_if_done()

    async def _respond(self, id: str, text: str, manner: _Manner) -> None:
        async with self._turn:
            try:
                check_length(len(text), self.service.settings.max_characters)
                await self._speak(id, text, manner)
            finally:
                self._release_if_done(ignoring=id)

    async def _speak(self, id: str, text: str, manner: _Manner) -> None:
        item_id = new_id("item")
        place = {"response_id": id, "item_id": item_id, "output_index": 0, "content_index": 0}
        options = Options(speed=manner.speed, instruction=manner.style, word_timings=manner.timed)
        speech = self.service.speak(
            _PROTOCOL, text, manner.voice, options, self._lease, model=self._model
        )
        async with speech as speaking:
            said_up_to = 0
            async for data, words in speaking.timed(_CODINGS[manner.format]):
                if data:
                    audio = as_base64(data)
                    await self.send(_event("response.output_audio.delta", **place, delta=audio))
                for word in words:
                    delta, said_up_to = text[said_up_to : word.end], word.end
                    times = {"start_time": round(word.start_s, 3), "end_time": round(word.end_s, 3)}
                    kind = "response.output_audio_transcript.delta"
                    await self.send(_event(kind, **place, delta=delta, **times))
        await self.send(_event("response.output_audio.done", **place))
        await self.send(_event("response.output_audio_transcript.done", **place, transcript=text))
        said = _item(item_id, "assistant", [{"type": "output_audio", "transcript": text}])
        self._responses[id] = {**self._responses[id], "output": [said]}
        await self.finish(id, self._done(id, "completed"))

    def _release_if_done(self, ignoring: str | None = None) -> None:
        if not self.contexts.keys() - {ignoring}:
            self._lease.release()
            self._lease = self.service.lease()

    def _session(self, kind: str) -> Event:
        identity = {"id": self._id, "object": "realtime.session", "type": "realtime"}
        model = (self.service.catalog.model(self._model) or self.service.catalog.default).name
        return _event(kind, session={**identity, "model": model, **self._manner.describe()})

    def _done(self, id: str, status: str, details: Event | None = None) -> Event:
        ending = {"status": status, "status_details": details and {"type": status, **details}}
        return _event("response.done", response={**self._responses[id], **ending})


def _event(kind: str, **content: object) -> Event:
    return {"type": kind, "event_id": new_id("event"), **content}


def _item(id: str, role: str, content: list[dict[str, str]]) -> Event:
    identity = {"id": id, "object": "realtime.item", "type": "message", "status": "completed"}
    return {**identity, "role": role, "content": content}
