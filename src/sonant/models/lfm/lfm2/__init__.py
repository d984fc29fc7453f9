"""Liquid AI's LFM2-Audio and LFM2.5-Audio."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sonant.errors import ModelError
from sonant.models import registry
from sonant.models.base import Model
from sonant.models.files import CONFIG, Files, Folder, Overlay
from sonant.models.lfm.lfm2.config import FAMILY, PUBLISHED, SIZES, Config
from sonant.models.lfm.lfm2.loading import (
    holds_only_weights,
    random_sources,
    read_sources,
    variant_of,
    which_variant,
)
from sonant.models.lfm.lfm2.model import Lfm2
from sonant.models.lfm.loading import LICENCE
from sonant.models.published import PublishedFamily, folder_of
from sonant.models.settings import take_options


@dataclass(frozen=True)
class _FineTune:
    base_model: str | None = None


class _Lfm2(PublishedFamily):
    name, licence = FAMILY, LICENCE
    signature = "Lfm2AudioForConditionalGeneration"

    def read(self, name: str, variant: str, files: Files, options: Mapping[str, object]) -> Lfm2:
        return Lfm2(read_sources(name, variant, files), options)

    def load_random(self, variant: str, options: Mapping[str, object]) -> Lfm2:
        return Lfm2(random_sources(variant), options)

    def load_path(self, path: Path, options: Mapping[str, object]) -> Model[Any] | None:
        """A fine-tune takes the files that it lacks from its base model."""
        folder = folder_of(path)
        base, rest = take_options(_FineTune(), options)
        if not (holds_only_weights(folder) or (base.base_model and super().variant_in(folder))):
            return super().load_path(path, options)
        own = Folder(folder)
        config = SIZES if own.lacks(CONFIG) else own.config(CONFIG, Config)
        variant, files = self._base(base.base_model or f"{FAMILY}:{variant_of(config, '')}")
        return self.read(str(folder), variant, Overlay(own, files), rest)

    def _base(self, name: str) -> tuple[str, Files]:
        if found := registry.find_variant(name):
            if found[0] is self:
                return found[1], PUBLISHED[found[1]].repo
        else:
            path = registry.locate(name)
            if isinstance(path, Path) and (variant := self.variant_in(folder_of(path))):
                return variant, Folder(folder_of(path))
        raise ModelError(f"base_model must be {FAMILY} or a folder of its files, and not {name}")

    def variant_in(self, folder: Path) -> str | None:
        return super().variant_in(folder) and which_variant(folder)


family = _Lfm2(PUBLISHED)
