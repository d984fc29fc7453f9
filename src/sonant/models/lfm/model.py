"""Either generation as a model that speaks a text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sonant.backends.graph import Program
from sonant.errors import VoiceError
from sonant.models.base import Encode, Model, Sampling, Script, Style, Take, Variant, VoiceSource
from sonant.models.lfm.talk import Settings, Talk
from sonant.models.settings import configure
from sonant.weights.checkpoint import Origin


@dataclass(frozen=True)
class Parts:
    programs: Mapping[str, Program]
    encoders: Mapping[str, Program]
    talk: Talk
    sampling: Sampling  # for speaking a text
    takes_instruction: bool = False


class Lfm(Model[str | None]):
    # In bytes, which track speaking time across scripts. A turn is dependable to about 430 letters.
    piece_limit = 360

    def __init__(
        self,
        name: str,
        variant: Variant,
        parts: Parts,
        origin: Origin,
        options: Mapping[str, object],
    ) -> None:
        self.name, self.origin, self._parts = name, origin, parts
        self.languages, self.presets = variant.languages, variant.presets
        self.default_voice = next(iter(variant.presets), None)
        self.programs, self.sampling, self.dialogue = parts.programs, parts.sampling, parts.talk
        self.settings = configure(Settings(), options, loading=True)

    def length(self, text: str) -> int:
        return len(text.encode(errors="replace"))

    def raw_pieces(self, text: str, style: Style) -> Sequence[str]:
        return [text]

    def voice(self, source: VoiceSource, encode: Encode, raw: bool) -> str | None:
        if isinstance(source, str | None):
            return source
        raise VoiceError(f"{self.name} cannot clone a voice; {self.voice_advice('')}")

    def voice_advice(self, name: str) -> str:
        if self._parts.takes_instruction:
            return "describe a voice in the instruction"
        return f"choose from {', '.join(self.presets)}" if self.presets else "leave the voice out"

    def check(self, style: Style, voice: str | None) -> None:
        if not self._parts.takes_instruction:
            super().check(style, voice)

    def take(self, script: Script, voice: str | None) -> Take:
        return self._parts.talk.speech(script, voice)

    def encoders(self) -> tuple[Mapping[str, Program], Origin]:
        return self._parts.encoders, self.origin

    def example(self) -> dict[str, Any]:
        return {}

    def piece_seed(self, seed: int, index: int) -> int:
        return super().piece_seed(seed, index) if index else seed
