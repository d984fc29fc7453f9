"""Finds and reads the files of a Pocket TTS model, or stands in for them with random weights."""

import logging
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from sonant.arrays import Floats
from sonant.errors import ModelError
from sonant.models.files import WEIGHTS
from sonant.models.pocket import codec, network
from sonant.models.pocket.config import (
    FAMILY,
    GATED_REPO,
    OPEN_REPO,
    PRESETS,
    VARIANTS,
    Config,
    PublishedModel,
    read_config,
)
from sonant.models.tokenizing import (
    JsonTokenizer,
    SentencePieceTokenizer,
    StandInTokenizer,
    Tokenizer,
)
from sonant.storage import user_path
from sonant.weights import hub
from sonant.weights.checkpoint import Checkpoint, Origin, Tensor, random_tensor
from sonant.weights.tensors import StoredTensor, open_tensors
from sonant.weights.views import ComputedTensor

TEXT_TABLE = "flow_lm.conditioner.embed.weight"
# Converters leave these out of a model that cannot clone.
ENCODER_TENSORS = r"^mimi\.(encoder|downsample)|^flow_lm\.speaker_proj_weight"
_TINY = Path(__file__).with_name("tiny")
_TYPICAL_VOICE_FRAMES = 125
_CONDITIONERS = "condition_provider.conditioners"
_LM_NAMES = {
    f"{_CONDITIONERS}.transcript_in_segment.embed.weight": "conditioner.embed.weight",
    f"{_CONDITIONERS}.speaker_wavs.output_proj.weight": "speaker_proj_weight",
    "fuser.padding_value": "bos_before_voice",
}
_TRAINING_ONLY = re.compile(
    r"^flow\.w_s_t\.|learnt_padding$|^num_ema_updates$|quantizer\.vq\.|_codebook|logvar|wavlm"
)
_log = logging.getLogger("sonant")
Presets = dict[str, Callable[[], Path | Floats]]


@dataclass(frozen=True)
class Sources:
    """What differs between a published model, a folder and random weights."""

    name: str
    config: Config
    weights: Checkpoint
    tokenizer: Tokenizer
    # Each gives a voice file, or input rows. The default comes first.
    presets: Mapping[str, Callable[[], Path | Floats]]
    cloning_weights: Callable[[], Checkpoint]
    languages: Sequence[str] = ()


@dataclass(frozen=True)
class Addresses:
    config: Config
    folder: Path | None = None  # where the config is

    def checkpoint(self, *, cloning: bool = False) -> Checkpoint:
        """For `cloning`, the weights without an encoder will not do."""
        config, tensors, files = self.config, dict[str, Tensor](), []
        spare = None if cloning else config.weights_path_without_voice_cloning
        if config.weights_path:
            files.append(open_tensors(self._bundle(config.weights_path, spare)))
            tensors |= files[-1]
        lm_path = None if config.weights_path else config.flow_lm.weights_path
        for part, path in ("flow_lm", lm_path), ("mimi", config.mimi.weights_path):
            if path:
                files.append(open_tensors(self._locate(path)))
                tensors = {name: t for name, t in tensors.items() if not name.startswith(part)}
                tensors |= _published_names(files[-1], part)
        if not any(files):
            raise ModelError(f"the config in {self.folder} names no weights; set weights_path")
        return Checkpoint(tensors, Origin.of_tensors(*files))

    def tokenizer(self) -> Tokenizer:
        table = self.config.flow_lm.lookup_table
        path = self._locate(table.tokenizer_path)
        as_json = path.suffix == ".json" or table.tokenizer in ("tokenizers", "json")
        tokenizer = JsonTokenizer.read(path) if as_json else SentencePieceTokenizer(path)
        tokenizer.require_rows(table.n_bins + 1)
        return tokenizer

    def _bundle(self, address: str, spare: str | None) -> Path:
        """A community config often keeps Kyutai's spare, which is then another model's."""
        if spare is None or not _same_model(address, spare):
            return self._locate(address)
        if hub.is_address(address) and hub.HubFile.parse(address).repo == GATED_REPO:
            # These two differ only in the encoder, which is fetched when cloning needs it.
            return self._locate(address, spare)
        try:
            return self._locate(address)
        except ModelError as error:
            path = self._locate(spare)
            _log.warning("%s; using the weights without voice cloning", error)
            return path

    def _locate(self, *addresses: str) -> Path:
        """The first that can be had. A file beside the config wins over the hub."""
        remote = []
        for address in addresses:
            if hub.is_address(address):
                remote.append(hub.HubFile.parse(address))
                address = remote[-1].path
            for path in self._nearby(address):
                if path.is_file() or path.with_name(f"{path.name}.index.json").is_file():
                    return path
        if remote:
            return hub.fetch(*remote)
        # A config that came from the hub alone names its neighbours there.
        relative = posixpath.normpath(addresses[0].replace("\\", "/"))
        name = PurePosixPath(relative).name if re.match(r"[/~]|\.\.|\w:", relative) else relative
        if self.folder and (neighbour := hub.source_of(self.folder / name)):
            return hub.fetch(neighbour)
        raise ModelError(f"{addresses[0]} is missing; download or copy it into {self.folder}")

    def _nearby(self, address: str) -> Iterator[Path]:
        if self.folder:
            yield self.folder / user_path(address)
            # The folder may have been copied from where its config was written.
            yield self.folder / PurePosixPath(address.replace("\\", "/")).name


def _same_model(address: str, spare: str) -> bool:
    """Whether both are local, or are one owner's, or are Kyutai's two copies of one file."""
    if not (hub.is_address(address) and hub.is_address(spare)):
        return not (hub.is_address(address) or hub.is_address(spare))
    first, second = hub.HubFile.parse(address), hub.HubFile.parse(spare)
    if second.repo == OPEN_REPO:
        return first.repo == GATED_REPO and first.path == second.path
    return first.repo.split("/")[0] == second.repo.split("/")[0]


def beside_weights(config: Config, folder: Path) -> Addresses:
    """For a published folder, which holds no config."""
    found = [name for name in ("tokenizer.json", "tokenizer.model") if (folder / name).is_file()]
    table = config.flow_lm.lookup_table
    table = replace(table, tokenizer_path=found[0]) if found else table
    return Addresses(replace(config, flow_lm=replace(config.flow_lm, lookup_table=table)), folder)


def named_sources(variant: str) -> Sources:
    if variant == "tiny":
        return _tiny()
    return _published(VARIANTS[variant], Addresses(VARIANTS[variant].config))


def sources_at(path: Path) -> Sources | None:
    return _configured(path) or _unconfigured(path)


def random_sources(variant: str) -> Sources:
    config = _tiny().config if variant == "tiny" else VARIANTS[variant].config
    name, lm = f"{FAMILY}:{variant}", config.flow_lm
    weights = Checkpoint.random(name)
    shape = (_TYPICAL_VOICE_FRAMES, lm.transformer.d_model)
    presets: Presets = {voice: partial(random_tensor, voice, shape) for voice in PRESETS}
    tokenizer = StandInTokenizer(lm.lookup_table.n_bins)
    return Sources(name, config, weights, tokenizer, presets, lambda: weights)


def _sources(name: str, files: Addresses, presets: Presets) -> Sources:
    cloning_weights = partial(files.checkpoint, cloning=True)
    weights = files.checkpoint()
    return Sources(name, files.config, weights, files.tokenizer(), presets, cloning_weights)


def _published(variant: PublishedModel, files: Addresses) -> Sources:
    voices = (variant.default_voice, *PRESETS)
    presets: Presets = {name: partial(hub.fetch, variant.preset_file(name)) for name in voices}
    if files.folder and (own := voices_in(files.folder)):
        presets = {name: own[name] for name in voices if name in own} | own
    sources = _sources(f"{FAMILY}:{variant.name}", files, presets)
    return replace(sources, languages=[variant.language])


def _tiny() -> Sources:
    sources = _configured(_TINY)
    if sources is None:
        raise ModelError(f"the built-in model is missing from {_TINY}; reinstall sonant")
    presets = {name: sources.presets[name] for name in ("lj", "john")}
    return replace(sources, name="tiny", presets=presets, languages=["en"])


def voices_in(folder: Path) -> Presets:
    patterns = "voice.safetensors", "embeddings/*.safetensors", "voices/*.safetensors"
    found = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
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
        files = Addresses(config, file.parent)
        for variant in VARIANTS.values():
            if variant.config.weights_path == config.weights_path:
                return _published(variant, files)
        return _sources(str(path), files, voices_in(file.parent))
    return None


def _unconfigured(path: Path) -> Sources | None:
    """A copy of a published folder, or of a whole repository. Its name or its shapes tell which."""
    folder = path.parent if path.name == WEIGHTS else path
    if (folder / "languages/english").is_dir():
        folder /= "languages/english"
    weights = folder / WEIGHTS
    if not weights.exists() or "flow_lm.bos_emb" not in open_tensors(weights, packed=True):
        return None
    tensors = open_tensors(weights)
    if named := VARIANTS.get(folder.resolve().name):
        return _published(named, beside_weights(named.config, folder))
    for variant in VARIANTS.values():
        try:
            network.programs(w := Checkpoint(tensors, Origin("", "")), variant.config, 1)
            codec.decoder(w, variant.config.mimi)
            codec.encoder(w, variant.config)
        except ModelError:
            continue
        if not any("layers." in name or "time_embed" in name for name in tensors.keys() - w.used):
            files = beside_weights(variant.config, folder)
            return _sources(str(path), files, voices_in(folder))
    raise ModelError(f"{weights} has no published shape; put its config.yaml beside it")


def _published_names(stored: Mapping[str, StoredTensor], part: str) -> dict[str, Tensor]:
    """For a training run's export of one `part`, `flow_lm` or `mimi`."""
    if current := {name: t for name, t in stored.items() if name.startswith(f"{part}.")}:
        return dict(current)
    tensors: dict[str, Tensor] = {}
    for name, tensor in stored.items():
        if _TRAINING_ONLY.search(name) or name.endswith(".weight_v"):
            continue
        key = _LM_NAMES.get(name, name).removeprefix("model.").removesuffix("_g")
        key = key.replace("in_proj_weight", "in_proj.weight")
        # Only the two resamplers keep a doubled name.
        key = re.sub(r"(\.conv(?:tr)?)\1+\.", r"\1\1." if "sample." in key else r"\1.", key)
        direction = stored.get(f"{name[:-2]}_v") if name.endswith(".weight_g") else None
        tensors[f"{part}.{key}"] = _weight_norm(tensor, direction) if direction else tensor
    return tensors


def _weight_norm(length: StoredTensor, direction: StoredTensor) -> Tensor:
    def fold() -> Floats:
        values = direction.read()
        norms = np.sqrt(np.square(values).sum(tuple(range(1, values.ndim)), keepdims=True))
        return np.asarray(values * length.read().reshape(norms.shape) / norms)

    return ComputedTensor(direction.shape, fold)
