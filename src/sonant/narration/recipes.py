"""Names each take by everything that shapes its audio."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sonant.engine.api import Engine
from sonant.engine.introspection import model_of, prepare
from sonant.engine.request import Options, Request
from sonant.narration.legacy_keys import released_manner
from sonant.storage import user_path

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".model")
_PACKAGE = str(Path(__file__).resolve().parents[1]) + os.sep
# The first keys also held the release, which a source tree lacks.
_FIRST_RELEASES = ("0.1.0", "")


class Recipe:
    """One way of speaking. Making it checks the options against the model."""

    def __init__(self, engine: Engine, model_digests: Sequence[bytes], options: Options) -> None:
        request = Request("", **options)
        self.reading = prepare(engine, request).reading
        self.speed = request.speed or 1.0
        self._seed = request.seed or 0
        # Units are in spoken form already, so a new pronunciation changes only the keys it touches.
        self._request = replace(request, normalize=False, pronunciations=None)
        manner = released_manner(engine, request)
        self._digest, *self._former = (hashlib.sha256(d + manner).digest() for d in model_digests)

    def request(self, text: str) -> Request:
        return replace(self._request, text=text, seed=int.from_bytes(self._seeded(text)[:7]))

    def key(self, text: str) -> bytes:
        return self._key(self._digest, text)

    def former_keys(self, text: str) -> list[bytes]:
        return [self._key(digest, text) for digest in self._former]

    def _key(self, digest: bytes, text: str) -> bytes:
        return hashlib.sha256(digest + self._seeded(text)).digest()[:16]

    def _seeded(self, text: str) -> bytes:
        return hashlib.sha256(f"{self._seed} {text}".encode()).digest()


def model_digests(engine: Engine, model: str | None) -> list[bytes]:
    """Today's digest, and then those that older takes may be under.

    `model` is what the user named, which may be a folder whose config they edit.
    """
    configs = b""
    if model and (path := user_path(model)).exists():
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if file.suffix in _CONFIG_SUFFIXES and file.is_file():
                configs += file.read_bytes()
    origin, setting = model_of(engine).origin, (engine.device, engine.precision)
    # Built-in weights move with every install. The model's inputs show if they really changed.
    weights = engine.name if origin.name.startswith(_PACKAGE) else origin
    facts = [(weights, *setting), *((release, origin, *setting) for release in _FIRST_RELEASES)]
    return [hashlib.sha256(repr(known).encode() + configs).digest() for known in facts]
