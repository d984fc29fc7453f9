"""Names each take by everything that shapes its audio."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from sonant.audio.recordings import MAX_CLIP_SECONDS, read_recording
from sonant.audio.samples import HIGHEST_KEPT_RATE, MAX_RATE
from sonant.engine.api import Engine
from sonant.engine.introspection import model_of, prepare
from sonant.engine.request import Options, Request
from sonant.errors import InputError, SonantError
from sonant.narration.fingerprints import Asked, Fingerprints
from sonant.narration.legacy_keys import released_manner
from sonant.storage import user_path
from sonant.text import language_code

_PACKAGE = str(Path(__file__).resolve().parents[1]) + os.sep


class Recipe:
    """One way of speaking. Making it checks the options against the model."""

    def __init__(
        self, engine: Engine, asked: Asked, fingerprints: Fingerprints, options: Options
    ) -> None:
        self._engine, self._asked = engine, asked
        request = Request("", **options)
        self.reading = prepare(engine, request).reading
        self.speed = request.speed or 1.0
        self._seed = request.seed or 0
        # Units are in spoken form already, so a new pronunciation changes only the keys it touches.
        self._request = replace(request, normalize=False, pronunciations=None, word_timings=True)
        # This is a stored format: its names and its order must never change.
        facts = fingerprints.model | {
            "voice": fingerprints.voice(request.voice),
            "voice labels": [request.ref_text or None, _code(request.ref_language)],
            "language": _code(request.language),
            "instruction": request.instruction or None,
            "speed": float(self.speed),
            "sampling": [request.temperature, request.top_k, request.top_p],
            "penalty": request.repetition_penalty,
        }
        self._digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).digest()

    def request(self, text: str, redos: int) -> Request:
        seed = self._seeded(text, redos)
        return replace(self._request, text=text, seed=int.from_bytes(seed[:7]))

    def key(self, text: str, redos: int = 0) -> bytes:
        return _key(self._digest, self._seeded(text, redos))

    def released_keys(self, text: str) -> list[bytes]:
        """Those that release 0.1.0 may have given this take."""
        return [_key(digest, self._seeded(text, 0)) for digest in self._released_digests]

    def _seeded(self, text: str, redos: int) -> bytes:
        seed = f"{self._seed}/{redos}" if redos else self._seed
        return hashlib.sha256(f"{seed} {text}".encode()).digest()

    @cached_property
    def _released_digests(self) -> list[bytes]:
        try:
            manner = released_manner(self._engine, _at_full_rate(self._request))
        except SonantError:
            return []
        models = _released_models(self._engine, self._asked)
        return [hashlib.sha256(model + manner).digest() for model in models]


def _key(digest: bytes, seeded: bytes) -> bytes:
    return hashlib.sha256(digest + seeded).digest()[:16]


def _code(language: str | None) -> str | None:
    return language_code(language) if language and language.lower() != "auto" else None


def _at_full_rate(request: Request) -> Request:
    """Release 0.1.0 cloned a recording at its own rate, however high."""
    if not isinstance(request.voice, str) or not user_path(request.voice).suffix:
        return request
    try:
        clip = read_recording(request.voice, max_seconds=MAX_CLIP_SECONDS, highest_rate=MAX_RATE)
    except InputError:
        return request
    return replace(request, voice=clip) if clip.rate > HIGHEST_KEPT_RATE else request


def _released_models(engine: Engine, asked: Asked) -> Iterator[bytes]:
    """Each digest that release 0.1.0 may have made of this model."""
    configs = b""
    if asked.model and (path := user_path(asked.model)).exists():
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if file.suffix in (".yaml", ".yml", ".json", ".model") and file.is_file():
                configs += file.read_bytes()
    origin = model_of(engine).origin
    files = f"Origin(name={origin.name!r}, version={origin.version!r})"
    weights = repr(engine.name) if origin.name.startswith(_PACKAGE) else files
    # The earliest keys also held the release's number, which a source tree lacks.
    for start in (weights, f"'0.1.0', {files}", f"'', {files}"):
        for precision in _released_precisions(asked.precision, engine.device):
            facts = f"({start}, {engine.device!r}, {precision!r})"
            yield hashlib.sha256(facts.encode() + configs).digest()


def _released_precisions(asked: str, device: str) -> Iterator[str]:
    """On a CPU, the codec's default depended on the processor and the model."""
    terms = [term.rpartition("=") for term in asked.lower().replace(" ", "").split(",")]
    named = {part: format for part, _, format in terms if format != "auto"}
    level = named.pop("", {"cuda": "bf16", "reference": "fp32"}.get(device, "int8"))
    for codec in {"cpu": ("int16", "fp32"), "cuda": ("bf16",)}.get(device, ("fp32",)):
        formats = {"backbone": level, "head": level, "codec": codec, "kv": "bf16"}
        formats = (dict.fromkeys(formats, level) if level == "fp32" else formats) | named
        yield ",".join(f"{part}={format}" for part, format in formats.items())
