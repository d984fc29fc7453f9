"""Maya 2's voices and prompts, as the engine sees them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording
from sonant.audio.resample import resample
from sonant.backends.graph import Program
from sonant.errors import ModelError, VoiceError
from sonant.layers.ecapa import SpeakerEncoder
from sonant.models.base import (
    Encode,
    GenerationParams,
    Model,
    Prefix,
    Sampling,
    Sequence,
    SequenceSpec,
    StepInput,
    StopRule,
    VoiceSource,
)
from sonant.models.cloning import fitted_clip
from sonant.models.codes import sampler_blocks
from sonant.models.maya2 import network
from sonant.models.maya2.config import CODEBOOKS, Settings
from sonant.models.maya2.loading import Sources
from sonant.models.maya2.prompt import Prompter
from sonant.models.maya2.stopping import (
    ENDINGS,
    LANGUAGES,
    PRIORS,
    MayaStopRule,
    StopParams,
    exempt_windows,
    limits,
    split_like_upstream,
    spoken_language,
)
from sonant.models.maya2.voices import (
    ECAPA,
    PLAIN,
    Preset,
    Reference,
    Speakers,
    Voice,
    filter_bank,
    read_speaker_vector,
    require_language,
)
from sonant.models.settings import configure
from sonant.weights.checkpoint import Origin

_LONGEST_CLIP_S = 30
_SEED_MODULUS = 2**31 - 1
# Languages that a transcript's script cannot tell from the one that it suggests.
_SCRIPT_MATES = {"hi": "mr", "bn": "as"}


class Maya(Model[Voice]):
    languages = LANGUAGES
    fallback_language = "en"
    default_voice = PLAIN
    clones = scores_end = True
    good_endings = ENDINGS
    sampling = Sampling(temperature=0.9, top_k=64, top_p=1.0, repetition_penalty=0.8)

    def __init__(self, sources: Sources, options: Mapping[str, object]) -> None:
        config, w, codec = sources.config, sources.weights, sources.codec_weights
        self._sources, self.name = sources, sources.name
        self._presets = {PLAIN: Preset(PLAIN, mode="plain"), **sources.presets}
        self.presets, self.origin = list(self._presets), w.origin + codec.origin
        self.settings = configure(Settings(), options, loading=True)
        self.frame_samples, self.piece_limit = config.mimi.frame_samples, self.settings.piece_frames
        self.positions = self.settings.context_size
        self.raw_gap = round(self.settings.gap_s * self.sample_rate)

        self.programs = network.programs(w, config, self.settings.penalty_window) | {
            "codec": config.mimi.decoder(codec, CODEBOOKS)
        }
        self._prompter = Prompter(w, config, sources.vocabulary)
        self._speakers = Speakers(w, config)
        self._mimi = config.mimi.encoder(codec, CODEBOOKS)
        w.require_all_used()
        codec.require_all_used()

    def length(self, text: str) -> int:
        return math.ceil(PRIORS[spoken_language(text)].frames(len(text)))

    def raw_pieces(self, text: str, params: GenerationParams) -> list[str]:
        prior = PRIORS[spoken_language(text, params.language)]
        return split_like_upstream(text, prior, self.piece_limit)

    def piece_seed(self, seed: int, index: int) -> int:
        return piece_seed(seed, index)

    def encoders(self) -> tuple[Mapping[str, Program], Origin]:
        ecapa, origin = self._ecapa
        programs = {"mimi": self._mimi.program, "ecapa": ecapa.program}
        return programs, self._sources.codec_weights.origin + origin

    @cached_property
    def _ecapa(self) -> tuple[SpeakerEncoder, Origin]:
        try:
            encoder = ECAPA.encoder(w := self._sources.speaker_weights())
            w.require_all_used()
        except ModelError as error:  # Every voice but a recording still works.
            raise VoiceError(f"cloning needs the speaker encoder: {error}") from error
        return encoder, w.origin

    def voice(self, source: VoiceSource, encode: Encode, raw: bool) -> Voice:
        if isinstance(source, Recording):
            clip = fitted_clip(source, _LONGEST_CLIP_S, raw=raw, advice="3 to 10 s work best")
            return self._clone(clip, encode)
        if isinstance(source, Path):
            return Voice(speaker=self._speakers.of(read_speaker_vector(source)))
        return self._presets[source or PLAIN].voice(self._sources.voice_file, self._speakers)

    def _clone(self, clip: Recording, encode: Encode) -> Voice:
        """Prepares for every mode, since that is each request's choice."""
        if clip.text:
            require_language(clip.language, clip.name)
        audio = resample(clip.audio, clip.rate, self.sample_rate)
        bands = filter_bank(audio, self.sample_rate)
        vector = self._ecapa[0].vector(bands, partial(encode, "ecapa"))
        voice = Voice(speaker=self._speakers.of(vector / np.linalg.norm(vector)), cloned=True)
        if not clip.text:
            return voice
        codes = self._mimi.codes(audio, partial(encode, "mimi"))
        references = (Reference(clip.text, clip.language, codes),)
        return replace(voice, references=references, usual_mode=clip.clone or "auto")

    def encode_audio(self, audio: Floats, encode: Encode) -> Array:
        return self._mimi.codes(audio, partial(encode, "mimi"))

    def check(self, params: GenerationParams, voice: Voice) -> None:
        super().check(params, voice)
        mode = params.settings.clone
        if voice.cloned and "icl" in mode and not voice.references:
            raise VoiceError(
                f"clone={mode} needs a recording of at most {_LONGEST_CLIP_S} s and its "
                "transcript; pass ref_text, or use clone=spk"
            )

    def sequence(self, spec: SequenceSpec, voice: Voice) -> Sequence:
        params, settings = spec.params, spec.params.settings
        language = spoken_language(spec.text, params.language)
        mode = params.settings.clone if voice.cloned else "auto"
        mode = voice.usual_mode if mode == "auto" else mode
        speaker = (None if mode == "icl" else voice.speaker) or self._speakers.nobody
        references = [_placed(r, language, params.raw) for r in voice.references if mode != "spk"]
        heard, prefix = tuple(reference.language for reference in references), None
        if references:
            key = speaker is voice.speaker, heard
            prefix = Prefix(key, lambda: [self._prompter.references(references, speaker)])
        announced = None if set(heard) == {language} else language
        prompt = self._prompter.text(voice.label(spec.text), announced, speaker)
        minimum, loose, cap = limits(spec.text, PRIORS[language], settings)
        frames = spec.frames(cap)
        exempt = exempt_windows(spec.text, PRIORS[language], settings)
        # Upstream boosts and penalises after the temperature, and the sampler does so before it.
        scale = params.sampling.temperature or 1.0
        loops, boost = settings.loop_rule(params.raw), settings.loop_boost * scale
        stop = StopParams(settings, loops, max(minimum, spec.minimum), exempt, boost)
        inputs = {"samplers": _samplers(spec, scale)}
        reason = "cap_guard" if frames == cap < loose else "cap"
        return Sequence(prefix, [prompt], inputs, frames, stop, reason)

    def stop_rule(self, slots: int) -> StopRule:
        return MayaStopRule(slots)


def piece_seed(seed: int, index: int) -> int:
    return (seed * 1_000_003 + index * 7919) % _SEED_MODULUS


def depth_seed(seed: int) -> int:
    return (seed * 69_069 + 1) % _SEED_MODULUS


def _samplers(spec: SequenceSpec, scale: float) -> StepInput:
    sampling, settings = spec.params.sampling, spec.params.settings
    penalty = (sampling.repetition_penalty or 0) * scale
    depth = Sampling(sampling.temperature and settings.depth_temperature, settings.depth_top_k)
    samplers = [replace(sampling, repetition_penalty=penalty), *[depth] * (CODEBOOKS - 1)]
    streams = [(spec.seed, 1), (depth_seed(spec.seed), CODEBOOKS - 1)]
    return partial(sampler_blocks, samplers, streams, True)


def _placed(reference: Reference, target: str, raw: bool) -> Reference:
    """A clip with no language is in the target's, unless (not `raw`) its script says otherwise."""
    guessed = spoken_language(reference.text)
    likely = target if raw or _SCRIPT_MATES.get(guessed) == target else guessed
    return reference._replace(language=reference.language or likely)
