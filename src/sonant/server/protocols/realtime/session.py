"""A Realtime socket's responses, and the ones that read a text aloud."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic_core import to_json
from starlette.websockets import WebSocket

from sonant.engine.request import Options
from sonant.server.errors import HTTPError, invalid, new_id, too_large
from sonant.server.protocols.realtime.items import Item
from sonant.server.protocols.realtime.messages import (
    CODINGS,
    PROTOCOL,
    ClientEvent,
    Configuration,
    ItemFields,
    SessionSettings,
    event,
)
from sonant.server.replies import as_base64
from sonant.server.service import Service
from sonant.server.sockets import Event, Session
from sonant.server.speaking import check_length

# A little over OpenAI's own limit of 16 keys, with 512 characters each.
_MAX_METADATA_BYTES = 16 << 10
_READING_KEYS = ("audio", "conversation", "input", "instructions", "metadata")
# OpenAI's documentation has "Say exactly the following:". The words are few, since "Read the
# following rules:" or "Speak in this style:" must never have a prompt read out.
_SAY = re.compile(
    r"^\s*(?:please )?(?:say|read|repeat|speak)(?:,? (?:exactly|verbatim|aloud|out loud|only|this|"
    r"word for word|the following|these words|text|sentence|message|to the (?:user|caller)))*:",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(eq=False)
class Response:
    """`message` is the output item that is being sent, and `text` is what it has had of that."""

    settings: SessionSettings
    metadata: dict[str, Any] | None = None
    out_of_band: bool = False  # It is no part of the conversation.
    announced: bool = False
    id: str = field(default_factory=lambda: new_id("resp"))
    output: list[Item] = field(default_factory=list)
    message: Item | None = None
    text: str = ""
    usage: Event | None = None

    @classmethod
    def of(cls, settings: SessionSettings, asked: Configuration) -> "Response":
        return cls(settings, asked.metadata, asked.conversation == "none" or bool(asked.input))

    @property
    def place(self) -> dict[str, Any]:
        """Where the latest item stands."""
        index = len(self.output) - 1
        return {"response_id": self.id, "item_id": self.output[-1].id, "output_index": index}

    def describe(self, status: str, details: Event | None = None) -> Event:
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": details and {"type": status, **details},
            "metadata": self.metadata,
            **self.settings.describe_output(),
            "output": [item.describe() for item in self.output],
            "usage": self.usage,
        }


class ReadingSession(Session):
    """Clients open a response for each sentence and play them in order. So they are made in order,
    and on one lease, which is kept until all are done: a reply is never refused halfway."""

    max_contexts = 128
    subprotocol = "realtime"
    id_field = "event_id"

    def __init__(
        self, socket: WebSocket, service: Service, model: str | None, settings: SessionSettings
    ) -> None:
        super().__init__(socket, service)
        self.settings, self.responses = settings, dict[str, Response]()
        self.lease, self.admitting = service.lease(), asyncio.Lock()
        self._id, self._model, self._turn = new_id("sess"), model, asyncio.Lock()
        self._unspoken = ""  # what conversation items have added since the last response

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            self.lease.release()

    def greeting(self) -> Event:
        return self._session("session.created")

    def describe(self) -> Event:
        catalog = self.service.catalog
        described = replace(self.settings, speaks=True).describe_output()
        return {"model": (catalog.model(self._model) or catalog.default).name, **described}

    async def handle(self, message: dict[str, Any]) -> None:
        usable = {key: _for_reading(message.get(key)) for key in ("session", "response")}
        await self.handle_event(ClientEvent.read(message | usable))

    async def handle_event(self, asked: ClientEvent) -> None:
        if asked.type == "session.update":
            await self.configure(asked.session or Configuration())
            await self.send(self._session("session.updated"))
        elif asked.type == "response.create":
            await self.create(asked.response or Configuration())
        elif asked.type == "response.cancel":
            if not (
                named := [r for r in self.responses.values() if asked.response_id in (None, r.id)]
            ):
                cause = "Cancellation failed: no such response is under way"  # LiveKit matches it.
                raise HTTPError(400, "response_cancel_not_active", cause)
            await self.send_all(await self.stop(named, "client_cancelled"))
        elif asked.type == "conversation.item.create" and asked.item:
            await self._add_text(asked.item)
        else:
            raise HTTPError(400, "unsupported_event", self.why_unsupported(asked.type), "type")

    def why_unsupported(self, kind: str) -> str:
        return f"this session only reads text aloud, so {kind!r} needs a model that listens"

    def rejection(self, error: HTTPError, id: str | None) -> Event:
        return event("error", error=error.describe() | {"event_id": id})

    async def fail(self, error: HTTPError, context: str) -> None:
        await self.end(self.responses[context], "failed", {"error": error.describe()})

    def forget(self, context: str) -> None:
        super().forget(context)
        del self.responses[context]

    async def configure(self, change: Configuration) -> None:
        self.settings = self.settings.changed(self.usable(change))

    def usable(self, change: Configuration) -> Configuration:
        """The change without any settings that the session's model cannot use."""
        return change

    async def create(self, asked: Configuration) -> None:
        await self.read_aloud(asked, self._unspoken)
        if asked.input is None:  # Only now, so that a refused response loses no text.
            self._unspoken = ""

    def dictated(self, asked: Configuration) -> str | None:
        """The text that a response's own instructions tell it to say, if they do."""
        own, shared = asked.instructions or "", self.settings.instructions
        own = own.removeprefix(f"{shared}\n")  # LiveKit puts the session's first.
        match = _SAY.search(own) if asked.input == [] else _SAY.match(own)
        return own[match.end() :].strip() if match and not asked.input else None

    async def read_aloud(self, asked: Configuration, unspoken: str = "") -> None:
        """Reads its `input`, or without one the `unspoken` items, or else what it dictates."""
        texts = (item.text_to_read for item in asked.input or ())
        given = unspoken if asked.input is None else "\n".join(filter(None, texts))
        text = given or self.dictated(asked) or ""
        text = text[: self.service.settings.max_characters + 1]  # Any more only takes memory.
        settings = replace(self.settings.changed(self.usable(asked)), speaks=True)
        await self.begin(Response.of(settings, asked), partial(self._read, text, not given))

    async def begin(
        self,
        response: Response,
        work: Callable[[Response], Awaitable[None]],
        *,
        at_once: bool = True,
    ) -> None:
        """Queues a response. `response.created` is sent `at_once`, or else when it starts."""
        if len(to_json(response.metadata)) > _MAX_METADATA_BYTES:
            raise too_large("metadata", _MAX_METADATA_BYTES)
        ready = asyncio.Event()

        async def announce() -> None:
            if not response.announced:
                response.announced = True
                await self.emit("response.created", response=response.describe("in_progress"))

        async def in_turn() -> None:
            async with self._turn:
                await ready.wait()
                await announce()
                await work(response)

        self.start(response.id, in_turn)
        self.responses[response.id] = response
        if at_once:
            await announce()
        ready.set()

    async def stop(self, responses: list[Response], reason: str) -> list[Event]:
        """Cancels them, and gives the events that end them."""
        events = []
        for response in reversed(responses):  # Last first, so that none of them gets its turn.
            if await self.cancel(response.id) and response.announced:
                events += self._ending(response, "cancelled", {"reason": reason})
        self.became_idle()
        return events

    async def end(
        self,
        response: Response,
        status: str,
        details: Event | None = None,
        last: Sequence[Event] = (),
    ) -> None:
        """Sends its `last` events and those that end it. It can no longer be cancelled."""
        self.forget(response.id)
        events = [*last, *self._ending(response, status, details)]
        self.became_idle()
        await self.send_all(events)

    def became_idle(self) -> None:
        """Called when some work has ended, which may have been the last."""
        if not self.responses:
            self.lease.release()
            self.lease = self.service.lease()

    async def emit(self, kind: str, **content: object) -> None:
        await self.send(event(kind, **content))

    async def send_all(self, events: list[Event]) -> None:
        for each in events:
            await self.send(each)

    def added(self, response: Response, item: Item) -> list[Event]:
        """The events that open an output item."""
        response.output.append(item)
        place = {"response_id": response.id, "output_index": len(response.output) - 1}
        return [event("response.output_item.added", **place, item=item.describe())]

    def finished(self, response: Response, item: Item) -> list[Event]:
        place = {"response_id": response.id, "output_index": len(response.output) - 1}
        return [event("response.output_item.done", **place, item=item.describe())]

    async def say(self, response: Response, delta: str | bytes, **more: object) -> None:
        """Sends text or audio, after opening the message if this is its first."""
        speaks, events = response.settings.speaks, list[Event]()
        if response.message is None:
            response.message = item = Item.of_message("assistant", [])
            item.status, item.speed = "in_progress", response.settings.speed or 1
            events, part = self.added(response, item), _part("", speaks)
            events += [
                event("response.content_part.added", **response.place, content_index=0, part=part)
            ]
        if isinstance(delta, str):
            kind = "output_audio_transcript" if speaks else "output_text"
            response.text += delta
        else:
            coding = CODINGS[response.settings.format]
            response.message.audio_s += (
                len(delta) / coding.rate / (2 if coding.format == "pcm" else 1)
            )
            kind, delta = "output_audio", as_base64(delta)
        if delta:
            events += [
                event(
                    f"response.{kind}.delta", **response.place, content_index=0, delta=delta, **more
                )
            ]
        await self.send_all(events)

    def close_message(self, response: Response, status: str) -> list[Event]:
        item, response.message, text = response.message, None, response.text
        if item is None:
            return []
        speaks, place = response.settings.speaks, response.place | {"content_index": 0}
        part = _part(text, speaks)
        item.status, item.fields["content"] = status, [part | {"type": f"output_{part['type']}"}]
        events = [event("response.output_text.done", **place, text=text)]
        if speaks:
            transcript = event("response.output_audio_transcript.done", **place, transcript=text)
            events = [event("response.output_audio.done", **place), transcript]
        events += [event("response.content_part.done", **place, part=part)]
        return events + self.finished(response, item)

    async def _add_text(self, item: ItemFields) -> None:
        text = f"{self._unspoken}\n{item.text_to_read}".strip()
        check_length(len(text), self.service.settings.max_characters)
        self._unspoken = text
        kind = "output_text" if item.role == "assistant" else "input_text"
        added = Item.of_message(item.role or "user", [{"type": kind, "text": item.text_to_read}])
        added.id = item.id or added.id
        await self.emit("conversation.item.added", item=added.describe())

    async def _read(self, text: str, dictated: bool, response: Response) -> None:
        if not text.strip():
            ways = 'in `input`, or in instructions as "Say exactly the following: ..."'
            raise invalid(f"there is nothing to read aloud; put the text {ways}", "input")
        settings = response.settings
        options = Options(
            speed=settings.speed, instruction=settings.style, word_timings=settings.timed
        )
        speech = self.service.speak(
            PROTOCOL, text, settings.voice, options, self.lease, model=self._model
        )
        async with AsyncExitStack() as stack:
            async with self.admitting:
                speaking = await stack.enter_async_context(speech)
            # A client that sent its text as items may take every `delta` for audio, so it gets no
            # transcript deltas unless it asks for word times.
            await self.say(response, text if dictated and not settings.timed else "")
            async for data, words in speaking.timed(CODINGS[settings.format]):
                await self.say(response, data)
                for word in words:
                    times = {"start_time": round(word.start_s, 3), "end_time": round(word.end_s, 3)}
                    await self.say(response, text[len(response.text) : word.end], **times)
        response.text = text
        await self.end(response, "completed")

    def _ending(self, response: Response, status: str, details: Event | None) -> list[Event]:
        events = self.close_message(
            response, "completed" if status == "completed" else "incomplete"
        )
        return [*events, event("response.done", response=response.describe(status, details))]

    def _session(self, kind: str) -> Event:
        identity = {"id": self._id, "object": "realtime.session", "type": "realtime"}
        return event(kind, session={**identity, **self.describe()})


def _for_reading(settings: object) -> object:
    """Drops the settings that only a conversation has, so that a bad one is no error."""
    if not isinstance(settings, dict):
        return settings
    kept = {key: settings[key] for key in _READING_KEYS if key in settings}
    if isinstance(audio := kept.get("audio"), dict):
        kept["audio"] = {"output": audio.get("output")}
    return kept


def _part(text: str, speaks: bool) -> dict[str, str]:
    return {"type": "audio", "transcript": text} if speaks else {"type": "text", "text": text}
