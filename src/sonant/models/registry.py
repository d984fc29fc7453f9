"""Finds the model that a name, a hub id or a path stands for."""

import difflib
import importlib
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from sonant.errors import DownloadError, ModelError, SonantError
from sonant.models.base import Family, Model
from sonant.models.gguf import QUANTIZATION, GgufModel, is_gguf
from sonant.storage import user_path
from sonant.weights import hub

# Each is imported only when needed.
_PACKAGES = {
    "pocket-tts": "sonant.models.pocket",
    "qwen3-tts": "sonant.models.qwen3",
    "lfm2-audio": "sonant.models.lfm.lfm2",
    "lfm3-audio": "sonant.models.lfm.lfm3",
    "maya2": "sonant.models.maya2",
}
# The module that reads each GGUF architecture, with its function `load_gguf`.
_GGUF_READERS = {
    "pockettts": "sonant.models.pocket.from_gguf",
    "qwen3tts": "sonant.models.qwen3.from_gguf",
    "lfm2": "sonant.models.lfm.from_gguf",
    "lfm3": "sonant.models.lfm.from_gguf",
}
DEFAULT = "pocket-tts"
BUILT_IN = "tiny"
_HUB_ID = re.compile(rf"(?P<repo>{hub.REPOSITORY_ID})(@(?P<revision>[\w./-]+))?", re.ASCII)
_WITH_QUANTIZATION = re.compile(f"(.+):({QUANTIZATION})", re.IGNORECASE)
_log = logging.getLogger("sonant")


def families() -> Iterator[Family]:
    return map(_family, _PACKAGES)


def find_variant(name: str) -> tuple[Family, str] | None:
    """The published or built-in model with this name."""
    if name.lower() == BUILT_IN:
        return _family(DEFAULT), BUILT_IN
    family_name, _, variant = name.lower().partition(":")
    if family_name in _PACKAGES:
        family = _family(family_name)
        variant = family.aliases.get(variant, variant) or next(iter(family.variants))
        if variant not in family.variants:
            advice = _advice(_like(variant, family), family.variants)
            raise ModelError(f"{family.name} has no variant {variant!r}; {advice}")
        return family, variant
    if _HUB_ID.fullmatch(name) and not Path(name).exists():
        for family in families():
            for alias, variant in family.aliases.items():
                if alias.lower() == name.lower():
                    return family, variant
    return None


def load_model(name: str | os.PathLike[str] | None, options: Mapping[str, object]) -> Model[Any]:
    if name is None:
        return _load_default(options)
    if isinstance(name, str) and (found := find_variant(name)):
        with _misfits_explained(name):
            return _reloadable(found[0].load(found[1], options), load_model, name, options)
    path = locate(name)
    if isinstance(path, GgufModel):
        return _reloadable(_load_gguf(path, options), load_model, name, options)
    for family in families():
        with _misfits_explained(path):
            if model := family.load_path(path, options):
                return _reloadable(model, load_model, name, options)
    raise ModelError(
        f"{path} holds no model that sonant knows; it needs the published files of "
        f"{', '.join(_PACKAGES)}"
    )


def load_random(name: str | None, options: Mapping[str, object]) -> Model[Any]:
    if found := find_variant(name or DEFAULT):
        return _reloadable(found[0].load_random(found[1], options), load_random, name, options)
    raise ModelError(f"random weights need a model's name, such as {DEFAULT}, not {name!r}")


def _reloadable(model: Model[Any], load: Callable[..., Model[Any]], *given: object) -> Model[Any]:
    model.reload = partial(load, *given)
    model.origin = replace(model.origin, model=model.name)
    return model


def _family(name: str) -> Family:
    family: Family = importlib.import_module(_PACKAGES[name]).family
    return family


@contextmanager
def _misfits_explained(name: str | Path) -> Iterator[None]:
    """Sizes that are each in range may still not suit each other, which recording finds out."""
    try:
        yield
    except SonantError:
        raise
    except ValueError as error:
        raise ModelError(
            f"the files of {name} do not fit together ({error}); download them again"
        ) from error


def _load_default(options: Mapping[str, object]) -> Model[Any]:
    try:
        return load_model(DEFAULT, options)
    except DownloadError as error:
        _log.warning(
            "%s is not cached and cannot be downloaded (%s), so the small built-in model %r speaks",
            *(DEFAULT, error.cause, BUILT_IN),
        )
        return load_model(BUILT_IN, options)


def locate(name: str | os.PathLike[str]) -> Path | GgufModel:
    """What a path, a hub id or an address on the hub stands for. May download."""
    text, quantization = os.fspath(name), None
    if not _exists(text) and (match := _WITH_QUANTIZATION.fullmatch(text)):
        text, quantization = match.groups()
    if _exists(text):
        return _locate_here(user_path(text).absolute(), quantization)
    if hub.is_address(text):
        file = hub.HubFile.parse(text)
        if not is_gguf(file.path):
            return hub.fetch(file)
        repository = hub.Repository.open(file.repo, file.revision)
        return GgufModel.choose(text, repository.files, repository.path, file.path)
    if isinstance(name, str) and (match := _HUB_ID.fullmatch(text)) and not is_gguf(text):
        repository = hub.Repository.open(match["repo"], match["revision"] or "main")
        if quantization or _only_gguf(repository.files):
            return GgufModel.choose(text, repository.files, repository.path, quantization)
        return repository.folder()
    names = [*_PACKAGES, BUILT_IN]
    close = difflib.get_close_matches(text, names, 1) or [
        f"{family.name}:{variant}" for family in families() for variant in _like(text, family)
    ]
    if is_gguf(text):
        raise ModelError(f"the file {text!r:.200} does not exist")
    raise ModelError(f"{text!r:.200} is not a model, a hub id or a folder; {_advice(close, names)}")


def _exists(text: str) -> bool:
    return bool(text) and os.path.exists(user_path(text))  # noqa: PTH110 (Path's raises if overlong)


def _locate_here(path: Path, quantization: str | None) -> Path | GgufModel:
    if path.is_dir():
        folder, wanted = path, quantization
    elif quantization:
        raise ModelError(
            f"{path} is one file, so :{quantization} has nothing to choose; leave it out"
        )
    elif is_gguf(path.name):
        folder, wanted = path.parent, path.name
    else:
        return path
    names = [file.name for file in folder.glob("*")]
    if wanted or _only_gguf(names):
        return GgufModel.choose(str(folder), names, folder.joinpath, wanted)
    return path


def _only_gguf(names: Sequence[str]) -> bool:
    """Beside its conversions, the original is the one to load."""
    weights = [PurePosixPath(name).name for name in names if name.endswith(".safetensors")]
    # A Pocket TTS config may name weights that are called anything.
    configured = any(name.endswith((".yaml", ".yml")) for name in names)
    original = any(configured or name.startswith(("model", "adapter")) for name in weights)
    return not original and any(map(is_gguf, names))


def _load_gguf(model: GgufModel, options: Mapping[str, object]) -> Model[Any]:
    if (module := _GGUF_READERS.get(model.main.architecture)) is None:
        raise model.unsupported()
    with _misfits_explained(model.main.path):
        loaded: Model[Any] = importlib.import_module(module).load_gguf(model, options)
    return loaded


def _like(word: str, family: Family) -> list[str]:
    """The variants that speak only the language with this code, or else one of nearly this name."""
    speaking = [name for name, v in family.variants.items() if list(v.languages) == [word.lower()]]
    return speaking or difflib.get_close_matches(word.lower(), family.variants, 1, cutoff=0.75)


def _advice(close: list[str], choices: Iterable[str]) -> str:
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(choices)}"
