"""Cartesia's voice routes. A voice's id is its name."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from sonant.server.catalog import VoiceInfo
from sonant.server.fields import FORM, Fields, Name, Served, documented

router = APIRouter()


class _Listing(Fields):
    limit: int = Field(100, ge=1, le=100)
    starting_after: Name | None = None
    ending_before: Name | None = None
    is_owner: bool | None = None
    q: Name = ""


class Clone(Fields):
    clip: bytes
    name: Name
    language: Name | None = None
    transcript: str | None = None


@router.get("/voices")
@router.get("/voices/", include_in_schema=False)
async def list_voices(request: Request, service: Served) -> dict[str, Any]:
    asked = _Listing.read(request.query_params, strict=False)
    # In order of name, a page can follow a voice that has since been deleted.
    found = [
        voice
        for voice in sorted(await service.catalog.voices(), key=lambda voice: voice.name)
        if asked.q.casefold() in voice.name.casefold()
        and asked.is_owner in (None, bool(voice.stored))
        and voice.name > (asked.starting_after or "")
        and (not asked.ending_before or voice.name < asked.ending_before)
    ]
    page = found[-asked.limit :] if asked.ending_before else found[: asked.limit]
    more = len(found) > len(page)
    data = [_describe(voice) for voice in page]
    return {"data": data, "has_more": more, "next_page": page[-1].name if more else None}


@router.get("/voices/{name}")
async def get_voice(name: str, service: Served) -> dict[str, Any]:
    return _describe(await service.catalog.describe(name))


@router.post("/voices/clone", openapi_extra=documented({FORM: Clone}))
async def clone_voice(request: Request, service: Served) -> dict[str, Any]:
    with service.upload():
        new = await Clone.from_form(request)
        voice = await service.catalog.add(
            new.name, new.clip, new.transcript, new.language, replace=False
        )
    return _describe(VoiceInfo(voice.name, stored=voice)) | {"user_id": ""}


@router.delete("/voices/{name}", status_code=204, response_class=Response)
async def delete_cloned_voice(name: str, service: Served) -> None:
    await service.catalog.remove(name)


def _describe(voice: VoiceInfo) -> dict[str, Any]:
    recorded_in = voice.stored and voice.stored.language
    return {
        "id": voice.name,
        "name": voice.name,
        "description": "",
        "tagline": "",
        "language": recorded_in or next(iter(voice.languages), "en"),
        "locales": [],
        "is_owner": bool(voice.stored),
        "access": "private",
        "visibility": "owner",
        "created_at": "1970-01-01T00:00:00Z",
    }
