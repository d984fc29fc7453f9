"""Reads a checkpoint's files, or stands in for them with random weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sonant.models.files import CONFIG, WEIGHTS, Files
from sonant.models.lfm.lfm3.codec import Codec
from sonant.models.lfm.lfm3.config import (
    CODEC_CONFIG,
    CODEC_WEIGHTS,
    FAMILY,
    GENERATION,
    GENERATION_CONFIG,
    SIZES,
    VARIANT,
    Config,
    Generation,
)
from sonant.models.lfm.loading import joined
from sonant.models.tokenizing import JsonTokenizer, StandInTokenizer
from sonant.weights.checkpoint import Checkpoint
from sonant.weights.views import rewritten

# What transformers renames when it saves the model again.
_RESAVED_KEYS = {
    "text_config": "lfm",
    "audio_encoder_config": "encoder",
    "depth_config": "depthformer",
    "num_codebooks": "codebooks",
    "codebook_size": "audio_vocab_size",
    "conv_channels": "dim_conv",
}
# transformers' names, and mlx-audio's, which lack the leading "model.".
_RESAVED_TENSORS = {
    r"^model\.": "",
    r"^language_model\.(model\.)?": "lfm.model.",
    r"^audio_(encoder|tower)\.lfm\.": "encoder.lfm.lfm.",
    r"^audio_(encoder|tower)\.": "encoder.",
    r"^audio_projector\.layer_norm\.": "mlp.model.0.",
    r"^audio_projector\.linear_1\.": "mlp.model.1.",
    r"^audio_projector\.linear_2\.": "mlp.model.3.",
    r"^depth_decoder\.model\.": "depthformer.model.",
    r"^depth_decoder\.": "",
}
_NEWER_CODEC = {r"^quantizer\.fsq\.": "quantizer."}


@dataclass(frozen=True)
class Sources:
    name: str
    config: Config
    codec: Codec
    generation: Generation
    weights: Checkpoint
    tokenizer: JsonTokenizer | StandInTokenizer


def read_sources(name: str, files: Files) -> Sources:
    config = files.config(CONFIG, Config, _published_keys)
    codec_config, generation = files.config(CODEC_CONFIG, Codec), GENERATION
    if not files.lacks(GENERATION_CONFIG):
        generation = files.config(GENERATION_CONFIG, Generation)
    tokenizer = files.tokenizer()
    tokenizer.require_rows(config.lfm.vocab_size)
    (codec, main), origin = files.weights(CODEC_WEIGHTS, WEIGHTS)
    weights = joined(rewritten(main, _RESAVED_TENSORS), rewritten(codec, _NEWER_CODEC), origin)
    return Sources(name, config, codec_config, generation, weights, tokenizer)


def random_sources() -> Sources:
    weights, tokenizer = Checkpoint.random(FAMILY), StandInTokenizer(SIZES.lfm.vocab_size)
    return Sources(f"{FAMILY}:{VARIANT}", SIZES, Codec(), GENERATION, weights, tokenizer)


def _published_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        _RESAVED_KEYS.get(key, key): _published_keys(value) if isinstance(value, dict) else value
        for key, value in config.items()
    }
