"""Names each take by everything that shapes its audio."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from importlib import metadata

import numpy as np

from sonant.engine.core import Engine
from sonant.engine.request import Options, Request
from sonant.engine.utterance import Utterance
from sonant.storage import user_path

_PROBE = "A quick sample, just to see how the voice begins."
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".model")


class Recipe:
    """One way of speaking. Making it checks the options against the model."""

    def __init__(self, engine: Engine, model_digest: bytes, options: Options) -> None:
        request = Request("", **options)
        self.reading = engine._utterance(request).reading
        self.speed = request.speed or 1.0
        self._seed = request.seed or 0
        # Units are in spoken form already, so a new pronunciation changes only the keys it touches.
        self._request = replace(request, normalize=False, pronunciations=None)
        probe = engine._utterance(replace(self._request, text=_PROBE, seed=0))
        digest = hashlib.sha256(model_digest + repr((probe._style, self.speed)).encode())
        for data in _model_inputs(probe):
            digest.update(data)
        self._digest = digest.digest()

    def request(self, text: str) -> Request:
        return replace(self._request, text=text, seed=int.from_bytes(self._seeded(text)[:7]))

    def key(self, text: str) -> bytes:
        return hashlib.sha256(self._digest + self._seeded(text)).digest()[:16]

    def _seeded(self, text: str) -> bytes:
        return hashlib.sha256(f"{self._seed} {text}".encode()).digest()


def model_digest(engine: Engine, model: str | None) -> bytes:
    """`model` is what the user named, which may be a folder whose config they edit."""
    facts = _release(), engine._model.origin, engine.device, engine.precision
    digest = hashlib.sha256(repr(facts).encode())
    if model and (path := user_path(model)).exists():
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if file.suffix in _CONFIG_SUFFIXES and file.is_file():
                digest.update(file.read_bytes())
    return digest.digest()


def _release() -> str:
    try:
        return metadata.version("sonant")
    except metadata.PackageNotFoundError:  # Run from a source tree.
        return ""


def _model_inputs(utterance: Utterance) -> Iterator[bytes]:
    """What the model would be fed. That holds the voice's contents, whatever its name or kind."""
    lane = utterance.lane(lambda _: None, bulk=True)
    take = utterance.job(next(utterance.parts()), lane).take
    assert take
    segments = [*(take.prefix.segments() if take.prefix else ()), *take.prompt]
    for inputs in [*(segment.inputs for segment in segments), take.feed]:
        for name in sorted(inputs):
            yield np.asarray(inputs[name]).tobytes()
