"""Cartesia's dialect: text streamed in over a WebSocket, or posted whole."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response
from starlette.websockets import WebSocket

from sonant.server.fields import JSON, Served, documented
from sonant.server.protocols.cartesia.contexts import Contexts
from sonant.server.protocols.cartesia.messages import PROTOCOL, Generation
from sonant.server.protocols.cartesia.tags import Tags
from sonant.server.replies import AUDIO_RESPONSES, SpeechReply
from sonant.server.speaking import check_length

router = APIRouter(tags=["Cartesia"])


@router.post(
    "/tts/bytes",
    response_class=Response,
    responses=AUDIO_RESPONSES,
    openapi_extra=documented({JSON: Generation}),
)
async def tts_bytes(request: Request, service: Served) -> Response:
    asked = await Generation.from_body(request)
    check_length(len(asked.transcript), service.settings.max_characters)
    coding, text = asked.output_format.coding, Tags().remove(asked.transcript, last=True)
    speech = service.speak(PROTOCOL, text, asked.voice_name, asked.options())
    return SpeechReply(speech, coding, "chunks")


@router.websocket("/tts/websocket")
async def tts_websocket(socket: WebSocket, service: Served) -> None:
    await Contexts(socket, service).run()
