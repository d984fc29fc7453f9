"""What each Qwen3-TTS checkpoint can be asked for, as the engine sees it."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording
from sonant.backends.graph import Program
from sonant.errors import InputError, VoiceError
from sonant.layers.bounds import Range, Share, Temperature, TopK
from sonant.models.alignment import Alignment, parse_heads, with_scores
from sonant.models.base import (
    END,
    Encode,
    GenerationParams,
    Model,
    Prefix,
    Sampling,
    Segment,
    Sequence,
    SequenceSpec,
    StepInput,
    Stop,
    StopRule,
    VoiceSource,
)
from sonant.models.cloning import example_voice
from sonant.models.codes import end_bans, sampler_blocks
from sonant.models.qwen3 import network
from sonant.models.qwen3.codec import streaming_decoder
from sonant.models.qwen3.config import CONFIGS, FAMILY
from sonant.models.qwen3.loading import Sources
from sonant.models.qwen3.prompt import Prompter, Row
from sonant.models.qwen3.voices import Cloner, Voice, codec_encoder
from sonant.models.settings import FIXED, configure
from sonant.weights.checkpoint import Checkpoint, Origin

_PIECE_TOKENS = 80
# A described voice is drawn afresh for each piece, so its pieces are long.
_DESIGNED_PIECE_TOKENS = 200
_USUAL_PRESET = "ryan"
_log = logging.getLogger("sonant")
_SPARE_TOKENS = 16
# With their offsets, as measured by tesseract (github.com/spokvulcan). It tried no other variant.
_ALIGNMENT_HEADS = {"1.7b-voice-design": ("L3H0", 0.02), "0.6b-custom-voice": ("L6H5", -0.04)}


@dataclass(frozen=True)
class Settings:
    feed: Literal["whole", "stream"]
    predictor_temperature: Temperature
    predictor_top_k: TopK
    predictor_top_p: Share
    clone: Literal["auto", "in_context", "speaker_vector"] = "auto"
    min_frames: Annotated[int, Range(0, math.inf)] = 2
    alignment_heads: Annotated[str | None, FIXED] = None


class Qwen3Tts(Model[Voice]):
    def __init__(self, sources: Sources, options: Mapping[str, object]) -> None:
        config, talker, usual = sources.config, sources.config.talker_config, sources.generation
        self._sources, self._kind = sources, config.tts_model_type
        self.name, self.origin = sources.name, sources.origin
        self.clones = self._kind == "base"
        self.takes_instruction = not self.clones and config.size != "0.6b"
        self._language_names = talker.language_names()
        self.languages, self.presets = sorted(self._language_names), sorted(talker.spk_id)
        self.default_voice = next(iter(talker.spk_id), None)
        if _USUAL_PRESET in self.presets:
            self.default_voice = _USUAL_PRESET
        self.piece_limit = _DESIGNED_PIECE_TOKENS if self._kind == "voice_design" else _PIECE_TOKENS
        self.frame_samples = sources.codec.decoder_config.frame_samples
        self.sampling = Sampling(
            usual.temperature * usual.do_sample, usual.top_k, usual.top_p, usual.repetition_penalty
        )
        heads, offset_s = _ALIGNMENT_HEADS.get(self.name.removeprefix(f"{FAMILY}:"), (None, 0.0))
        defaults = Settings(
            "stream" if self._kind == "base" else "whole",
            usual.subtalker_temperature * usual.subtalker_dosample,
            usual.subtalker_top_k,
            usual.subtalker_top_p,
            alignment_heads=heads,
        )
        self.settings = configure(defaults, options, loading=True)
        self._prompter = Prompter(config, sources.tokenizer, sources.weights)
        self._record_programs(sources.weights, sources.codec_weights)
        self.alignment = Alignment(
            self.piece_limit + _SPARE_TOKENS, sources.tokenizer.decode, offset_s
        )
        if heads := self.settings.alignment_heads:
            self.programs = with_scores(self.programs, [parse_heads(heads)], self.alignment.width)

    def _record_programs(self, w: Checkpoint, codec_w: Checkpoint) -> None:
        config, codec = self._sources.config, self._sources.codec
        talker = config.talker_config
        self._decoder = streaming_decoder(codec_w, codec.decoder_config, talker)
        encoder = codec_encoder(codec_w, codec.encoder_config, talker.num_code_groups)
        self._encoder = encoder
        self._cloner = Cloner(w, config, encoder) if self._kind == "base" else None
        self.programs = {
            **network.programs(w, talker, self._prompter.padding),
            "codec": self._decoder.codec,
            **({"listen": self._decoder.listen} if self._cloner else {}),
        }
        w.require_all_used()
        codec_w.require_all_used()

    def length(self, text: str) -> int:
        return len(self._sources.tokenizer.encode(text))

    def example(self) -> dict[str, Any]:
        if self._kind == "voice_design":
            return {"instruction": "A calm, low voice."}
        return {} if self.default_voice else example_voice(self.sample_rate)

    def language_advice(self, language: str) -> str:
        return f"choose from {', '.join(self.languages)}, or auto"

    def voice_advice(self, name: str) -> str | None:
        for config in CONFIGS.values():
            if not self.presets and name.casefold() in config.talker_config.spk_id:
                return f"that preset needs {self._sibling('custom-voice')}"
        return "describe a voice in the instruction" if self._kind == "voice_design" else None

    def encoders(self) -> tuple[Mapping[str, Program], Origin]:
        only_frames = {"frames": self._encoder.program}
        return self._cloner.programs if self._cloner else only_frames, self.origin

    def encode_audio(self, audio: Floats, encode: Encode) -> Array:
        if not self._sources.has_codec_encoder:
            return super().encode_audio(audio, encode)
        return self._encoder.codes(audio, partial(encode, "frames"))

    def voice(self, source: VoiceSource, encode: Encode, raw: bool) -> Voice:
        if isinstance(source, str):
            return Voice(preset=source)
        if isinstance(source, Recording):
            if self._cloner is None:
                raise VoiceError(f"{self.name} cannot clone a voice; use {self._sibling('base')}")
            if source.text and not self._sources.has_codec_encoder:
                _log.warning(
                    "%s has no codec encoder, so it clones without the transcript; "
                    "a newer mmproj has one",
                    self.name,
                )
                source = replace(source, text=None)
            return self._cloner.clone(source, encode, raw)
        if source is not None:
            raise VoiceError(f"{self.name} cannot read the voice file {source}; pass a recording")
        if self._kind == "base":
            raise VoiceError(
                f"{self.name} has no voice of its own; pass a recording to clone, "
                f"or use {self._sibling('custom-voice')}"
            )
        return Voice()

    def check(self, params: GenerationParams, voice: Voice) -> None:
        if params.instruction and not self.takes_instruction:
            raise InputError(
                f"{self.name} takes no instruction; use {FAMILY}:1.7b-custom-voice to style a "
                f"preset, or {FAMILY}:1.7b-voice-design to describe a voice"
            )
        if params.settings.clone != "auto" and self._cloner is None:
            raise InputError(f"{self.name} cannot clone a voice; use {self._sibling('base')}")
        if params.settings.clone == "in_context" and not voice.transcript:
            raise VoiceError("cloning in context needs the recording's transcript; pass ref_text")

    def sequence(self, spec: SequenceSpec, voice: Voice) -> Sequence:
        params, talker = spec.params, self._sources.config.talker_config
        settings: Settings = params.settings
        heard = Voice(vector=voice.vector) if settings.clone == "speaker_vector" else voice
        language = self._language_names[params.language] if params.language else None
        shared, own, queue, ids, first = self._prompter.prompt(
            spec.text, heard, language, params.instruction, whole=settings.feed == "whole"
        )
        prefix = Prefix((heard.transcript, shared), lambda: self._opening(shared, heard))
        # Upstream counts the draw that ends speech as a token.
        frames = spec.frames(self._sources.generation.max_new_tokens - 1)
        samplers = _samplers(params, talker.num_code_groups)
        inputs: dict[str, StepInput] = {
            "text": self._prompter.streamed_text(queue, frames),
            "samplers": partial(sampler_blocks, samplers, [(spec.seed, len(samplers))], False),
            "end_bias": end_bans(frames, max(settings.min_frames, spec.minimum)),
        }
        prompt = [self._prompter.segment(own, heard)]
        sequence = Sequence(prefix, prompt, inputs, frames)
        return self.with_span(sequence, ids, first, len(shared) + len(own))

    def stop_rule(self, slots: int) -> StopRule:
        return _EndCode(slots, self._sources.config.talker_config.codebook_size)

    def _opening(self, rows: tuple[Row, ...], voice: Voice) -> list[Segment]:
        priming = [] if voice.frames is None else self._decoder.priming(voice.frames)
        return [self._prompter.segment(rows, voice), *priming]

    def _sibling(self, kind: str) -> str:
        return f"{FAMILY}:{self._sources.config.size}-{kind}"


class _EndCode(StopRule):
    """Speech ends when the talker draws the class after its last code."""

    def __init__(self, slots: int, end_class: int) -> None:
        super().__init__(slots)
        self._end_class = end_class

    def check(
        self, slots: Array, steps: Array, limits: Array, outputs: Mapping[str, Array]
    ) -> Iterator[Stop]:
        for row in (outputs["frame"][:, 0] == self._end_class).nonzero()[0]:
            yield Stop(row, steps[row], END)


def _samplers(params: GenerationParams, count: int) -> list[Sampling]:
    settings: Settings = params.settings
    temperature = settings.predictor_temperature if params.sampling.temperature else 0
    predictor = Sampling(temperature, settings.predictor_top_k, settings.predictor_top_p)
    return [params.sampling] + [predictor] * (count - 1)
