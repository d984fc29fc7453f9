"""Reads requests into checked records, and describes them for OpenAPI."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, cast

from fastapi import Depends
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.requests import HTTPConnection, Request

from sonant.engine.request import Options
from sonant.server.errors import invalid, too_large
from sonant.server.service import Service
from sonant.server.settings import MAX_UPLOAD_BYTES

JSON, FORM = "application/json", "multipart/form-data"
Name = Annotated[str, Field(max_length=128)]
# Any value is accepted, and one that is not a served model's name leaves the choice open.
ModelName = Annotated[str | None, BeforeValidator(lambda v: v if isinstance(v, str) else None)]
Speed = Annotated[float, Field(ge=0.25, le=4)]
Instruction = Annotated[str, Field(max_length=10_000)]
_MAX_FORM_FIELDS = 32


async def _service(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]


class Fields(BaseModel):
    """Unknown fields are ignored. Known ones are strict, so that `true` is not a number."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    @classmethod
    def read(cls, data: Mapping[str, object], *, strict: bool | None = None) -> Self:
        try:
            return cls.model_validate(dict(data), strict=strict)
        except ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            field = ".".join(map(str, first["loc"]))
            raise invalid(f"{field}: {first['msg']}", field) from None

    @classmethod
    async def from_body(cls, request: Request) -> Self:
        """JSON whatever the stated type, since `curl -d` calls everything a form."""
        return cls.read(json_object(await request.body()))

    @classmethod
    async def from_form(cls, request: Request) -> Self:
        """Files become bytes."""
        values: dict[str, object] = {}
        async with request.form(max_files=_MAX_FORM_FIELDS, max_fields=_MAX_FORM_FIELDS) as form:
            for name, value in form.items():
                if isinstance(value, UploadFile):
                    check_upload(value.size or 0)
                    values[name] = await value.read()
                elif value:
                    values[name] = value
        return cls.read(values, strict=False)


class SpeechFields(Fields):
    """Maya's settings, which OpenAI's route takes too. The model's own limits still apply."""

    language: Name | None = Field(None, validation_alias=AliasChoices("language", "lang"))
    normalize: bool | None = Field(None, validation_alias=AliasChoices("normalize", "normalise"))
    max_frames: int | None = Field(None, ge=1, le=1_000_000)
    seed: int | None = Field(None, ge=0, lt=2**64)
    temperature: float | None = Field(None, ge=0, le=10)
    top_k: int | None = Field(None, ge=0, le=2**24)
    top_p: float | None = Field(None, gt=0, le=1)
    repetition_penalty: float | None = Field(None, ge=0, le=100)
    speed: Speed | None = None
    word_timings: bool | None = None

    def options(self) -> Options:
        return cast(Options, {name: getattr(self, name) for name in SpeechFields.model_fields})


class VoiceId(Fields):
    id: Name


Voice = Name | VoiceId | None


def voice_name(voice: Voice) -> str | None:
    return voice.id if isinstance(voice, VoiceId) else voice


def json_object(data: str | bytes) -> dict[str, Any]:
    try:
        parsed = from_json(data.removeprefix(b"\xef\xbb\xbf") if isinstance(data, bytes) else data)
    except ValueError as error:
        raise invalid(f"this is not valid JSON in UTF-8: {error}") from None
    if not isinstance(parsed, dict):
        raise invalid("expected a JSON object")
    return parsed


def check_upload(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise too_large("the recording", MAX_UPLOAD_BYTES)


def documented(bodies: Mapping[str, type[Fields]]) -> dict[str, Any]:
    """A route's `openapi_extra`, from the record for each media type."""
    schemas = {media: fields.model_json_schema() for media, fields in bodies.items()}
    content = {m: {"schema": _inlined(s, s.pop("$defs", {}))} for m, s in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}


def _inlined(schema: Any, definitions: Mapping[str, Any]) -> Any:
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(value, definitions) for key, value in schema.items()}
