"""OpenAI's audio routes."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

from fastapi import APIRouter
from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from sonant.audio.recordings import read_whole
from sonant.audio.subtitles import TimedWord, subtitles
from sonant.engine.dialogue.transcription import Transcript
from sonant.engine.results import ModelInfo
from sonant.server.catalog import DEFAULT, Route
from sonant.server.errors import HTTPError, invalid
from sonant.server.fields import (
    FORM,
    JSON,
    Fields,
    Instruction,
    ModelName,
    Name,
    Served,
    SpeechFields,
    Voice,
    documented,
    voice_name,
)
from sonant.server.protocols.elevenlabs.voices import is_elevenlabs, list_models
from sonant.server.replies import (
    AUDIO_RESPONSES,
    EVENT_STREAM,
    Body,
    SpeechReply,
    WholeFile,
    as_base64,
    sse_event,
    until_disconnected,
)
from sonant.server.settings import MAX_RECORDING_S
from sonant.server.speaking import Coding, Speaking, describe_words
from sonant.text import guess_language

router = APIRouter(tags=["OpenAI"])

_PROTOCOL = "openai"
_RATE, _TELEPHONE_RATE = 24000, 8000


class SpeechRequest(SpeechFields):
    input: str = Field(min_length=1)
    model: ModelName = None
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
    def body(self) -> Body:
        if self.stream_format == "sse":
            return _Events(self.coding, len(self.input))
        if self.word_timings:
            raise invalid("word_timings needs the stream_format sse", "word_timings")
        # libsndfile, and so much of Python, cannot read a FLAC file that states no length.
        streamed = self.response_format != "flac" if self.stream is None else self.stream
        return Body(self.coding) if streamed else WholeFile(self.coding)


class _Events(Body):
    media_type = EVENT_STREAM

    def __init__(self, coding: Coding, characters: int) -> None:
        super().__init__(coding)
        self._characters = characters

    async def parts(self, speaking: Speaking) -> AsyncGenerator[bytes, None]:
        async for data, words in speaking.timed(self.coding):
            if data:
                yield sse_event(type="speech.audio.delta", audio=as_base64(data))
            if words:
                yield sse_event(type="speech.words", words=describe_words(words))
        yield sse_event(type="speech.audio.done", usage=_usage(self._characters, speaking))

    def failure(self, error: HTTPError) -> bytes:
        return sse_event(type="error", error=error.describe())


class NewVoice(Fields):
    type: Literal["audio", "audio_sample"] | None = None
    name: Name
    audio_sample: bytes
    ref_text: str | None = None
    language: Name | None = None
    replace: bool = False


class TranscriptionRequest(Fields):
    file: bytes
    model: ModelName = None
    language: Name | None = None
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    stream: bool = False


@router.post(
    "/v1/audio/speech",
    response_class=Response,
    responses=AUDIO_RESPONSES,
    openapi_extra=documented({JSON: SpeechRequest}),
)
async def speech(request: Request, service: Served) -> Response:
    asked = await SpeechRequest.from_body(request)
    body, voice, options = asked.body, voice_name(asked.voice), asked.options()
    options["instruction"] = asked.instructions
    speech = service.speak(_PROTOCOL, asked.input, voice, options, model=asked.model)
    return SpeechReply(speech, body, partial(_maya_headers, asked))


@router.get("/v1/models")
async def models(request: Request, service: Served) -> dict[str, Any] | list[dict[str, Any]]:
    if is_elevenlabs(request):
        return list_models(service)
    return {"object": "list", "data": [_model(each.name) for each in service.catalog.models]}


@router.get("/v1/models/{name:path}")
async def model(name: str, service: Served) -> dict[str, Any]:
    """Any other name means the default model, here as in a request."""
    return _model((service.catalog.model(name) or service.catalog.default).name)


@router.get("/v1/audio/models")
async def audio_models(service: Served) -> dict[str, Any]:
    return {"models": [{"id": each.name} for each in service.catalog.models]}


@router.get("/v1/audio/voices")
async def voices(service: Served, model: str = "") -> dict[str, Any]:
    listed = [
        {
            "id": voice.name,
            "name": voice.name,
            "stored": bool(voice.stored),
            "model": voice.model,
            "speed": voice.speed,
        }
        for voice in await service.catalog.voices(model)
    ]
    return {"voices": listed}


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
    service.catalog.listener(None, None)  # If there is none, the upload need not be read.
    with service.upload():
        asked = await TranscriptionRequest.from_form(request)
        listener = service.catalog.listener(asked.model, asked.language)
        heard = await asyncio.to_thread(read_whole, asked.file, MAX_RECORDING_S)
        work = service.transcribe(listener, heard, asked.language)
        transcript = await until_disconnected(request.receive, work)
    if asked.stream:
        delta = sse_event(type="transcript.text.delta", delta=transcript.text)
        done = sse_event(type="transcript.text.done", text=transcript.text)
        return Response(delta + done, media_type=EVENT_STREAM)
    if asked.response_format == "text":
        return PlainTextResponse(transcript.text + "\n")
    if asked.response_format in ("srt", "vtt"):
        return PlainTextResponse(subtitles(_spread_words(transcript), asked.response_format))
    if asked.response_format == "json":
        return JSONResponse({"text": transcript.text})
    segments = [
        {"id": index, "start": piece.start_s, "end": piece.end_s, "text": piece.text}
        for index, piece in enumerate(transcript.pieces)
    ]
    language = _language(asked.language, transcript.text, listener)
    details = {"language": language, "duration": transcript.audio_s}
    return JSONResponse({"text": transcript.text, **details, "segments": segments})


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "sonant"}


def _spread_words(transcript: Transcript) -> list[TimedWord]:
    """A model times only whole pieces, so each word gets a share by its length."""
    words, offset = [], 0
    for piece in transcript.pieces:
        pace = (piece.end_s - piece.start_s) / (len(piece.text) or 1)
        for word in re.finditer(r"\S+", piece.text):
            start_s, end_s = (piece.start_s + pace * index for index in word.span())
            words.append(TimedWord(word[0], start_s, end_s, *(offset + i for i in word.span())))
        offset += len(piece.text) + 1
    return words


def _usage(characters: int, speaking: Speaking) -> dict[str, object]:
    stats = speaking.stats
    tokens = {"input_tokens": characters, "output_tokens": stats.frames}
    mayas = {"audio_s": speaking.audio_s, "frames": stats.frames, "reason": stats.reason}
    return {**tokens, "total_tokens": characters + stats.frames, **mayas}


def _language(stated: str | None, text: str, model: ModelInfo) -> str:
    if stated and stated != "auto":
        return stated
    return guess_language(text) or next(iter(model.languages), "en")


def _maya_headers(asked: SpeechRequest, route: Route) -> dict[str, str]:
    normalized = route.options.get("normalize", True)
    language = _language(route.options.get("language"), asked.input, route.model)
    return {
        "X-Maya3-Language": quote(language),
        "X-Maya3-Voice": quote(voice_name(asked.voice) or DEFAULT),
        "X-Maya3-Normalized": str(int(normalized)),
    }
