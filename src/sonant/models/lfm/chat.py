"""The chat template that both generations share, and how an answer's draws are laid out."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording
from sonant.layers.bounds import Temperature, TopK
from sonant.models import draws
from sonant.models.base import Encode, GenerationParams, Prefix, Sampling, Sequence, SequenceSpec
from sonant.models.codes import end_bans, sampler_rows
from sonant.models.dialogue import Dialogue, Exchange, Mode, rows_segment
from sonant.models.lfm.codec import LONGEST_CLIP_S, AudioEncoder
from sonant.models.lfm.decoding import Blocks, Controls, LfmAnswer, ModalityState
from sonant.models.lfm.vocabulary import PromptPart, Vocabulary

# A mode of conversation, or one of upstream's two fixed tasks.
Task = Mode | Literal["speech", "transcription"]

_CHAT_SYSTEM = "Respond with interleaved text and audio."
_LONGEST_SPEECH = 1024  # frames
# Far more than anyone says, in a row of 80 ms and in a clip of no length.
_TOKENS_A_ROW, _SPARE_TOKENS = 1.25, 32


@dataclass(frozen=True)
class Settings:
    text_temperature: Temperature = 0.0
    text_top_k: TopK = 0


GREEDY = GenerationParams(Sampling(0), Settings())


class ChatTemplate(Dialogue):
    longest_clip_s = LONGEST_CLIP_S
    controls: Controls

    def __init__(
        self,
        vocabulary: Vocabulary,
        encoder: AudioEncoder,
        blocks: Blocks,
        *,
        endless: bool,
    ) -> None:
        """`endless` bans every end frame, for measuring."""
        self.embeddings, self._encoder, self._blocks = vocabulary, encoder, blocks
        self._endless, self.control_tokens = endless, vocabulary.controls
        self.vocabulary, self.width = vocabulary.tokens.shape

    @abstractmethod
    def speech_system(self, text: str, params: GenerationParams, voice: str | None) -> str: ...

    @abstractmethod
    def _transcription_system(self, language: str | None) -> str: ...

    @abstractmethod
    def _lead_in(self, task: Task) -> list[PromptPart]:
        """What the answer is made to start with."""

    @abstractmethod
    def _modality(self, mode: Mode) -> tuple[ModalityState, Collection[int]]:
        """With the tokens that may not be drawn."""

    def _depth_inputs(self, seed: int, frames: int) -> dict[str, Array]:
        return {}

    def encode(self, text: str) -> list[int]:
        return self.embeddings.encode(text)

    def decode(self, ids: Collection[int]) -> str:
        return self.embeddings.decode(ids)

    def embed(self, ids: Collection[int]) -> Floats:
        return self.embeddings.embed(ids)

    def hear(self, clip: Recording, encode: Encode) -> Floats:
        return self._encoder.hear(clip, encode)

    def opening(self, system: str | None, mode: Mode) -> Floats:
        if system is None and mode == "interleaved":
            system = _CHAT_SYSTEM
        turn = self._turn("system", [system]) if system else ()
        return self.embeddings.rows(self.controls.startoftext, *turn)

    def question(self, content: list[Floats | str], mode: Task) -> Floats:
        header = (self.controls.im_start, "assistant\n")
        return self.embeddings.rows(*self._turn("user", [*content]), *header, *self._lead_in(mode))

    def answer(self, mode: Mode, params: GenerationParams, seed: int, steps: int) -> LfmAnswer:
        return self._answer(*self._modality(mode), steps, params, seed)

    def transcription(self, heard: Floats, language: str | None) -> Exchange:
        steps = _SPARE_TOKENS + int(_TOKENS_A_ROW * len(heard))
        return Exchange(
            self.opening(self._transcription_system(language), "text"),
            self.question([heard], "transcription"),
            self.answer("text", GREEDY, 0, steps),
        )

    def speech(self, spec: SequenceSpec, voice: str | None) -> Sequence:
        """A healthy model opens audio at once and closes its turn after the end frame, so the
        prompt does the first and the sequence skips the second."""
        system = self.speech_system(spec.text, spec.params, voice)
        frames = spec.frames(_LONGEST_SPEECH)
        sequence = self._answer(
            ModalityState(), (), frames, spec.params, spec.seed, spec.minimum
        ).sequence
        sequence.prefix = Prefix(system, lambda: [rows_segment(self.opening(system, "text"))])
        sequence.prompt = [rows_segment(self.question([spec.text], "speech"))]
        return sequence

    def _turn(self, role: str, content: list[PromptPart]) -> list[PromptPart]:
        return [self.controls.im_start, f"{role}\n", *content, self.controls.im_end, "\n"]

    def _answer(
        self,
        state: ModalityState,
        banned: Collection[int],
        steps: int,
        params: GenerationParams = GREEDY,
        seed: int = 0,
        minimum: int = 0,
        closing: list[PromptPart] | None = None,
    ) -> LfmAnswer:
        books, settings = self.embeddings.codebooks, params.settings
        text = Sampling(settings.text_temperature, settings.text_top_k)
        # The seed's own stream is left for the depth decoder's orders.
        uniform = draws.uniform(seed + 2**64, steps, books + 1)
        bans = [i if id in banned else -1 for i, id in enumerate(self.control_tokens.values())]
        inputs = self._depth_inputs(seed, steps) | {
            "sampler": sampler_rows([params.sampling] * books, uniform[:, :books]),
            "text_sampler": sampler_rows([text], uniform[:, books:]),
            "banned": np.array([bans], np.int32),
            "end_bias": end_bans(steps, steps if self._endless else minimum),
        }
        head = "head" if state.speaking else "text"
        sequence = Sequence(None, [], inputs, steps, state, head=head)
        return LfmAnswer(self.embeddings, sequence, closing or [self.controls.im_end, "\n"])
