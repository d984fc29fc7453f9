"""A Realtime socket on a model that listens."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.websockets import WebSocket

from sonant.engine.api import Engine
from sonant.engine.dialogue.conversation import DEFAULT_STEPS, Conversation
from sonant.engine.dialogue.reply import BAD_TOOL_CALL, Reply
from sonant.engine.results import ModelInfo
from sonant.errors import SonantError
from sonant.models.messages import Message
from sonant.server import conversing
from sonant.server.errors import HTTPError, as_http_error, invalid, log, new_id, request_id
from sonant.server.protocols.realtime.input_audio import InputBuffer
from sonant.server.protocols.realtime.items import MAX_ITEMS, Item, Items, messages_of
from sonant.server.protocols.realtime.messages import (
    CODINGS,
    PROTOCOL,
    ClientEvent,
    Configuration,
    ItemFields,
    SessionSettings,
    TurnDetection,
    event,
)
from sonant.server.protocols.realtime.session import ReadingSession, Response
from sonant.server.service import Service
from sonant.server.settings import MAX_AUDIO_MESSAGE_BYTES
from sonant.server.sockets import Event

# A response is usually asked for within this time of a commit or of a tool's call.
_GRACE_S = 0.1
# A player's clock may run a little past the end of the audio.
_TRUNCATION_SLACK_S = 1
_MOST_WAITING = 8  # replies, or transcriptions, on one socket
_INCOMPLETE = {"cap": "max_output_tokens", BAD_TOOL_CALL: BAD_TOOL_CALL}


class ConversationSession(ReadingSession):
    """It has a share of the device from the user's first word to the end of the reply.

    The items are the record. The engine's `Conversation` is set from them whenever it is needed.
    Clients that only read aloud send text items too, so those are read until something shows that
    this client `converses`.
    """

    extra_message_bytes = MAX_AUDIO_MESSAGE_BYTES

    def __init__(
        self,
        socket: WebSocket,
        service: Service,
        name: str | None,
        settings: SessionSettings,
        model: ModelInfo,
        converses: bool,
    ) -> None:
        settings = settings if model.calls_tools else replace(settings, tools=())
        super().__init__(socket, service, name, settings)
        self._listener, self._items, self._buffer = model, Items(), InputBuffer(settings)
        self._chat: tuple[Engine, Conversation] | None = None
        self._background = set[asyncio.Task[None]]()
        self._listening: tuple[object, asyncio.Task[None]] | None = None
        self._turn_id = new_id("item")  # of the user's item that the buffer will become
        self._answered: Item | None = None  # the item that the latest response's output follows
        self._reply_is_heard, self._transcribing = asyncio.Event(), asyncio.Lock()
        self._reply_is_heard.set()
        self._parking: asyncio.TimerHandle | None = None
        self._converses, self._unread = converses, list[Item]()
        self._replying = self._told_of_tools = self._was_admitted = False

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            self._buffer.clear()
            for task in self._background:
                task.cancel()
            await asyncio.gather(*self._background, return_exceptions=True)
            self.lease.release()

    def describe(self) -> Event:
        return {"model": self._listener.name, **self.settings.describe()}

    def why_unsupported(self, kind: str) -> str:
        return f"{kind!r} is not an event that this server knows, or it lacks a field"

    def usable(self, change: Configuration) -> Configuration:
        return change if self._listener.calls_tools else change.model_copy(update={"tools": None})

    async def handle(self, message: dict[str, Any]) -> None:
        await self.handle_event(ClientEvent.read(message))

    async def handle_event(self, asked: ClientEvent) -> None:
        if asked.type == "input_audio_buffer.append" and asked.audio is not None:
            self._converses = True
            await self._append(conversing.from_base64(asked.audio, "audio"))
        elif asked.type == "input_audio_buffer.commit":
            await self._commit(self._buffer.commit())
        elif asked.type == "input_audio_buffer.clear":
            self._buffer.clear()
            self._follow_buffer()
            await self.emit("input_audio_buffer.cleared")
        elif asked.type == "conversation.item.create" and asked.item:
            await self._add_item(asked.item, asked.previous_item_id)
        elif asked.type == "conversation.item.retrieve":
            item = self._items.find(asked.item_id, "item_retrieve_invalid_item_id")
            await self.emit("conversation.item.retrieved", item=item.describe())
        elif asked.type == "conversation.item.delete":
            await self._stop_saying(item := self._items.find(asked.item_id))
            self._items.all.remove(item)
            self._update_chat()
            await self.emit("conversation.item.deleted", item_id=item.id)
        elif asked.type == "conversation.item.truncate" and asked.audio_end_ms is not None:
            await self._truncate(self._items.find(asked.item_id), asked.audio_end_ms)
        else:
            await super().handle_event(asked)

    async def configure(self, change: Configuration) -> None:
        await super().configure(change)
        self._converses |= change.is_for_conversation
        self._buffer.configure(self.settings)
        self._follow_buffer()
        await self._notice_tools(change)

    async def create(self, asked: Configuration) -> None:
        """A response with an input of its own that is all text is read aloud, as on any model."""
        settings, given = self.settings.changed(self.usable(asked)), asked.input or []
        unread = messages_of(item for item in self._unread if item in self._items.all)
        if unread and asked.input is None and not (self._converses or asked.is_for_conversation):
            await self.read_aloud(asked, "\n".join(each.text for each in unread if each.text))
            self._unread = []
            return
        is_text = given and all(map(_is_text, given))
        if self.dictated(asked) is not None or (is_text and settings.speaks):
            await self.read_aloud(asked)
            return
        self._converses = True
        busy = any(not response.out_of_band for response in self.responses.values())
        if (busy and asked.conversation != "none") or len(self.responses) >= _MOST_WAITING:
            cause = "a response is under way; cancel it, or wait for response.done"
            raise HTTPError(400, "conversation_already_has_active_response", cause)
        longest = self.service.settings.max_characters
        items = [
            self._items.find(item.id, param="input")
            if item.type == "item_reference"
            else Item.read(item, settings.input_format, longest)
            for item in given
        ]
        await self._notice_tools(asked)
        work = partial(self._reply, None if asked.input is None else items)
        await self.begin(Response.of(settings, asked), work)

    def became_idle(self) -> None:
        if not self._was_admitted:
            super().became_idle()
            return
        if self._parking:
            self._parking.cancel()
        self._parking = asyncio.get_running_loop().call_later(_GRACE_S, self._park)

    def added(self, response: Response, item: Item) -> list[Event]:
        events, items = super().added(response, item), self._items.all
        if response.out_of_band:
            return events
        before = response.output[-2] if len(response.output) > 1 else self._answered
        self._answered = None
        index = items.index(before) + 1 if before in items else len(items)
        return events + self._insert(index, item)

    def finished(self, response: Response, item: Item) -> list[Event]:
        if item.role and not item.message:  # It was read aloud.
            item.message = Message("assistant", response.text)
        self._update_chat()
        done = [] if response.out_of_band else [self._item_event("done", item)]
        return super().finished(response, item) + done

    async def _add_item(self, asked: ItemFields, previous_id: str | None) -> None:
        item = Item.read(asked, self.settings.input_format, self.service.settings.max_characters)
        converses = self._converses or not _is_text(asked)
        if converses:  # A client that only reads aloud never deletes items, and may reuse ids.
            self._items.check_room_for(item)
        events = self._insert(self._items.index_after(previous_id), item)
        self._converses = converses
        if not converses and item.role != "system":
            self._unread = [*self._unread[1 - MAX_ITEMS :], item]
        await self.send_all([*events, self._item_event("done", item)])

    async def _append(self, data: bytes) -> None:
        async for kind, at_s in self._buffer.append(data):
            assert self.settings.detection
            turn_changed = self._speech_started if kind == "start" else self._speech_stopped
            await turn_changed(round(1000 * at_s), self.settings.detection)
        self._follow_buffer()

    async def _speech_started(self, at_ms: int, detection: TurnDetection) -> None:
        # Replies stop first, since audio sent after `speech_started` would restart a player.
        stopping = [each for each in self.responses.values() if not each.out_of_band]
        events = await self.stop(stopping if detection.interrupt_response else [], "turn_detected")
        start_ms = max(at_ms - detection.prefix_padding_ms, 0)
        await self.emit(
            "input_audio_buffer.speech_started", item_id=self._turn_id, audio_start_ms=start_ms
        )
        await self.send_all(events)
        self._follow_buffer()

    async def _speech_stopped(self, at_ms: int, detection: TurnDetection) -> None:
        message, end_ms = self._buffer.commit(flush=False), at_ms + detection.silence_duration_ms
        await self.emit(
            "input_audio_buffer.speech_stopped", item_id=self._turn_id, audio_end_ms=end_ms
        )
        await self._commit(message)
        # Clients follow one response at a time. If one is queued, it will answer this turn too.
        if detection.create_response and all(each.announced for each in self.responses.values()):
            await self.begin(Response(self.settings), partial(self._reply, None), at_once=False)

    async def _commit(self, message: Message) -> None:
        item = Item.of_message("user", [{"type": "input_audio", "transcript": None}], message)
        item.id, self._turn_id = self._turn_id, new_id("item")
        events = self._insert(len(self._items.all), item)
        place = {"item_id": item.id, "previous_item_id": self._items.previous_id(item)}
        self._follow_buffer()
        committed = event("input_audio_buffer.committed", **place)
        await self.send_all([committed, *events, self._item_event("done", item)])
        if self.settings.transcribes:
            self._start_task(self._transcribe(item, message))

    async def _truncate(self, item: Item, ms: int) -> None:
        kinds = [part["type"] for part in item.fields.get("content", ())]
        if not (item.audio_s or "output_audio" in kinds):
            raise invalid("only an assistant's audio can be truncated", "item_id")
        if ms / 1000 > item.audio_s + _TRUNCATION_SLACK_S:
            raise invalid(f"that audio lasts only {1000 * item.audio_s:.0f} ms", "audio_end_ms")
        await self._stop_saying(item)
        item.truncate(ms / 1000)
        self._update_chat()
        await self.emit(
            "conversation.item.truncated", item_id=item.id, content_index=0, audio_end_ms=ms
        )

    async def _stop_saying(self, item: Item) -> None:
        saying = [response for response in self.responses.values() if response.message is item]
        await self.send_all(await self.stop(saying, "client_cancelled"))

    async def _reply(self, own_input: list[Item] | None, response: Response) -> None:
        settings = response.settings
        with self._in_reply():
            chat = await self._admitted_chat()
            history = messages_of(self._items.all if own_input is None else own_input)
            if not (history or settings.instructions):
                raise invalid("there is nothing to answer; add an item, audio or instructions")
            self._answered = self._items.all[-1] if self._items.all else None
            _set(chat, settings, history)
            reply = await chat.arespond()
            if own_input is None:
                self._items.forget_before(chat.history)
            await self._relay(reply, response)
        reason = _INCOMPLETE.get(reply.stats.reason)
        events = self.close_message(response, "incomplete" if reason else "completed")
        for call in reply.tool_calls:
            events += self.added(response, item := Item.of_call(call))
            place, arguments = response.place | {"call_id": call.id}, item.fields["arguments"]
            events += [
                event("response.function_call_arguments.delta", **place, delta=arguments),
                event(
                    "response.function_call_arguments.done",
                    **place,
                    name=call.name,
                    arguments=arguments,
                ),
                *self.finished(response, item),
            ]
        status, details = ("incomplete", {"reason": reason}) if reason else ("completed", None)
        await self.end(response, status, details, events)

    async def _relay(self, reply: Reply, response: Response) -> None:
        settings = response.settings
        coding, speed = CODINGS[settings.format], settings.speed or 1
        parts = conversing.encoded_events(self.service, PROTOCOL, reply, coding, speed)
        try:
            async with aclosing(parts):
                async for part in parts:
                    await self.say(response, part)
                    if isinstance(part, bytes):
                        self._reply_is_heard.set()
        finally:
            stats, prompt = reply.stats, reply.prompt_tokens
            response.usage = {
                "total_tokens": prompt + stats.tokens + stats.frames,
                "input_tokens": prompt,
                "output_tokens": stats.tokens + stats.frames,
                "output_token_details": {"text_tokens": stats.tokens, "audio_tokens": stats.frames},
            }
            if response.message:
                response.message.message = replace(reply.message, tool_calls=())

    @contextmanager
    def _in_reply(self) -> Iterator[None]:
        self._replying = True
        self._reply_is_heard.clear()
        try:
            yield
        finally:
            self._replying = False
            self._reply_is_heard.set()

    async def _transcribe(self, item: Item, message: Message) -> None:
        """A second pass, which waits until it cannot delay the reply's first audio."""
        kind = "conversation.item.input_audio_transcription"
        place = {"item_id": item.id, "content_index": 0}
        try:
            if len(self._background) > _MOST_WAITING:
                raise HTTPError(429, "overloaded", "turns arrive faster than they are transcribed")
            await asyncio.sleep(_GRACE_S)
            async with self._transcribing:
                await self._reply_is_heard.wait()
                assert message.audio
                engine = await self._admitted()
                heard = await engine.atranscribe(message.audio, language=self.settings.language)
        except Exception as error:
            await self.emit(f"{kind}.failed", **place, error=as_http_error(error).describe())
            return
        if item in self._items.all:
            item.fields["content"][0]["transcript"] = heard.text
            usage = {"type": "duration", "seconds": message.audio_s}
            await self.emit(f"{kind}.completed", **place, transcript=heard.text, usage=usage)

    async def _listen_ahead(self) -> None:
        """If the server is full, the turn is only buffered, and its response asks again."""
        with suppress(SonantError):
            chat = await self._admitted_chat()
            if not self._replying:
                _set(chat, self.settings, messages_of(self._items.all))
            if self._listening and self._listening[0] is self._buffer.turn:
                self._buffer.attach(chat.listen(self._buffer.rate))
        await asyncio.Future()  # While this task lasts, the session keeps its share of the device.

    def _follow_buffer(self) -> None:
        """The model listens for as long as the buffer is in one turn."""
        if self._listening and self._listening[0] is not self._buffer.turn:
            self._listening[1].cancel()
            self._listening = None
        if self._buffer.turn and not self._listening:
            self._listening = self._buffer.turn, self._start_task(self._listen_ahead())

    def _start_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)
        task.add_done_callback(lambda _: self.became_idle())
        return task

    def _park(self) -> None:
        if not (self.responses or self._background):
            self.lease.park()

    async def _admitted(self) -> Engine:
        self._was_admitted = True
        async with self.admitting:
            return await self.lease.admit(conversing.demand(self._listener))

    async def _admitted_chat(self) -> Conversation:
        engine = await self._admitted()
        if not self._chat or self._chat[0] is not engine:
            self._chat = engine, conversing.new_conversation(self.service, self._listener, engine)
        return self._chat[1]

    def _update_chat(self) -> None:
        """Keeps the engine's history current, since it prefills that while the user speaks."""
        if self._chat and not self._replying:
            self._chat[1].history = messages_of(self._items.all)

    def _insert(self, index: int, item: Item) -> list[Event]:
        """A full conversation loses its oldest item, since a long call must not end in an error."""
        self._items.insert(index, item)
        self._update_chat()
        events = [self._item_event("added", item)]
        if len(self._items.all) > MAX_ITEMS:
            events += [event("conversation.item.deleted", item_id=self._items.all.pop(0).id)]
        return events

    def _item_event(self, kind: str, item: Item) -> Event:
        previous = self._items.previous_id(item)
        return event(f"conversation.item.{kind}", previous_item_id=previous, item=item.describe())

    async def _notice_tools(self, change: Configuration) -> None:
        """An `error` event would stop Pipecat, which skips events that it does not know."""
        if change.tools and not (self._listener.calls_tools or self._told_of_tools):
            self._told_of_tools = True
            log.warning("%s the model cannot call tools, so it ignores them", request_id.get())
            message = f"{self._listener.name} cannot call tools, so it ignores them"
            await self.emit("sonant.notice", code="tools_ignored", message=message)


def _is_text(item: ItemFields) -> bool:
    return item.type == "message" and not any(part.audio for part in item.content)


def _set(chat: Conversation, settings: SessionSettings, history: list[Message]) -> None:
    most = settings.max_output_tokens
    chat.configure(
        instructions=settings.instructions,
        tools=settings.tools,
        tool_choice=settings.tool_choice,
        mode="interleaved" if settings.speaks else "text",
        max_steps=DEFAULT_STEPS if isinstance(most, str) else min(most, 1 << 20),
    )
    chat.history = history
