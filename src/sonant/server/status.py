"""The routes that belong to no protocol: health, metrics and the page."""

import importlib.metadata
from functools import cache
from importlib.resources import files

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from sonant.server.fields import Served
from sonant.server.metrics import render

router = APIRouter()

_PAGE_FILES = {
    "index.html": "text/html",
    "page.css": "text/css",
    **dict.fromkeys(("page.js", "api.js", "cloner.js", "player.js", "words.js"), "text/javascript"),
    **dict.fromkeys(("talk.js", "capture.js"), "text/javascript"),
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
    catalog, usage = service.catalog, await service.host.usage()
    models = [
        {
            "name": model.name,
            "loaded": model.name in usage.loaded,
            "device": model.device,
            "precision": model.precision,
            "sample_rate": model.sample_rate,
            "languages": list(model.languages),
            "instructions": model.takes_instruction,
            "clones": model.clones,
            "listens": model.listens,
            "speed": catalog.defaults(model).get("speed") or 1,
        }
        for model in catalog.models
    ]
    server = {
        "version": version(),
        "model": catalog.default.name,
        **{key: value for key, value in models[0].items() if key != "name"},
        "max_characters": service.settings.max_characters,
        "needs_key": bool(service.settings.api_key),
    }
    load = {"active": usage.active, "pending": usage.queued, "max_seats": usage.capacity}
    return JSONResponse(
        {"status": "ready", "ready": True, **load, "server": server, "models": models}
    )


@router.get("/metrics", response_class=Response)
async def metrics(service: Served) -> Response:
    return Response(render(await service.host.scrape()), media_type=CONTENT_TYPE_LATEST)


@router.get("/", include_in_schema=False)
async def page() -> Response:
    return await page_file("index.html")


@router.get("/page/{name}", include_in_schema=False)
async def page_file(name: str) -> Response:
    if name not in _PAGE_FILES:
        raise HTTPException(404)
    content = files("sonant.server").joinpath("page", name).read_bytes()
    return Response(content, headers=_PAGE_HEADERS, media_type=_PAGE_FILES[name])
