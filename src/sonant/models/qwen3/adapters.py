"""A LoRA fine-tune: an adapter to merge into a base model, and the vectors of its speakers."""

import logging
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from sonant.arrays import Floats
from sonant.errors import ModelError
from sonant.layers.bounds import Range
from sonant.models import registry
from sonant.models.files import CONFIG, WEIGHTS, Folder
from sonant.models.published import folder_of
from sonant.models.qwen3.config import CONFIGS, FAMILY, PUBLISHED, Talker
from sonant.models.qwen3.from_gguf import read_gguf
from sonant.models.qwen3.loading import Sources, read_sources, talker_checkpoint
from sonant.models.settings import take_options
from sonant.weights import hub
from sonant.weights.checkpoint import Origin
from sonant.weights.hub_errors import RefusedError
from sonant.weights.lora import Adapter, LoraConfig
from sonant.weights.views import Tensor, mapped

_CONFIG, _WEIGHTS, _SUBFOLDER = "adapter_config.json", "adapter_model.safetensors", "adapter"
_VECTORS = "speaker_embedding.safetensors"
# Where trainers name their speakers. Each of these files has upstream's keys.
_SPEAKER_LISTS = ("config_patch.json", "tts_config.json", CONFIG)
_SPEAKER_TABLE = "talker.model.codec_embedding.weight"
_USUAL_NAME, _USUAL_ID = "speaker", 3000
_log = logging.getLogger("sonant")


@dataclass(frozen=True)
class _Options:
    base_model: str | None = None
    lora_scale: Annotated[float, Range(0, 100)] = 1.0


@dataclass(frozen=True)
class _SpeakerIds:
    spk_id: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class _SpeakerList:
    talker_config: _SpeakerIds = field(default_factory=_SpeakerIds)


def read_adapted(
    path: Path, options: Mapping[str, object]
) -> tuple[Sources, Mapping[str, object]] | None:
    """The merged model, and the options that are left for it. None if `path` is no adapter."""
    folder = path.parent if path.name in (_CONFIG, _WEIGHTS) else path
    own = Folder(folder if (folder / _CONFIG).is_file() else folder / _SUBFOLDER, "the trainer")
    if own.lacks(_CONFIG):
        return None
    if path.is_dir() and (folder / WEIGHTS).exists():
        _log.warning(
            "%s holds a whole model, which is taken to have its adapter merged already; "
            "to merge it, pass %s",
            *(folder, own.path(_CONFIG)),
        )
        return None
    nested = own.root.name == _SUBFOLDER and own.lacks(_VECTORS)
    bundle = Folder(own.root.parent, own.copy_of) if nested else own
    adapter = Adapter(own.path(_WEIGHTS), own.config(_CONFIG, LoraConfig), own.tensors(_WEIGHTS))
    chosen, rest = take_options(_Options(), options)
    base = _read_base(chosen.base_model or _trained_on(adapter, bundle), adapter)

    tensors = adapter.merged(base.weights.tensors or {}, chosen.lora_scale, "talker")
    config, files = base.config, [adapter.path, own.path(_CONFIG)]
    if speakers := _speakers(bundle, config.talker_config):
        ids = {name: id for name, (id, _) in speakers.items()}
        talker = replace(config.talker_config, spk_id=ids, spk_is_dialect={})
        config = replace(config, tts_model_type="custom_voice", talker_config=talker)
        tensors[_SPEAKER_TABLE] = _with_rows(tensors[_SPEAKER_TABLE], dict(speakers.values()))
        files.append(bundle.path(_VECTORS))
    merging = (
        f"LoRA at {chosen.lora_scale}, speakers at {sorted(config.talker_config.spk_id.values())}"
    )
    origin = (base.origin + Origin.of_files(files)).changed_by(merging)
    weights = talker_checkpoint(tensors, origin, config)
    return replace(base, name=str(folder), config=config, weights=weights, origin=origin), rest


def _trained_on(adapter: Adapter, bundle: Folder) -> str:
    """Trainers often record a folder on another machine, or nothing."""
    recorded = adapter.config.base_model_name_or_path or ""
    if os.path.isdir(recorded):  # noqa: PTH112 (Path's raises on an overlong name)
        return recorded
    # ModelScope's cache spells 1.7B as 1___7B.
    spelling = recorded.replace("___", ".").lower()
    for variant, entry in PUBLISHED.items():
        if re.search(re.escape(entry.repo.id.partition("/")[2].lower()) + r"($|[/\\@])", spelling):
            return f"{FAMILY}:{variant}"
    widths = {
        tensor.shape[-1]
        for name, tensor in adapter.tensors.items()
        if re.search(r"(q|k|v|gate|up)_proj\.lora_A", name) and "code_predictor" not in name
    }
    looks_ours = not bundle.lacks(_VECTORS) or any(
        "talker." in name or "code_predictor." in name for name in adapter.tensors
    )
    if looks_ours and hub.is_repository_id(recorded):
        with suppress(RefusedError):  # Then it was a relative path.
            return hub.Repository.open(recorded, "main").id
    for variant, config in CONFIGS.items():
        fits = widths == {config.talker_config.hidden_size} and config.tts_model_type == "base"
        if looks_ours and fits:
            _log.warning(
                "%s names no published model, so it is merged into %s:%s; "
                "the option base_model chooses another",
                *(adapter.path, FAMILY, variant),
            )
            return f"{FAMILY}:{variant}"
    raise ModelError(
        f"{adapter.path} is a LoRA adapter for {recorded or 'an unnamed model'!r:.200}; if that is "
        "a Qwen3-TTS model, say where it is with the option base_model"
    )


def _read_base(name: str, adapter: Adapter) -> Sources:
    if found := registry.find_variant(name):
        if found[0].name == FAMILY:
            return read_sources(name, PUBLISHED[found[1]].repo)
    elif isinstance(place := registry.locate(name), Path):
        return read_sources(name, Folder(folder_of(place)))
    elif place.main.architecture == "qwen3tts":
        if any(re.search("text_(embedding|projection)", tensor) for tensor in adapter.tensors):
            raise ModelError(
                f"{adapter.path} changes the text table or its projection, which a GGUF file has "
                "folded together; use the original checkpoint as base_model"
            )
        return read_gguf(place)
    raise ModelError(f"sonant merges adapters only into Qwen3-TTS, and not into {name}")


def _speakers(bundle: Folder, base: Talker) -> dict[str, tuple[int, Tensor]]:
    """For each new speaker, its row of the talker's table and the vector that goes there."""
    ids: dict[str, int] = {}
    for file in _SPEAKER_LISTS:
        if not ids and not bundle.lacks(file):
            listed = bundle.config(file, _SpeakerList).talker_config.spk_id
            ids = {name: id for name, id in listed.items() if base.spk_id.get(name) != id}
    if not ids and bundle.lacks(_VECTORS):
        return {}
    stored = bundle.tensors(_VECTORS)
    vectors = {name: t for name, t in stored.items() if math.prod(t.shape) == base.hidden_size}
    ids = ids or {_USUAL_NAME: _USUAL_ID}
    if len(ids) == len(vectors) == 1:
        vectors = {f"embedding_{id}": t for id in ids.values() for t in vectors.values()}
    if missing := [name for name, id in ids.items() if f"embedding_{id}" not in vectors]:
        raise ModelError(
            f"{bundle.path(_VECTORS)} holds no vector of {base.hidden_size} values for the speaker "
            f"{missing[0]}; use the file and the base model that belong with this adapter"
        )
    return {name: (id, vectors[f"embedding_{id}"]) for name, id in ids.items()}


def _with_rows(table: Tensor, rows: Mapping[int, Tensor]) -> Tensor:
    def change(values: Floats) -> Floats:
        for index, row in rows.items():
            values[index] = row.read().ravel()
        return values

    return mapped(table, change)
