"""What every protocol speaks through: the engine's life, admission and accounting."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import cast

from sonant.audio.recordings import Source
from sonant.background import in_background
from sonant.engine.api import Engine
from sonant.engine.dialogue.transcription import Transcript
from sonant.engine.request import Fragment, Options
from sonant.server import loading
from sonant.server.catalog import Catalog, Store, local_store
from sonant.server.errors import HTTPError, as_http_error, log, overloaded, request_id
from sonant.server.isolation.front import EngineProcess
from sonant.server.metrics import Metrics
from sonant.server.seats import Seat, Seats
from sonant.server.settings import MAX_UPLOADS, Settings
from sonant.server.speaking import Speaking, check_length

_Engine = Engine | EngineProcess
_DRAIN_POLL_S = 0.05


class Service:
    """For one event loop."""

    def __init__(
        self, open_engine: loading.Opener, settings: Settings, store: Store = local_store
    ) -> None:
        self.settings, self.seats, self.metrics = settings, Seats(settings), Metrics()
        self.status = "loading"
        self._open_engine, self._store = open_engine, store
        self._engine: _Engine | None = None
        self._known: tuple[loading.Facts, Catalog] | None = None
        self._reloading: asyncio.Task[_Engine] | None = None
        self._unloader: asyncio.Task[None] | None = None
        self._uploads = 0
        self.metrics.watch("active_streams", "Streams with a seat", lambda: self.seats.active)
        self.metrics.watch("queued_streams", "Streams that await one", lambda: self.seats.queued)
        self.metrics.watch("seats", "Streams that may run at once", lambda: self.seats.limit)
        self.metrics.watch("model_loaded", "1 while the model is in memory", lambda: self.loaded)
        self.metrics.watch_engine(lambda: getattr(self._engine, "pid", 0))

    @property
    def loaded(self) -> bool:
        return self._engine is not None

    @property
    def facts(self) -> loading.Facts:
        return self._require_known()[0]

    @property
    def catalog(self) -> Catalog:
        return self._require_known()[1]

    async def start(self) -> None:
        await asyncio.to_thread(loading.import_codecs)
        self._engine, facts, rate = await self._load(measure=not self.settings.max_requests)
        self.seats.most, self.seats.rate = facts.max_requests, rate
        self._known = facts, Catalog(facts.voices, self.settings.aliases, self._store)
        self.status, self.seats.last_used = "ready", time.monotonic()
        if self.settings.idle_unload:
            self._unloader = asyncio.create_task(self._unload_when_idle(self.settings.idle_unload))

    async def drain(self, hurry: Callable[[], bool] = lambda: False) -> None:
        """Refuses new work and lets the rest finish. Whatever outlasts the time allowed fails."""
        self.status, until = "draining", time.monotonic() + self.settings.drain
        if self._unloader:
            self._unloader.cancel()
        while (self.seats.active or self._uploads) and time.monotonic() < until and not hurry():
            await asyncio.sleep(_DRAIN_POLL_S)
        await self._unload()
        if self.seats.active:
            await asyncio.sleep(_DRAIN_POLL_S)  # Their clients are being told.

    async def seat(self, protocol: str, speed: float | None = None) -> Seat:
        try:
            self._require_ready()
            return await self.seats.take(speed or self.settings.defaults.get("speed") or 1)
        except HTTPError as failure:
            self.metrics.speeches.labels(protocol, failure.code).inc()
            raise

    @contextmanager
    def upload(self) -> Iterator[None]:
        """Bounds the memory that recordings take while they arrive and are decoded."""
        self._require_ready()
        if self._uploads >= MAX_UPLOADS:
            raise overloaded(f"{MAX_UPLOADS} uploads are already under way")
        self._uploads += 1
        try:
            yield
        finally:
            self._uploads -= 1

    async def engine(self) -> _Engine:
        """Only for the holder of a seat, since that is what keeps it loaded."""
        if self._engine:
            return self._engine
        self._require_ready()
        self._reloading = self._reloading or asyncio.create_task(self._reload())
        return await asyncio.shield(self._reloading)

    @asynccontextmanager
    async def speak(
        self,
        protocol: str,
        text: str | AsyncIterable[Fragment],
        voice: str | None,
        options: Options,
        seat: Seat | None = None,
    ) -> AsyncIterator[Speaking]:
        """Takes a seat unless it is lent one. Leaving the block cancels whatever is left."""
        asked_at = time.monotonic()
        check_length(len(text) if isinstance(text, str) else 0, self.settings.max_characters)
        options = await self._complete(voice, options)
        with ExitStack() as held:
            if seat is None:
                held.enter_context(await self.seat(protocol, options.get("speed")))
            speaking, outcome = None, "cancelled"
            try:
                async with (await self.engine()).astream(text, **options) as stream:
                    yield (speaking := Speaking(stream, asked_at))
                outcome = "completed"
            except Exception as error:
                failure = as_http_error(error)
                outcome = failure.code
                raise failure from None
            finally:
                self._account(protocol, outcome, speaking)

    async def transcribe(self, protocol: str, audio: Source, language: str | None) -> Transcript:
        with await self.seat(protocol):
            engine = await self.engine()
            if isinstance(engine, EngineProcess):
                return await engine.transcribe(audio, language)
            return await engine.atranscribe(audio, language=language)

    async def _complete(self, voice: str | None, asked: Options) -> Options:
        options = self.settings.defaults.copy()
        options.update(cast(Options, {k: v for k, v in asked.items() if v is not None}))
        if voice:
            options.update(await self.catalog.choose(voice))
        if not self.facts.takes_instructions:  # Clients send them whatever the model.
            options.pop("instruction", None)
        return options

    def _account(self, protocol: str, outcome: str, speaking: Speaking | None) -> None:
        self.metrics.speeches.labels(protocol, outcome).inc()
        if speaking is None or speaking.first_audio_s is None:
            return
        self.metrics.audio.inc(speaking.audio_s)
        self.metrics.first_audio.observe(speaking.first_audio_s)
        if rate := self.facts.rate([speaking.stats]):
            self.seats.learn(rate)
        figures = speaking.audio_s, 1e3 * speaking.first_audio_s
        log.info(
            "%s %s speech %s: %.1f s, first audio in %.0f ms",
            *(request_id.get(), protocol, outcome, *figures),
        )

    def _require_known(self) -> tuple[loading.Facts, Catalog]:
        if self._known is None:
            raise HTTPError(503, "unavailable", "the server is loading; try again shortly")
        return self._known

    def _require_ready(self) -> None:
        if self.status != "ready":
            raise HTTPError(503, "unavailable", f"the server is {self.status}; try again shortly")

    async def _load(self, *, measure: bool) -> tuple[_Engine, loading.Facts, float]:
        if not self.settings.engine_process:
            load = partial(loading.load, self._open_engine, self.settings, measure)
            return await asyncio.wrap_future(in_background(load, "sonant-load"))
        process = EngineProcess(self._open_engine, self.settings, self._note_death)
        try:
            return process, *await process.load(measure=measure)
        except BaseException:
            await asyncio.to_thread(process.close)
            raise

    def _note_death(self) -> None:
        log.error("the engine's process has ended; the next request starts another")
        self._engine = None

    async def _reload(self) -> _Engine:
        try:
            engine, facts, _ = await self._load(measure=False)
        finally:
            self._reloading = None
        self._engine, self.seats.last_used = engine, time.monotonic()
        log.info("loaded %s again", facts.name)
        return engine

    async def _unload_when_idle(self, patience: float) -> None:
        while True:
            left = self.seats.last_used + patience - time.monotonic()
            if left <= 0 and self.loaded and not self.seats.active:
                await self._unload()
                await asyncio.to_thread(loading.return_memory)
                log.info("unloaded the model after %g s without a request", patience)
            await asyncio.sleep(left if left > 0 else patience)

    async def _unload(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            await asyncio.to_thread(engine.close)
