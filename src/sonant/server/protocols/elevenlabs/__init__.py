"""ElevenLabs' protocol: speech over HTTP, with or without the times of its characters."""

from collections.abc import AsyncGenerator, Sequence

from fastapi import APIRouter
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.websockets import WebSocket

from sonant.server.fields import JSON, Served, documented
from sonant.server.protocols.elevenlabs import voices
from sonant.server.protocols.elevenlabs.messages import (
    PROTOCOL,
    Character,
    CharacterTimer,
    Conversion,
    FormatQuery,
)
from sonant.server.protocols.elevenlabs.sockets import MultiStreamSession, SingleStreamSession
from sonant.server.replies import AUDIO_RESPONSES, Body, SpeechReply, WholeFile, as_base64
from sonant.server.service import Service
from sonant.server.speaking import Coding, Speaking

router = APIRouter(tags=["ElevenLabs"])
router.include_router(voices.router)

_SPEECH = "/v1/text-to-speech/{voice}"
_BODY = documented({JSON: Conversion})


class _TimedLines(Body):
    """A JSON object on each line. Times count from the start of the reply."""

    media_type = JSON

    def __init__(self, coding: Coding, text: str) -> None:
        super().__init__(coding)
        self._text, self._alignment = text, CharacterTimer()

    async def parts(self, speaking: Speaking) -> AsyncGenerator[bytes, None]:
        async for data, words in speaking.timed(self.coding):
            yield _line(data, self._alignment.extend(self._text, words))
        # Pipecat starts its next sentence's times where this one's last character ends.
        end_ms = self._alignment.end_ms
        silence = Character(" ", end_ms, max(round(1000 * speaking.audio_s), end_ms))
        yield _line(b"", [*self._alignment.cover(self._text, len(self._text)), silence])


class _TimedFile(_TimedLines):
    whole = True

    async def parts(self, speaking: Speaking) -> AsyncGenerator[bytes, None]:
        data = await speaking.whole(self.coding)
        characters = self._alignment.extend(self._text, speaking.new_words())
        yield _line(data, characters + self._alignment.cover(self._text, len(self._text)))


@router.post(_SPEECH, response_class=Response, responses=AUDIO_RESPONSES, openapi_extra=_BODY)
async def convert(voice: str, request: Request, service: Served) -> Response:
    asked, coding = await _read(request)
    # Only a WAV file has to state its length.
    body = WholeFile(coding) if coding.format == "wav" else Body(coding)
    return _reply(service, voice, asked, body)


@router.post(
    f"{_SPEECH}/stream", response_class=Response, responses=AUDIO_RESPONSES, openapi_extra=_BODY
)
async def convert_stream(voice: str, request: Request, service: Served) -> Response:
    asked, coding = await _read(request)
    return _reply(service, voice, asked, Body(coding))


@router.post(f"{_SPEECH}/with-timestamps", openapi_extra=_BODY)
async def convert_timed(voice: str, request: Request, service: Served) -> Response:
    asked, coding = await _read(request)
    return _reply(service, voice, asked, _TimedFile(coding, asked.text))


@router.post(f"{_SPEECH}/stream/with-timestamps", openapi_extra=_BODY)
async def convert_timed_stream(voice: str, request: Request, service: Served) -> Response:
    asked, coding = await _read(request)
    return _reply(service, voice, asked, _TimedLines(coding, asked.text))


@router.websocket(f"{_SPEECH}/stream-input")
async def stream_input(voice: str, socket: WebSocket, service: Served) -> None:
    await SingleStreamSession(socket, service, voice).run()


@router.websocket(f"{_SPEECH}/multi-stream-input")
async def multi_stream_input(voice: str, socket: WebSocket, service: Served) -> None:
    await MultiStreamSession(socket, service, voice).run()


async def _read(request: Request) -> tuple[Conversion, Coding]:
    return await Conversion.from_body(request), FormatQuery.read(request.query_params).coding


def _reply(service: Service, voice: str, asked: Conversion, body: Body) -> Response:
    options = asked.options(asked.voice_settings, timed=isinstance(body, _TimedLines))
    speech = service.speak(PROTOCOL, asked.text, voice, options, model=asked.model_id)
    return SpeechReply(speech, body)


def _line(data: bytes, characters: Sequence[Character]) -> bytes:
    alignment = {
        "characters": [each.text for each in characters],
        "character_start_times_seconds": [each.start_ms / 1000 for each in characters],
        "character_end_times_seconds": [each.end_ms / 1000 for each in characters],
    }
    timed = dict.fromkeys(("alignment", "normalized_alignment"), alignment if characters else None)
    return to_json({"audio_base64": as_base64(data), **timed}) + b"\n"
