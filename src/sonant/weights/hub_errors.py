"""Says why a download from the hub failed, and what to do about it."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from sonant.errors import DownloadError

_BY_HAND = "or pass a local copy"


class RefusedError(DownloadError):
    """The hub answered, and said no."""


@contextmanager
def explained(what: str, repo: str) -> Iterator[None]:
    """Turns whatever the client raises into one message with the cause and the fix."""
    client_log = logging.getLogger("huggingface_hub")
    level = client_log.level
    client_log.setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:
        kind, cause, fix = _diagnose(error, repo)
        raise kind(f"cannot download {what}: {cause}; {fix}", cause) from error
    finally:
        client_log.setLevel(level)


def _diagnose(error: Exception, repo: str) -> tuple[type[DownloadError], str, str]:
    # The client reports many failures as a file missing from the cache, caused by the real one.
    chain = list(_chain(error))
    responses = (getattr(link, "response", None) for link in chain)
    status = next((response.status_code for response in responses if response is not None), None)
    if refusal := _refusal(chain, status, repo):
        return RefusedError, *refusal
    return DownloadError, *_failure(chain, status)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error and not isinstance(error, DownloadError):  # That would be an earlier download's.
        yield error
        error = error.__cause__ or error.__context__


def _refusal(chain: list[BaseException], status: int | None, repo: str) -> tuple[str, str] | None:
    from huggingface_hub import errors

    if _among(chain, errors.GatedRepoError):
        fix = f"accept its terms at https://huggingface.co/{repo}, then run `hf auth login`"
        return "the repository is gated", fix
    if _among(chain, errors.HFValidationError):
        return "that is not a valid name on the hub", f"check it, {_BY_HAND}"
    if _among(chain, errors.RevisionNotFoundError):
        return "the repository has no such revision", f"check what follows the @, {_BY_HAND}"
    if _among(chain, errors.DisabledRepoError):
        return "the hub has disabled the repository", f"choose another model, {_BY_HAND}"
    if status == 404 or _among(chain, errors.RepositoryNotFoundError):
        fix = f"check the name, run `hf auth login` if it is private, {_BY_HAND}"
        return "the hub does not have it", fix
    if status in (401, 403):
        fix = f"check your token (`hf auth login`) and any proxy, {_BY_HAND}"
        return f"the hub refused with status {status}", fix
    return None


def _failure(chain: list[BaseException], status: int | None) -> tuple[str, str]:
    from huggingface_hub import constants, errors

    if constants.HF_HUB_OFFLINE:
        variable = "HF_HUB_OFFLINE" if os.environ.get("HF_HUB_OFFLINE") else "TRANSFORMERS_OFFLINE"
        return f"{variable} is set", f"unset it, {_BY_HAND}"
    if isinstance(chain[0], ImportError):
        if "socksio" in str(chain[0]):
            return "a SOCKS proxy is set, which needs socksio", "run `pip install socksio`"
        return f"the hub's client lacks a package ({chain[0]!s:.200})", "install that"
    if any("scheme for proxy" in str(link) for link in chain):
        return "the proxy's address has an unknown scheme", "check HTTPS_PROXY and ALL_PROXY"
    if any("Timeout" in type(link).__name__ for link in chain):
        cause = f"no answer from the hub within {constants.HF_HUB_ETAG_TIMEOUT} s"
        fix = "on a slow link, raise HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT"
        return cause, f"check the connection, {_BY_HAND}; {fix}"
    if trouble := _disk_trouble(chain[0]):
        fix = "free some space, or set HF_HOME to a writable folder"
        return f"{trouble} in {constants.HF_HUB_CACHE}", fix
    if status in (402, 429):
        fix = f"try again later, run `hf auth login` for a higher limit, {_BY_HAND}"
        return "the hub is limiting requests", fix
    if _among(chain, errors.FileMetadataError):
        return (
            "something other than the hub answered",
            f"check HF_ENDPOINT and any proxy, {_BY_HAND}",
        )
    # Only the system's words are quoted: the client's can hold a token or a signed address.
    reasons = [link.strerror for link in chain if isinstance(link, OSError) and link.strerror]
    silence = f"no answer from the hub ({reasons[-1]})" if reasons else "no answer from the hub"
    cause = f"the hub answered with status {status}" if status else silence
    return cause, f"check the connection and try again, {_BY_HAND}"


def _disk_trouble(error: BaseException) -> str | None:
    if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
        return error.strerror
    full = os.strerror(errno.ENOSPC)
    return full if full in str(error) else None  # Xet's errors come from Rust, as plain text.


def _among(chain: list[BaseException], kind: type[Exception]) -> bool:
    return any(isinstance(link, kind) for link in chain)
