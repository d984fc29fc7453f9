"""Reads a checkpoint's files, or stands in for them with random weights."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from sonant.arrays import Floats
from sonant.errors import ModelError
from sonant.layers.lfm import Lfm2Stack
from sonant.models.files import CONFIG, WEIGHTS, Files, Folder
from sonant.models.lfm.lfm2 import network
from sonant.models.lfm.lfm2.config import (
    CODEC_FOLDER,
    DETOKENIZER,
    FAMILY,
    MIMI_FILE,
    SIZES,
    Config,
)
from sonant.models.lfm.loading import TOKENIZER, joined
from sonant.models.tokenizing import JsonTokenizer, StandInTokenizer
from sonant.weights.checkpoint import Checkpoint
from sonant.weights.views import ComputedTensor, Tensor, join_qkv, rewritten

_JAPANESE_FRAMES = 9
_FROM_MOSHI = {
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
_FROM_MLX = {
    r"^audio_encoder\.": "conformer.",
    r"\.ff([12])_norm\.": r".norm_feed_forward\1.",
    r"\.ff([12])\.": r".feed_forward\1.",
    r"^(conformer\..*)\.attn_norm\.": r"\1.norm_self_att.",
    r"^(conformer\..*)\.attn\.(q|k|v|out|pos)_proj\.": r"\1.self_attn.linear_\2.",
    r"\.attn\.pos_bias": ".self_attn.pos_bias",
    r"\.conv_norm\.": ".norm_conv.",
    r"\.conv\.norm\.": ".conv.batch_norm.",
    r"\.final_norm\.": ".norm_out.",
    r"^audio_adapter\.layers\.": "audio_adapter.model.",
    r"^audio_head\.depthformer\.blocks\.": "depthformer.layers.",
    r"\.attn\.([qkv]_proj)\.": r".operator.qkv_proj.\1.",
    r"\.attn\.o_proj\.": ".operator.out_proj.",
    r"\.attn\.([qk])_norm\.": r".operator.bounded_attention.\1_layernorm.",
    r"\.attn_norm\.": ".operator_norm.",
    r"\.ffn\.": ".feed_forward.",
}


@dataclass(frozen=True)
class Sources:
    name: str
    variant: str
    config: Config
    detokenizer: Lfm2Stack | None  # Without one, the codec is Mimi.
    weights: Checkpoint
    tokenizer: JsonTokenizer | StandInTokenizer


def which_variant(folder: Path) -> str:
    if not (folder / CODEC_FOLDER).is_dir():
        if (folder / MIMI_FILE).exists():
            return "2"
        raise ModelError(
            f"{folder} has no codec; copy {CODEC_FOLDER}/ there, or for LFM2 {MIMI_FILE}, "
            "or name a model that has one with the option base_model"
        )
    return variant_of(Folder(folder).config(CONFIG, Config), folder.resolve().name)


def variant_of(config: Config, name: str) -> str:
    """Of LFM2.5. `name` is a folder's or a file's."""
    named = re.search(r"-jp($|[-.])", name, re.IGNORECASE)
    return "2.5-jp" if named or config.interleaved_n_audio == _JAPANESE_FRAMES else "2.5"


def holds_only_weights(folder: Path) -> bool:
    """Upstream's trainer saves no tokenizer and no codec, and its checkpoints have no config."""
    files = Folder(folder)
    if not all(map(files.lacks, (TOKENIZER, CODEC_FOLDER, MIMI_FILE))):
        return False
    try:
        return "conformer.pre_encode.out.bias" in files.tensors(packed=True)
    except ModelError:
        return False


def read_sources(name: str, variant: str, files: Files) -> Sources:
    config, tokenizer = files.config(CONFIG, Config), files.tokenizer()
    tokenizer.require_rows(config.lfm.vocab_size)
    detokenizer = None if variant == "2" else files.config(f"{CODEC_FOLDER}/{CONFIG}", Lfm2Stack)
    codec_file = f"{CODEC_FOLDER}/{WEIGHTS}" if detokenizer else MIMI_FILE
    (codec, main), origin = files.weights(codec_file, WEIGHTS)
    if "audio_encoder.pre_encode.out.bias" in main:
        main = join_qkv(rewritten(main, _FROM_MLX), "qkv_proj")
    weights = joined(main, codec if detokenizer else _from_moshi(codec), origin)
    return Sources(name, variant, config, detokenizer, weights, tokenizer)


def random_sources(variant: str) -> Sources:
    detokenizer = None if variant == "2" else DETOKENIZER
    weights, tokenizer = Checkpoint.random(FAMILY), StandInTokenizer(SIZES.lfm.vocab_size)
    return Sources(f"{FAMILY}:{variant}", variant, SIZES, detokenizer, weights, tokenizer)


def _from_moshi(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Mimi's file has moshi's names and head layout, and `layers/mimi.py` has transformers'."""
    tensors: dict[str, Tensor] = {}
    for name, tensor in rewritten(stored, _FROM_MOSHI).items():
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
    rows = stacked.read().reshape(3, -1, network.MIMI.head_dim // 2, 2, width)[index]
    return np.reshape(rows.swapaxes(1, 2) if index < 2 else rows, (-1, width))
