"""Who may use the server: by its key or, without one, by where a request comes from."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Sequence
from functools import lru_cache

from starlette.requests import HTTPConnection

from sonant.server import client_secrets
from sonant.server.errors import HTTPError
from sonant.server.settings import Settings

# Browsers cannot set a socket's headers, so OpenAI's clients offer the key as a subprotocol.
_KEY_SUBPROTOCOL = "openai-insecure-api-key."
# ElevenLabs' clients may send the key in a socket's first message, which then checks it.
_KEY_MAY_FOLLOW = re.compile(r"/v1/text-to-speech/[^/]+/(multi-)?stream-input")
_HOST = re.compile(r"(?:\[(?P<v6>[\da-f:.]+)\]|(?P<name>[\w.-]+))(?::\d*)?", re.ASCII)


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost" or host.endswith(".localhost")


def check_access(connection: HTTPConnection, settings: Settings) -> None:
    if not settings.api_key:
        _check_source(connection, settings)
    elif connection.scope["type"] == "http":
        if connection.scope["method"] not in ("GET", "HEAD"):
            check_key(offered_keys(connection), settings)
    elif connection.scope["path"] == client_secrets.PATH:
        if client_secrets.session_of(settings.api_key, offered_keys(connection)) is None:
            check_key(offered_keys(connection), settings)
    elif (keys := offered_keys(connection)) or not _KEY_MAY_FOLLOW.fullmatch(
        connection.scope["path"]
    ):
        check_key(keys, settings)


def check_key(offers: Sequence[str], settings: Settings) -> None:
    key = (settings.api_key or "").encode()
    if key and not any(hmac.compare_digest(offer.encode(), key) for offer in offers):
        cause = "wrong" if any(offers) else "missing; send `Authorization: Bearer KEY`"
        raise HTTPError(401, "invalid_api_key", f"the API key is {cause}")


def offered_keys(connection: HTTPConnection) -> list[str]:
    keys = [bearer_token(connection.headers.get("authorization", ""))]
    keys += [connection.headers.get(name, "") for name in ("x-api-key", "xi-api-key")]
    if connection.scope["type"] == "websocket":
        keys += [connection.query_params.get(name, "") for name in ("api_key", "access_token")]
        keys += [p.removeprefix(_KEY_SUBPROTOCOL) for p in connection.scope.get("subprotocols", ())]
    return [key for key in keys if key]


def bearer_token(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _check_source(connection: HTTPConnection, settings: Settings) -> None:
    """With no key, any page that the user opens could otherwise use the server, either from its
    own origin or by pointing its own name at this machine."""
    host = connection.headers.get("host", "localhost").lower()
    if not _is_own_host(host, settings):
        message = f"this server is not {host!r:.80}; start it with --allow-host or --api-key"
        raise HTTPError(403, "forbidden_host", message)
    origin = connection.headers.get("origin", "").lower()
    own = ("", f"http://{host}", f"https://{host}")
    if origin not in own and not {origin, "*"} & set(settings.allow_origins):
        message = f"pages from {origin!r:.80} may not use this server; start it with --allow-origin"
        raise HTTPError(403, "forbidden_origin", message)


def _is_own_host(header: str, settings: Settings) -> bool:
    if not (match := _HOST.fullmatch(header)):
        return False
    host = match["v6"] or match["name"].removesuffix(".")
    if is_loopback(host) or host == settings.host or {host, "*"} & set(settings.allow_hosts):
        return True
    name = socket.gethostname().lower()
    is_this_machine = _address(host) is not None or host in (name, f"{name}.local")
    return is_this_machine and not is_loopback(settings.host)


@lru_cache(maxsize=64)
def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
