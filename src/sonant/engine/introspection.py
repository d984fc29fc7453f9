"""What sonant's other packages may ask of an engine beyond its public methods."""

from typing import TYPE_CHECKING, Any, NamedTuple

from sonant.engine.api import Engine
from sonant.engine.core.loaded import LoadedModel
from sonant.engine.frontend.client import Client
from sonant.engine.frontend.prepare import Attempt, PreparedRequest
from sonant.engine.request import Request
from sonant.models.base import Model, Sequence

if TYPE_CHECKING:
    from sonant.engine.frontend.async_stream import AsyncStream


class Usage(NamedTuple):
    """What open requests hold. Cached prefixes do not count."""

    requests: int
    slots: int
    kv_pages: int


def client_of(engine: Engine) -> Client:
    return engine._client


def model_of(engine: Engine) -> Model[Any]:
    return engine._client.model


def loaded_model(engine: Engine) -> LoadedModel:
    """The model on its device, for an engine whose core is in this process."""
    return engine._loaded


def usage(engine: Engine) -> Usage:
    slots, pages = engine._loaded.call(lambda scheduler: scheduler.cache.in_use())
    return Usage(engine._client.open_requests, slots, pages)


def waits_for_text(stream: "AsyncStream") -> bool:
    """Whether a live stream has said all that it can, and so uses none of the device."""
    return bool(stream._pipeline and stream._pipeline.starved)


def prepare(engine: Engine, request: Request) -> PreparedRequest:
    """Checks a request against the model, and makes its voice ready."""
    return PreparedRequest(request, engine._client)


def first_sequence(engine: Engine, request: Request) -> Sequence:
    """What the core would be given first. The text must have something to say."""
    prepared = prepare(engine, request)
    return prepared.sequence(Attempt(prepared, next(prepared.pieces()), 0, 0))
