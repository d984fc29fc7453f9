"""Voices: speaker vectors, what the model makes of them, and the release's list of presets."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from sonant.arrays import Array, Floats, Ints
from sonant.audio import mel
from sonant.audio.resample import resample
from sonant.errors import VoiceError
from sonant.layers.bounds import Range
from sonant.layers.ecapa import Ecapa
from sonant.layers.transformer import layer_norm
from sonant.models.maya2.config import CODEBOOK_SIZE, CODEBOOKS, SPEAKER_SIZE, Config
from sonant.models.maya2.stopping import LANGUAGES
from sonant.models.settings import from_config
from sonant.weights.checkpoint import Checkpoint, Tensor

ECAPA = Ecapa(80, (1024, 1024, 1024, 1024, 3072), SPEAKER_SIZE, layout="speechbrain")
_ECAPA_RATE, _FFT, _HOP = 16000, 400, 160
_RANGE_DB = 80
_CAMPP_SIZE = 1024


def filter_bank(audio: Floats, rate: int) -> Floats:
    """[frames, bands] as SpeechBrain gives them to ECAPA."""
    padded = np.pad(resample(audio, rate, _ECAPA_RATE), _FFT // 2)
    power = mel.power_spectrogram(padded, mel.hamming(_FFT), _HOP)
    bands = mel.filtered(power, mel.symmetric_filters(_ECAPA_RATE, _FFT, ECAPA.bands))
    decibels = 10 * np.log10(np.maximum(bands, 1e-10))
    decibels = np.maximum(decibels, decibels.max() - _RANGE_DB)
    return np.asarray(decibels - decibels.mean(0))


class Speaker(NamedTuple):
    anchor: Floats  # added to the prompt wherever audio begins
    depth_terms: Floats  # added after each layer of the depth decoder, side by side


class Speakers:
    """The depth decoder attends to one speaker token, so what it reads there never varies."""

    def __init__(self, w: Checkpoint, config: Config) -> None:
        anchor, narrow, wide = w.at("speaker_anchor"), config.anchor_width, config.backbone
        self._no_vector = anchor.tensor("null_vec", SPEAKER_SIZE)
        self._first = anchor.linear("fc1", narrow, SPEAKER_SIZE, bias=True)
        self._second = anchor.linear("fc2", wide.hidden_size, narrow, bias=True)

        depth, width = w.at("depth"), config.depth_width
        self._no_memory = depth.tensor("null_mem", 1, 1, width)
        self._to_memory = depth.tensor("spk_proj_ecapa.weight", width, SPEAKER_SIZE)
        layers = [depth.at(f"cross.{index}") for index in range(config.depth_layers)]
        self._cross = [
            (layer.tensor("kv.weight", 2 * width, width), layer.tensor("o.weight", width, width))
            for layer in layers
        ]
        # These are published too, but cannot change the result.
        depth.tensor("spk_proj_campp.weight", width, _CAMPP_SIZE)
        for layer in layers:
            layer.tensor("q.weight", width, width)
            layer_norm(layer, "n", width)

    @cached_property
    def nobody(self) -> Speaker:
        return self._fold(self._no_vector.read(), self._no_memory.read().ravel())

    def of(self, vector: Floats) -> Speaker:
        return self._fold(vector, np.vecdot(self._to_memory.read(), vector))

    def _fold(self, vector: Floats, memory: Floats) -> Speaker:
        x = np.vecdot(self._first.read(), vector) + self._first.bias
        x *= [(1 + math.erf(value / math.sqrt(2))) / 2 for value in x.tolist()]
        anchor = np.vecdot(self._second.read(), x) + self._second.bias
        return Speaker(anchor, np.concatenate([_attended(memory, *pair) for pair in self._cross]))


def _attended(memory: Floats, keys_and_values: Tensor, out: Tensor) -> Floats:
    values = keys_and_values.read_rows(np.arange(len(memory), 2 * len(memory)))
    return np.asarray(np.vecdot(out.read(), np.vecdot(values, memory)))


PLAIN = "plain"
_TEMPLATE = "{{{name}}}: {text}"


class Reference(NamedTuple):
    """A clip that the model hears before it speaks."""

    text: str
    language: str | None
    codes: Ints  # [frames, codebooks]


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
