"""Which number format each part of a model uses."""

from dataclasses import dataclass, replace
from typing import Literal

from sonant.errors import InputError

# "exact" marks the few small matrices that stay in fp32 at every precision.
Part = Literal["backbone", "head", "codec", "exact"]

_FORMATS = ("fp32", "bf16", "int8", "int4")
# The formats of backbone and head. A depth decoder loses far more in 4 bits than a backbone does.
LEVELS: dict[str, tuple[str, str]] = {format: (format, format) for format in _FORMATS}
LEVELS["int4-mixed"] = "int4", "int8"
_CHOICES = {
    "backbone": _FORMATS,
    "head": _FORMATS,
    "codec": ("fp32", "fp16", "bf16", "int16", "int8"),
    "kv": ("fp32", "bf16", "int8"),
}


@dataclass(frozen=True)
class Precision:
    backbone: str = "fp32"
    head: str = "fp32"
    codec: str = "fp32"
    kv: str = "fp32"

    def of(self, part: Part) -> str:
        return "fp32" if part == "exact" else str(getattr(self, part))

    def __str__(self) -> str:
        return ",".join(f"{part}={getattr(self, part)}" for part in _CHOICES)


def parse_precision(text: str, *, auto: str, fast_codec: str) -> Precision:
    """Reads a level, overrides for single parts, or both: `int8`, `int8,head=bf16,kv=int8`.

    `auto` and `fast_codec` are the back end's choices where the text leaves them open.
    """
    level, overrides = auto, {}
    for term in str(text).lower().replace(" ", "").split(","):
        part, _, format = term.rpartition("=")
        if part in _CHOICES and format in _CHOICES[part]:
            overrides[part] = format
        elif part in _CHOICES:
            raise InputError(f"{part} precision must be one of {', '.join(_CHOICES[part])}")
        elif term in LEVELS:
            level = term
        elif term != "auto":
            raise InputError(
                f"unknown precision {term!r}; use auto, {', '.join(LEVELS)}, "
                f"or PART=FORMAT for {', '.join(_CHOICES)}"
            )
    if overrides.get("codec") == "fp16" != fast_codec:  # Only CUDA has it.
        overrides["codec"] = "fp32"
    base = Precision() if level == "fp32" else Precision(*LEVELS[level], fast_codec, "bf16")
    return replace(base, **overrides)
