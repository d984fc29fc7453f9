"""Reads a checkpoint's files, or stands in for them with random weights."""

from dataclasses import dataclass
from typing import Any

from sonant.models.files import CONFIG, WEIGHTS, Files
from sonant.models.qwen3.config import Codec, Config, Generation
from sonant.models.qwen3.tokenizer import read_tokenizer
from sonant.models.qwen3.variants import CODEC, CODEC_CONFIG, CODEC_WEIGHTS, FAMILY
from sonant.models.tokenizing import StandInTokenizer, Tokenizer
from sonant.weights.checkpoint import Checkpoint, Origin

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


def read_sources(name: str, files: Files) -> Sources:
    config = files.config(CONFIG, Config, _with_dialects_only)
    codec = files.config(CODEC_CONFIG, Codec)
    usual = Generation() if files.lacks(_GENERATION) else files.config(_GENERATION, Generation)
    tokenizer = read_tokenizer(
        files.path("vocab.json"), files.path("merges.txt"), config.talker_config.text_vocab_size
    )
    stored = files.tensors(WEIGHTS), files.tensors(CODEC_WEIGHTS)
    w, codec_w = (Checkpoint(tensors, Origin.of_tensors(tensors)) for tensors in stored)
    return Sources(name, config, codec, usual, w, codec_w, Origin.of_tensors(*stored), tokenizer)


def random_sources(name: str, config: Config) -> Sources:
    w = Checkpoint.random(f"{FAMILY}:{config.size}")
    tokenizer = StandInTokenizer(config.im_start_token_id)
    return Sources(name, config, CODEC, Generation(), w, w, w.origin, tokenizer)


def _with_dialects_only(config: dict[str, Any]) -> dict[str, Any]:
    """A speaker with no dialect is listed as false."""
    talker = config.get("talker_config")
    if isinstance(talker, dict) and isinstance(dialects := talker.get("spk_is_dialect"), dict):
        talker["spk_is_dialect"] = {name: dialect for name, dialect in dialects.items() if dialect}
    return config
