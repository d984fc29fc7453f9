"""A model's files by their published names, in a folder or in a repository on the hub."""

import json
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sonant.errors import ModelError
from sonant.models.settings import from_config
from sonant.models.tokenizing import JsonTokenizer
from sonant.weights import hub
from sonant.weights.affine import dequantized
from sonant.weights.checkpoint import Checkpoint, Origin, Tensor
from sonant.weights.tensors import StoredTensor, open_tensors, shard_names

_T = TypeVar("_T")
CONFIG, WEIGHTS = "config.json", "model.safetensors"
_INDEX = ".index.json"


class Files(ABC):
    """Read the small files first, so that a fault in one shows before a long download."""

    @abstractmethod
    def path(self, name: str) -> Path:
        """May download. Raises ModelError."""

    @abstractmethod
    def lacks(self, name: str) -> bool:
        """For a file that is published, but that a folder can do without."""

    def json(self, name: str, parse: Callable[[Any], _T]) -> _T:
        """`parse` raises ValueError naming what is unusable."""
        path = self.path(name)
        try:
            return parse(json.loads(path.read_bytes()))
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error
        except ValueError as error:
            raise ModelError(f"cannot use {path}: {error}; fix it or download it again") from error

    def config(
        self, name: str, kind: type[_T], prepare: Callable[[dict[str, Any]], object] = dict
    ) -> _T:
        """`prepare` may rearrange the keys before they fill the dataclass `kind`."""

        def parse(data: object) -> _T:
            return from_config(kind, prepare(data) if isinstance(data, dict) else data)

        return self.json(name, parse)

    def tokenizer(self, name: str = "tokenizer.json") -> JsonTokenizer:
        return JsonTokenizer.read(self.path(name))

    def tensors(self, name: str = WEIGHTS, *, packed: bool = False) -> dict[str, StoredTensor]:
        """`name` is a safetensors file or an index of shards."""
        path = self.path(name)
        for shard in _shards(name, path):
            self.path(shard)
        return open_tensors(path, packed=packed)

    def weights(self, *names: str) -> tuple[list[dict[str, Tensor]], Origin]:
        """The tensors of each file, with any that MLX quantised expanded."""
        files = {name: self.tensors(name, packed=True) for name in names}
        tensors = [dequantized(file, partial(self._quantization, n)) for n, file in files.items()]
        return tensors, Origin.of_tensors(*files.values())

    def _quantization(self, weights: str) -> object:
        config = posixpath.join(posixpath.dirname(weights), CONFIG)
        return self.json(config, lambda keys: isinstance(keys, dict) and keys.get("quantization"))

    def checkpoint(self, name: str = WEIGHTS) -> Checkpoint:
        tensors = self.tensors(name)
        return Checkpoint(tensors, Origin.of_tensors(tensors))


@dataclass(frozen=True)
class Repo(Files):
    id: str
    revision: str = "main"

    def path(self, name: str) -> Path:
        return self.cached(name) or hub.fetch(hub.HubFile(self.id, name, self.revision))

    def lacks(self, name: str) -> bool:
        return False

    def cached(self, name: str) -> Path | None:
        return hub.cached(hub.HubFile(self.id, name, self.revision))

    def is_cached(self, *names: str) -> bool:
        return all(
            (path := self.cached(name)) and all(map(self.cached, _shards(name, path)))
            for name in names
        )


@dataclass(frozen=True)
class Folder(Files):
    root: Path
    copy_of: str = "the model's repository"

    def path(self, name: str) -> Path:
        if self.lacks(name) and self.lacks(name + _INDEX):
            raise ModelError(f"{name} is missing from {self.root}; copy it from {self.copy_of}")
        return self.root / name

    def lacks(self, name: str) -> bool:
        try:
            (self.root / name).stat()
        except (OSError, ValueError) as error:
            return not isinstance(error, PermissionError)  # Reading it will name that cause.
        return False


@dataclass(frozen=True)
class Overlay(Files):
    """A fine-tune's own files, and its base model's for the rest."""

    own: Folder
    base: Files

    def path(self, name: str) -> Path:
        missing = self.own.lacks(name) and self.own.lacks(name + _INDEX)
        return (self.base if missing else self.own).path(name)

    def lacks(self, name: str) -> bool:
        return self.own.lacks(name) and self.base.lacks(name)


def _shards(name: str, path: Path) -> list[str]:
    shards = shard_names(path) if name.endswith(_INDEX) else []
    return [posixpath.join(posixpath.dirname(name), shard) for shard in shards]
