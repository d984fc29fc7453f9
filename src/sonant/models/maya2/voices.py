"""Voices, and the release's list of them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from sonant.arrays import Array, Floats
from sonant.errors import VoiceError
from sonant.layers.bounds import Range
from sonant.models.maya2.config import CODEBOOK_SIZE, CODEBOOKS, SPEAKER_SIZE
from sonant.models.maya2.priors import LANGUAGES
from sonant.models.maya2.prompt import Reference
from sonant.models.maya2.speakers import Speaker, Speakers
from sonant.models.settings import from_config

PLAIN = "plain"
_TEMPLATE = "{{{name}}}: {text}"


@dataclass(frozen=True, eq=False)
class Voice:
    """With nothing set, the model picks a speaker itself."""

    name: str | None = None
    template: str = _TEMPLATE
    references: tuple[Reference, ...] = ()
    speaker: Speaker | None = None
    cloned: bool = False
    usual_mode: str = "auto"  # for a request that names none

    def label(self, text: str) -> str:
        """A named voice is chosen by its name in the text."""
        if self.name is None:
            return text
        # Not `str.format`, which would let a downloaded template reach into objects.
        fields = {"{{": "{", "}}": "}", "{name}": self.name, "{text}": text.strip()}
        return re.sub(r"\{\{|\}\}|\{name\}|\{text\}", lambda m: fields[m[0]], self.template)


@dataclass(frozen=True)
class _Clip:
    codes: str
    text: str
    lang: str


@dataclass(frozen=True)
class Preset:
    """An entry of voices.json."""

    name: str
    template: str = _TEMPLATE
    mode: Literal[
        "named", "plain", "joint_null", "spk", "spk_only", "icl", "icl_only", "icl_spk", "clone"
    ] = "named"
    ecapa: str | None = None
    ref_clips: tuple[_Clip, ...] | None = None
    max_ref_clips: Annotated[int, Range(1, 100)] = 1

    def voice(self, locate: Callable[[str], Path], speakers: Speakers) -> Voice:
        """`locate` finds a file that the entry names."""
        if self.mode == "named":
            return Voice(self.name, self.template)
        mode = "icl_spk" if self.mode == "clone" else self.mode
        clips = (self.ref_clips or ())[: self.max_ref_clips] if "icl" in mode else ()
        ecapa = self.ecapa if "spk" in mode else None
        if ("icl" in mode and not clips) or ("spk" in mode and not ecapa):
            raise VoiceError(f"voices.json lacks the files that {self.name} needs in mode {mode}")
        return Voice(
            references=tuple(_reference(clip, locate(clip.codes)) for clip in clips),
            speaker=speakers.of(read_speaker_vector(locate(ecapa))) if ecapa else None,
        )


def parse_presets(data: Any) -> dict[str, Preset]:
    """Raises ValueError naming what is unusable."""
    top = data if isinstance(data, Mapping) else {"voices": data}
    entries, presets = top.get("voices"), {}
    if not isinstance(entries, list) or not all(isinstance(e, Mapping) for e in entries):
        raise ValueError("voices must be a list of entries")
    for index, entry in enumerate(entries):
        name = entry.get("name") or entry.get("display_name") or entry.get("id")
        shared = {"name": name and str(name), "template": top.get("template") or _TEMPLATE}
        preset = from_config(Preset, {**entry, **shared}, f"voices[{index}].")
        if "{text}" not in preset.template:
            raise ValueError("template must hold {text}")
        presets[preset.name] = preset
    return presets


def read_speaker_vector(path: Path) -> Floats:
    vector = _read_array(path)
    if vector.size != SPEAKER_SIZE or vector.dtype.kind != "f" or not np.isfinite(vector).all():
        raise VoiceError(f"{path} must hold an ECAPA speaker vector of {SPEAKER_SIZE} floats")
    return vector.astype(np.float32).ravel()


def require_language(language: str | None, whose: str) -> None:
    if language is not None and language not in LANGUAGES:
        raise VoiceError(
            f"{whose} is in {language!r:.40}, and Maya 2 knows only {', '.join(LANGUAGES)}; "
            "use a recording in one of those, or leave out its transcript"
        )


def _reference(clip: _Clip, path: Path) -> Reference:
    require_language(clip.lang, str(path))
    codes = _read_array(path)
    shaped = codes.ndim == 2 and len(codes) == CODEBOOKS and codes.dtype.kind in "iu"
    if not shaped or ((codes < 0) | (codes >= CODEBOOK_SIZE)).any():
        raise VoiceError(f"{path} must hold Mimi codes, as {CODEBOOKS} rows of whole numbers")
    return Reference(clip.text, clip.lang, codes.T.astype(np.int32))


def _read_array(path: Path) -> Array:
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except OSError as error:
        raise VoiceError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # Parsing a damaged header can raise nearly anything.
        raise VoiceError(
            f"{path} is not a readable .npy file; pass a recording, or a saved speaker vector"
        ) from error
