"""OpenAI's audio routes."""

import asyncio
import time
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

from fastapi import APIRouter
from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from sonant.engine.transcription import read_whole
from sonant.server.catalog import DEFAULT
from sonant.server.errors import invalid
from sonant.server.fields import (
    FORM,
    JSON,
    Fields,
    Instruction,
    Name,
    Served,
    SpeechFields,
    Voice,
    documented,
    voice_name,
)
from sonant.server.replies import AUDIO_RESPONSES, Delivery, SpeechReply, event, until_disconnected
from sonant.server.service import Service
from sonant.server.settings import MAX_RECORDING_S
from sonant.server.speaking import Coding, Speaking
from sonant.text import guess_language

router = APIRouter(tags=["OpenAI"])

_PROTOCOL = "openai"
_RATE, _TELEPHONE_RATE = 24000, 8000


class SpeechRequest(SpeechFields):
    input: str = Field(min_length=1)
    voice: Voice = None
    instructions: Instruction | None = None
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm", "mulaw", "alaw"] | None = (
        None
    )
    stream_format: Literal["audio", "sse"] | None = None
    stream: bool | None = None
    sample_rate: int | None = None

    @property
    def coding(self) -> Coding:
        usual = _TELEPHONE_RATE if self.response_format in ("mulaw", "alaw") else _RATE
        return Coding(self.response_format or "mp3", self.sample_rate or usual)

    @property
    def delivery(self) -> Delivery:
        if self.stream_format == "sse":
            return "events"
        # libsndfile, and so much of Python, cannot read a FLAC file that states no length.
        streamed = self.response_format != "flac" if self.stream is None else self.stream
        return "chunks" if streamed else "whole"


class NewVoice(Fields):
    type: Literal["audio", "audio_sample"] | None = None
    name: Name
    audio_sample: bytes
    ref_text: str | None = None
    language: Name | None = None
    replace: bool = False


class TranscriptionRequest(Fields):
    file: bytes
    language: Name | None = None
    response_format: Literal["json", "text", "verbose_json"] = "json"
    stream: bool = False


@router.post(
    "/v1/audio/speech",
    response_class=Response,
    responses=AUDIO_RESPONSES,
    openapi_extra=documented({JSON: SpeechRequest}),
)
async def speech(request: Request, service: Served) -> Response:
    asked = await SpeechRequest.from_body(request)
    coding, voice, options = asked.coding, voice_name(asked.voice), asked.options()
    options["instruction"] = asked.instructions
    speech = service.speak(_PROTOCOL, asked.input, voice, options)
    usage = partial(_usage, len(asked.input))
    return SpeechReply(speech, coding, asked.delivery, _maya_headers(asked, service), usage)


@router.get("/v1/models")
async def models(service: Served) -> dict[str, Any]:
    model = {"id": service.facts.name, "object": "model", "created": 0, "owned_by": "sonant"}
    return {"object": "list", "data": [model]}


@router.get("/v1/audio/models")
async def audio_models(service: Served) -> dict[str, Any]:
    return {"models": [{"id": service.facts.name}]}


@router.get("/v1/audio/voices")
async def voices(service: Served) -> dict[str, Any]:
    names, presets = await service.catalog.names(), service.catalog.presets
    return {"voices": [{"id": name, "name": name, "stored": name not in presets} for name in names]}


@router.post("/v1/audio/voices", openapi_extra=documented({FORM: NewVoice}))
async def add_voice(request: Request, service: Served) -> dict[str, Any]:
    with service.upload():
        new = await NewVoice.from_form(request)
        voice = await service.catalog.add(
            new.name, new.audio_sample, new.ref_text, new.language, replace=new.replace
        )
    identity = {"id": voice.name, "object": "audio.voice", "name": voice.name}
    return identity | {"type": "audio_sample", "created_at": int(time.time())}


@router.delete("/v1/audio/voices/{name}")
async def remove_voice(name: str, service: Served) -> dict[str, Any]:
    await service.catalog.remove(name)
    return {"id": name, "object": "audio.voice.deleted", "deleted": True}


@router.post("/v1/audio/transcriptions", openapi_extra=documented({FORM: TranscriptionRequest}))
async def transcribe(request: Request, service: Served) -> Response:
    if not service.facts.listens:
        raise invalid(f"{service.facts.name} only speaks; serve a model that listens", "model")
    with service.upload():
        asked = await TranscriptionRequest.from_form(request)
        heard = await asyncio.to_thread(read_whole, asked.file, MAX_RECORDING_S)
        work = service.transcribe(_PROTOCOL, (heard.audio, heard.rate), asked.language)
        transcript = await until_disconnected(request.receive, work)
    if asked.stream:
        delta = event(type="transcript.text.delta", delta=transcript.text)
        done = event(type="transcript.text.done", text=transcript.text)
        return Response(delta + done, media_type="text/event-stream")
    if asked.response_format == "text":
        return PlainTextResponse(transcript.text + "\n")
    if asked.response_format == "json":
        return JSONResponse({"text": transcript.text})
    segments = [
        {"id": index, "start": piece.start_s, "end": piece.end_s, "text": piece.text}
        for index, piece in enumerate(transcript.pieces)
    ]
    language = _language(asked.language, transcript.text, service)
    details = {"language": language, "duration": transcript.audio_s}
    return JSONResponse({"text": transcript.text, **details, "segments": segments})


def _usage(characters: int, speaking: Speaking) -> dict[str, object]:
    stats = speaking.stats
    tokens = {"input_tokens": characters, "output_tokens": stats.frames}
    mayas = {"audio_s": speaking.audio_s, "frames": stats.frames, "reason": stats.reason}
    return {**tokens, "total_tokens": characters + stats.frames, **mayas}


def _language(stated: str | None, text: str, service: Service) -> str:
    if stated and stated != "auto":
        return stated
    return guess_language(text) or next(iter(service.facts.languages), "en")


def _maya_headers(asked: SpeechRequest, service: Service) -> dict[str, str]:
    defaults = service.settings.defaults
    normalized = defaults.get("normalize", True) if asked.normalize is None else asked.normalize
    language = _language(asked.language or defaults.get("language"), asked.input, service)
    return {
        "X-Maya3-Language": quote(language),
        "X-Maya3-Voice": quote(voice_name(asked.voice) or DEFAULT),
        "X-Maya3-Normalized": str(int(normalized)),
    }
