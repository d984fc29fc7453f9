"""Maya Research's Maya 2 Native."""

import os
from collections.abc import Mapping
from pathlib import Path

from sonant.errors import ModelError
from sonant.models.base import Family, Variant
from sonant.models.maya2.config import FAMILY, LONGEST_PIECE, NAMES, RELEASE, Config
from sonant.models.maya2.loading import find_release, is_downloaded, random_sources, read_sources
from sonant.models.maya2.model import Maya
from sonant.models.maya2.stopping import LANGUAGES
from sonant.models.maya2.voices import PLAIN
from sonant.storage import user_path

_FOLDER_VARIABLE = "MAYA_MODEL_DIR"


class _Maya(Family):
    name = FAMILY
    licence = "Apache-2.0, and CC-BY-4.0 for the Mimi codec"

    def __init__(self) -> None:
        self.variants = {"native": Variant("2.5B parameters, cloning", LANGUAGES, (PLAIN, *NAMES))}
        self.aliases = {RELEASE.repo.id: "native"}

    def load(self, variant: str, options: Mapping[str, object]) -> Maya:
        release = _chosen_release()
        if release is None and (folder := os.environ.get(_FOLDER_VARIABLE)):
            raise ModelError(
                f"{_FOLDER_VARIABLE} is {folder}, which holds no {RELEASE.folder} folder; "
                "correct it, or unset it to use the hub"
            )
        return Maya(read_sources(self.name, release), options)

    def load_random(self, variant: str, options: Mapping[str, object]) -> Maya:
        never_ending = {"min_frames": LONGEST_PIECE, "loop_guard": "off"}
        return Maya(random_sources(Config()), {**never_ending, **options})

    def load_path(self, path: Path, options: Mapping[str, object]) -> Maya | None:
        release = find_release(path.absolute())
        return Maya(read_sources(str(path), release), options) if release else None

    def is_cached(self, variant: str) -> bool:
        return _chosen_release() is not None or is_downloaded()


def _chosen_release() -> Path | None:
    folder = os.environ.get(_FOLDER_VARIABLE)
    return find_release(user_path(folder).absolute()) if folder else None


family = _Maya()
