"""Files from the Hugging Face hub, through its standard cache.

A cached file is found without importing the client, which would double start-up time.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from sonant.errors import DownloadError, ModelError
from sonant.weights.hub_errors import RefusedError, explained

REPOSITORY_ID = r"\w[\w.-]*/[\w.-]+"
_MODEL_FILES = [f"*.{kind}" for kind in "json yaml yml safetensors model txt npy jinja".split()]  # noqa: SIM905
_CACHED = re.compile(r"/models--([^/]+?)--([^/]+)/snapshots/([0-9a-f]{40})/(.+)")
_URL = re.compile(r"https://huggingface\.co/([^/]+/[^/]+)/(?:resolve|blob)/([^/]+)/([^?]+).*")


class HubFile(NamedTuple):
    repo: str
    path: str
    revision: str = "main"

    @classmethod
    def parse(cls, address: str) -> "HubFile":
        """Reads `hf://owner/repo/path[@revision]`, or a file's URL on the hub."""
        if match := _URL.fullmatch(address):
            address = f"hf://{match[1]}/{unquote(match[3])}@{unquote(match[2])}"
        location, _, revision = address.removeprefix("hf://").partition("@")
        parts = location.split("/")
        if len(parts) < 3 or {"", ".", ".."} & set(parts) or ".." in revision:
            raise ModelError(f"{address!r} must look like hf://owner/repo/file[@revision]")
        return cls("/".join(parts[:2]), "/".join(parts[2:]), revision or "main")


def is_repository_id(text: str) -> bool:
    return bool(re.fullmatch(REPOSITORY_ID, text, re.ASCII))


def is_address(text: str) -> bool:
    return text.startswith("hf://") or bool(_URL.fullmatch(text))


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


@dataclass(frozen=True)
class Repository:
    """A repository that sonant has no table for."""

    id: str
    revision: str
    files: Sequence[str]
    reachable: bool

    @classmethod
    def open(cls, id: str, revision: str) -> "Repository":
        """If the hub cannot be asked, it holds the files that are cached."""
        try:
            return cls(id, revision, _listing(id, revision), True)
        except DownloadError:
            if not os.path.isdir(folder := _snapshot(id, revision)):  # noqa: PTH112 (as in `cached`)
                raise
            paths = filter(Path.is_file, folder.rglob("*"))
            return cls(id, revision, [p.relative_to(folder).as_posix() for p in paths], False)

    def path(self, name: str) -> Path:
        return fetch(HubFile(self.id, name, self.revision))

    def folder(self) -> Path:
        """Downloads the kinds of file that a model in safetensors is made of."""
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import tqdm

        class OnlyOnTerminals(tqdm):
            """The client would draw its count of files into logs too, unlike its other bars."""

            def __init__(self, *args: Any, disable: bool | None = None, **options: Any) -> None:
                super().__init__(*args, disable=disable, **options)  # type: ignore[no-untyped-call]

        if not self.reachable:
            return _snapshot(self.id, self.revision)
        with explained(self.id, self.id):
            folder = snapshot_download(
                self.id,
                revision=self.revision,
                allow_patterns=_MODEL_FILES,
                tqdm_class=OnlyOnTerminals,
            )
        return Path(folder)


def check_reachable(repo: str) -> None:
    """Asks the hub about a repository, whatever is cached. Raises DownloadError."""
    _listing(repo, "main")


def source_of(path: Path) -> HubFile | None:
    """Where a file in the hub's cache came from, or where a missing one would come from."""
    match = _CACHED.search(path.as_posix())
    return HubFile(f"{match[1]}/{match[2]}", match[4], match[3]) if match else None


def _listing(repo: str, revision: str) -> list[str]:
    from huggingface_hub import HfApi, constants

    with explained(repo, repo):
        info = HfApi().model_info(repo, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    return [file.rfilename for file in info.siblings or ()]


def _snapshot(repo: str, revision: str) -> Path:
    from huggingface_hub import constants

    root = Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"
    with suppress(OSError):  # A commit has no such file.
        revision = (root / "refs" / revision).read_text().strip()
    return root / "snapshots" / revision


def _download(file: HubFile) -> Path:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url

    with explained(f"{file.repo}/{file.path}", file.repo):
        # This asks once. A download would retry for minutes before it admitted to no network.
        url = hf_hub_url(file.repo, file.path, revision=file.revision)
        get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hf_hub_download(file.repo, file.path, revision=file.revision))
