"""OpenAI's chat completions, with audio in and out. The server keeps nothing between requests."""

import asyncio
import base64
import time
import zlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import AliasChoices, BeforeValidator, Field
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from sonant.audio.encoding import encode
from sonant.engine.dialogue.reply import BAD_TOOL_CALL, Reply
from sonant.engine.results import ModelInfo
from sonant.models.messages import Message
from sonant.server import conversing
from sonant.server.errors import HTTPError, as_http_error, invalid, new_id
from sonant.server.fields import JSON, Fields, Name, Served, documented
from sonant.server.replies import EVENT_STREAM, as_base64, sse_event, until_disconnected
from sonant.server.service import Service
from sonant.server.speaking import Coding, check_length

router = APIRouter()

_PROTOCOL = "chat"
_MAX_MESSAGES = 1024
# Decoded recordings take far more memory than their files, and no context holds this much.
_MAX_AUDIO_S = 600
_AUDIO_ID = "audio_"
_YEAR_S = 365 * 24 * 3600


class _Recording(Fields):
    data: str


class _Part(Fields):
    type: Literal["text", "input_audio"]
    text: str = ""
    input_audio: _Recording | None = None


class _Function(Fields):
    name: Name
    arguments: str = "{}"


class _Call(Fields):
    id: Name = ""
    function: _Function


class _EarlierAudio(Fields):
    id: str


def _as_parts(content: object) -> object:
    """A union of the two forms would report a bad part as "should be a valid string"."""
    if content is None or isinstance(content, str):
        return [{"type": "text", "text": content or ""}]
    return content


class _Message(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[_Part], BeforeValidator(_as_parts)] = Field(default_factory=list)
    audio: _EarlierAudio | None = None
    tool_calls: list[_Call] | None = None


class _AudioOptions(Fields):
    format: Literal["wav", "mp3", "flac", "opus", "aac", "pcm16"] = "wav"


class _StreamOptions(Fields):
    include_usage: bool | None = None


class ChatRequest(Fields):
    model: Name | None = None
    messages: list[_Message] = Field(min_length=1, max_length=_MAX_MESSAGES)
    modalities: list[Literal["text", "audio"]] | None = None
    audio: _AudioOptions | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: Name | dict[str, Any] | None = None
    max_completion_tokens: int | None = Field(
        None, ge=1, le=2**24, validation_alias=AliasChoices("max_completion_tokens", "max_tokens")
    )
    temperature: float | None = Field(None, ge=0, le=2, description="Of the text")
    top_p: float | None = Field(None, ge=1e-6, le=1, description="Of the text")
    seed: int | None = Field(None, ge=0, lt=2**64)
    n: Literal[1] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None

    @property
    def speaks(self) -> bool:
        return "audio" in (self.modalities or ())

    @property
    def format(self) -> str:
        return (self.audio or _AudioOptions()).format.removesuffix("16")


@router.post("/v1/chat/completions", openapi_extra=documented({JSON: ChatRequest}))
async def complete(request: Request, service: Served) -> Response:
    service.catalog.listener(None, None)  # If there is none, the upload need not be read.
    size = request.headers.get("content-length", "")
    small = size.isdecimal() and int(size[:20]) <= service.settings.max_message_bytes
    with nullcontext() if small else service.upload():
        asked = await ChatRequest.from_body(request)
        model = service.catalog.listener(asked.model, None)
        history = await asyncio.to_thread(_history, asked, service.settings.max_characters)
    identity = {"id": new_id("chatcmpl"), "created": int(time.time()), "model": model.name}
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    if asked.tools and not model.calls_tools:
        headers["X-Sonant-Notice"] = "tools_ignored"
    replying = _replying(service, model, asked, history)
    if not asked.stream:
        content = await until_disconnected(request.receive, _whole(service, asked, replying))
        return JSONResponse(identity | content, headers=headers)
    chunks = _chunks(service, asked, replying, identity | {"object": "chat.completion.chunk"})
    return _EventStream(chunks, headers)


def _history(asked: ChatRequest, max_characters: int) -> list[Message]:
    messages, seconds = list[Message](), 0.0
    for given in asked.messages:
        parts = given.content
        if any(part.type == "input_audio" and not part.input_audio for part in parts):
            raise invalid("a part of the type input_audio needs input_audio.data", "messages")
        text = "\n".join(part.text for part in parts if part.text)
        text = text or (_transcript_in(given.audio.id, max_characters) if given.audio else "")
        check_length(len(text), max_characters)
        calls = [
            conversing.read_call(c.function.name, c.function.arguments, c.id)
            for c in given.tool_calls or ()
        ]
        role = "system" if given.role == "developer" else given.role
        # A message has one recording, so any others come before it as messages of their own.
        files = [
            conversing.from_base64(p.input_audio.data, "input_audio.data")
            for p in parts
            if p.input_audio
        ]
        for index, file in enumerate(files or [None], 1):
            last = index >= len(files)
            messages.append(Message(role, text * last, file, calls))
            if (seconds := seconds + messages[-1].audio_s) > _MAX_AUDIO_S:
                raise invalid(f"a request holds up to {_MAX_AUDIO_S} s of audio", "messages")
    return messages


@asynccontextmanager
async def _replying(
    service: Service, model: ModelInfo, asked: ChatRequest, history: list[Message]
) -> AsyncIterator[Reply]:
    tools = conversing.read_tools(asked.tools or []) if model.calls_tools else ()
    choice = conversing.read_tool_choice(asked.tool_choice or "auto", tools)
    first = next((i for i, message in enumerate(history) if message.role != "system"), len(history))
    sampling = {"text_temperature": asked.temperature, "text_top_p": asked.top_p}
    with service.lease("whole") as lease:
        chat = (await lease.admit(conversing.demand(model))).conversation(
            instructions="\n".join(message.text for message in history[:first]),
            tools=tools,
            history=history[first:],
            mode="interleaved" if asked.speaks else "text",
            max_steps=asked.max_completion_tokens,
            seed=service.catalog.defaults(model).get("seed") if asked.seed is None else asked.seed,
            options={name: value for name, value in sampling.items() if value is not None},
        )
        chat.configure(tool_choice=choice)
        async with await chat.arespond() as reply:
            yield reply


async def _whole(
    service: Service, asked: ChatRequest, replying: AbstractAsyncContextManager[Reply]
) -> dict[str, Any]:
    async with replying as reply:
        async for _ in conversing.encoded_events(
            service, _PROTOCOL, reply, Coding("pcm", reply.sample_rate)
        ):
            pass
    message: dict[str, Any] = {"role": "assistant", "content": reply.text or None, "refusal": None}
    if len(audio := reply.audio):
        data = await asyncio.to_thread(encode, audio, reply.sample_rate, asked.format)
        spoken = {**_audio_identity(reply), "data": as_base64(data), "transcript": reply.text}
        message |= {"content": None, "audio": spoken}
    if reply.tool_calls:
        message["tool_calls"] = _calls(reply)
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
    return {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)}


async def _chunks(
    service: Service,
    asked: ChatRequest,
    replying: AbstractAsyncContextManager[Reply],
    identity: dict[str, Any],
) -> AsyncGenerator[bytes, None]:
    def chunk(finish_reason: str | None = None, **delta: object) -> bytes:
        return sse_event(
            **identity, choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        )

    async with replying as reply:
        yield chunk(role="assistant")
        coding = Coding(asked.format, reply.sample_rate)
        async with aclosing(conversing.encoded_events(service, _PROTOCOL, reply, coding)) as parts:
            async for part in parts:
                if isinstance(part, bytes):
                    yield chunk(audio={"data": as_base64(part)})
                else:
                    yield chunk(audio={"transcript": part}) if asked.speaks else chunk(content=part)
    if asked.speaks and (reply.text or reply.stats.audio_s):
        yield chunk(audio=_audio_identity(reply))
    if reply.tool_calls:
        yield chunk(
            tool_calls=[{"index": index, **call} for index, call in enumerate(_calls(reply))]
        )
    yield chunk(_finish_reason(reply))
    if asked.stream_options and asked.stream_options.include_usage:
        yield sse_event(**identity, choices=[], usage=_usage(reply))
    yield b"data: [DONE]\n\n"


class _EventStream(Response):
    """Nothing is sent before the first event, so an error up to then has its status."""

    def __init__(self, events: AsyncGenerator[bytes, None], headers: dict[str, str]) -> None:
        self._events, self.status_code, self.background = events, 200, None
        self.init_headers(headers | {"Content-Type": EVENT_STREAM})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await until_disconnected(receive, self._relay(send))
        await send({"type": "http.response.body", "body": b""})

    async def _relay(self, send: Send) -> None:
        more = {"type": "http.response.body", "more_body": True}
        async with aclosing(self._events) as events:
            first = await anext(events)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send(more | {"body": first})
            try:
                async for data in events:
                    await send(more | {"body": data})
            except Exception as error:
                await send(more | {"body": sse_event(error=as_http_error(error).describe())})


def _audio_identity(reply: Reply) -> dict[str, object]:
    """A later request names this turn only by its id, so the id holds its transcript."""
    packed = base64.urlsafe_b64encode(zlib.compress(reply.text.encode())).decode()
    return {"id": _AUDIO_ID + packed, "expires_at": int(time.time()) + _YEAR_S}


def _transcript_in(id: str, max_characters: int) -> str:
    try:
        packed = base64.urlsafe_b64decode(id.removeprefix(_AUDIO_ID))
        return zlib.decompressobj().decompress(packed, 4 * max_characters + 4).decode()
    except (ValueError, zlib.error):
        cause = "that audio id is not one of this server's; send its transcript as `content`"
        raise invalid(cause, "messages.audio.id") from None


def _calls(reply: Reply) -> list[dict[str, object]]:
    functions = (
        (c.id, {"name": c.name, "arguments": to_json(c.arguments).decode()})
        for c in reply.tool_calls
    )
    return [{"id": id, "type": "function", "function": function} for id, function in functions]


def _finish_reason(reply: Reply) -> str:
    if reply.stats.reason == BAD_TOOL_CALL:
        raise HTTPError(500, BAD_TOOL_CALL, "the model wrote a tool call that cannot be read")
    return "tool_calls" if reply.tool_calls else "length" if reply.stats.reason == "cap" else "stop"


def _usage(reply: Reply) -> dict[str, object]:
    stats, prompt = reply.stats, reply.prompt_tokens
    return {
        "prompt_tokens": prompt,
        "completion_tokens": stats.tokens + stats.frames,
        "total_tokens": prompt + stats.tokens + stats.frames,
        "completion_tokens_details": {"audio_tokens": stats.frames},
    }
