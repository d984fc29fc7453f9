"""Liquid AI's LFM2-Audio and LFM2.5-Audio."""

from collections.abc import Mapping
from pathlib import Path

from sonant.models.files import Files
from sonant.models.lfm.lfm2.config import FAMILY, PUBLISHED
from sonant.models.lfm.lfm2.loading import random_sources, read_sources, which_variant
from sonant.models.lfm.lfm2.model import Lfm2
from sonant.models.lfm.loading import LICENCE
from sonant.models.published import PublishedFamily


class _Lfm2(PublishedFamily):
    name, licence = FAMILY, LICENCE
    signature = "Lfm2AudioForConditionalGeneration"

    def read(self, name: str, variant: str, files: Files, options: Mapping[str, object]) -> Lfm2:
        return Lfm2(read_sources(name, variant, files), options)

    def load_random(self, variant: str, options: Mapping[str, object]) -> Lfm2:
        return Lfm2(random_sources(variant), options)

    def variant_in(self, folder: Path) -> str | None:
        return super().variant_in(folder) and which_variant(folder)


family = _Lfm2(PUBLISHED)
