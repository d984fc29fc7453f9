"""Announces the Wyoming port over zeroconf, which is how Home Assistant finds a server."""

import importlib.util
import ipaddress
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from sonant.errors import InputError

_SERVICE = "_wyoming._tcp.local."


def check_announceable(host: str | None) -> None:
    if importlib.util.find_spec("zeroconf") is None:
        raise InputError("--zeroconf needs the `zeroconf` extra: pip install 'sonant[zeroconf]'")
    if not (host and _addresses(host)):
        raise InputError("--zeroconf needs a port that others can reach: --wyoming 0.0.0.0:10200")


@contextmanager
def announced(host: str, port: int) -> Iterator[None]:
    """`host` is the address that the port is bound to. Entering blocks for about a second."""
    import zeroconf

    # Home Assistant knows a server by this name, so it must be the same at each start.
    machine = re.sub(r"[^a-z\d-]", "-", socket.gethostname().lower().partition(".")[0])
    name = f"sonant-{machine[:40]}-{port}"
    info = zeroconf.ServiceInfo(
        _SERVICE,
        f"{name}.{_SERVICE}",
        port=port,
        parsed_addresses=_addresses(host),
        server=f"{name}.local.",
    )
    with zeroconf.Zeroconf() as responder:
        responder.register_service(info, allow_name_change=True)
        yield


def _addresses(host: str) -> list[str]:
    import ifaddr

    found = [host]
    if ipaddress.ip_address(host).is_unspecified:
        found = [
            str(ip.ip) for adapter in ifaddr.get_adapters() for ip in adapter.ips if ip.is_IPv4
        ]
    return [address for address in found if not ipaddress.ip_address(address).is_loopback]
