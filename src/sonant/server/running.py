"""Runs the application under uvicorn, from the open port to a drained exit."""

import asyncio
import gc
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from types import FrameType

import uvicorn

from sonant.server.app import create_app
from sonant.server.connections import UVICORN_PROTOCOLS, finish_sending
from sonant.server.errors import log
from sonant.server.ports import Ports
from sonant.server.protocols.wyoming import serve_wyoming
from sonant.server.service import Service
from sonant.server.settings import MAX_AUDIO_MESSAGE_BYTES, THREADS, Settings

_SHUTDOWN_S = 2
# Longer than clients keep a connection, or one could send a request just as it closes.
_KEEP_ALIVE_S = 130


class Server(uvicorn.Server):
    """Answers /health while the model loads. The first signal drains, and a second does not."""

    def __init__(
        self,
        service: Service,
        wyoming: socket.socket | None,
        on_ready: Callable[[], Awaitable[None]],
    ) -> None:
        super().__init__(
            uvicorn.Config(
                create_app(service),
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                ws_max_size=service.settings.max_message_bytes,
                ws_per_message_deflate=False,  # Audio barely shrinks, and it costs the loop.
                timeout_keep_alive=_KEEP_ALIVE_S,
                timeout_graceful_shutdown=_SHUTDOWN_S,
                **UVICORN_PROTOCOLS,
            )
        )
        logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It quotes bad bodies.
        self._service, self._wyoming, self._on_ready = service, wyoming, on_ready
        self._starting: asyncio.Task[None] | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
        await super().startup(sockets)
        if self._wyoming:
            self.servers.append(await serve_wyoming(self._service, self._wyoming))
        self._starting = asyncio.create_task(self._start())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        assert self._starting
        failure = self._starting.exception() if self._starting.done() else None
        self._starting.cancel()
        if leases := self._service.leases:
            log.info("finishing %d streams; a second signal stops them", len(leases))
        until = time.monotonic() + self._service.settings.drain
        await self._service.drain(hurry=lambda: self.force_exit)
        await finish_sending(until, hurry=lambda: self.force_exit)
        await super().shutdown(sockets)
        if failure:
            raise failure

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.force_exit, self.should_exit = self.should_exit, True

    async def _start(self) -> None:
        try:
            await self._service.start()
            if any(model.listens for model in self._service.catalog.models):
                self.config.ws_max_size += MAX_AUDIO_MESSAGE_BYTES
            # A full collection would otherwise walk every imported module while streams wait.
            if not (self._service.settings.idle_unload or self._service.settings.max_memory):
                gc.freeze()
            await self._on_ready()
        except Exception:
            self.should_exit = True
            raise


def run(settings: Settings, ports: Ports) -> None:
    """With one front end, which shares this process with the host."""
    service = Service(settings)

    async def announce() -> None:
        await ports.announce(service.catalog.models, (await service.host.usage()).capacity)

    Server(service, ports.wyoming, announce).run(ports.web)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drops uvicorn's complaint of an unfinished reply, which is how `Guard` ends a failed one."""
    return "returned without" not in str(record.msg)
