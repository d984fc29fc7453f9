"""Pocket TTS's prompt, voices and stop rule."""

import logging
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording, cut_at_pause
from sonant.audio.resample import resample
from sonant.backends.graph import Program
from sonant.errors import DownloadError, VoiceError
from sonant.layers.bounds import Range
from sonant.models import draws
from sonant.models.base import (
    END,
    Encode,
    Model,
    Prefix,
    Sampling,
    Script,
    Segment,
    Style,
    Take,
    VoiceSource,
)
from sonant.models.pocket import network
from sonant.models.pocket.config import Config
from sonant.models.pocket.text import FEW_WORDS, PIECE_TOKENS, prepare, split_like_makers
from sonant.models.pocket.variants import GATED_REPO, VARIANTS
from sonant.models.pocket.voices import end_in_pause, read_voice_file
from sonant.models.settings import FIXED, configure
from sonant.models.tokenizing import Tokenizer
from sonant.weights.checkpoint import Checkpoint, Origin

_LONGEST_CLIP_S = 30
_FRAMES_BEFORE_ANY_END = 6
_log = logging.getLogger("sonant")


@dataclass(frozen=True)
class Settings:
    eos_threshold: float
    frames_after_eos: Annotated[int, Range(0, 100)] | None = None
    noise_clamp: Annotated[float, Range(0, math.inf)] | None = None
    flow_steps: Annotated[int, Range(1, 256), FIXED] = 1


@dataclass(frozen=True)
class Sources:
    """What differs between a published model, a folder and random weights."""

    name: str
    config: Config
    weights: Checkpoint
    tokenizer: Tokenizer
    # Each gives a voice file, or input rows. The default comes first.
    presets: Mapping[str, Callable[[], Path | Floats]]
    cloning_weights: Callable[[], Checkpoint]
    languages: Sequence[str] = ()


class _Take(Take):
    def __init__(self, voice: Prefix, rows: Floats, noise: Floats, script: Script) -> None:
        prompt = Segment("prefill", {"rows": rows}, len(rows))
        super().__init__(voice, [prompt], {"noise": noise}, len(noise))
        settings: Settings = script.style.settings
        usual_tail = 5 if len(script.text.split()) <= FEW_WORDS else 3
        self._tail = usual_tail if settings.frames_after_eos is None else settings.frames_after_eos
        self._earliest = max(_FRAMES_BEFORE_ANY_END, script.minimum - self._tail)
        self._threshold = settings.eos_threshold

    def observe(self, index: int, frame: Array, signals: Array | None) -> None:
        if signals is not None and signals[0] > self._threshold and index >= self._earliest:
            self.stop(index + self._tail, END)


class Pocket(Model[Prefix]):
    piece_limit = PIECE_TOKENS
    fade_in = 120

    def __init__(self, sources: Sources, options: Mapping[str, object]) -> None:
        config, w = sources.config, sources.weights
        self._sources, self._config = sources, config
        self.name, self.languages, self.origin = sources.name, sources.languages, w.origin
        self.presets = sorted(sources.presets)
        self.default_voice = next(iter(sources.presets), None)
        self.sample_rate, self.frame_samples = config.mimi.sample_rate, config.mimi.frame_samples
        self.sampling = Sampling(config.default_temperature)
        defaults = Settings(config.default_eos_threshold, config.model_recommended_frames_after_eos)
        self.settings = configure(defaults, options, loading=True)

        self.programs = network.speech_programs(w, config, self.settings.flow_steps)
        self._encoder = network.encoder_program(w, config)
        self._read_prompt_weights(w.at("flow_lm"))
        w.require_all_used()
        self._warned_of_spelling = False

    def _read_prompt_weights(self, w: Checkpoint) -> None:
        lm, latent_size = self._config.flow_lm, self._config.mimi.quantizer.dimension
        width, table = lm.transformer.d_model, lm.lookup_table
        self._table = w.tensor("conditioner.embed.weight", table.n_bins + 1, table.rank or width)
        self._widen = w.array("conditioner.proj.weight", width, table.rank) if table.rank else None
        feedback = w.array("input_linear.weight", width, latent_size)
        self._before_speech = np.einsum("oi,i", feedback, w.array("bos_emb", latent_size))[None]
        self._before_voice = np.empty((0, width), np.float32)
        if lm.insert_bos_before_voice:
            self._before_voice = w.array("bos_before_voice", 1, 1, width)[0]

    def length(self, text: str) -> int:
        return len(self._sources.tokenizer.encode(text))

    def raw_pieces(self, text: str, style: Style) -> Sequence[str]:
        return split_like_makers(text, self._config, self._sources.tokenizer)

    def language_advice(self, language: str) -> str:
        for variant in VARIANTS.values():
            if variant.language == language:
                return f"use pocket-tts:{variant.name}"
        return super().language_advice(language)

    def encoders(self) -> tuple[Mapping[str, Program], Origin]:
        if self._has_encoder:
            return {"encoder": self._encoder}, self.origin
        try:
            w = self._sources.cloning_weights()
        except DownloadError as error:
            raise self._cannot_clone() from error
        if w.origin == self.origin:
            raise self._cannot_clone()
        return {"encoder": network.encoder_program(w, self._config)}, w.origin

    @cached_property
    def _has_encoder(self) -> bool:
        return bool(self._sources.weights.used["mimi.encoder.model.0.conv.weight"].read().any())

    def _cannot_clone(self) -> VoiceError:
        return VoiceError(
            f"these {self.name} weights have no encoder, so they cannot clone; use a preset voice, "
            f"or accept the terms at https://huggingface.co/{GATED_REPO} and run `hf auth login` "
            "to get the full weights"
        )

    def voice(self, source: VoiceSource, encode: Encode, raw: bool) -> Prefix:
        if source is None:
            raise VoiceError(f"{self.name} has no preset voice; pass a recording or a voice file")
        if isinstance(source, Recording):
            found: Path | Floats = self._clone(source, encode, raw)
        else:
            found = self._sources.presets[source]() if isinstance(source, str) else source
        if isinstance(found, Path):
            read = partial(read_voice_file, found, self._config.flow_lm.transformer)
            # Read now to refuse a bad file at once. It is large, so it is kept only until used.
            unused = [read()]
            return Prefix(object(), lambda: [unused.pop() if unused else read()])
        rows = np.concatenate([self._before_voice, found])
        return Prefix(object(), lambda: [Segment("prefill", {"rows": rows}, len(rows))])

    def _clone(self, clip: Recording, encode: Encode, raw: bool) -> Floats:
        clip = clip if raw else cut_at_pause(clip, _LONGEST_CLIP_S)
        audio = resample(clip.audio[: _LONGEST_CLIP_S * clip.rate], clip.rate, self.sample_rate)
        audio = end_in_pause(audio, self.sample_rate, self.frame_samples)
        return encode("encoder", {"audio": audio[:, None]}, len(audio) // self.frame_samples)[
            "rows"
        ]

    def take(self, script: Script, voice: Prefix) -> Take:
        style, text = script.style, prepare(script.text, self._config)
        ids = self._sources.tokenizer.encode(text) if style.raw else self._spell(text)
        rows = self._table.read_rows(np.array(ids, np.intp))
        if self._widen is not None:
            rows = np.einsum("ti,oi->to", rows, self._widen)
        cap = math.ceil((len(ids) / 3 + 2) * self._config.mimi.frame_rate)
        noise = draws.normal(
            script.seed,
            min(cap, script.cap or cap),
            self._config.mimi.quantizer.dimension,
            math.sqrt(style.sampling.temperature),
            style.settings.noise_clamp,
        )
        return _Take(voice, np.concatenate([rows, self._before_speech]), noise, script)

    def _spell(self, text: str) -> list[int]:
        """An unknown token garbles its whole sentence, so it is better left out."""
        tokenizer = self._sources.tokenizer
        # A unigram vocabulary would match a typed `<s>` or `<0x41>` as that token.
        ids = tokenizer.encode(re.sub(r"<(?=/?\w+>)", "< ", text))
        if tokenizer.unknown not in ids:
            return ids
        if not self._warned_of_spelling:
            self._warned_of_spelling = True
            _log.warning("%s cannot spell some of the characters, and leaves them out", self.name)
        ids = tokenizer.encode(" ".join("".join(map(self._nearest_spelling, text)).split()))
        return [id for id in ids if id != tokenizer.unknown]

    def _nearest_spelling(self, character: str) -> str:
        tokenizer = self._sources.tokenizer
        for candidate in (character, unicodedata.normalize("NFKD", character)[0]):
            if tokenizer.unknown not in tokenizer.encode(candidate):
                return candidate
        return " "
