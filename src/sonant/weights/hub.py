"""Files from the Hugging Face hub, through its standard cache.

A cached file is found without importing the client, which would double start-up time.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sonant.background import in_background
from sonant.errors import DownloadError, ModelError
from sonant.weights.hub_errors import RefusedError, explained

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
    return path if os.path.isfile(path) else None  # noqa: PTH113 (Path's raises without access)


def fetch(*choices: HubFile) -> Path:
    """The first of the choices that is cached, or else the first that can be downloaded."""
    for file in choices:
        if path := cached(file):
            return path
    for file in choices[:-1]:
        try:
            return _download(file)
        except RefusedError:
            continue
    return _download(choices[-1])


def fetch_repository(repo: str, revision: str) -> Path:
    """A folder with the model files of a repository that sonant has no table for."""
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class OnlyOnTerminals(tqdm):
        """The client would draw its count of files into logs too, unlike its other bars."""

        def __init__(self, *arguments: Any, disable: bool | None = None, **options: Any) -> None:
            super().__init__(*arguments, disable=disable, **options)  # type: ignore[no-untyped-call]

    try:
        with explained(repo, repo):
            _promptly(lambda: HfApi().model_info(repo, revision=revision))
    except DownloadError:
        if os.path.isdir(_snapshot(repo, revision)):  # noqa: PTH112 (as in `cached`)
            return _snapshot(repo, revision)
        raise
    with explained(repo, repo):
        folder = snapshot_download(
            repo, revision=revision, allow_patterns=_MODEL_FILES, tqdm_class=OnlyOnTerminals
        )
    return Path(folder)


def _snapshot(repo: str, revision: str) -> Path:
    from huggingface_hub import constants

    root = Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"
    with suppress(OSError):  # A commit has no such file.
        revision = (root / "refs" / revision).read_text().strip()
    return root / "snapshots" / revision


def _download(file: HubFile) -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    with explained(f"{file.repo}/{file.path}", file.repo):
        url = hf_hub_url(file.repo, file.path, revision=file.revision)
        _promptly(lambda: get_hf_file_metadata(url))
        return Path(hf_hub_download(file.repo, file.path, revision=file.revision))


def _promptly(question: Callable[[], object]) -> None:
    """Asks on a thread that can be abandoned, since a name lookup has no timeout."""
    in_background(question, "sonant-hub").result(_ANSWER_WITHIN_S)
