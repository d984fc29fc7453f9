"""Alibaba's Qwen3-TTS at 12 Hz: preset speakers, described voices and cloning."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sonant.models.base import Model
from sonant.models.files import CONFIG, Files
from sonant.models.published import PublishedFamily
from sonant.models.qwen3.adapters import read_adapted
from sonant.models.qwen3.config import CODEC_WEIGHTS, CONFIGS, FAMILY, PUBLISHED, spellings
from sonant.models.qwen3.loading import random_sources, read_sources
from sonant.models.qwen3.model import Qwen3Tts


class _Qwen3Tts(PublishedFamily):
    name = FAMILY
    licence = "Apache-2.0"

    def read(
        self, name: str, variant: str, files: Files, options: Mapping[str, object]
    ) -> Qwen3Tts:
        return Qwen3Tts(read_sources(name, files), options)

    def load_random(self, variant: str, options: Mapping[str, object]) -> Qwen3Tts:
        sources = random_sources(f"{FAMILY}:{variant}", CONFIGS[variant])
        return Qwen3Tts(sources, {"min_frames": sys.maxsize, **options})

    def load_path(self, path: Path, options: Mapping[str, object]) -> Model[Any] | None:
        if adapted := read_adapted(path, options):
            return Qwen3Tts(*adapted)
        return super().load_path(path, options)

    def variant_in(self, folder: Path) -> str | None:
        """Any will do, since the config holds all that tells them apart."""
        try:
            ours = json.loads((folder / CONFIG).read_bytes())["model_type"] == "qwen3_tts"
        except (OSError, ValueError, KeyError, TypeError):
            ours = (folder / CODEC_WEIGHTS).is_file()  # Loading will say what is wrong.
        return next(iter(self.variants)) if ours else None


family = _Qwen3Tts(PUBLISHED, spellings())
