"""Files from the Hugging Face hub, through its standard cache.

A cached file is found without importing the client, which would double start-up time.
"""

import errno
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sonant.errors import DownloadError, ModelError

# The client's own timeouts and retries can take minutes to admit that there is no network.
_ANSWER_WITHIN_S = 4.0
_MODEL_FILES = ["*.json", "*.yaml", "*.yml", "*.safetensors", "*.model", "*.txt", "*.npy"]


class HubFile(NamedTuple):
    repo: str
    path: str
    revision: str = "main"

    @classmethod
    def parse(cls, address: str) -> "HubFile":
        """Reads `hf://owner/repo/path[@revision]`."""
        location, _, revision = address.removeprefix("hf://").partition("@")
        parts = location.split("/")
        if len(parts) < 3 or {"", ".", ".."} & set(parts) or ".." in revision:
            raise ModelError(f"{address!r} must look like hf://owner/repo/file[@revision]")
        return cls("/".join(parts[:2]), "/".join(parts[2:]), revision or "main")


def cached(file: HubFile) -> Path | None:
    path = _snapshot(file.repo, file.revision) / file.path
    return path if path.is_file() else None


def fetch(*choices: HubFile) -> Path:
    """The first of the choices that is cached, or else the first that can be downloaded."""
    for file in choices:
        if path := cached(file):
            return path
    for file in choices[:-1]:
        try:
            return _download(file)
        except _RefusedError:
            continue
    return _download(choices[-1])


def fetch_repository(repo: str, revision: str) -> Path:
    """A folder with the model files of a repository that sonant has no table for."""
    from huggingface_hub import HfApi, snapshot_download

    try:
        with _explained(repo, repo):
            _promptly(lambda: HfApi().model_info(repo, revision=revision))
    except DownloadError:
        if _snapshot(repo, revision).is_dir():
            return _snapshot(repo, revision)
        raise
    with _explained(repo, repo):
        return Path(snapshot_download(repo, revision=revision, allow_patterns=_MODEL_FILES))


class _RefusedError(DownloadError):
    """The hub answered, and said no."""


def _snapshot(repo: str, revision: str) -> Path:
    from huggingface_hub import constants

    root = Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"
    if (reference := root / "refs" / revision).is_file():
        revision = reference.read_text().strip()
    return root / "snapshots" / revision


def _download(file: HubFile) -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    with _explained(f"{file.repo}/{file.path}", file.repo):
        url = hf_hub_url(file.repo, file.path, revision=file.revision)
        _promptly(lambda: get_hf_file_metadata(url))
        return Path(hf_hub_download(file.repo, file.path, revision=file.revision))


def _promptly(question: Callable[[], object]) -> None:
    """Asks on a thread that can be abandoned, since a name lookup has no timeout."""
    answer = Future[object]()

    def ask() -> None:
        try:
            answer.set_result(question())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, name="sonant-hub", daemon=True).start()
    answer.result(_ANSWER_WITHIN_S)


@contextmanager
def _explained(what: str, repo: str) -> Iterator[None]:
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
    from huggingface_hub import constants, errors

    status = getattr(getattr(error, "response", None), "status_code", None)
    by_hand = "or pass a folder that holds the model"
    if isinstance(error, errors.GatedRepoError):
        fix = f"accept its terms at https://huggingface.co/{repo}, then run `hf auth login`"
        return _RefusedError, "the repository is gated", fix
    if status == 404 or isinstance(error, errors.RepositoryNotFoundError):
        fix = f"check the name, run `hf auth login` if it is private, {by_hand}"
        return _RefusedError, "the hub does not have it", fix
    if status in (401, 403):
        fix = f"check your token (`hf auth login`) and any proxy, {by_hand}"
        return _RefusedError, f"the hub refused with status {status}", fix
    if constants.HF_HUB_OFFLINE:
        return DownloadError, "HF_HUB_OFFLINE is set", f"unset it, {by_hand}"
    if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
        fix = "free some space, or set HF_HOME to a writable folder"
        return DownloadError, f"{error.strerror} in {constants.HF_HUB_CACHE}", fix
    cause = f"the hub answered with status {status}" if status else "no answer from the hub"
    return DownloadError, cause, f"check the connection and try again, {by_hand}"
