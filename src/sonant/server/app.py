"""The ASGI application, which is the same under uvicorn and in a Ray Serve replica."""

import logging

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import Response

from sonant.server import status
from sonant.server.errors import HTTPError, withhold_request_values
from sonant.server.guard import Guard
from sonant.server.protocols import cartesia, chat, elevenlabs, maya, openai, realtime
from sonant.server.service import Service

_CODES = {404: "not_found", 405: "method_not_allowed"}


def create_app(service: Service) -> FastAPI:
    logging.getLogger("sonant").addFilter(withhold_request_values)
    # FastAPI's own documentation pages load their scripts from other sites.
    app = FastAPI(title="sonant", version=status.version(), docs_url=None, redoc_url=None)
    app.state.service = service
    for module in (elevenlabs, openai, chat, cartesia, realtime, maya, status):
        app.include_router(module.router)
    app.add_exception_handler(HTTPException, _reword)
    app.add_middleware(Guard, service=service)
    if origins := service.settings.allow_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    return app


async def _reword(_: HTTPConnection, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = _CODES.get(error.status_code, "invalid_request")
    response = HTTPError(error.status_code, code, error.detail).response()
    response.headers.update(error.headers or {})
    return response
