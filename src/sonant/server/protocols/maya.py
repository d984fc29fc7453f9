"""Maya's voice routes and WebSocket. Its speech route is OpenAI's, with more fields."""

import binascii
import struct
import time
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import AliasChoices, Field
from starlette.requests import Request
from starlette.websockets import WebSocket

from sonant.server.errors import HTTPError, invalid
from sonant.server.fields import (
    FORM,
    JSON,
    Fields,
    ModelName,
    Name,
    Served,
    SpeechFields,
    check_upload,
    documented,
)
from sonant.server.protocols.elevenlabs.voices import is_elevenlabs, search_voices
from sonant.server.replies import as_base64
from sonant.server.service import Service
from sonant.server.sockets import Event, Session
from sonant.server.speaking import Coding, Speaking, describe_words
from sonant.voices import StoredVoice

router = APIRouter(tags=["Maya"])

_CODES = ("overloaded", "unavailable", "too_many_contexts", "internal")
_ContextId = Annotated[str, Field(min_length=1, max_length=128)]


class _NewVoice(Fields):
    voice_id: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    ref_text: str | None = None
    lang: Name | None = Field(None, validation_alias=AliasChoices("lang", "language"))
    mode: Literal["icl_spk", "clone", "icl", "icl_only", "spk", "spk_only"] | None = None
    replace: bool = False

    @property
    def text(self) -> str | None:
        return None if self.mode in ("spk", "spk_only") else self.ref_text

    @property
    def clone(self) -> str | None:
        """The other modes follow from whether there is a transcript."""
        if self.mode not in ("icl", "icl_only"):
            return None
        if not (self.ref_text or "").strip():
            raise invalid(f"the mode {self.mode} needs ref_text, the recording's words", "ref_text")
        return "icl"


class NewVoiceForm(_NewVoice):
    ref_audio: bytes


class NewVoiceJson(_NewVoice):
    ref_audio_b64: str

    @property
    def ref_audio(self) -> bytes:
        try:
            data = binascii.a2b_base64(self.ref_audio_b64)
        except ValueError:
            raise invalid("ref_audio_b64 is not base64", "ref_audio_b64") from None
        check_upload(len(data))
        return data


class _Cancel(Fields):
    context_id: _ContextId


class _Speak(SpeechFields):
    context_id: _ContextId
    text: str = Field(min_length=1)
    model: ModelName = None
    voice: Name | None = None
    binary: bool = False


@router.get("/v1/voices")
async def voices(request: Request, service: Served) -> dict[str, Any]:
    if is_elevenlabs(request):
        return await search_voices(request, service)
    listed: list[dict[str, Any]] = [{"id": "plain", "mode": "plain", "ref_lang": None}]
    for voice in await service.catalog.voices():
        if stored := voice.stored:
            meta = {"seconds": stored.seconds}
            listed.append({"id": voice.name, **_cloning(stored, voice.clone), "meta": meta})
        elif voice.name != "plain":
            listed.append({"id": voice.name, "mode": "named", "ref_lang": None})
    return {"voices": listed}


@router.post(
    "/v1/voices",
    status_code=201,
    openapi_extra=documented({JSON: NewVoiceJson, FORM: NewVoiceForm}),
)
async def register_voice(request: Request, service: Served) -> dict[str, Any]:
    began, is_form = time.monotonic(), FORM in request.headers.get("content-type", "")
    with service.upload():
        new = await (NewVoiceForm.from_form if is_form else NewVoiceJson.from_body)(request)
        voice = await service.catalog.add(
            new.voice_id, new.ref_audio, new.text, new.lang, replace=new.replace, clone=new.clone
        )
    seconds = time.monotonic() - began
    return {"id": new.voice_id, **_cloning(voice, new.clone), "register_s": seconds}


@router.delete("/v1/voices/{name}")
async def delete_voice(name: str, request: Request, service: Served) -> dict[str, Any]:
    await service.catalog.remove(name)
    if is_elevenlabs(request):
        return {"status": "ok"}
    return {"id": name, "deleted": True}


@router.websocket("/v1/tts/stream")
async def stream(socket: WebSocket, service: Served) -> None:
    await _Stream(socket, service).run()


class _Stream(Session):
    def __init__(self, socket: WebSocket, service: Service) -> None:
        super().__init__(socket, service)
        self._speaking: dict[str, Speaking] = {}

    def greeting(self) -> Event:
        return {
            "type": "metadata",
            "sample_rate": self.service.catalog.default.sample_rate,
            "encoding": "pcm_s16le",
            "channels": 1,
            "max_contexts": self.max_contexts,
            "languages": list(self.service.catalog.default.languages),
        }

    async def handle(self, message: dict[str, Any]) -> None:
        match message.get("type"):
            case "speak":
                asked = _Speak.read(message)
                if asked.context_id in self.contexts:
                    raise invalid("that context is still speaking; use another id", "context_id")
                self.start(asked.context_id, partial(self._speak, asked))
            case "cancel":
                context = _Cancel.read(message).context_id
                speaking = self._speaking.get(context)
                if await self.cancel(context):
                    await self.send(_end(context, speaking) | {"reason": "cancelled"})
            case "ping":
                await self.send({"type": "pong"})
            case _:
                raise invalid("type must be speak, cancel or ping", "type")

    def rejection(self, error: HTTPError, id: str | None) -> Event:
        code = error.code if error.code in _CODES else "invalid_request"
        return {"type": "error", "context_id": id, "code": code, "error": str(error)}

    def forget(self, context: str) -> None:
        super().forget(context)
        self._speaking.pop(context, None)

    async def _speak(self, asked: _Speak) -> None:
        context, coding = asked.context_id, Coding("pcm", self.service.catalog.default.sample_rate)
        label = struct.pack("<I", len(context.encode())) + context.encode()
        speech = self.service.speak(
            "maya", asked.text, asked.voice, asked.options(), model=asked.model
        )
        async with speech as speaking:
            self._speaking[context] = speaking
            async for data, words in speaking.timed(coding):
                if data:
                    await self.send(label + data if asked.binary else _audio(context, data))
                if words:
                    timed = describe_words(words)
                    await self.send({"type": "words", "context_id": context, "words": timed})
            await self.finish(context, _end(context, speaking))


def _cloning(voice: StoredVoice, clone: str | None) -> dict[str, str | None]:
    return {"mode": clone or ("icl_spk" if voice.text else "spk"), "ref_lang": voice.language}


def _audio(context: str, data: bytes) -> Event:
    return {"type": "audio", "context_id": context, "audio": as_base64(data)}


def _end(context: str, speaking: Speaking | None) -> dict[str, object]:
    end: dict[str, object] = {"type": "end", "context_id": context}
    if speaking is None or speaking.first_audio_s is None:
        return end | {"frames": 0, "audio_s": 0.0, "ttfa_ms": None}
    stats, ttfa_ms = speaking.stats, round(1e3 * speaking.first_audio_s, 1)
    figures = {"frames": stats.frames, "audio_s": speaking.audio_s, "ttfa_ms": ttfa_ms}
    return end | {"reason": stats.reason, **figures}
