"""Reads a checkpoint's files, or stands in for them with random weights."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sonant.errors import ModelError
from sonant.models.files import CONFIG, WEIGHTS, Files
from sonant.models.qwen3.codec import TRAINED_SPREADS
from sonant.models.qwen3.config import (
    CODEC,
    CODEC_CONFIG,
    CODEC_WEIGHTS,
    FAMILY,
    Codec,
    Config,
    Generation,
)
from sonant.models.qwen3.tokenizer import BpeTokenizer
from sonant.models.tokenizing import StandInTokenizer, Tokenizer
from sonant.weights.checkpoint import Checkpoint, Origin
from sonant.weights.views import ComputedTensor, Tensor, without

_GENERATION = "generation_config.json"


@dataclass(frozen=True)
class Sources:
    """What differs between published and random weights."""

    name: str
    config: Config
    codec: Codec
    generation: Generation
    weights: Checkpoint
    codec_weights: Checkpoint
    origin: Origin
    tokenizer: Tokenizer
    # Older GGUF files lack the codec's encoder, and so clone by the speaker vector alone.
    has_codec_encoder: bool = True


def read_sources(name: str, files: Files) -> Sources:
    config = files.config(CONFIG, Config, _with_dialects_only)
    codec = files.config(CODEC_CONFIG, Codec)
    usual = Generation() if files.lacks(_GENERATION) else files.config(_GENERATION, Generation)
    tokenizer = read_tokenizer(
        files.path("vocab.json"), files.path("merges.txt"), config.talker_config.text_vocab_size
    )
    (main, codec_tensors), origin = files.weights(WEIGHTS, CODEC_WEIGHTS)
    w = talker_checkpoint(_with_pytorch_convolutions(main), origin, config)
    return Sources(
        name, config, codec, usual, w, Checkpoint(codec_tensors, origin), origin, tokenizer
    )


def talker_checkpoint(tensors: Mapping[str, Tensor], origin: Origin, config: Config) -> Checkpoint:
    """A fine-tune with its own speakers may keep the base model's encoder, which it cannot use."""
    unused = config.tts_model_type != "base"
    return Checkpoint(without(tensors, r"^speaker_encoder\.") if unused else tensors, origin)


def _with_pytorch_convolutions(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """MLX stores them as [outputs, taps, inputs]. Each has fewer taps than inputs."""

    def swapped(tensor: Tensor) -> Tensor:
        outputs, taps, inputs = tensor.shape
        return ComputedTensor((outputs, inputs, taps), lambda: tensor.read().swapaxes(1, 2))

    return {
        name: swapped(t) if len(t.shape) == 3 and t.shape[1] < t.shape[2] else t
        for name, t in tensors.items()
    }


def random_sources(name: str, config: Config) -> Sources:
    w = Checkpoint.random(f"{FAMILY}:{config.size}", TRAINED_SPREADS)
    tokenizer = StandInTokenizer(config.im_start_token_id)
    return Sources(name, config, CODEC, Generation(), w, w, w.origin, tokenizer)


def _with_dialects_only(config: dict[str, Any]) -> dict[str, Any]:
    """A speaker with no dialect is listed as false."""
    talker = config.get("talker_config")
    if isinstance(talker, dict) and isinstance(dialects := talker.get("spk_is_dialect"), dict):
        talker["spk_is_dialect"] = {name: dialect for name, dialect in dialects.items() if dialect}
    return config


def read_tokenizer(vocabulary: Path, merges: Path, most_tokens: int) -> BpeTokenizer:
    try:
        ids = json.loads((path := vocabulary).read_bytes())
        lines = (path := merges).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged"
        raise ModelError(f"cannot read {path}: {cause}; download it again") from error
    pairs = list(filter(None, map(str.strip, lines)))
    pairs = pairs[1:] if pairs and pairs[0].startswith("#version") else pairs
    if not isinstance(ids, dict) or set(map(type, ids.values())) != {int}:
        raise ModelError(f"cannot read {vocabulary}: it is damaged; download it again")
    # Every token but the single bytes comes from a merge.
    if len(ids) > min(most_tokens, len(pairs) + 256):
        raise ModelError(
            f"{vocabulary} and {merges.name} do not fit each other or the model; download both"
        )
    if (largest := max(ids.values())) >= most_tokens:
        raise ModelError(
            f"{vocabulary} has the id {largest}, but the model has {most_tokens} tokens; "
            "use the vocabulary that belongs with these weights"
        )
    return BpeTokenizer(ids, pairs, vocabulary.parent)
