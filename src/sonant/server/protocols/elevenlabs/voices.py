"""ElevenLabs' lists of voices and models, and its cloning. A voice's id is its name."""

from typing import Any

from fastapi import APIRouter
from starlette.requests import HTTPConnection, Request

from sonant.server.catalog import VoiceInfo
from sonant.server.fields import FORM, Fields, Name, Served, documented
from sonant.server.service import Service
from sonant.text import language_name

router = APIRouter()


class _Search(Fields):
    search: Name = ""


class NewClone(Fields):
    name: Name
    files: bytes
    ref_text: str | None = None
    language: Name | None = None


def is_elevenlabs(connection: HTTPConnection) -> bool:
    """Other dialects give `/v1/voices` and `/v1/models` another shape."""
    agent = connection.headers.get("user-agent", "")
    return "xi-api-key" in connection.headers or "elevenlabs" in agent.lower()


def list_models(service: Service) -> list[dict[str, Any]]:
    return [
        {
            "model_id": model.name,
            "name": model.name,
            "can_do_text_to_speech": True,
            "maximum_text_length_per_request": service.settings.max_characters,
            "languages": [
                {"language_id": code, "name": language_name(code)} for code in model.languages
            ],
        }
        for model in service.catalog.models
    ]


@router.get("/v2/voices")
async def search_voices(request: Request, service: Served) -> dict[str, Any]:
    wanted = _Search.read(request.query_params).search.casefold()
    found = [_describe(v) for v in await service.catalog.voices() if wanted in v.name.casefold()]
    return {"voices": found, "has_more": False, "total_count": len(found)}


@router.get("/v1/voices/{name}")
async def describe_voice(name: str, service: Served) -> dict[str, Any]:
    return _describe(await service.catalog.describe(name))


@router.post("/v1/voices/add", openapi_extra=documented({FORM: NewClone}))
async def add_clone(request: Request, service: Served) -> dict[str, Any]:
    with service.upload():
        new = await NewClone.from_form(request)
        voice = await service.catalog.add(
            new.name, new.files, new.ref_text, new.language, replace=False
        )
    return {"voice_id": voice.name, "requires_verification": False}


def _describe(voice: VoiceInfo) -> dict[str, Any]:
    category = "cloned" if voice.stored else "premade"
    return {"voice_id": voice.name, "name": voice.name, "category": category, "labels": {}}
