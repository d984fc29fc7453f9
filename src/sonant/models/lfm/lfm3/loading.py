"""Reads a checkpoint's files, or stands in for them with random weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sonant.models.files import CONFIG, Files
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
from sonant.weights.checkpoint import Checkpoint, Origin, Tensor

# What transformers renames when it saves the model again.
_RESAVED_KEYS = {
    "text_config": "lfm",
    "audio_encoder_config": "encoder",
    "depth_config": "depthformer",
    "num_codebooks": "codebooks",
    "codebook_size": "audio_vocab_size",
    "conv_channels": "dim_conv",
}
_RESAVED_TENSORS = {
    "model.language_model.": "lfm.model.",
    "model.audio_encoder.lfm.": "encoder.lfm.lfm.",
    "model.audio_encoder.": "encoder.",
    "model.audio_projector.layer_norm.": "mlp.model.0.",
    "model.audio_projector.linear_1.": "mlp.model.1.",
    "model.audio_projector.linear_2.": "mlp.model.3.",
    "model.depth_decoder.model.": "depthformer.model.",
    "model.depth_decoder.": "",
    "model.": "",
}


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
    tokenizer, codec, main = files.tokenizer(), files.tensors(CODEC_WEIGHTS), files.tensors()
    weights = joined(_published_names(main), codec, Origin.of_tensors(main, codec))
    return Sources(name, config, codec_config, generation, weights, tokenizer)


def random_sources() -> Sources:
    weights, tokenizer = Checkpoint.random(FAMILY), StandInTokenizer(SIZES.lfm.vocab_size)
    return Sources(f"{FAMILY}:{VARIANT}", SIZES, Codec(), GENERATION, weights, tokenizer)


def _published_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        _RESAVED_KEYS.get(key, key): _published_keys(value) if isinstance(value, dict) else value
        for key, value in config.items()
    }


def _published_names(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    tensors = {}
    for name, tensor in stored.items():
        if prefix := next(filter(name.startswith, _RESAVED_TENSORS), None):
            name = _RESAVED_TENSORS[prefix] + name.removeprefix(prefix)
            if name.startswith("depth_embeddings."):  # Tied tensors are saved only once.
                tensors[name.replace(".embedding.", ".to_logits.")] = tensor
        tensors[name] = tensor
    return tensors
