"""The routes that belong to no protocol: health, metrics and the page."""

import importlib.metadata
from functools import cache
from importlib.resources import files

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from sonant.server.fields import Served

router = APIRouter()

_PAGE_FILES = {
    "index.html": "text/html",
    "page.css": "text/css",
    **dict.fromkeys(("page.js", "api.js", "cloner.js", "player.js", "words.js"), "text/javascript"),
    "icon.svg": "image/svg+xml",
}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; media-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-cache",
}


@cache
def version() -> str:
    try:
        return importlib.metadata.version("sonant")
    except importlib.metadata.PackageNotFoundError:  # It runs from a checkout.
        return "unknown"


@router.head("/health", include_in_schema=False)
@router.get("/health")
async def health(service: Served) -> JSONResponse:
    """503 while the server is loading or draining."""
    if service.status != "ready":
        return JSONResponse({"status": service.status, "ready": False}, 503, {"Retry-After": "1"})
    facts, seats = service.facts, service.seats
    return JSONResponse(
        {
            "status": service.status,
            "ready": True,
            "active": seats.active,
            "pending": seats.queued,
            "max_seats": seats.limit,
            "server": {
                "version": version(),
                "model": facts.name,
                "loaded": service.loaded,
                "device": facts.device,
                "precision": facts.precision,
                "sample_rate": facts.sample_rate,
                "languages": list(facts.languages),
                "instructions": facts.takes_instructions,
                "listens": facts.listens,
                "max_characters": service.settings.max_characters,
                "needs_key": bool(service.settings.api_key),
            },
            "models": [
                {
                    "name": facts.name,
                    "loaded": service.loaded,
                    "device": facts.device,
                    "languages": list(facts.languages),
                    "instructions": facts.takes_instructions,
                    "listens": facts.listens,
                    "speed": service.settings.defaults.get("speed") or 1,
                }
            ],
        }
    )


@router.get("/metrics", response_class=Response)
async def metrics(service: Served) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/", include_in_schema=False)
async def page() -> Response:
    return await page_file("index.html")


@router.get("/page/{name}", include_in_schema=False)
async def page_file(name: str) -> Response:
    if name not in _PAGE_FILES:
        raise HTTPException(404)
    content = files("sonant.server").joinpath("page", name).read_bytes()
    return Response(content, headers=_PAGE_HEADERS, media_type=_PAGE_FILES[name])
