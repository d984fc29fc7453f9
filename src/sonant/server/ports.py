"""The server's listening sockets, and how it makes them known."""

import asyncio
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from sonant.engine.results import ModelInfo
from sonant.errors import InputError
from sonant.server import discovery
from sonant.server.access import is_loopback
from sonant.server.errors import log
from sonant.server.settings import Settings

_BACKLOG = 2048


class Ports(ExitStack):
    """`web` has a socket for each worker. Leaving the block closes them all."""

    def __init__(
        self,
        settings: Settings,
        port: int,
        workers: int,
        wyoming: tuple[str, int] | None,
        *,
        zeroconf: bool,
    ) -> None:
        super().__init__()
        with ExitStack() as opened:
            self.web = [opened.enter_context(listen(settings.host, port))] * workers
            self._web_address = self.web[0].getsockname()[:2]
            if workers > 1 and sys.platform == "linux":
                # Linux spreads connections evenly over sockets that share a port. The first socket
                # did not share it, and so has shown that no other server holds it.
                self.web[0].close()
                shared = (listen(*self._web_address, shared=True) for _ in range(workers))
                self.web = list(map(opened.enter_context, shared))
            self.wyoming = opened.enter_context(listen(*wyoming)) if wyoming else None
            self._wyoming_address = self.wyoming.getsockname()[:2] if self.wyoming else None
            if zeroconf:
                discovery.check_announceable(self._wyoming_address and self._wyoming_address[0])
            self.push(opened.pop_all())
        self._zeroconf = zeroconf
        warn_if_open(settings)
        if wyoming and not is_loopback(wyoming[0]):
            log.warning("Wyoming has no keys, so anyone who can reach its port can use it")
        log.info("loading; http://%s/health says when the server is ready", _url(self._web_address))

    async def announce(self, models: Sequence[ModelInfo], capacity: int) -> None:
        default, wyoming = models[0], self._wyoming_address
        also = f" and tcp://{_url(wyoming)} (Wyoming)" if wyoming else ""
        if others := list(dict.fromkeys(model.name for model in models))[1:]:
            log.info("requests may also choose %s", ", ".join(others))
        log.info(
            "serving %s on %s at http://%s%s, with room for %d streams",
            *(default.name, default.device, _url(self._web_address), also, capacity),
        )
        if self._zeroconf and wyoming:
            try:
                await asyncio.to_thread(self.enter_context, discovery.announced(*wyoming))
            except Exception as error:  # The server is useful without it.
                log.warning("zeroconf failed (%s); give Home Assistant the address yourself", error)


def warn_if_open(settings: Settings) -> None:
    if not settings.api_key and not is_loopback(settings.host):
        log.warning("anyone who can reach this server can use it; set --api-key to prevent that")


def listen(host: str, port: int, *, shared: bool = False) -> socket.socket:
    if host.count(":") == 1:  # An IPv6 address has more.
        raise InputError(f"{host!r:.80} is not a host; give a name or an address, and use --port")
    try:
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        )
        bound = socket.create_server(
            address[:2], family=family, backlog=_BACKLOG, reuse_port=shared
        )
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot listen on {host}:{port}: {cause}; choose another") from None
    # asyncio turns off Nagle's algorithm only for a socket that names its protocol.
    return socket.socket(family, kind, protocol, bound.detach())


def _url(address: tuple[str, int]) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
