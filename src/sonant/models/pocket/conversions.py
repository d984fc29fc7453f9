"""Reads other layouts of Pocket TTS under upstream's tensor names."""

import re
from collections.abc import Mapping

import numpy as np

from sonant.arrays import Floats
from sonant.weights.checkpoint import ComputedTensor, Tensor
from sonant.weights.tensors import StoredTensor

_CONDITIONERS = "condition_provider.conditioners"
_LM_NAMES = {
    f"{_CONDITIONERS}.transcript_in_segment.embed.weight": "conditioner.embed.weight",
    f"{_CONDITIONERS}.speaker_wavs.output_proj.weight": "speaker_proj_weight",
    "fuser.padding_value": "bos_before_voice",
}
_TRAINING_ONLY = re.compile(
    r"^flow\.w_s_t\.|learnt_padding$|^num_ema_updates$|quantizer\.vq\.|_codebook|logvar|wavlm"
)


def published_names(stored: Mapping[str, StoredTensor], part: str) -> dict[str, Tensor]:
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
