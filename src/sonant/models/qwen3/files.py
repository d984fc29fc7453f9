"""Reads a checkpoint's files, from a folder or from the hub."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from sonant.errors import ModelError
from sonant.models.qwen3.config import Codec, Config, Generation
from sonant.models.qwen3.model import Sources
from sonant.models.qwen3.tokenizer import read_tokenizer
from sonant.models.qwen3.variants import VARIANTS, Published
from sonant.models.settings import from_config
from sonant.weights import hub
from sonant.weights.checkpoint import Checkpoint, Origin
from sonant.weights.tensors import open_tensors

_T = TypeVar("_T")
_WEIGHTS = "model.safetensors"
_CODEC_FOLDER = "speech_tokenizer"
_CODEC_WEIGHTS = f"{_CODEC_FOLDER}/{_WEIGHTS}"


def own_folder(path: Path) -> Path | None:
    """The folder of the Qwen3-TTS checkpoint that `path` is, or is the main file of."""
    folder = path.parent if path.name in ("config.json", _WEIGHTS) else path
    try:
        ours = json.loads((folder / "config.json").read_bytes())["model_type"] == "qwen3_tts"
    except (OSError, ValueError, KeyError, TypeError):
        ours = (folder / _CODEC_WEIGHTS).is_file()  # Loading will say what is wrong.
    return folder if ours else None


def from_folder(folder: Path) -> Sources:
    return _sources(str(folder), folder.joinpath)


def from_hub(name: str, variant: Published) -> Sources:
    return _sources(name, lambda path: _cached(variant, path) or hub.fetch(_file(variant, path)))


def is_cached(variant: Published) -> bool:
    return all(_cached(variant, path) for path in (_WEIGHTS, _CODEC_WEIGHTS))


def _file(variant: Published, path: str) -> hub.HubFile:
    return hub.HubFile(variant.repo, path, variant.revision)


def _cached(variant: Published, path: str) -> Path | None:
    """Every repository holds the same codec, so one download serves them all."""
    holders = [variant, *VARIANTS.values()] if path == _CODEC_WEIGHTS else [variant]
    return next(filter(None, (hub.cached(_file(holder, path)) for holder in holders)), None)


def _sources(name: str, locate: Callable[[str], Path]) -> Sources:
    config = _read(Config, locate("config.json"))
    codec = _read(Codec, locate(f"{_CODEC_FOLDER}/config.json"))
    defaults = locate("generation_config.json")
    generation = _read(Generation, defaults) if defaults.exists() else Generation()
    talker = config.talker_config
    tokenizer = read_tokenizer(locate("vocab.json"), locate("merges.txt"), talker.text_vocab_size)
    stored = [open_tensors(locate(path)) for path in (_WEIGHTS, _CODEC_WEIGHTS)]
    paths = [{tensor.path for tensor in tensors.values()} for tensors in stored]
    w, codec_w = map(Checkpoint, stored, map(Origin.of_files, paths))
    origin = Origin.of_files(paths[0] | paths[1])
    return Sources(name, config, codec, generation, w, codec_w, origin, tokenizer)


def _read(kind: type[_T], path: Path) -> _T:
    try:
        return from_config(kind, json.loads(path.read_bytes(), object_hook=_with_dialects_only))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}; download it again") from error
    except ValueError as error:
        raise ModelError(f"cannot use {path}: {error}; download it again") from error


def _with_dialects_only(entries: dict[str, Any]) -> dict[str, Any]:
    """A speaker with no dialect is listed as false."""
    if isinstance(dialects := entries.get("spk_is_dialect"), dict):
        entries["spk_is_dialect"] = {name: dialect for name, dialect in dialects.items() if dialect}
    return entries
