"""Kyutai's Pocket TTS: published variants, community folders and the built-in `tiny`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from sonant.arrays import Floats
from sonant.errors import ModelError
from sonant.models.base import Family, Variant
from sonant.models.pocket import network
from sonant.models.pocket.config import read_config
from sonant.models.pocket.files import Files, beside_weights
from sonant.models.pocket.model import Pocket, Sources
from sonant.models.pocket.variants import GATED_REPO, OPEN_REPO, PRESETS, VARIANTS, Published
from sonant.models.tokenizing import StandInTokenizer
from sonant.weights import hub
from sonant.weights.checkpoint import Checkpoint, Origin, random_tensor
from sonant.weights.tensors import open_tensors

_TINY = Path(__file__).with_name("tiny")
_TYPICAL_VOICE_FRAMES = 125
_Presets = dict[str, Callable[[], Path | Floats]]


class _Pocket(Family):
    name = "pocket-tts"
    licence = (
        "CC-BY-4.0, and no cloning without consent; the voices cosette and jean are non-commercial"
    )

    def __init__(self) -> None:
        self.variants = {name: _listing(variant) for name, variant in VARIANTS.items()}
        self.variants["tiny"] = Variant("built in; 11M parameters", ["en"], ["john", "lj"])
        self.aliases = {GATED_REPO: "english", OPEN_REPO: "english", "b6369a24": "english_2026-01"}

    def load(self, variant: str, options: Mapping[str, object]) -> Pocket:
        if variant == "tiny":
            return Pocket(_tiny(), options)
        published = VARIANTS[variant]
        return Pocket(_published(published, Files(published.config)), options)

    def load_random(self, variant: str, options: Mapping[str, object]) -> Pocket:
        config = _tiny().config if variant == "tiny" else VARIANTS[variant].config
        name, lm = f"{self.name}:{variant}", config.flow_lm
        weights = Checkpoint.random(name)
        shape = (_TYPICAL_VOICE_FRAMES, lm.transformer.d_model)
        presets: _Presets = {voice: partial(random_tensor, voice, shape) for voice in PRESETS}
        tokenizer = StandInTokenizer(lm.lookup_table.n_bins)
        sources = Sources(name, config, weights, tokenizer, presets, lambda: weights)
        return Pocket(sources, {"eos_threshold": math.inf, **options})

    def load_path(self, path: Path, options: Mapping[str, object]) -> Pocket | None:
        sources = _configured(path) or _unconfigured(path)
        return Pocket(sources, options) if sources else None

    def is_cached(self, variant: str) -> bool:
        if variant == "tiny":
            return True
        config = VARIANTS[variant].config
        addresses = filter(None, (config.weights_path, config.weights_path_without_voice_cloning))
        return any(hub.cached(hub.HubFile.parse(address)) for address in addresses)


def _listing(variant: Published) -> Variant:
    lm = variant.config.flow_lm
    summary = f"{lm.transformer.num_layers} x {lm.transformer.d_model}, {lm.flow.type} head"
    return Variant(summary, [variant.language], PRESETS)


def _sources(name: str, files: Files, presets: _Presets) -> Sources:
    cloning_weights = partial(files.checkpoint, cloning=True)
    weights = files.checkpoint()
    return Sources(name, files.config, weights, files.tokenizer(), presets, cloning_weights)


def _published(variant: Published, files: Files) -> Sources:
    voices = (variant.default_voice, *PRESETS)
    presets: _Presets = {name: partial(hub.fetch, variant.preset_file(name)) for name in voices}
    if files.folder and (own := _voices_in(files.folder)):
        presets = {name: own[name] for name in voices if name in own} | own
    sources = _sources(f"pocket-tts:{variant.name}", files, presets)
    return replace(sources, languages=[variant.language])


def _tiny() -> Sources:
    sources = _configured(_TINY)
    if sources is None:
        raise ModelError(f"the built-in model is missing from {_TINY}; reinstall sonant")
    presets = {name: sources.presets[name] for name in ("lj", "john")}
    return replace(sources, name="tiny", presets=presets, languages=["en"])


def _voices_in(folder: Path) -> _Presets:
    found = [*folder.glob("voice.safetensors"), *sorted(folder.glob("embeddings/*.safetensors"))]
    return {path.stem: partial(Path, path) for path in found if not path.name.startswith(".")}


def _configured(path: Path) -> Sources | None:
    """A config file, or a folder with one."""
    candidates = [path] if path.is_file() else sorted(path.glob("[!.]*"))
    candidates = [file for file in candidates if file.suffix in (".yaml", ".yml")]
    candidates = [file for file in candidates if file.stem == "config"] or candidates
    configs = {file: config for file in candidates if (config := read_config(file))}
    if len(configs) > 1:
        raise ModelError(f"{path} holds several configs; pass one, such as {next(iter(configs))}")
    for file, config in configs.items():
        files = Files(config, file.parent)
        for variant in VARIANTS.values():
            if variant.config.weights_path == config.weights_path:
                return _published(variant, files)
        return _sources(str(path), files, _voices_in(file.parent))
    return None


def _unconfigured(path: Path) -> Sources | None:
    """A copy of a published folder, or of a whole repository. Its name or its shapes tell which."""
    folder = path.parent if path.name == "model.safetensors" else path
    if (folder / "languages/english").is_dir():
        folder /= "languages/english"
    weights = folder / "model.safetensors"
    if not weights.exists() or "flow_lm.bos_emb" not in (tensors := open_tensors(weights)):
        return None
    if named := VARIANTS.get(folder.resolve().name):
        return _published(named, beside_weights(named.config, folder))
    for variant in VARIANTS.values():
        try:
            network.speech_programs(w := Checkpoint(tensors, Origin("", "")), variant.config, 1)
            network.encoder_program(w, variant.config)
        except ModelError:
            continue
        if not any("layers." in name or "time_embed" in name for name in tensors.keys() - w.used):
            files = beside_weights(variant.config, folder)
            return _sources(str(path), files, _voices_in(folder))
    raise ModelError(f"{weights} has no published shape; put its config.yaml beside it")


family = _Pocket()
