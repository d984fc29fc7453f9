"""Finds the files that a config names, and reads the tensor names of training exports."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from sonant.arrays import Floats
from sonant.errors import ModelError
from sonant.models.pocket.config import Config
from sonant.models.tokenizing import JsonTokenizer, SentencePieceTokenizer, Tokenizer
from sonant.weights import hub
from sonant.weights.checkpoint import Checkpoint, ComputedTensor, Origin, Tensor
from sonant.weights.tensors import StoredTensor, open_tensors

_CONDITIONERS = "condition_provider.conditioners"
_LM_NAMES = {
    f"{_CONDITIONERS}.transcript_in_segment.embed.weight": "conditioner.embed.weight",
    f"{_CONDITIONERS}.speaker_wavs.output_proj.weight": "speaker_proj_weight",
    "fuser.padding_value": "bos_before_voice",
}
_TRAINING_ONLY = re.compile(
    r"^flow\.w_s_t\.|learnt_padding$|^num_ema_updates$|quantizer\.vq\.|_codebook|logvar|wavlm"
)
_HUB_URL = re.compile(r"https://huggingface\.co/([^/]+/[^/]+)/(?:resolve|blob)/([^/]+)/([^?]+).*")


@dataclass(frozen=True)
class Files:
    config: Config
    folder: Path | None = None  # where the config is

    def checkpoint(self, *, cloning: bool = False) -> Checkpoint:
        """For `cloning`, the weights without an encoder will not do."""
        config, tensors, paths = self.config, dict[str, Tensor](), set[Path]()
        spare = None if cloning else config.weights_path_without_voice_cloning
        if bundles := [path for path in (config.weights_path, spare) if path]:
            stored = open_tensors(self._locate(*bundles))
            tensors |= stored
            paths |= {tensor.path for tensor in stored.values()}
        lm_path = None if bundles else config.flow_lm.weights_path
        for part, path in ("flow_lm", lm_path), ("mimi", config.mimi.weights_path):
            if path:
                stored = open_tensors(self._locate(path))
                tensors = {name: t for name, t in tensors.items() if not name.startswith(part)}
                tensors |= _exported(stored, part)
                paths |= {tensor.path for tensor in stored.values()}
        if not paths:
            raise ModelError(f"the config in {self.folder} names no weights; set weights_path")
        return Checkpoint(tensors, Origin.of_files(paths))

    def tokenizer(self) -> Tokenizer:
        table = self.config.flow_lm.lookup_table
        path = self._locate(table.tokenizer_path)
        as_json = path.suffix == ".json" or table.tokenizer in ("tokenizers", "json")
        tokenizer = JsonTokenizer.read(path) if as_json else SentencePieceTokenizer(path)
        if tokenizer.size > table.n_bins + 1:
            raise ModelError(
                f"{path} has {tokenizer.size} tokens, but the model has {table.n_bins}; "
                "use the tokenizer that belongs with these weights"
            )
        return tokenizer

    def _locate(self, *addresses: str) -> Path:
        """The first that can be had. A file beside the config wins over the hub."""
        remote = []
        for address in addresses:
            if match := _HUB_URL.fullmatch(address):
                address = f"hf://{match[1]}/{match[3]}@{match[2]}"
            if address.startswith("hf://"):
                remote.append(hub.HubFile.parse(address))
                address = remote[-1].path
            for path in self._nearby(address):
                if path.is_file() or path.with_name(f"{path.name}.index.json").is_file():
                    return path
        if remote:
            return hub.fetch(*remote)
        raise ModelError(f"{addresses[0]} is missing; download or copy it into {self.folder}")

    def _nearby(self, address: str) -> Iterator[Path]:
        if self.folder:
            yield self.folder / Path(address).expanduser()
            # The folder may have been copied from where its config was written.
            yield self.folder / PurePosixPath(address.replace("\\", "/")).name


def beside_weights(config: Config, folder: Path) -> Files:
    """For a published folder, which holds no config."""
    found = [name for name in ("tokenizer.json", "tokenizer.model") if (folder / name).is_file()]
    table = config.flow_lm.lookup_table
    table = replace(table, tokenizer_path=found[0]) if found else table
    return Files(replace(config, flow_lm=replace(config.flow_lm, lookup_table=table)), folder)


def _exported(stored: Mapping[str, StoredTensor], part: str) -> dict[str, Tensor]:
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
