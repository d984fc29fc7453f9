"""What all front ends share: which models are loaded, and whose turn it is on each device."""

import asyncio
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from prometheus_client import Metric

from sonant.background import in_background
from sonant.engine.api import Engine
from sonant.engine.results import ModelInfo
from sonant.errors import InputError, SonantError
from sonant.server import metrics
from sonant.server.admission import Admission, Demand, Ticket
from sonant.server.errors import HTTPError, log, overloaded
from sonant.server.loading import Engines, Loaded, ModelSummary
from sonant.server.processes import EngineProcess
from sonant.server.settings import ModelSpec, Settings


class Occupancy(NamedTuple):
    active: int
    queued: int
    capacity: int  # for the default model
    loaded: Sequence[str]


class FrontEnd(Protocol):
    def forget(self, model: str) -> None:
        """That model is no longer loaded."""

    async def collect(self) -> list[Metric]: ...


@dataclass(eq=False)
class _Model:
    spec: ModelSpec
    info: ModelInfo
    size_mb: float
    engine: Engine | str | None = None
    number: int = 0  # of the load that gave `engine`
    loading: asyncio.Task[None] | None = None
    users: int = 0
    used_at: float = 0


@dataclass
class _Lease:
    model: _Model
    ticket: Ticket | None = None
    waiting: asyncio.Task[Any] | None = None


class Host:
    """For one event loop. A lease keeps its model loaded, and while it is admitted has a share of
    the device. Its key is the front end's choice."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.front_ends = settings, list[FrontEnd]()
        self._models: dict[str, _Model] = {}
        self._leases: dict[Hashable, _Lease] = {}
        self._devices = defaultdict[str, Admission](partial(Admission, settings))
        self._engines, self._numbers = Engines(), itertools.count()
        self._process: EngineProcess | None = None
        self._changing = asyncio.Lock()  # Models load and unload one at a time.
        self._unloader: asyncio.Task[None] | None = None

    @property
    def engine_pid(self) -> int:
        return self._process.process.pid if self._process else 0

    async def start(self) -> list[ModelInfo]:
        """Each of the settings' models, in order, under the name that it is served by."""
        infos = [await self._add(spec) for spec in self._settings.models]
        if idle_s := self._settings.idle_unload:
            self._unloader = asyncio.create_task(self._unload_when_idle(idle_s))
        return infos

    async def close(self) -> None:
        """Whatever is still speaking fails."""
        for task in (self._unloader, *(model.loading for model in self._models.values())):
            if task:
                task.cancel()
        for model in self._loaded():
            await self._unload(model)
        await self._end_process()

    async def admit(self, key: Hashable, demand: Demand) -> Engine | str:
        """Opens a lease, or admits one that was parked."""
        model = self._models[demand.model]
        if (lease := self._leases.get(key)) is None:
            lease = self._leases[key] = _Lease(model)
            model.users += 1
        lease.waiting = asyncio.current_task()
        try:
            await self._require_loaded(model)
            lease.ticket = await self._devices[model.info.device].take(demand)
            return await self._require_loaded(model)  # Its process may have died meanwhile.
        finally:
            lease.waiting = None

    def park(self, key: Hashable, rate: float | None = None) -> None:
        """Gives back its share of the device. `rate` is the speed that its last stream measured."""
        if (lease := self._leases.get(key)) and lease.ticket:
            admission = self._devices[lease.model.info.device]
            if rate:
                admission.learn(lease.model.info.name, rate)
            admission.release(lease.ticket)
            lease.ticket = None

    def release(self, key: Hashable, rate: float | None = None) -> None:
        self.park(key, rate)
        if lease := self._leases.pop(key, None):
            lease.model.users -= 1
            lease.model.used_at = time.monotonic()
            if lease.waiting:
                lease.waiting.cancel()

    def keys(self) -> list[Hashable]:
        return list(self._leases)

    async def usage(self) -> Occupancy:
        devices, default = self._devices.values(), next(iter(self._models.values()), None)
        return Occupancy(
            sum(device.active for device in devices),
            sum(device.queued for device in devices),
            self._devices[default.info.device].capacity(default.info.name) if default else 0,
            [model.info.name for model in self._loaded()],
        )

    async def scrape(self) -> list[Metric]:
        parts = await asyncio.gather(*(each.collect() for each in self.front_ends))
        active, queued, capacity, loaded = await self.usage()
        own = metrics.of_host(active, queued, capacity, len(loaded), self.engine_pid)
        return metrics.total(own, *parts)

    def _loaded(self) -> list[_Model]:
        return [model for model in self._models.values() if model.engine]

    async def _add(self, spec: ModelSpec) -> ModelInfo:
        loaded, number = None, next(self._numbers)
        if spec.preload:
            loaded = await self._call("load", number, spec.source, not self._settings.max_requests)
        found: ModelSummary = (
            loaded.summary if loaded else await self._call("describe", spec.source)
        )
        info = replace(found.info, name=spec.name or found.info.name)
        model = _Model(spec, info, found.weight_bytes / 1e6)
        if self._models.setdefault(info.name, model) is model and loaded:
            self._keep(model, number, loaded)
        elif loaded:  # Two of the settings' names mean this one model.
            await self._call("unload", number)
        needed_mb = max(model.size_mb, sum(each.size_mb for each in self._loaded()))
        if needed_mb > (self._settings.max_memory or math.inf):
            raise InputError(
                f"with {info.name}, --max-memory must be at least {math.ceil(needed_mb)}"
            )
        return info

    def _keep(self, model: _Model, number: int, loaded: Loaded) -> None:
        model.engine, model.number, model.used_at = loaded.engine, number, time.monotonic()
        info = model.info
        self._devices[info.device].add_model(info.name, loaded.rate, info.max_requests)

    async def _require_loaded(self, model: _Model) -> Engine | str:
        while not model.engine:
            model.loading = model.loading or asyncio.create_task(self._load(model))
            await asyncio.shield(model.loading)
        return model.engine

    async def _load(self, model: _Model) -> None:
        try:
            async with self._changing:
                await self._make_room(model)
                number = next(self._numbers)
                # A full measurement would keep this request waiting, and starve other listeners.
                self._keep(
                    model, number, await self._call("load", number, model.spec.source, False)
                )
            log.info("loaded %s", model.info.name)
        except SonantError as error:
            if isinstance(error, HTTPError):
                raise
            log.error("cannot load %s: %s", model.info.name, error)
            message = f"{model.info.name} could not be loaded; the server's log says why"
            raise HTTPError(503, "unavailable", message) from None
        finally:
            model.loading = None

    async def _make_room(self, model: _Model) -> None:
        room_mb = (self._settings.max_memory or math.inf) - model.size_mb
        while sum(each.size_mb for each in self._loaded()) > room_mb:
            if sum(each.size_mb for each in self._loaded() if each.users) > room_mb:
                raise overloaded(f"the models in use leave no memory for {model.info.name}")
            oldest = min(self._loaded(), key=lambda each: (bool(each.users), each.used_at))
            await self._unload(oldest)
            log.info("unloaded %s to make room", oldest.info.name)

    async def _unload_when_idle(self, patience: float) -> None:
        while True:
            async with self._changing:
                for model in self._loaded():
                    if not model.users and time.monotonic() - model.used_at >= patience:
                        await self._unload(model)
                        log.info(
                            "unloaded %s after %g s without a request", model.info.name, patience
                        )
                if not self._loaded():
                    await self._end_process()  # Only that frees all of a GPU's memory.
            idle = [model.used_at for model in self._loaded() if not model.users]
            await asyncio.sleep(min(idle, default=time.monotonic()) + patience - time.monotonic())

    async def _unload(self, model: _Model) -> None:
        if model.engine:
            self._forget(model)
            with suppress(SonantError):  # Its process has died, which frees it too.
                await self._call("unload", model.number)

    def _forget(self, model: _Model) -> None:
        model.engine = None
        for front_end in self.front_ends:
            front_end.forget(model.info.name)

    async def _call(self, method: str, *arguments: Any) -> Any:
        if not self._settings.engine_process:
            work = partial(getattr(self._engines, method), *arguments)
            return await asyncio.wrap_future(in_background(work, "sonant-load"))
        if self._process is None:
            loop = asyncio.get_running_loop()
            self._process = EngineProcess(lambda ended: _call_soon(loop, self._note_end, ended))
        return await asyncio.wrap_future(self._process.channel.call(method, *arguments))

    def _note_end(self, process: EngineProcess) -> None:
        if process is self._process:
            log.error("the engine's process has ended; the next request starts another")
            self._process = None
            in_background(process.close, "sonant-close")
            for model in self._loaded():
                self._forget(model)

    async def _end_process(self) -> None:
        process, self._process = self._process, None
        if process:
            await asyncio.to_thread(process.close)


def _call_soon(loop: asyncio.AbstractEventLoop, *call: Any) -> None:
    with suppress(RuntimeError):  # The loop is closed.
        loop.call_soon_threadsafe(*call)
