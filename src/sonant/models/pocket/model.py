"""Pocket TTS's voices, sequences and stop rule."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording, cut_at_pause, read_voice_clip
from sonant.audio.resample import resample
from sonant.backends.graph import Program
from sonant.errors import DownloadError, VoiceError
from sonant.layers.bounds import Range
from sonant.models import draws
from sonant.models.alignment import Alignment, parse_heads, with_scores
from sonant.models.base import (
    END,
    Encode,
    GenerationParams,
    Model,
    Prefix,
    Sampling,
    Sequence,
    SequenceSpec,
    Stop,
    StopRule,
    VoiceSource,
)
from sonant.models.cloning import example_voice
from sonant.models.pocket import codec, network
from sonant.models.pocket.config import ALIGNMENT_HEADS, FALLBACK_CLIP, FAMILY, GATED_REPO, VARIANTS
from sonant.models.pocket.loading import Sources
from sonant.models.pocket.prompt import FEW_WORDS, PIECE_TOKENS, Prompter, split_like_upstream
from sonant.models.pocket.voices import end_in_pause, read_voice_file
from sonant.models.settings import FIXED, configure
from sonant.weights import hub
from sonant.weights.checkpoint import Origin

_LONGEST_CLIP_S = 30
_FRAMES_BEFORE_ANY_END = 6
_SCORED_TOKENS = 64


@dataclass(frozen=True)
class Settings:
    eos_threshold: float
    frames_after_eos: Annotated[int, Range(0, 100)] | None = None
    noise_clamp: Annotated[float, Range(0, math.inf)] | None = None
    flow_steps: Annotated[int, Range(1, 256), FIXED] = 1
    alignment_heads: Annotated[str | None, FIXED] = None


class Voice(NamedTuple):
    prefix: Prefix
    positions: int


class Pocket(Model[Voice]):
    piece_limit = PIECE_TOKENS
    fade_in = 120
    clones = scores_end = True

    def __init__(self, sources: Sources, options: Mapping[str, object]) -> None:
        config, w = sources.config, sources.weights
        self._sources, self._config = sources, config
        self.name, self.languages, self.origin = sources.name, sources.languages, w.origin
        self.presets = sorted(sources.presets)
        self.default_voice = next(iter(sources.presets), None)
        self.sample_rate, self.frame_samples = config.mimi.sample_rate, config.mimi.frame_samples
        self.sampling = Sampling(config.default_temperature)
        defaults = Settings(
            config.default_eos_threshold,
            config.model_recommended_frames_after_eos,
            alignment_heads=ALIGNMENT_HEADS.get(self.name.removeprefix(f"{FAMILY}:")),
        )
        self.settings = configure(defaults, options, loading=True)

        self.programs = network.programs(w, config, self.settings.flow_steps) | {
            "codec": codec.decoder(w, config.mimi)
        }
        self.alignment = Alignment(_SCORED_TOKENS, sources.tokenizer.decode)
        if heads := self.settings.alignment_heads:
            self.programs = with_scores(self.programs, [parse_heads(heads)], _SCORED_TOKENS)
        self._encoder = codec.encoder(w, config)
        self._prompter = Prompter(self.name, w.at("flow_lm"), config, sources.tokenizer)
        w.require_all_used()

    def length(self, text: str) -> int:
        return len(self._prompter.encode(text))

    def raw_pieces(self, text: str, params: GenerationParams) -> list[str]:
        return split_like_upstream(text, self._config, self._sources.tokenizer)

    def example(self) -> dict[str, Any]:
        return {} if self.default_voice else example_voice(self.sample_rate)

    def language_advice(self, language: str) -> str:
        for variant in VARIANTS.values():
            if variant.language == language:
                return f"use {FAMILY}:{variant.name}"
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
        return {"encoder": codec.encoder(w, self._config)}, w.origin

    @cached_property
    def _has_encoder(self) -> bool:
        return bool(self._sources.weights.used["mimi.encoder.model.0.conv.weight"].read().any())

    def _cannot_clone(self) -> VoiceError:
        return VoiceError(
            f"these {self.name} weights have no encoder, so they cannot clone; use a preset voice, "
            f"or accept the terms at https://huggingface.co/{GATED_REPO} and run `hf auth login` "
            "to get the full weights"
        )

    def voice(self, source: VoiceSource, encode: Encode, raw: bool) -> Voice:
        if source is None:
            source = self._fallback_voice()
        if isinstance(source, Recording):
            found: Path | Floats = self._clone(source, encode, raw)
        else:
            found = self._sources.presets[source]() if isinstance(source, str) else source
        if isinstance(found, Path):
            read = partial(read_voice_file, found, self._config.flow_lm.transformer)
            # Read now to refuse a bad file at once. It is large, so it is kept only until used.
            unused = [read()]
            return Voice(
                Prefix(None, lambda: [unused.pop() if unused else read()]), unused[0].steps
            )
        segment = self._prompter.voice(found)
        return Voice(Prefix(None, lambda: [segment]), segment.steps)

    def _fallback_voice(self) -> Recording:
        """The presets suit only Kyutai's weights, so upstream clones a clip for any others."""
        advice = "pass a recording or a voice file"
        if not self._has_encoder:
            raise VoiceError(f"{self.name} has no preset voice; {advice}")
        try:
            return read_voice_clip(hub.fetch(FALLBACK_CLIP))
        except DownloadError as error:
            raise VoiceError(
                f"{self.name} has no preset voice, and the usual recording cannot be downloaded "
                f"({error.cause}); {advice}"
            ) from error

    def _clone(self, clip: Recording, encode: Encode, raw: bool) -> Floats:
        clip = clip if raw else cut_at_pause(clip, _LONGEST_CLIP_S)
        audio = resample(clip.audio[: _LONGEST_CLIP_S * clip.rate], clip.rate, self.sample_rate)
        audio = end_in_pause(audio, self.sample_rate, self.frame_samples)
        frames = len(audio) // self.frame_samples
        return encode("encoder", {"audio": audio[:, None]}, frames)["rows"]

    def encode_audio(self, audio: Floats, encode: Encode) -> Array:
        w, size = self._sources.weights, self._config.mimi.quantizer.dimension
        if self._encoder.outputs["latents"].channels != size:
            return super().encode_audio(audio, encode)
        audio = np.pad(audio, (0, -len(audio) % self.frame_samples))
        latents = encode("encoder", {"audio": audio[:, None]}, len(audio) // self.frame_samples)
        mean, deviation = (w.array(f"flow_lm.emb_{name}", size) for name in ("mean", "std"))
        return np.asarray((latents["latents"] - mean) / deviation)

    def sequence(self, spec: SequenceSpec, voice: Voice) -> Sequence:
        settings: Settings = spec.params.settings
        ids, mimi = self._prompter.tokens(spec.text, spec.params.raw), self._config.mimi
        frames = spec.frames(math.ceil((len(ids) / 3 + 2) * mimi.frame_rate))
        size, deviation = mimi.quantizer.dimension, math.sqrt(spec.params.sampling.temperature)
        noise = partial(draws.normal_blocks, spec.seed, size, deviation, settings.noise_clamp)
        usual_tail = 5 if len(spec.text.split()) <= FEW_WORDS else 3
        tail = usual_tail if settings.frames_after_eos is None else settings.frames_after_eos
        stop = settings.eos_threshold, max(_FRAMES_BEFORE_ANY_END, spec.minimum - tail), tail
        sequence = Sequence(
            voice.prefix, [self._prompter.text(ids)], {"noise": noise}, frames, stop
        )
        return self.with_span(sequence, ids, voice.positions, voice.positions + len(ids))

    def stop_rule(self, slots: int) -> StopRule:
        return _EosThreshold(slots)


class _EosThreshold(StopRule):
    """Speech ends a few frames after the end-of-speech logit first passes its threshold."""

    stateless = True

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self._threshold = np.zeros(slots, np.float32)
        self._earliest, self._tail = np.zeros((2, slots), np.int64)

    def start(self, slot: int, sequence: Sequence) -> None:
        self._threshold[slot], self._earliest[slot], self._tail[slot] = sequence.stop

    def check(
        self, slots: Array, steps: Array, limits: Array, outputs: Mapping[str, Array]
    ) -> Iterator[Stop]:
        over = outputs["signals"][:, 0] > self._threshold[slots]
        for row in (over & (steps >= self._earliest[slots])).nonzero()[0].tolist():
            yield Stop(row, steps[row] + self._tail[slots[row]], END)
