"""What every protocol speaks through: routing, admission and accounting in one front end."""

import asyncio
import importlib
import itertools
import socket
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Hashable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Any, Protocol, Self

from prometheus_client import Metric

from sonant.audio.recordings import Recording
from sonant.background import in_background
from sonant.engine.api import Engine
from sonant.engine.dialogue.transcription import Transcript
from sonant.engine.introspection import client_of, model_of
from sonant.engine.remote import RemoteEngine
from sonant.engine.request import Fragment, Options
from sonant.engine.results import ModelInfo
from sonant.errors import DownloadError, InputError, SonantError
from sonant.server.admission import Demand, Urgency
from sonant.server.catalog import Catalog, Route, Store, local_store
from sonant.server.errors import HTTPError, as_http_error, log, overloaded, request_id
from sonant.server.host import FrontEnd, Host, Occupancy
from sonant.server.loading import device_rate
from sonant.server.metrics import Metrics
from sonant.server.settings import MAX_UPLOADS, Settings
from sonant.server.speaking import Speaking, check_length

_DRAIN_POLL_S = 0.05
_CHARACTERS_A_SECOND = 15
# A model writes a transcript in about a quarter of the steps that the audio would take.
_TRANSCRIPTION_COST = 0.25
# Streams that wait for text are not admitted, but an engine counts them as open.
_WAITING_STREAMS = 4096


class Shared(Protocol):
    """`Host`, in this process or another."""

    front_ends: list[FrontEnd]

    async def start(self) -> list[ModelInfo]: ...
    async def close(self) -> None: ...
    async def admit(self, key: Hashable, demand: Demand) -> Engine | str: ...
    def park(self, key: Hashable, rate: float | None = None) -> None: ...
    def release(self, key: Hashable, rate: float | None = None) -> None: ...
    async def usage(self) -> Occupancy: ...
    async def scrape(self) -> list[Metric]: ...


class Lease:
    """One reply's hold on a model, which may span many streams. Once it has been admitted it goes
    first in the queue and a drain waits for it, so that a reply is not refused halfway."""

    _keys = itertools.count()

    def __init__(self, service: "Service", urgency: Urgency) -> None:
        self._service, self._urgency = service, urgency
        self._key = next(self._keys)
        self._demand: Demand | None = None
        self._engine: Engine | None = None
        self.rate: float | None = None  # the device's speed, as its last stream measured it

    async def admit(self, demand: Demand) -> Engine:
        """Waits for a share of the device, unless it has one. The model is loaded if need be."""
        service = self._service
        if self._demand and self._demand.model != demand.model:
            self.release()
        if self._engine and service.is_current(demand.model, self._engine):
            return self._engine
        self.park()
        if self._urgency != "resumed" or service.status == "stopped":
            service.require_ready()
        self._demand = demand
        service.leases.add(self)
        try:
            found = await service.host.admit(self._key, replace(demand, urgency=self._urgency))
            self._engine = await service.attach(demand.model, found)
        except BaseException:
            self.release()
            raise
        self._urgency = "resumed"
        return self._engine

    async def resume(self, characters: int) -> None:
        if self._demand and not self._engine:
            await self.admit(replace(self._demand, audio_s=characters / _CHARACTERS_A_SECOND))

    def park(self) -> None:
        """Gives back its share of the device, and keeps the model loaded."""
        if self._engine:
            self._service.host.park(self._key, self.rate)
            self._engine = self.rate = None

    def release(self) -> None:
        if self._demand:
            self._service.host.release(self._key, self.rate)
            self._service.leases.discard(self)
            self._key, self._demand, self._engine, self.rate = next(self._keys), None, None, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Service:
    """For one event loop."""

    def __init__(
        self,
        settings: Settings,
        store: Store = local_store,
        host: Shared | None = None,
        *,
        restarted: bool = False,
    ) -> None:
        """One that is `restarted` beside others must serve, even if a voice has gone meanwhile."""
        self._restarted = restarted
        self.settings, self.metrics, self.status = settings, Metrics(), "loading"
        self.host: Shared = host or Host(settings)
        self.host.front_ends.append(self)
        self.leases = set[Lease]()
        self._store, self._uploads = store, 0
        self._catalog: Catalog | None = None
        self._engines: dict[str, tuple[Engine | str, asyncio.Future[Engine]]] = {}

    @property
    def catalog(self) -> Catalog:
        if self._catalog is None:
            raise HTTPError(503, "unavailable", "the server is loading; try again shortly")
        return self._catalog

    async def start(self) -> None:
        codecs = asyncio.create_task(asyncio.to_thread(_import_codecs))
        catalog = Catalog(await self.host.start(), self.settings, self._store)
        with suppress(*[SonantError] * self._restarted):
            loaded = (await self.host.usage()).loaded
            for route in await catalog.configured():
                if route.model.name in loaded:
                    await self._try(route, await catalog.options(route))
        await codecs
        self._catalog, self.status = catalog, "ready"

    async def drain(self, hurry: Callable[[], bool] = lambda: False) -> None:
        """Refuses new work and lets the rest finish. Whatever outlasts the time allowed fails."""
        self.status, until = "draining", time.monotonic() + self.settings.drain
        while (self.leases or self._uploads) and time.monotonic() < until and not hurry():
            await asyncio.sleep(_DRAIN_POLL_S)
        self.status = "stopped"
        for model in list(self._engines):
            self.forget(model)
        await self.host.close()
        if self.leases:
            await asyncio.sleep(_DRAIN_POLL_S)  # Their clients are being told.

    def lease(self, urgency: Urgency = "live") -> Lease:
        return Lease(self, urgency)

    @contextmanager
    def upload(self) -> Iterator[None]:
        """Bounds the memory that recordings take while they arrive and are decoded."""
        self.require_ready()
        if self._uploads >= MAX_UPLOADS:
            raise overloaded(f"{MAX_UPLOADS} uploads are already under way")
        self._uploads += 1
        try:
            yield
        finally:
            self._uploads -= 1

    @asynccontextmanager
    async def speak(
        self,
        protocol: str,
        text: str | AsyncIterable[Fragment],
        voice: str | None,
        options: Options,
        lease: Lease | None = None,
        *,
        model: str | None = None,
        characters: int = 0,
    ) -> AsyncIterator[Speaking]:
        """Has a lease of its own unless it is lent one. Leaving the block cancels what is left.
        `characters` is how much of a live text has arrived."""
        asked_at, characters = time.monotonic(), len(text) if isinstance(text, str) else characters
        check_length(characters, self.settings.max_characters)
        route = await self.catalog.route(model, voice, options)
        audio_s, speed = characters / _CHARACTERS_A_SECOND, route.options.get("speed") or 1
        with ExitStack() as held:
            lease = lease or held.enter_context(self.lease("whole"))
            speaking, outcome = None, "cancelled"
            try:
                engine = await lease.admit(Demand(route.model.name, audio_s, speed))
                async with engine.astream(text, **await self.catalog.options(route)) as stream:
                    yield (speaking := Speaking(stream, route, asked_at))
                outcome = "completed"
            except Exception as error:
                failure = as_http_error(error)
                outcome = failure.code
                raise failure from None
            finally:
                self._account(protocol, outcome, speaking, lease)

    async def transcribe(
        self, model: ModelInfo, recording: Recording, language: str | None
    ) -> Transcript:
        with self.lease("bulk") as lease:
            engine = await lease.admit(Demand(model.name, _TRANSCRIPTION_COST * recording.seconds))
            return await engine.atranscribe((recording.audio, recording.rate), language=language)

    def require_ready(self) -> None:
        if self.status != "ready":
            raise HTTPError(503, "unavailable", f"the server is {self.status}; try again shortly")

    async def attach(self, model: str, found: Engine | str) -> Engine:
        """The engine that the host named, as this process can use it."""
        if model not in self._engines or self._engines[model][0] != found:
            self.forget(model)
            opening = asyncio.wrap_future(in_background(lambda: _open(found), "sonant-load"))
            self._engines[model] = found, opening
        opening = self._engines[model][1]
        try:
            return opening.result() if opening.done() else await asyncio.shield(opening)
        except Exception:
            self.forget(model)
            raise

    def is_current(self, model: str, engine: Engine) -> bool:
        opening = self._engines[model][1] if model in self._engines else None
        return bool(opening and opening.done() and opening.result() is engine)

    def forget(self, model: str) -> None:
        found, opening = self._engines.pop(model, (None, None))
        if opening and isinstance(found, str):
            opening.add_done_callback(_close)

    async def collect(self) -> list[Metric]:
        return list(self.metrics.registry.collect())

    async def _try(self, route: Route, options: Options) -> None:
        """A bad flag should stop the server, not fail each request. This prepares the voice too."""
        # With no settings to check, a model may lack its default voice and still serve others.
        optional = (DownloadError, InputError) if all(v is True for v in options.values()) else ()
        with self.lease("resumed") as lease, suppress(*optional):
            engine = await lease.admit(Demand(route.model.name, 0))
            example = {} if options.get("voice") else model_of(engine).example()
            given: dict[str, Any] = example | options
            async with engine.astream("", **given):
                pass

    def _account(
        self, protocol: str, outcome: str, speaking: Speaking | None, lease: Lease
    ) -> None:
        self.metrics.speeches.labels(protocol, outcome).inc()
        if speaking is None or speaking.first_audio_s is None:
            return
        self.metrics.audio.inc(speaking.audio_s)
        self.metrics.first_audio.observe(speaking.first_audio_s)
        lease.rate = device_rate(speaking.route.model, [speaking.stats])
        figures = speaking.audio_s, 1e3 * speaking.first_audio_s
        log.info(
            "%s %s speech %s: %.1f s, first audio in %.0f ms",
            *(request_id.get(), protocol, outcome, *figures),
        )


def _open(found: Engine | str) -> Engine:
    if isinstance(found, str):
        link = socket.socket(socket.AF_UNIX)
        link.connect_ex(found)  # If that fails, the engine reports its process as ended.
        found = RemoteEngine(link)
    client_of(found).raise_limit(_WAITING_STREAMS)
    return found


def _close(opening: "asyncio.Future[Engine]") -> None:
    if not opening.exception():
        opening.result().close()


def _import_codecs() -> None:
    with suppress(InputError):  # PyAV loads too slowly for a request to wait on it.
        importlib.import_module("sonant.audio.ffmpeg")
