"""Short-lived keys that open a Realtime socket and nothing else.

Each is signed with the server's key and carries its own settings, so any worker or replica can
check one, and none is stored. Its holder can read those settings.
"""

import base64
import hashlib
import hmac
import json
import time
import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from sonant.server.errors import too_large

PATH = "/v1/realtime"
_PREFIX = "ek_"
# It travels in a header, and proxies commonly allow 8 KB for one.
_LONGEST = 6000


def issue(key: str | None, expires_at: int, session: dict[str, Any]) -> str:
    claims = _encoded(zlib.compress(json.dumps([expires_at, session]).encode(), 9))
    if len(secret := f"{_PREFIX}{claims}.{_signature(key, claims)}") > _LONGEST:
        raise too_large("the compressed session, which a client secret carries,", _LONGEST)
    return secret


def session_of(key: str | None, offers: Iterable[str]) -> dict[str, Any] | None:
    """The settings in the first offer that is a valid secret, and has not expired."""
    for offer in (offer for offer in offers if offer.startswith(_PREFIX)):
        claims, _, signature = offer.removeprefix(_PREFIX).partition(".")
        # With no key anyone can sign, so what is signed must still be read with care.
        if hmac.compare_digest(signature.encode(), _signature(key, claims).encode()):
            try:
                packed = base64.urlsafe_b64decode(claims + "==")
                expires_at, session = json.loads(zlib.decompressobj().decompress(packed, 1 << 20))
                if time.time() < expires_at:
                    return dict(session)
            except (ValueError, TypeError, RecursionError, zlib.error):
                continue
    return None


def _signature(key: str | None, claims: str) -> str:
    return _encoded(hmac.digest(_signing_key(key or ""), claims.encode(), "sha256"))


@lru_cache(maxsize=1)
def _signing_key(key: str) -> bytes:
    """Slow to derive, so that a secret is of little help in guessing a weak key."""
    return hashlib.pbkdf2_hmac("sha256", key.encode(), b"sonant client secrets", 100_000)


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
