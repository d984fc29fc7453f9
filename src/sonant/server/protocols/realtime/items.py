"""A conversation's items, as the client sees them and as the model's messages."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic_core import to_json

from sonant.arrays import Array
from sonant.audio.samples import expand
from sonant.models.messages import Message, Role, ToolCall
from sonant.server.conversing import from_base64, read_call
from sonant.server.errors import HTTPError, invalid, new_id
from sonant.server.protocols.realtime.messages import CODINGS, ItemFields
from sonant.server.sockets import Event
from sonant.server.speaking import check_length

MAX_ITEMS = 1024
MAX_TURN_S = 120
# No context holds this much, so the recordings before it are let go.
_MOST_AUDIO_S = 360
_ROLES: dict[str | None, Role] = {
    "user": "user",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
    None: "user",
}


@dataclass(eq=False)
class Item:
    """`message` is None while a reply is under way, and once the model has forgotten it."""

    fields: dict[str, Any]
    message: Message | None = None
    id: str = field(default_factory=lambda: new_id("item"))
    status: str = "completed"
    # Of a spoken reply: how long it lasts for the client, and the speed that it was sent at.
    audio_s: float = 0.0
    speed: float = 1.0

    @classmethod
    def of_message(
        cls, role: str, content: list[dict[str, Any]], message: Message | None = None
    ) -> "Item":
        return cls({"type": "message", "role": role, "content": content}, message)

    @classmethod
    def of_call(cls, call: ToolCall) -> "Item":
        named = {
            "call_id": call.id,
            "name": call.name,
            "arguments": to_json(call.arguments).decode(),
        }
        return cls({"type": "function_call", **named}, Message("assistant", tool_calls=[call]))

    @classmethod
    def read(cls, asked: ItemFields, format: str, max_characters: int) -> "Item":
        texts = [
            asked.arguments,
            asked.output,
            *(t for p in asked.content for t in (p.text, p.transcript)),
        ]
        check_length(sum(map(len, filter(None, texts))), max_characters)
        if asked.type == "message":
            item = _read_message(asked, format)
        elif asked.type == "function_call":
            item = cls.of_call(
                read_call(asked.name, asked.arguments, asked.call_id or new_id("call"))
            )
        elif asked.type == "function_call_output" and asked.call_id and asked.output is not None:
            fields = {"type": asked.type, "call_id": asked.call_id, "output": asked.output}
            item = cls(fields, Message("tool", asked.output))
        else:
            kinds = "a message, a function_call, or a function_call_output with call_id and output"
            raise invalid(f"an item is {kinds}", "item.type")
        item.id = asked.id or item.id
        return item

    @property
    def role(self) -> str | None:
        return self.fields.get("role")

    def describe(self) -> Event:
        return {"id": self.id, "object": "realtime.item", "status": self.status, **self.fields}

    def truncate(self, seconds: float) -> None:
        [part] = self.fields["content"]
        text = part["transcript"]
        if self.message and self.message.audio_s:
            self.message = self.message.truncated(seconds * self.speed)
            text = self.message.text
        elif seconds < self.audio_s:  # It was read aloud, so its words are spread evenly.
            text = text[: round(len(text) * seconds / self.audio_s)].rpartition(" ")[0]
            self.message = self.message and Message("assistant", text)
        part["transcript"], self.audio_s = text, min(seconds, self.audio_s)


class Items:
    def __init__(self) -> None:
        self.all: list[Item] = []

    def find(self, id: str | None, code: str = "invalid_request", param: str = "item_id") -> Item:
        if found := next((item for item in self.all if item.id == id), None):
            return found
        raise HTTPError(400, code, f"there is no item {id!r}", param)

    def check_room_for(self, item: Item) -> None:
        if any(other.id == item.id for other in self.all):
            cause = f"there is already an item {item.id!r}"
            raise HTTPError(400, "item_create_duplicate_item_id", cause, "item.id")
        if len(self.all) >= MAX_ITEMS:
            raise invalid(f"a conversation holds {MAX_ITEMS:,} items; delete some", "item")

    def index_after(self, previous_id: str | None) -> int:
        if previous_id in (None, "root"):
            return 0 if previous_id else len(self.all)
        return self.all.index(self.find(previous_id, param="previous_item_id")) + 1

    def insert(self, index: int, item: Item) -> None:
        self.all.insert(index, item)
        seconds = 0.0
        for each in reversed(self.all):
            if each.role == "user" and each.message:
                seconds += each.message.audio_s
            if seconds > _MOST_AUDIO_S and each.role != "system":
                each.message = None

    def previous_id(self, item: Item) -> str | None:
        index = self.all.index(item) if item in self.all else 0
        return self.all[index - 1].id if index else None

    def forget_before(self, history: Iterable[Message]) -> None:
        """The model forgets whole turns from the start, and keeps system messages."""
        first = next((message for message in history if message.role == "user"), None)
        index = next((i for i, item in enumerate(self.all) if first and item.message is first), 0)
        if any(item.role == "user" and item.message for item in self.all[:index]):
            for item in self.all[:index]:
                item.message = item.message if item.role == "system" else None


def messages_of(items: Iterable[Item]) -> list[Message]:
    """A call is an item of its own, but for the model it ends the assistant's turn before it."""
    messages: list[Message] = []
    for message in filter(None, (item.message for item in items)):
        if message.tool_calls and messages and (last := messages[-1]).role == "assistant":
            messages[-1] = replace(last, tool_calls=(*last.tool_calls, *message.tool_calls))
        else:
            messages.append(message)
    return messages


def decode(data: bytes, format: str) -> Array:
    """The 16-bit samples in `data`, which for PCM must have an even length."""
    if format == "audio/pcm":
        return np.frombuffer(data, "<i2")
    return expand(np.frombuffer(data, np.uint8), "mulaw" if format == "audio/pcmu" else "alaw")


def _read_message(asked: ItemFields, format: str) -> Item:
    if (role := _ROLES.get(asked.role)) is None:
        raise invalid("a message's role is user, assistant or system", "item.role")
    texts, data, content = [], b"", list[dict[str, Any]]()
    for part in asked.content:
        if part.audio and role == "user":
            data += from_base64(part.audio, "item.content.audio")
            content.append({"type": "input_audio", "transcript": part.transcript})
        elif (text := part.transcript if part.text is None else part.text) is not None:
            texts.append(text)
            content.append(
                {"type": "output_text" if role == "assistant" else "input_text", "text": text}
            )
        else:
            raise invalid("a message can hold only text, and a user's audio", "item.content")
    if format == "audio/pcm" and len(data) % 2:
        raise invalid("16-bit audio has an even number of bytes", "item.content.audio")
    audio = (decode(data, format), CODINGS[format].rate) if data else None
    if (message := Message(role, "\n".join(texts), audio)).audio_s > MAX_TURN_S:
        raise invalid(f"an item holds up to {MAX_TURN_S} s of audio", "item.content.audio")
    return Item.of_message(role, content, message)
