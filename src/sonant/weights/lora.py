"""Merges a LoRA adapter, as PEFT saves it, into a model's tensors."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonant.arrays import Floats
from sonant.errors import ModelError
from sonant.weights.views import ComputedTensor, Tensor

_FACTOR = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?")


@dataclass(frozen=True)
class LoraConfig:
    """The keys of adapter_config.json that affect a merge. The rank comes from the tensors."""

    lora_alpha: float
    peft_type: str = "LORA"
    use_rslora: bool = False
    alpha_pattern: Mapping[str, float] | None = None
    base_model_name_or_path: str | None = None

    def __post_init__(self) -> None:
        if self.peft_type != "LORA":
            raise ValueError(f"it describes a {self.peft_type} adapter, and sonant merges LoRA")

    def scaling(self, module: str, rank: int) -> float:
        patterns = (self.alpha_pattern or {}).items()
        try:
            matching = [
                alpha for end, alpha in patterns if re.fullmatch(rf"(.*\.)?({end})", module)
            ]
        except re.error as error:
            raise ValueError(f"alpha_pattern: {error}") from error
        return next(iter(matching), self.lora_alpha) / (
            math.sqrt(rank) if self.use_rslora else rank
        )


@dataclass(frozen=True)
class Adapter:
    path: Path
    config: LoraConfig
    tensors: Mapping[str, Tensor]

    def merged(self, base: Mapping[str, Tensor], scale: float, root: str) -> dict[str, Tensor]:
        """Some trainers wrap only the module `root`, and then its name is missing from theirs."""

        def target(name: str) -> str:
            for found in filter(base.__contains__, (name, f"{root}.{name}")):
                return found
            raise self._misfit(f"changes {name}, which the base model lacks")

        tensors, modules = dict(base), defaultdict[str, dict[str, Tensor]](dict)
        for name, tensor in self.tensors.items():
            name = name.removeprefix("base_model.model.").replace(".base_layer.", ".")
            if match := _FACTOR.fullmatch(name):
                modules[match[1]][match[2]] = tensor
            else:  # A tensor that was trained whole.
                tensors[target(name)] = tensor
        if not self.tensors:
            raise ModelError(f"{self.path} holds no tensors; save or download the adapter again")
        for module, factors in modules.items():
            name = target(f"{module}.weight")
            tensors[name] = self._merge(module, tensors[name], factors, scale)
        return tensors

    def _merge(
        self, module: str, weight: Tensor, factors: Mapping[str, Tensor], scale: float
    ) -> Tensor:
        # A table's factors multiply to its transpose.
        table = "embedding_A" in factors
        down, up = (factors.get(f"embedding_{name}" if table else name) for name in "AB")
        rows, columns = weight.shape[0], math.prod(weight.shape[1:])
        outputs, inputs = (columns, rows) if table else (rows, columns)
        rank = down.shape[0] if down and down.shape else 0
        fitting = (rank, inputs), (outputs, rank)
        if not (rank and down and up) or (down.shape, up.shape) != fitting:
            raise self._misfit(f"does not fit {module}, which is {list(weight.shape)}")
        gain = np.float32(scale * self.config.scaling(module, rank))
        magnitudes = factors.get("magnitude_vector")

        def merge() -> Floats:
            base = weight.read().T if table else weight.read().reshape(outputs, inputs)
            values = base + gain * up.read() @ down.read()
            if magnitudes:  # DoRA trains each output's length apart from its direction.
                values *= (magnitudes.read() / np.linalg.norm(values, axis=1))[:, None]
            return np.asarray(values.T if table else values.reshape(weight.shape))

        return ComputedTensor(weight.shape, merge)

    def _misfit(self, problem: str) -> ModelError:
        return ModelError(
            f"{self.path} {problem}; name the model that it was trained on with the option "
            "base_model"
        )
