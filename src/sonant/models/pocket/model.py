"""Pocket TTS's voices and prompts, as the engine sees them."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from sonant.arrays import Floats
from sonant.audio.recordings import Recording, cut_at_pause
from sonant.audio.resample import resample
from sonant.backends.graph import Program
from sonant.errors import DownloadError, VoiceError
from sonant.models.base import Encode, Model, Prefix, Sampling, Script, Style, Take, VoiceSource
from sonant.models.cloning import example_voice
from sonant.models.pocket import codec, network
from sonant.models.pocket.config import FAMILY, GATED_REPO, VARIANTS
from sonant.models.pocket.loading import Sources
from sonant.models.pocket.prompt import Prompter
from sonant.models.pocket.take import PocketTake, Settings
from sonant.models.pocket.text import PIECE_TOKENS, split_like_upstream
from sonant.models.pocket.voices import end_in_pause, read_voice_file
from sonant.models.settings import configure
from sonant.weights.checkpoint import Origin

_LONGEST_CLIP_S = 30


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

        self.programs = network.programs(w, config, self.settings.flow_steps) | {
            "codec": codec.decoder(w, config.mimi)
        }
        self._encoder = codec.encoder(w, config)
        self._prompter = Prompter(self.name, w.at("flow_lm"), config, sources.tokenizer)
        w.require_all_used()

    def length(self, text: str) -> int:
        return len(self._sources.tokenizer.encode(text))

    def raw_pieces(self, text: str, style: Style) -> Sequence[str]:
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
        segment = self._prompter.voice(found)
        return Prefix(object(), lambda: [segment])

    def _clone(self, clip: Recording, encode: Encode, raw: bool) -> Floats:
        clip = clip if raw else cut_at_pause(clip, _LONGEST_CLIP_S)
        audio = resample(clip.audio[: _LONGEST_CLIP_S * clip.rate], clip.rate, self.sample_rate)
        audio = end_in_pause(audio, self.sample_rate, self.frame_samples)
        frames = len(audio) // self.frame_samples
        return encode("encoder", {"audio": audio[:, None]}, frames)["rows"]

    def take(self, script: Script, voice: Prefix) -> Take:
        ids = self._prompter.tokens(script.text, script.style.raw)
        return PocketTake(voice, self._prompter.text(ids), script, len(ids), self._config.mimi)
