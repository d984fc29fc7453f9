"""Several front-end processes on one port. The main process holds only what they share."""

import asyncio
import inspect
import os
import signal
import socket
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from prometheus_client import Metric

from sonant.channel import Channel
from sonant.engine.results import ModelInfo
from sonant.errors import ModelError, SonantError
from sonant.server import metrics
from sonant.server.admission import Demand
from sonant.server.errors import log
from sonant.server.host import FrontEnd, Host, Occupancy
from sonant.server.ports import Ports
from sonant.server.processes import Child, join_parent
from sonant.server.running import Server
from sonant.server.service import Service
from sonant.server.settings import Settings

_RESTART_S = 1
_COLLECT_S = 2


def _on_loop(target: object) -> Callable[..., Future[Any]]:
    """Serves a channel with the methods of `target`, in order, on the running loop."""

    async def call(method: str, *arguments: Any) -> Any:
        result = getattr(target, method)(*arguments)
        return await result if inspect.isawaitable(result) else result

    loop = asyncio.get_running_loop()
    return lambda *message: asyncio.run_coroutine_threadsafe(call(*message), loop)


class _Worker:
    """A worker as the main process sees it, across restarts. Its channel calls these methods."""

    def __init__(self, main: "_Main", sockets: list[socket.socket]) -> None:
        self._main, self._host, self.sockets = main, main.host, sockets
        self.child: Child | None = None
        self.is_ready, self.is_drained = asyncio.Event(), asyncio.Event()
        self._past, self._latest = list[Metric](), list[Metric]()
        self.usage, self.scrape = self._host.usage, self._host.scrape

    async def keep_running(self) -> None:
        while not self._main.stopping.is_set():
            self.child = child = Child(__name__, "a worker", "worker", *self.sockets)
            ended = Future[Exception]()
            child.channel.start(_on_loop(self), ended.set_result)
            await asyncio.wrap_future(ended)
            await asyncio.to_thread(child.close)
            for key in self._host.keys():  # noqa: SIM118
                if isinstance(key, tuple) and key[0] is self:
                    self._host.release(key)
            # Its counts stay in the totals, or Prometheus would take them all to have restarted.
            counts = [family for family in self._latest if family.type != "gauge"]
            self._past, self._latest = metrics.total(self._past, counts), []
            if not self.is_ready.is_set():
                self.failed("a worker ended as it started; the log above may say why")
            elif not self._main.stopping.is_set():
                log.error("a worker has ended, and another takes its place")
                await asyncio.sleep(_RESTART_S)
        self.is_drained.set()

    def forget(self, model: str) -> None:
        if self.child:
            self.child.channel.send("forget", model)

    async def collect(self) -> list[Metric]:
        if self.child:
            with suppress(SonantError, TimeoutError):
                collecting = asyncio.wrap_future(self.child.channel.call("collect"))
                self._latest = await asyncio.wait_for(collecting, _COLLECT_S)
        return self._past + self._latest

    def settings(self) -> tuple[Settings, bool]:
        return self._main.settings, self.is_ready.is_set()

    async def start(self) -> list[ModelInfo]:
        await self._main.loaded.wait()
        return self._main.infos

    def ready(self) -> None:
        self.is_ready.set()

    async def drained(self) -> None:
        """It goes on answering /health until the others are done too."""
        if self._main.stopping.is_set():
            self.is_drained.set()
            for worker in self._main.workers:
                await worker.is_drained.wait()

    def failed(self, cause: str) -> None:
        if not self.is_ready.is_set() and not self._main.stopping.is_set():
            self._main.fail(ModelError(cause))

    async def admit(self, key: int, demand: Demand) -> object:
        return await self._host.admit((self, key), demand)

    def park(self, key: int, rate: float | None) -> None:
        self._host.park((self, key), rate)

    def release(self, key: int, rate: float | None) -> None:
        self._host.release((self, key), rate)


class _Main:
    def __init__(self, settings: Settings, ports: Ports) -> None:
        self.settings, self.host, self._ports = settings, Host(settings), ports
        self.loaded, self.stopping = asyncio.Event(), asyncio.Event()
        self.infos: list[ModelInfo] = []
        self._failure: Exception | None = None
        wyoming = [ports.wyoming] if ports.wyoming else []
        self.workers = [_Worker(self, [web, *wyoming]) for web in ports.web]
        self.host.front_ends += self.workers

    async def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        starting = asyncio.create_task(self._start())
        await asyncio.gather(*(worker.keep_running() for worker in self.workers))
        starting.cancel()
        await self.host.close()
        if self._failure:
            raise self._failure

    def fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._stop()

    async def _start(self) -> None:
        try:
            self.infos = await self.host.start()
            self.loaded.set()
            for worker in self.workers:
                await worker.is_ready.wait()
            usage = await self.host.usage()
            await self._ports.announce(self.infos, usage.capacity)
        except Exception as error:
            self.fail(error)

    def _stop(self) -> None:
        """The workers drain at the first signal, and stop at the second."""
        self.stopping.set()
        for worker in self.workers:
            for each in worker.sockets:  # Or a port would take connections for a worker that left.
                each.close()
            if worker.child:
                worker.child.process.terminate()


def run(settings: Settings, ports: Ports) -> None:
    asyncio.run(_Main(settings, ports).run())


class _RemoteHost:
    """`Host`, as a worker reaches it."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self.front_ends = channel, list[FrontEnd]()
        self.serve: Callable[..., Any] | None = None

    async def start(self) -> list[ModelInfo]:
        self.serve = _on_loop(self.front_ends[0])
        infos: list[ModelInfo] = await self._call("start")
        return infos

    async def close(self) -> None:
        await self._call("drained")

    async def admit(self, key: Hashable, demand: Demand) -> str:
        path: str = await self._call("admit", key, demand)
        return path

    def park(self, key: Hashable, rate: float | None = None) -> None:
        self._channel.send("park", key, rate)

    def release(self, key: Hashable, rate: float | None = None) -> None:
        self._channel.send("release", key, rate)

    async def usage(self) -> Occupancy:
        usage: Occupancy = await self._call("usage")
        return usage

    async def scrape(self) -> list[Metric]:
        families: list[Metric] = await self._call("scrape")
        return families

    async def _call(self, *message: Any) -> Any:
        return await asyncio.wrap_future(self._channel.call(*message))


def main() -> None:
    channel, (web, *wyoming) = join_parent()
    host = _RemoteHost(channel)
    # Until it has started, it has no metrics and no model to forget.
    channel.start(lambda *call: host.serve(*call) if host.serve else [], lambda _: os._exit(1))

    async def on_ready() -> None:
        channel.send("ready")

    settings, restarted = channel.call("settings").result()
    service = Service(settings, host=host, restarted=restarted)
    try:
        Server(service, wyoming[0] if wyoming else None, on_ready).run([web])
    except SonantError as error:
        channel.call("failed", str(error)).result()
