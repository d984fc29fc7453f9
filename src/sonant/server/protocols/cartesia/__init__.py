"""Cartesia's protocol: text streamed in over a WebSocket, or posted whole."""

from collections.abc import AsyncGenerator

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response
from starlette.websockets import WebSocket

from sonant.server.errors import HTTPError
from sonant.server.fields import JSON, Served, documented
from sonant.server.protocols.cartesia import voices
from sonant.server.protocols.cartesia.messages import (
    PROTOCOL,
    GenerationRequest,
    Replies,
    TimedRequest,
    error_reply,
    reply,
)
from sonant.server.protocols.cartesia.sockets import CartesiaSession
from sonant.server.protocols.cartesia.tags import TagFilter
from sonant.server.replies import AUDIO_RESPONSES, EVENT_STREAM, Body, SpeechReply, sse_event
from sonant.server.speaking import Speaking, check_length

router = APIRouter(tags=["Cartesia"])
router.include_router(voices.router)


class _Events(Body):
    media_type = EVENT_STREAM

    def __init__(self, asked: TimedRequest) -> None:
        super().__init__(asked.raw_coding)
        self.replies = Replies(asked.context_id)

    async def parts(self, speaking: Speaking) -> AsyncGenerator[bytes, None]:
        async for data, words in speaking.timed(self.coding):
            if data:
                yield b"event: chunk\n" + sse_event(**self.replies.chunk(data))
            if timestamps := self.replies.timestamps(words):
                yield b"event: timestamps\n" + sse_event(**timestamps)
        yield b"event: done\n" + sse_event(**reply("done", self.replies.id))

    def failure(self, error: HTTPError) -> bytes:
        return b"event: error\n" + sse_event(**error_reply(error, self.replies.id), done=True)


@router.post(
    "/tts/bytes",
    response_class=Response,
    responses=AUDIO_RESPONSES,
    openapi_extra=documented({JSON: GenerationRequest}),
)
async def tts_bytes(request: Request, service: Served) -> Response:
    asked = await GenerationRequest.from_body(request)
    check_length(len(asked.transcript), service.settings.max_characters)
    coding, text = asked.output_format.coding, TagFilter().remove(asked.transcript, last=True)
    speech = service.speak(PROTOCOL, text, asked.voice_name, asked.options(), model=asked.model_id)
    return SpeechReply(speech, Body(coding))


@router.post("/tts/sse", response_class=Response, openapi_extra=documented({JSON: TimedRequest}))
async def tts_sse(request: Request, service: Served) -> Response:
    asked = await TimedRequest.from_body(request)
    check_length(len(asked.transcript), service.settings.max_characters)
    body = _Events(asked)
    text = body.replies.tags.remove(asked.transcript, last=True)
    speech = service.speak(
        PROTOCOL, text, asked.voice_name, asked.timed_options(), model=asked.model_id
    )
    return SpeechReply(speech, body)


@router.websocket("/tts/websocket")
async def tts_websocket(socket: WebSocket, service: Served) -> None:
    await CartesiaSession(socket, service).run()
