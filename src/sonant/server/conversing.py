"""What the protocols that converse share: a reply on its way to a client."""

import base64
from collections.abc import AsyncGenerator
from typing import Any

from pydantic_core import to_json

from sonant.audio.stretch import Stretcher
from sonant.engine.api import Engine
from sonant.engine.dialogue.conversation import Conversation
from sonant.engine.dialogue.reply import Reply
from sonant.engine.results import ModelInfo
from sonant.errors import InputError
from sonant.models.messages import Tool, ToolCall, checked_tools
from sonant.server.admission import Demand
from sonant.server.errors import as_http_error, invalid, too_large
from sonant.server.fields import json_object
from sonant.server.service import Service
from sonant.server.speaking import Coding, StreamEncoder

MAX_TOOL_BYTES = 32 << 10
# A reply draws a token for every two frames, so it costs the device more than speech does.
_COST = 1.5
_USUAL_REPLY_S = 8


def demand(model: ModelInfo) -> Demand:
    return Demand(model.name, _USUAL_REPLY_S, _COST)


def new_conversation(service: Service, model: ModelInfo, engine: Engine) -> Conversation:
    """Of the server's defaults it takes the seed, since the rest are for reading aloud."""
    return engine.conversation(seed=service.catalog.defaults(model).get("seed"))


def read_tools(tools: list[dict[str, Any]]) -> tuple[Tool, ...]:
    if len(to_json(tools)) > MAX_TOOL_BYTES:
        raise too_large("tools", MAX_TOOL_BYTES)
    if any(tool.get("type", "function") != "function" for tool in tools):
        raise invalid("only tools of the type `function` can be used", "tools")
    try:
        return checked_tools(tools)
    except InputError as error:
        raise invalid(str(error), "tools") from None


def read_tool_choice(choice: str | dict[str, Any], tools: tuple[Tool, ...]) -> str:
    if isinstance(choice, dict):
        named = choice["function"] if isinstance(choice.get("function"), dict) else choice
        choice = str(named.get("name"))
    if tools and choice not in ("auto", "none", "required", *(tool["name"] for tool in tools)):
        raise invalid("tool_choice is auto, none, required or one of the tools", "tool_choice")
    return choice


def read_call(name: str | None, arguments: str | None, id: str) -> ToolCall:
    return ToolCall(name or "", json_object(arguments or "{}"), id)


def from_base64(data: str, param: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        raise invalid(f"{param} is not valid base64", param) from None


async def encoded_events(
    service: Service, protocol: str, reply: Reply, coding: Coding, speed: float = 1
) -> AsyncGenerator[str | bytes, None]:
    """Text, and encoded audio. Closing it interrupts the reply."""
    metrics, outcome = service.metrics, "cancelled"
    encoder, stretcher = (
        StreamEncoder(coding, reply.sample_rate),
        Stretcher(speed, reply.sample_rate),
    )
    try:
        async for event in reply:
            if (
                part := event
                if isinstance(event, str)
                else await encoder.encode(stretcher.process(event))
            ):
                yield part
        if reply.stats.audio_s and (
            last := await encoder.encode(stretcher.finish()) + encoder.finish()
        ):
            yield last
        outcome = "completed"
    except Exception as error:
        failure = as_http_error(error)
        outcome = failure.code
        raise failure from None
    finally:
        reply.close()
        metrics.speeches.labels(protocol, outcome).inc()
        if reply.stats.audio_s:
            metrics.audio.inc(reply.stats.audio_s)
            metrics.first_audio.observe(reply.stats.first_audio_s)
