"""The usual family: each variant is a repository with a config.json, and a folder is a copy."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sonant.models.base import Family, Model, Variant
from sonant.models.files import CONFIG, WEIGHTS, Files, Folder, Repo

_LONGEST_CONFIG = 1 << 20  # bytes


class Published(NamedTuple):
    listing: Variant
    repo: Repo
    # It counts as cached once these are.
    files: Sequence[str] = (WEIGHTS,)


class PublishedFamily(Family):
    # Text that is in this family's config.json and in no other's.
    signature: str

    def __init__(
        self, published: Mapping[str, Published], spellings: Mapping[str, str] | None = None
    ) -> None:
        """The default variant comes first. `spellings` are other names for the variants."""
        self._published = published
        self.variants = {name: entry.listing for name, entry in published.items()}
        hub_ids = {entry.repo.id: name for name, entry in published.items()}
        self.aliases = {**hub_ids, **(spellings or {})}

    @abstractmethod
    def read(
        self, name: str, variant: str, files: Files, options: Mapping[str, object]
    ) -> Model[Any]:
        """The model in `files`, which is to be called `name`."""

    def variant_in(self, folder: Path) -> str | None:
        """None if the folder is not this family's."""
        return next(iter(self.variants)) if self.signature in config_text(folder) else None

    def load(self, variant: str, options: Mapping[str, object]) -> Model[Any]:
        return self.read(f"{self.name}:{variant}", variant, self._published[variant].repo, options)

    def load_path(self, path: Path, options: Mapping[str, object]) -> Model[Any] | None:
        folder = folder_of(path)
        variant = self.variant_in(folder)
        return self.read(str(folder), variant, Folder(folder), options) if variant else None

    def is_cached(self, variant: str) -> bool:
        entry = self._published[variant]
        return entry.repo.is_cached(*entry.files)


def folder_of(path: Path) -> Path:
    """A model's config or weights stand for its folder."""
    return path.parent if path.name in (CONFIG, WEIGHTS) else path


def config_text(folder: Path) -> str:
    """Unparsed, so that a damaged config is still recognised and then gets its own error."""
    with suppress(OSError), (folder / CONFIG).open("rb") as file:
        data = file.read(_LONGEST_CONFIG)
        return data.decode(json.detect_encoding(data), "replace")
    return ""
