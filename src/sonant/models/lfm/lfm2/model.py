"""LFM2's chat template, and the model that puts its parts together."""

from collections.abc import Collection, Mapping

from sonant.models.base import GenerationParams, Sampling
from sonant.models.lfm.chat import ChatTemplate, Task
from sonant.models.lfm.decoding import (
    Blocks,
    Controls,
    Interleaved,
    ModalityState,
    Sequential,
    TextOnly,
)
from sonant.models.lfm.lfm2 import network
from sonant.models.lfm.lfm2.config import PUBLISHED, VOICES
from sonant.models.lfm.lfm2.loading import Sources
from sonant.models.lfm.model import Lfm
from sonant.models.lfm.vocabulary import PromptPart, Vocabulary
from sonant.models.messages import Mode


class Lfm2Template(ChatTemplate):
    controls = Controls(1, 2, 6, 7, 128, 130, 131, 132)
    sampling = Sampling(1.0, top_k=4, top_p=1)

    def speech_system(self, text: str, params: GenerationParams, voice: str | None) -> str:
        if voice:
            return f"Perform TTS. Use the {VOICES[voice]} voice."
        described = f"\nUse the following voice: {params.instruction}" if params.instruction else ""
        return f"Perform TTS.{described}"

    def _transcription_system(self, language: str | None) -> str:
        return "Perform ASR."

    def _lead_in(self, task: Task) -> list[PromptPart]:
        return [self.controls.audio_start] if task == "speech" else []

    def _modality(self, mode: Mode) -> tuple[ModalityState, Collection[int]]:
        if mode == "text":
            return TextOnly([self.controls.im_end]), [self.controls.audio_start]
        if mode == "sequential":
            return Sequential(self.controls), ()
        return Interleaved(self.controls, self._blocks), ()


class JapaneseTemplate(Lfm2Template):
    def speech_system(self, text: str, params: GenerationParams, voice: str | None) -> str:
        return "Perform TTS in japanese."

    def _transcription_system(self, language: str | None) -> str:
        return "Perform ASR in japanese."


class Lfm2(Lfm):
    sampling = Sampling(0.8, top_k=64, top_p=1)

    def __init__(self, sources: Sources, options: Mapping[str, object]) -> None:
        w, config, variant = sources.weights, sources.config, sources.variant
        kind = JapaneseTemplate if variant == "2.5-jp" else Lfm2Template
        books, controls = config.codebooks, kind.controls.by_name()
        self.takes_instruction = variant == "2"

        backbone = network.backbone(w, config, list(controls.values()))
        codec_w = w.at("codec", "codec")
        self.programs = backbone.programs() | {
            "codec": network.detokenizer(codec_w, sources.detokenizer, books)
            if sources.detokenizer
            else network.mimi_decoder(codec_w, books)
        }
        encoders = config.encoder.programs(w, config.lfm.hidden_size)

        tables = backbone.tables(w)
        vocabulary = Vocabulary(sources.tokenizer, controls, *tables, books, 1, joins_text=False)
        blocks = Blocks(config.interleaved_n_text, config.interleaved_n_audio)
        template = kind(vocabulary, config.encoder, blocks, endless=w.tensors is None)
        super().__init__(sources.name, PUBLISHED[variant].listing, w, template, encoders, options)
