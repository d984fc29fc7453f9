"""What loading either generation involves: finding its files, and reading them as one."""

import json
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sonant.errors import ModelError
from sonant.models.base import Family, Variant
from sonant.models.lfm.model import Lfm, Parts
from sonant.models.lfm.vocabulary import RandomTokenizer
from sonant.models.settings import from_config
from sonant.models.tokenizing import JsonTokenizer
from sonant.weights import hub
from sonant.weights.checkpoint import Checkpoint, Origin, Tensor
from sonant.weights.tensors import StoredTensor, open_tensors

_T = TypeVar("_T")
CONFIG, WEIGHTS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"
_LONGEST_CONFIG = 1 << 20  # bytes


class Published(NamedTuple):
    variant: Variant
    repo: str
    files: Sequence[str]
    revision: str = "main"

    def file(self, name: str) -> hub.HubFile:
        return hub.HubFile(self.repo, name, self.revision)


@dataclass(frozen=True)
class Files:
    """A model's files by their published names, wherever they are."""

    path: Callable[[str], Path]

    def config(
        self, name: str, kind: type[_T], prepare: Callable[[dict[str, Any]], object] = dict
    ) -> _T:
        path = self.path(name)
        try:
            data = json.loads(path.read_bytes())
            if not isinstance(data, dict):
                raise ValueError("the file must hold keys and values")
            if data.get("quantization"):
                raise ModelError(
                    f"{path} belongs to a quantised conversion; use the makers' own files, "
                    "which sonant quantises itself"
                )
            return from_config(kind, prepare(data))
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}; copy it there") from None
        except ValueError as error:
            raise ModelError(f"cannot use {path}: {error}; download it again") from None

    def tensors(self, name: str) -> dict[str, StoredTensor]:
        return open_tensors(self.path(name))

    def tokenizer(self) -> JsonTokenizer:
        return JsonTokenizer.read(self.path(TOKENIZER))


def joined(
    main: Mapping[str, Tensor], codec: Mapping[str, Tensor], *stored: Mapping[str, StoredTensor]
) -> Checkpoint:
    """One checkpoint, with the codec's tensors under `codec`, made of the `stored` files."""
    paths = {tensor.path for file in stored for tensor in file.values()}
    tensors = {**main, **{f"codec.{name}": tensor for name, tensor in codec.items()}}
    return Checkpoint(tensors, Origin.of_files(paths))


@dataclass(frozen=True)
class Source:
    weights: Checkpoint
    tokenizer: JsonTokenizer | RandomTokenizer
    build: Callable[["Source"], Parts]

    @property
    def random(self) -> bool:
        return self.weights.tensors is None


class LfmFamily(Family):
    licence = "LFM Open License v1.0: no commercial use with yearly revenue of USD 10M or more"
    published: Mapping[str, Published]
    # Its config.json has this in it.
    signature: str

    def __init__(self) -> None:
        self.variants = {name: entry.variant for name, entry in self.published.items()}
        self.aliases = {entry.repo: name for name, entry in self.published.items()}

    @abstractmethod
    def source(self, variant: str, files: Files) -> Source: ...

    @abstractmethod
    def random_source(self, variant: str) -> Source: ...

    def variant_in(self, folder: Path) -> str:
        return next(iter(self.variants))

    def load(self, variant: str, options: Mapping[str, object]) -> Lfm:
        entry = self.published[variant]
        paths = {name: hub.fetch(entry.file(name)) for name in entry.files}
        source = self.source(variant, Files(paths.__getitem__))
        return self._model(f"{self.name}:{variant}", variant, source, options)

    def load_random(self, variant: str, options: Mapping[str, object]) -> Lfm:
        return self._model(f"{self.name}:{variant}", variant, self.random_source(variant), options)

    def load_path(self, path: Path, options: Mapping[str, object]) -> Lfm | None:
        folder = path.parent if path.name in (CONFIG, WEIGHTS) else path
        if self.signature not in _config_text(folder):
            return None
        variant = self.variant_in(folder)
        source = self.source(variant, Files(folder.joinpath))
        return self._model(str(folder), variant, source, options)

    def is_cached(self, variant: str) -> bool:
        entry = self.published[variant]
        return all(hub.cached(entry.file(name)) for name in entry.files)

    def _model(self, name: str, variant: str, source: Source, options: Mapping[str, object]) -> Lfm:
        try:
            parts = source.build(source)
            tokens = max(source.tokenizer.size, max(parts.talk.control_tokens.values()) + 1)
            if tokens > parts.talk.vocabulary:
                raise ValueError(f"it needs {tokens} tokens and has {parts.talk.vocabulary}")
        except ValueError as error:
            raise ModelError(
                f"the files of {name} do not fit together ({error}); download them again"
            ) from error
        source.weights.require_all_used()
        return Lfm(name, self.variants[variant], parts, source.weights.origin, options)


def _config_text(folder: Path) -> str:
    """Unparsed, so that a damaged config is still recognised and then gets its own error."""
    with suppress(OSError), (folder / CONFIG).open("rb") as file:
        data = file.read(_LONGEST_CONFIG)
        return data.decode(json.detect_encoding(data), "replace")
    return ""
