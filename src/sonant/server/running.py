"""Runs the application under uvicorn, from the open port to a drained exit."""

import asyncio
import gc
import logging
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from types import FrameType

import uvicorn

from sonant.errors import InputError
from sonant.server.access import is_loopback
from sonant.server.app import create_app
from sonant.server.connections import UVICORN_PROTOCOLS, finish_sending
from sonant.server.errors import log
from sonant.server.protocols.wyoming import serve_wyoming
from sonant.server.service import Service
from sonant.server.settings import THREADS, Settings

_LAST_WORDS_S = 2
# Longer than clients keep a connection, or one could send a request just as it closes.
_KEEP_ALIVE_S = 130


class Server(uvicorn.Server):
    """Answers /health while the model loads. The first signal drains, and a second does not."""

    def __init__(
        self, service: Service, wyoming: socket.socket | None, on_ready: Callable[[], None]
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
                timeout_graceful_shutdown=_LAST_WORDS_S,
                **UVICORN_PROTOCOLS,
            )
        )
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
        if self._service.seats.active:
            log.info("finishing %d streams; a second signal stops them", self._service.seats.active)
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
        except Exception:
            self.should_exit = True
            raise
        self._on_ready()


def run(service: Service, port: int, wyoming: tuple[str, int] | None = None) -> None:
    log.setLevel(logging.INFO)
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It quotes bad bodies.
    with ExitStack() as stack:
        web = stack.enter_context(listen(service.settings.host, port))
        home = stack.enter_context(listen(*wyoming)) if wyoming else None
        warn_if_open(service.settings)
        if wyoming and not is_loopback(wyoming[0]):
            log.warning("Wyoming has no keys, so anyone who can reach its port can use it")
        log.info("loading; http://%s/health says when the server is ready", _address(web))
        Server(service, home, partial(_begin, service, web, home)).run([web])


def _begin(service: Service, web: socket.socket, wyoming: socket.socket | None) -> None:
    # A full collection would otherwise walk every imported module while streams wait.
    if not service.settings.idle_unload:
        gc.freeze()
    also = f" and tcp://{_address(wyoming)} (Wyoming)" if wyoming else ""
    log.info(
        "serving %s on %s at http://%s%s, with room for %d streams",
        *(service.facts.name, service.facts.device, _address(web), also, service.seats.limit),
    )


def warn_if_open(settings: Settings) -> None:
    if not settings.api_key and not is_loopback(settings.host):
        log.warning("anyone who can reach this server can use it; set --api-key to prevent that")


def listen(host: str, port: int) -> socket.socket:
    if host.count(":") == 1:  # An IPv6 address has more.
        raise InputError(f"{host!r:.80} is not a host; give a name or an address, and use --port")
    try:
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        )
        bound = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot listen on {host}:{port}: {cause}; choose another") from None
    # asyncio turns off Nagle's algorithm only for a socket that names its protocol.
    return socket.socket(family, kind, protocol, bound.detach())


def _address(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _is_news(record: logging.LogRecord) -> bool:
    """The guard leaves a failed reply unfinished on purpose, and has logged why."""
    return "returned without" not in str(record.msg)
