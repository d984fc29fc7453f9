"""What a caller asks for."""

import enum
import math
import os
from collections.abc import AsyncIterable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Final, TypedDict

from sonant.arrays import Array
from sonant.audio.recordings import Recording
from sonant.errors import InputError


class _Marker(enum.Enum):
    FLUSH = "flush"


FLUSH: Final = _Marker.FLUSH
"""Put this among the fragments of a live text to have everything so far spoken now."""

Fragment = str | _Marker
LiveText = Iterable[Fragment] | AsyncIterable[Fragment]
Voice = str | os.PathLike[str] | bytes | tuple[Array, int] | Recording

_NUMBERS = {  # kind, lowest, highest
    "seed": (Integral, 0, 2**64 - 1),
    "temperature": (Real, 0, 10),
    "top_k": (Integral, 0, 2**24),
    "top_p": (Real, 0, 1),
    "repetition_penalty": (Real, 0, 100),
    "max_frames": (Integral, 1, math.inf),
    "chunk_frames": (Integral, 1, 10_000),
    "speed": (Real, 0.25, 4),
}
_LONGEST_LABEL = 10_000


class Options(TypedDict, total=False):
    """The keyword arguments of `Request`. A type checker cannot derive either from the other."""

    voice: Voice | None
    language: str | None
    seed: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    instruction: str | None
    ref_text: str | None
    ref_language: str | None
    speed: float | None
    normalize: bool
    pronunciations: Mapping[str, str] | None
    word_timings: bool
    max_frames: int | None
    chunk_frames: int | None
    raw: bool
    options: Mapping[str, object] | None


@dataclass(frozen=True, eq=False)
class Request:
    """A text and how to say it. None takes the model's default.

    `voice` is a preset, a stored voice, a voice file, or a recording to clone: a path, a file's
    bytes or `(samples, rate)`. `options` holds the settings of one family.
    """

    text: str
    _: KW_ONLY
    voice: Voice | None = None
    language: str | None = None
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    instruction: str | None = None
    ref_text: str | None = None
    ref_language: str | None = None
    speed: float | None = None
    normalize: bool = True
    pronunciations: Mapping[str, str] | None = None
    word_timings: bool = False
    max_frames: int | None = None
    chunk_frames: int | None = None
    raw: bool = False
    options: Mapping[str, object] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            hint = "; for several, use generate_batch" if isinstance(self.text, list) else ""
            raise InputError(f"text must be a str, not {type(self.text).__name__}{hint}")
        for name, (kind, lowest, highest) in _NUMBERS.items():
            check_number(name, getattr(self, name), kind, lowest, highest)
        for name in ("language", "instruction", "ref_text", "ref_language"):
            label = getattr(self, name)
            if label is not None and not (isinstance(label, str) and len(label) <= _LONGEST_LABEL):
                raise InputError(f"{name} must be a str of at most {_LONGEST_LABEL:,} characters")
        for name in ("pronunciations", "options"):
            if (given := getattr(self, name)) is not None and not isinstance(given, Mapping):
                raise InputError(f"{name} must be a dict")
        for entry in (self.pronunciations or {}).items():
            if not all(isinstance(side, str) for side in entry):
                raise InputError(f"pronunciations must map text to text, unlike {entry!r:.80}")


def check_number(name: str, value: object, kind: type, lowest: float, highest: float) -> None:
    if value is None:
        return
    usable = isinstance(value, kind) and isinstance(value, Real) and not isinstance(value, bool)
    if not usable or not lowest <= value <= highest:  # type: ignore[operator]
        number = "a whole number" if kind is Integral else "a number"
        span = f"of at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
        raise InputError(f"{name} must be {number} {span}, not {value!r:.40}")
