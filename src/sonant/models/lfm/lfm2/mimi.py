"""The original LFM2 decodes with Mimi, whose file has moshi's tensor names and head layout."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np

from sonant.arrays import Floats
from sonant.backends.graph import Program
from sonant.layers.mimi import Mimi
from sonant.weights.checkpoint import Checkpoint, ComputedTensor, Tensor

FILE = "tokenizer-e351c8d8-checkpoint125.safetensors"
SHAPE = Mimi()
_RENAMES = {
    r"^(en|de)coder\.model\.": r"\1coder.layers.",
    r"(\.conv(tr)?)+\.": ".conv.",
    r"\.transformer\.": ".",
    r"\.norm1\.": ".input_layernorm.",
    r"\.norm2\.": ".post_attention_layernorm.",
    r"\.linear([12])\.": r".mlp.fc\1.",
    r"\.layer_scale_1\.": ".self_attn_layer_scale.",
    r"\.layer_scale_2\.": ".mlp_layer_scale.",
    r"\.out_projs?(\.0)?\.": ".o_proj.",
    r"\.in_projs\.0\.weight": ".in_proj_weight",
    r"\.rvq_first\.": ".semantic_residual_vector_quantizer.",
    r"\.rvq_rest\.": ".acoustic_residual_vector_quantizer.",
    r"\.vq\.layers\.(\d+)\._codebook\._?": r".layers.\1.codebook.",
    r"\.embedding_sum": ".embed_sum",
}


def decoder(w: Checkpoint, codebooks: int) -> Program:
    SHAPE.encoder(w, codebooks)  # Nothing runs it, but its tensors are in the file.
    return SHAPE.decoder(w, codebooks)


def renamed(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As transformers has them."""
    tensors: dict[str, Tensor] = {}
    for name, tensor in stored.items():
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        if not name.endswith(".in_proj_weight") or len(tensor.shape) != 2:
            tensors[name] = tensor
            continue
        shape = (tensor.shape[0] // 3, tensor.shape[1])
        for index, kind in enumerate("qkv"):
            own = name.replace("in_proj_weight", f"{kind}_proj.weight")
            tensors[own] = ComputedTensor(shape, partial(_projection, tensor, index))
    return tensors


def _projection(stacked: Tensor, index: int) -> Floats:
    """Moshi rotates neighbouring channels of queries and keys, and transformers the two halves."""
    width = stacked.shape[1]
    rows = stacked.read().reshape(3, -1, SHAPE.head_dim // 2, 2, width)[index]
    return np.reshape(rows.swapaxes(1, 2) if index < 2 else rows, (-1, width))
