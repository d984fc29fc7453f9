"""OpenAI's Realtime protocol: conversation on a model that listens, and reading aloud on any."""

import time
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.websockets import WebSocket

from sonant.server import client_secrets
from sonant.server.access import offered_keys
from sonant.server.fields import JSON, Fields, Served, documented
from sonant.server.protocols.realtime.conversation import ConversationSession
from sonant.server.protocols.realtime.messages import Configuration, SessionSettings
from sonant.server.protocols.realtime.session import ReadingSession

router = APIRouter()


class _Expiry(Fields):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class SecretRequest(Fields):
    expires_after: _Expiry = Field(default_factory=_Expiry)
    session: Configuration = Field(default_factory=Configuration)


@router.websocket(client_secrets.PATH)
async def realtime(socket: WebSocket, service: Served) -> None:
    carried = client_secrets.session_of(service.settings.api_key, offered_keys(socket))
    preset, catalog = Configuration.read(carried or {}), service.catalog
    name = preset.model or socket.query_params.get("model")
    named = catalog.model(name)
    listener = next((m for m in ([named] if named else catalog.models) if m.listens), None)
    settings = SessionSettings().changed(preset)
    intent = socket.query_params.get("intent")
    if listener and intent != "speech":
        converses = intent == "conversation" or preset.is_for_conversation
        await ConversationSession(socket, service, name, settings, listener, converses).run()
    else:
        await ReadingSession(socket, service, name, settings).run()


@router.post("/v1/realtime/client_secrets", openapi_extra=documented({JSON: SecretRequest}))
async def client_secret(request: Request, service: Served) -> JSONResponse:
    """A key for a browser, which opens sessions with these settings until it expires."""
    asked = await SecretRequest.from_body(request) if await request.body() else SecretRequest()
    described = SessionSettings().changed(asked.session).describe()
    expires_at = int(time.time()) + asked.expires_after.seconds
    carried: dict[str, Any] = asked.session.model_dump(exclude_unset=True)
    value = client_secrets.issue(service.settings.api_key, expires_at, carried)
    session = {"object": "realtime.session", "type": "realtime", **described}
    content = {"value": value, "expires_at": expires_at, "session": session}
    return JSONResponse(content, headers={"Cache-Control": "no-store"})
