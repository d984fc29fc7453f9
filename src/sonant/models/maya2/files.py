"""Finds and reads Maya 2's three components: the release, the codec and the speaker encoder."""

import json
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from sonant.errors import ModelError
from sonant.layers.bounds import Range
from sonant.layers.mimi import Mimi
from sonant.layers.qwen3 import Qwen3
from sonant.models.maya2.config import CODEBOOK_SIZE, CODEBOOKS, Config
from sonant.models.maya2.model import Sources
from sonant.models.maya2.prompt import CONTROLS, Vocabulary
from sonant.models.maya2.voices import Preset, parse_presets
from sonant.models.settings import from_config
from sonant.models.tokenizing import JsonTokenizer
from sonant.weights import hub
from sonant.weights.checkpoint import Checkpoint, Origin, Tensor
from sonant.weights.pickles import open_pickle
from sonant.weights.tensors import open_tensors, shard_names

_T = TypeVar("_T")
_MANIFEST = "maya3_config.json"
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_VOICES = "voices/voices.json"
_UNUSED_ALIAS = "backbone.lm.lm_head.weight"


class Component(NamedTuple):
    folder: str
    repo: str
    revision: str

    def file(self, path: str) -> hub.HubFile:
        return hub.HubFile(self.repo, path, self.revision)


RELEASE = Component(
    "maya2-native", "maya-research/maya2-native", "1403b841a6af0f920781319e851d4d6bdeb596c6"
)
MIMI = Component("mimi", "kyutai/mimi", "89091b3e466eb6a9d11e537bf26b144f194978f7")
ECAPA = Component(
    "ecapa", "speechbrain/spkrec-ecapa-voxceleb", "0f99f2d0ebe89ac095bcc5903c4dd8f72b367286"
)


@dataclass(frozen=True)
class _Manifest:
    format_version: Annotated[int, Range(1, 1)] = 1
    # Tensors that equal another are stored once.
    aliases: Mapping[str, str] | None = None


def find_release(path: Path) -> Path | None:
    """The release's own folder, given that or the one that holds all three components."""
    if (path / RELEASE.folder).is_dir():
        return path / RELEASE.folder
    folder = path.parent if path.name in (_MANIFEST, _WEIGHTS, _INDEX) else path
    return folder if (folder / _MANIFEST).is_file() else None


def is_downloaded() -> bool:
    index = hub.cached(RELEASE.file(_INDEX))
    if index is None or not hub.cached(MIMI.file(_WEIGHTS)):
        return False
    return all(hub.cached(RELEASE.file(shard)) for shard in shard_names(index))


@dataclass(frozen=True)
class Files:
    """A component with no folder inside or beside `release` comes from the hub."""

    release: Path | None = None

    def sources(self, name: str) -> Sources:
        """Small files come first, so that a fault in one shows before a long download."""
        manifest = self._json(RELEASE, _MANIFEST, lambda data: from_config(_Manifest, data))
        backbone = self._json(RELEASE, "backbone/config.json", _parse_backbone)
        mimi = self._json(MIMI, "config.json", _parse_mimi)
        presets, tokenizer_path = self._presets(), self._locate(RELEASE, "backbone/tokenizer.json")
        tokenizer = JsonTokenizer.read(tokenizer_path)
        codec = open_tensors(self._locate(MIMI, _WEIGHTS))
        stored = open_tensors(self._weights())

        tensors = _with_aliases(stored, manifest.aliases or {})
        config = Config.of_tensors(backbone, mimi, tensors)
        return Sources(
            name,
            config,
            Checkpoint(tensors, Origin.of_files(tensor.path for tensor in stored.values())),
            Checkpoint(codec, Origin.of_files(tensor.path for tensor in codec.values())),
            self._speaker_encoder,
            _vocabulary(tokenizer, tokenizer_path, config.vocabulary),
            presets,
            self._voice_file,
        )

    def _folder(self, component: Component) -> Path | None:
        if self.release is None or component is RELEASE:
            return self.release
        places = (self.release / component.folder, self.release.parent / component.folder)
        return next(filter(Path.is_dir, places), None)

    def _locate(self, component: Component, name: str) -> Path:
        if (folder := self._folder(component)) is None:
            return hub.fetch(component.file(name))
        if not (folder / name).is_file():
            raise ModelError(f"{name} is missing from {folder}; copy it from {component.repo}")
        return folder / name

    def _weights(self) -> Path:
        if self.release and (self.release / _WEIGHTS).is_file():
            return self.release / _WEIGHTS
        index = self._locate(RELEASE, _INDEX)
        for shard in shard_names(index):
            self._locate(RELEASE, shard)
        return index

    def _speaker_encoder(self) -> Checkpoint:
        path = self._locate(ECAPA, "embedding_model.ckpt")
        tensors = {k: v for k, v in open_pickle(path).items() if "num_batches_tracked" not in k}
        return Checkpoint(tensors, Origin.of_files([path]))

    def _presets(self) -> dict[str, Preset]:
        if self.release and not (self.release / _VOICES).exists():
            return {}
        return self._json(RELEASE, _VOICES, parse_presets)

    def _voice_file(self, name: str) -> Path:
        path = posixpath.normpath(posixpath.join("voices", name.replace("\\", "/")))
        if path.startswith(("/", "..")):
            raise ModelError(f"{_VOICES} names {name!r:.80}, which is outside the model's folder")
        return self._locate(RELEASE, path)

    def _json(self, component: Component, name: str, parse: Callable[[Any], _T]) -> _T:
        path = self._locate(component, name)
        try:
            return parse(json.loads(path.read_bytes()))
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error
        except ValueError as error:
            raise ModelError(f"cannot use {path} ({error}); fix it or download it again") from error


def _parse_backbone(data: Any) -> Qwen3:
    rope = data.get("rope_parameters") if isinstance(data, dict) else None
    return from_config(Qwen3, data | rope if isinstance(rope, dict) else data)


def _parse_mimi(data: Any) -> Mimi:
    mimi = from_config(Mimi, data)
    if mimi.num_quantizers < CODEBOOKS or mimi.codebook_size != CODEBOOK_SIZE:
        raise ValueError(f"Maya 2 needs {CODEBOOKS} codebooks of {CODEBOOK_SIZE}")
    return mimi


def _with_aliases(stored: Mapping[str, Tensor], aliases: Mapping[str, str]) -> dict[str, Tensor]:
    wanted = {alias: name for alias, name in aliases.items() if alias != _UNUSED_ALIAS}
    return {alias: stored[name] for alias, name in wanted.items() if name in stored} | {**stored}


def _vocabulary(tokenizer: JsonTokenizer, path: Path, rows: int) -> Vocabulary:
    """As the makers do, gives the next free ids to control tokens that the tokenizer lacks."""
    controls, size = {}, tokenizer.size
    for name in CONTROLS:
        known = tokenizer.token_id(f"<|{name}|>")
        controls[name] = size if known is None else known
        size += known is None
    if size > rows:
        raise ModelError(
            f"{path} has {size} tokens, but the model has {rows}; "
            "use the tokenizer that belongs with these weights"
        )
    return Vocabulary(tokenizer, controls)
