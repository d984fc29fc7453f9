"""Liquid AI's LFM3-Audio."""

from collections.abc import Mapping

from sonant.models.files import Files
from sonant.models.lfm.lfm3.config import FAMILY, PUBLISHED, VARIANT
from sonant.models.lfm.lfm3.loading import random_sources, read_sources
from sonant.models.lfm.lfm3.model import Lfm3
from sonant.models.lfm.loading import LICENCE
from sonant.models.published import PublishedFamily


class _Lfm3(PublishedFamily):
    name, licence = FAMILY, LICENCE
    signature = "lfm3_audio"

    def read(self, name: str, variant: str, files: Files, options: Mapping[str, object]) -> Lfm3:
        return Lfm3(read_sources(name, files), options)

    def load_random(self, variant: str, options: Mapping[str, object]) -> Lfm3:
        return Lfm3(random_sources(), options)


family = _Lfm3({VARIANT: PUBLISHED})
