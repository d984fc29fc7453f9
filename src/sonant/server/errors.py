"""HTTP errors: one form for whatever goes wrong, which each protocol words in its own way."""

import logging
import random
import traceback
from contextvars import ContextVar
from numbers import Real

from starlette.responses import JSONResponse

from sonant.errors import InputError, OverloadedError, SonantError, VoiceError

log = logging.getLogger("sonant.server")
request_id = ContextVar("request_id", default="-")


class HTTPError(SonantError):
    """`status` is HTTP's, and `param` names the field at fault."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        # A lone surrogate quoted from a request could not be sent as UTF-8.
        super().__init__(message.encode(errors="replace").decode())
        self.status, self.code, self.param = status, code, param

    def __reduce__(self) -> tuple[object, ...]:
        return HTTPError, (self.status, self.code, str(self), self.param)

    def describe(self) -> dict[str, str | None]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"message": str(self), "type": kind, "param": self.param, "code": self.code}

    def response(self) -> JSONResponse:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
        return JSONResponse({"error": self.describe()}, self.status, headers.get(self.status))


def new_id(kind: str) -> str:
    return f"{kind}_{random.getrandbits(64):016x}"


def invalid(message: str, param: str | None = None) -> HTTPError:
    return HTTPError(400, "invalid_request", message, param)


def overloaded(cause: str) -> HTTPError:
    return HTTPError(503, "overloaded", f"{cause}; try again in a second")


def too_large(what: str, limit: int) -> HTTPError:
    return HTTPError(413, "too_large", f"{what} is over the limit of {limit:,} bytes")


def as_http_error(error: Exception) -> HTTPError:
    """What a client is told of any exception. One that is not the client's fault is logged."""
    if isinstance(error, HTTPError):
        return error
    if isinstance(error, InputError):
        return invalid(str(error), "voice" if isinstance(error, VoiceError) else None)
    if isinstance(error, OverloadedError):
        return HTTPError(503, "overloaded", str(error))
    log.error("%s failed\n%s", request_id.get(), _trace(error))
    unexpected = f"the server failed; its log has more under {request_id.get()}"
    return HTTPError(500, "internal", str(error) if isinstance(error, SonantError) else unexpected)


def withhold_request_values(record: logging.LogRecord) -> bool:
    """A log filter. While a request runs, the library's warnings may name its voice or quote it."""
    if request_id.get() != "-" and isinstance(record.args, tuple):
        record.msg = f"{request_id.get()} {record.msg}"
        record.args = tuple(map(_withheld, record.args))
    return True


def _withheld(value: object) -> object:
    if isinstance(value, Real):
        return value
    return f"[{type(value).__name__}]" if isinstance(value, Exception) else "[withheld]"


def _trace(error: BaseException) -> str:
    """Without the messages, since any of them may quote a user's text."""
    cause = _trace(error.__cause__) + "\n" if error.__cause__ else ""
    return cause + "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
