"""Kyutai's Pocket TTS: published variants, community folders and the built-in `tiny`."""

import math
from collections.abc import Mapping
from pathlib import Path

from sonant.models.base import Family, Variant
from sonant.models.pocket.config import FAMILY, GATED_REPO, OPEN_REPO, PRESETS, VARIANTS
from sonant.models.pocket.loading import named_sources, random_sources, sources_at
from sonant.models.pocket.model import Pocket
from sonant.weights import hub


class _Pocket(Family):
    name = FAMILY
    licence = (
        "CC-BY-4.0, and no cloning without consent; the voices cosette and jean are non-commercial"
    )

    def __init__(self) -> None:
        self.variants = {
            name: Variant(v.summary, [v.language], PRESETS) for name, v in VARIANTS.items()
        }
        self.variants["tiny"] = Variant("built in; 11M parameters", ["en"], ["john", "lj"])
        self.aliases = {GATED_REPO: "english", OPEN_REPO: "english", "b6369a24": "english_2026-01"}

    def load(self, variant: str, options: Mapping[str, object]) -> Pocket:
        return Pocket(named_sources(variant), options)

    def load_random(self, variant: str, options: Mapping[str, object]) -> Pocket:
        return Pocket(random_sources(variant), {"eos_threshold": math.inf, **options})

    def load_path(self, path: Path, options: Mapping[str, object]) -> Pocket | None:
        from sonant.models.pocket.from_transformers import read_transformers  # Slow to import.

        sources = read_transformers(path) or sources_at(path)
        return Pocket(sources, options) if sources else None

    def is_cached(self, variant: str) -> bool:
        if variant == "tiny":
            return True
        config = VARIANTS[variant].config
        addresses = filter(None, (config.weights_path, config.weights_path_without_voice_cloning))
        return any(hub.cached(hub.HubFile.parse(address)) for address in addresses)


family = _Pocket()
