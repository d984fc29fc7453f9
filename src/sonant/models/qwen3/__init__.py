"""Alibaba's Qwen3-TTS at 12 Hz: preset speakers, described voices and cloning."""

import sys
from collections.abc import Mapping
from pathlib import Path

from sonant.models.base import Family, Variant
from sonant.models.qwen3 import files
from sonant.models.qwen3.config import Generation
from sonant.models.qwen3.model import Qwen3Tts, Sources, language_names
from sonant.models.qwen3.variants import CODEC, FAMILY, VARIANTS, Published, aliases
from sonant.models.tokenizing import StandInTokenizer
from sonant.weights.checkpoint import Checkpoint


class _Qwen3Tts(Family):
    name = FAMILY
    licence = "Apache-2.0"

    def __init__(self) -> None:
        self.variants = {name: _listing(variant) for name, variant in VARIANTS.items()}
        self.aliases = aliases()

    def load(self, variant: str, options: Mapping[str, object]) -> Qwen3Tts:
        return Qwen3Tts(files.from_hub(f"{FAMILY}:{variant}", VARIANTS[variant]), options)

    def load_random(self, variant: str, options: Mapping[str, object]) -> Qwen3Tts:
        return Qwen3Tts(_random(VARIANTS[variant]), {"min_frames": sys.maxsize, **options})

    def load_path(self, path: Path, options: Mapping[str, object]) -> Qwen3Tts | None:
        folder = files.own_folder(path)
        return Qwen3Tts(files.from_folder(folder), options) if folder else None

    def is_cached(self, variant: str) -> bool:
        return files.is_cached(VARIANTS[variant])


def _listing(variant: Published) -> Variant:
    talker = variant.config.talker_config
    return Variant(variant.summary, sorted(language_names(talker)), sorted(talker.spk_id))


def _random(variant: Published) -> Sources:
    name, config = f"{FAMILY}:{variant.name}", variant.config
    w = Checkpoint.random(f"{FAMILY}:{variant.size}")
    tokenizer = StandInTokenizer(config.im_start_token_id)
    return Sources(name, config, CODEC, Generation(), w, w, w.origin, tokenizer)


family = _Qwen3Tts()
