"""Either generation as a model that speaks a text."""

from collections.abc import Mapping

import numpy as np

from sonant.arrays import Array
from sonant.backends.graph import Program
from sonant.errors import VoiceError
from sonant.models.base import (
    Encode,
    Model,
    Sequence,
    SequenceSpec,
    StopRule,
    Variant,
    VoiceSource,
)
from sonant.models.lfm.chat import ChatTemplate, Settings
from sonant.models.lfm.decoding import HEADS, LfmStopRule
from sonant.models.settings import configure
from sonant.weights.checkpoint import Checkpoint, Origin


class Lfm(Model[str | None]):
    # In bytes, which track speaking time across scripts. A turn is dependable to about 430 letters.
    piece_limit = 360
    heads = HEADS

    def __init__(
        self,
        name: str,
        listing: Variant,
        w: Checkpoint,
        template: ChatTemplate,
        encoders: Mapping[str, Program],
        options: Mapping[str, object],
    ) -> None:
        """Comes last in a generation's own, once that has read all of `w`."""
        w.require_all_used()
        self.name, self.origin, self.dialogue = name, w.origin, template
        self._template, self._encoders = template, encoders
        self.languages, self.presets = listing.languages, listing.presets
        self.default_voice = next(iter(listing.presets), None)
        self.settings = configure(Settings(), options, loading=True)

    def length(self, text: str) -> int:
        return len(text.encode(errors="replace"))

    def voice(self, source: VoiceSource, encode: Encode, raw: bool) -> str | None:
        if isinstance(source, str | None):
            return source
        raise VoiceError(f"{self.name} cannot clone a voice; {self.voice_advice('')}")

    def voice_advice(self, name: str) -> str:
        if self.takes_instruction:
            return "describe a voice in the instruction"
        return f"choose from {', '.join(self.presets)}" if self.presets else "leave the voice out"

    def sequence(self, spec: SequenceSpec, voice: str | None) -> Sequence:
        return self._template.speech(spec, voice)

    def stop_rule(self, slots: int) -> StopRule:
        return LfmStopRule(slots, self._template.embeddings)

    def decodable(self, frames: Array) -> Array:
        return np.asarray((frames != self._template.embeddings.end_code).all(1))

    def encoders(self) -> tuple[Mapping[str, Program], Origin]:
        return self._encoders, self.origin

    def piece_seed(self, seed: int, index: int) -> int:
        return super().piece_seed(seed, index) if index else seed
