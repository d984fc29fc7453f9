"""Finds and reads Maya 2's three components: the release, the codec and the speaker encoder."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from sonant.errors import ModelError
from sonant.layers.bounds import Range
from sonant.layers.mimi import Mimi
from sonant.layers.qwen3 import Qwen3
from sonant.models.files import CONFIG, WEIGHTS, Files, Folder
from sonant.models.maya2.config import (
    CODEBOOK_SIZE,
    CODEBOOKS,
    ECAPA,
    FAMILY,
    MIMI,
    NAMES,
    RELEASE,
    Component,
    Config,
)
from sonant.models.maya2.prompt import CONTROLS, Vocabulary
from sonant.models.maya2.voices import Preset, parse_presets
from sonant.models.settings import from_config
from sonant.models.tokenizing import JsonTokenizer, StandInTokenizer
from sonant.weights.checkpoint import Checkpoint, Origin, Tensor
from sonant.weights.pickles import open_pickle

_MANIFEST = "maya3_config.json"
_INDEX = "model.safetensors.index.json"
_TOKENIZER = "backbone/tokenizer.json"
_VOICES = "voices/voices.json"
_UNUSED_ALIAS = "backbone.lm.lm_head.weight"


@dataclass(frozen=True)
class Sources:
    """What differs between the published model, a folder and random weights."""

    name: str
    config: Config
    weights: Checkpoint
    codec_weights: Checkpoint
    speaker_weights: Callable[[], Checkpoint]
    vocabulary: Vocabulary
    presets: Mapping[str, Preset]
    voice_file: Callable[[str], Path]


@dataclass(frozen=True)
class _Manifest:
    format_version: Annotated[int, Range(1, 1)] = 1
    # Tensors that equal another are stored once.
    aliases: Mapping[str, str] | None = None


def find_release(path: Path) -> Path | None:
    """The release's own folder, given that or the one that holds all three components."""
    if (path / RELEASE.folder).is_dir():
        return path / RELEASE.folder
    folder = path.parent if path.name in (_MANIFEST, WEIGHTS, _INDEX) else path
    return folder if (folder / _MANIFEST).is_file() else None


def is_downloaded() -> bool:
    return RELEASE.repo.is_cached(_INDEX) and MIMI.repo.is_cached(WEIGHTS)


def read_sources(name: str, release: Path | None) -> Sources:
    """A component with no folder inside or beside `release` comes from the hub."""
    files = Folder(release, RELEASE.repo.id) if release else RELEASE.repo
    codec_files = _component(MIMI, release)
    manifest = files.config(_MANIFEST, _Manifest)
    backbone = files.config("backbone/config.json", Qwen3, _with_flat_rope)
    mimi = codec_files.json(CONFIG, _parse_mimi)
    presets = {} if files.lacks(_VOICES) else files.json(_VOICES, parse_presets)
    tokenizer, codec = files.tokenizer(_TOKENIZER), codec_files.checkpoint()
    stored = files.tensors(WEIGHTS if release and not files.lacks(WEIGHTS) else _INDEX)

    tensors = _with_aliases(stored, manifest.aliases or {})
    config = Config.of_tensors(backbone, mimi, tensors)
    return Sources(
        name,
        config,
        Checkpoint(tensors, Origin.of_tensors(stored)),
        codec,
        lambda: _speaker_encoder(_component(ECAPA, release)),
        _vocabulary(tokenizer, files.path(_TOKENIZER), config.vocabulary),
        presets,
        partial(_voice_file, files),
    )


def random_sources(config: Config) -> Sources:
    words = config.vocabulary - len(CONTROLS)
    controls = {name: words + index for index, name in enumerate(CONTROLS)}
    return Sources(
        FAMILY,
        config,
        Checkpoint.random(FAMILY),
        Checkpoint.random("Mimi"),
        lambda: Checkpoint.random("ECAPA"),
        Vocabulary(StandInTokenizer(words), controls),
        {name: Preset(name) for name in NAMES},
        Path,
    )


def _component(component: Component, release: Path | None) -> Files:
    places = (release / component.folder, release.parent / component.folder) if release else ()
    folder = next(filter(Path.is_dir, places), None)
    return Folder(folder, component.repo.id) if folder else component.repo


def _speaker_encoder(files: Files) -> Checkpoint:
    path = files.path("embedding_model.ckpt")
    tensors = {k: v for k, v in open_pickle(path).items() if "num_batches_tracked" not in k}
    return Checkpoint(tensors, Origin.of_files([path]))


def _voice_file(files: Files, name: str) -> Path:
    path = posixpath.normpath(posixpath.join("voices", name.replace("\\", "/")))
    if path.startswith(("/", "..")):
        raise ModelError(f"{_VOICES} names {name!r:.80}, which is outside the model's folder")
    return files.path(path)


def _with_flat_rope(config: dict[str, Any]) -> dict[str, Any]:
    rope = config.get("rope_parameters")
    return config | rope if isinstance(rope, dict) else config


def _parse_mimi(data: Any) -> Mimi:
    mimi = from_config(Mimi, data)
    if mimi.num_quantizers < CODEBOOKS or mimi.codebook_size != CODEBOOK_SIZE:
        raise ValueError(f"Maya 2 needs {CODEBOOKS} codebooks of {CODEBOOK_SIZE}")
    return mimi


def _with_aliases(stored: Mapping[str, Tensor], aliases: Mapping[str, str]) -> dict[str, Tensor]:
    wanted = {alias: name for alias, name in aliases.items() if alias != _UNUSED_ALIAS}
    return {alias: stored[name] for alias, name in wanted.items() if name in stored} | {**stored}


def _vocabulary(tokenizer: JsonTokenizer, path: Path, rows: int) -> Vocabulary:
    """As upstream does, gives the next free ids to control tokens that the tokenizer lacks."""
    controls, size = {}, tokenizer.size
    for name in CONTROLS:
        known = tokenizer.token_id(f"<|{name}|>")
        controls[name] = size if known is None else known
        size += known is None
    tokenizer.require_rows(rows)
    if size > rows:
        raise ModelError(
            f"{path} has {size} tokens with Maya's own, but the model has {rows}; "
            "use the tokenizer that belongs with these weights"
        )
    return Vocabulary(tokenizer, controls)
