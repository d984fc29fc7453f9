"""Finds the files that a config names: by a path, an `hf://` address or a URL on the hub."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from sonant.errors import ModelError
from sonant.models.pocket.config import Config
from sonant.models.pocket.exports import published_names
from sonant.models.tokenizing import JsonTokenizer, SentencePieceTokenizer, Tokenizer, require_rows
from sonant.storage import user_path
from sonant.weights import hub
from sonant.weights.checkpoint import Checkpoint, Origin, Tensor
from sonant.weights.tensors import open_tensors

_HUB_URL = re.compile(r"https://huggingface\.co/([^/]+/[^/]+)/(?:resolve|blob)/([^/]+)/([^?]+).*")


@dataclass(frozen=True)
class Addresses:
    config: Config
    folder: Path | None = None  # where the config is

    def checkpoint(self, *, cloning: bool = False) -> Checkpoint:
        """For `cloning`, the weights without an encoder will not do."""
        config, tensors, files = self.config, dict[str, Tensor](), []
        spare = None if cloning else config.weights_path_without_voice_cloning
        if bundles := [path for path in (config.weights_path, spare) if path]:
            files.append(open_tensors(self._locate(*bundles)))
            tensors |= files[-1]
        lm_path = None if bundles else config.flow_lm.weights_path
        for part, path in ("flow_lm", lm_path), ("mimi", config.mimi.weights_path):
            if path:
                files.append(open_tensors(self._locate(path)))
                tensors = {name: t for name, t in tensors.items() if not name.startswith(part)}
                tensors |= published_names(files[-1], part)
        if not any(files):
            raise ModelError(f"the config in {self.folder} names no weights; set weights_path")
        return Checkpoint(tensors, Origin.of_tensors(*files))

    def tokenizer(self) -> Tokenizer:
        table = self.config.flow_lm.lookup_table
        path = self._locate(table.tokenizer_path)
        as_json = path.suffix == ".json" or table.tokenizer in ("tokenizers", "json")
        tokenizer = JsonTokenizer.read(path) if as_json else SentencePieceTokenizer(path)
        require_rows(path, tokenizer.size, table.n_bins + 1)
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
            yield self.folder / user_path(address)
            # The folder may have been copied from where its config was written.
            yield self.folder / PurePosixPath(address.replace("\\", "/")).name


def beside_weights(config: Config, folder: Path) -> Addresses:
    """For a published folder, which holds no config."""
    found = [name for name in ("tokenizer.json", "tokenizer.model") if (folder / name).is_file()]
    table = config.flow_lm.lookup_table
    table = replace(table, tokenizer_path=found[0]) if found else table
    return Addresses(replace(config, flow_lm=replace(config.flow_lm, lookup_table=table)), folder)
