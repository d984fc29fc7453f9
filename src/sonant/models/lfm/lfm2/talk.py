"""LFM2's system prompts, and who goes next in each mode."""

from collections.abc import Collection

from sonant.models.base import GenerationParams, Sampling
from sonant.models.dialogue import Mode
from sonant.models.lfm.lfm2.config import VOICES
from sonant.models.lfm.machines import Controls, Interleaved, Machine, Sequential, Writing
from sonant.models.lfm.talk import Talk, Task
from sonant.models.lfm.vocabulary import Piece


class Lfm2Talk(Talk):
    controls = Controls(1, 2, 6, 7, 128, 130, 131, 132)
    sampling = Sampling(1.0, top_k=4, top_p=1)

    def speech_system(self, text: str, params: GenerationParams, voice: str | None) -> str:
        if voice:
            return f"Perform TTS. Use the {VOICES[voice]} voice."
        described = f"\nUse the following voice: {params.instruction}" if params.instruction else ""
        return f"Perform TTS.{described}"

    def _transcription_system(self, language: str | None) -> str:
        return "Perform ASR."

    def _lead_in(self, task: Task) -> list[Piece]:
        return [self.controls.audio_start] if task == "speech" else []

    def _machine(self, mode: Mode) -> tuple[Machine, Collection[int]]:
        if mode == "text":
            return Writing([self.controls.im_end]), [self.controls.audio_start]
        if mode == "sequential":
            return Sequential(self.controls), ()
        return Interleaved(self.controls, self._blocks), ()


class JapaneseTalk(Lfm2Talk):
    def speech_system(self, text: str, params: GenerationParams, voice: str | None) -> str:
        return "Perform TTS in japanese."

    def _transcription_system(self, language: str | None) -> str:
        return "Perform ASR in japanese."
