"""The chat template that both generations share: messages to rows, and an answer to a message."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording
from sonant.layers.bounds import Range, Temperature, TopK
from sonant.models import draws
from sonant.models.base import Encode, GenerationParams, Prefix, Sampling, Sequence, SequenceSpec
from sonant.models.codes import end_bans, sampler_rows
from sonant.models.dialogue import ChatAnswer, Dialogue, Exchange, rows_segment
from sonant.models.lfm.codec import LONGEST_CLIP_S, AudioEncoder
from sonant.models.lfm.decoding import Blocks, Controls, ModalityState
from sonant.models.lfm.tools import CALL_START, call_body, parse_calls, schemas
from sonant.models.lfm.vocabulary import PromptPart, Vocabulary
from sonant.models.messages import Drawn, DrawnStep, Message, Mode, Tool

# A mode of conversation, or one of upstream's two fixed tasks.
Task = Mode | Literal["speech", "transcription"]

_CHAT_SYSTEM = "Respond with interleaved text and audio."
_FRAME_S = 0.08
_LONGEST_CHARACTER = 4  # tokens
_LONGEST_SPEECH = 1024  # frames
# Far more than anyone says, in a row of 80 ms and in a clip of no length.
_TOKENS_A_ROW, _SPARE_TOKENS = 1.25, 32


@dataclass(frozen=True)
class Settings:
    text_temperature: Temperature = 0.0
    text_top_k: TopK = 0
    text_top_p: Annotated[float, Range(1e-6, 1)] = 1.0


GREEDY = GenerationParams(Sampling(0), Settings())


class LfmAnswer(ChatAnswer):
    def __init__(
        self, vocabulary: Vocabulary, sequence: Sequence, closing: list[PromptPart]
    ) -> None:
        self._vocabulary, self.sequence, self._closing = vocabulary, sequence, closing
        self._mode: Mode = "text"
        self._tools: tuple[Tool, ...] = ()
        self._steps: list[DrawnStep] = []
        self._undecoded: list[int] = []
        # Text that is or may become a tool call, and the step at which it began.
        self._held, self._held_from = "", 0

    def in_conversation(self, mode: Mode, tools: tuple[Tool, ...], begun: str) -> "LfmAnswer":
        """`begun` is the start of a call that the prompt has written."""
        self._mode, self._tools = mode, tools
        self._release(begun)
        return self

    def add(self, head: str, output: Array) -> str:
        """A character that spans several tokens comes out with the last of them."""
        codes, text = tuple(output.tolist()), ""
        if head == "text":
            self._undecoded += codes
            text = self._vocabulary.decode(self._undecoded)
            if text.endswith("\ufffd") and len(self._undecoded) < 2 * _LONGEST_CHARACTER:
                text = ""
            else:
                self._undecoded.clear()
            text = self._release(text) if self._tools else text
        sounds = head != "text" and self._vocabulary.end_code not in codes
        self._steps.append(DrawnStep(codes, text, _FRAME_S * sounds))
        return text

    def finish(self) -> str:
        if self.audible_frames is not None or not self._held:
            return ""
        text, self._held, last = self._held, "", self._steps[-1]
        self._steps[-1] = last._replace(text=last.text + text)
        return text

    def replay(self) -> Floats:
        return self._vocabulary.rows(self._vocabulary.replay(self._steps), *self._closing)

    def message(self, received: tuple[int, int] | None = None) -> Message:
        steps, calls = self._steps[: received and self._steps_until(*received)], None
        if self.audible_frames is not None:
            steps = steps[: self._held_from]
            calls = None if received else parse_calls(self._held, self._tools)
        drawn = Drawn(self._vocabulary.name, self._mode, tuple(steps))
        return Message("assistant", drawn.text, None, calls or (), drawn)

    def _release(self, text: str) -> str:
        """What is sure to be no part of a call."""
        if self.audible_frames is not None:
            self._held += text
            return ""
        text, was_held = self._held + text, bool(self._held)
        if (start := text.find(CALL_START)) >= 0:
            self.audible_frames = sum(step.seconds > 0 for step in self._steps)
        elif (start := text.rfind("<")) < 0 or not CALL_START.startswith(text[start:]):
            start = len(text)
        if start or not was_held:
            self._held_from = len(self._steps) + bool(text[:start].strip())
        self._held = text[start:]
        return text[:start]

    def _steps_until(self, characters: int, frames: int) -> int:
        for count, step in enumerate(self._steps):
            if characters <= 0 and frames <= 0:
                return count
            characters, frames = characters - len(step.text), frames - (step.seconds > 0)
        return len(self._steps)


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

    def opening(
        self, system: str | None, mode: Mode, instructions: str = "", tools: tuple[Tool, ...] = ()
    ) -> Floats:
        if system is None and mode == "interleaved":
            system = _CHAT_SYSTEM
        text = "\n".join(filter(None, (system, instructions)))
        content: list[PromptPart] = [text] if text else []
        if tools:
            content += ["\n\n" * bool(text), *self._tagged("tools", schemas(tools))]
        turn = self._turn("system", content) if content else ()
        return self.embeddings.rows(self.controls.startoftext, *turn)

    def turn(self, message: Message, heard: list[Floats], *, closed: bool = True) -> Floats:
        content: list[PromptPart] = [*heard, message.text]
        if message.role == "assistant":
            content = self._assistant_content(message)
        elif message.role == "tool":
            content = self._tagged("tool_response", f"\n{message.text}\n")
        return self.embeddings.rows(*self._turn(message.role, content)[: None if closed else -2])

    def header(self, mode: Task, call: str | None = None) -> Floats:
        parts: list[PromptPart] = [self.controls.im_start, "assistant\n"]
        if call is None:
            return self.embeddings.rows(*parts, *self._lead_in(mode))
        begun = self.embeddings.tag(CALL_START), _function_tag(call)
        return self.embeddings.rows(*parts, *self._lead_in("text"), *begun)

    def answer(
        self,
        mode: Mode,
        params: GenerationParams,
        seed: int,
        steps: int,
        tools: tuple[Tool, ...] = (),
        call: str | None = None,
    ) -> LfmAnswer:
        mode, begun = (mode, "") if call is None else ("text", CALL_START + _function_tag(call))
        answer = self._answer(*self._modality(mode), steps, params, seed)
        return answer.in_conversation(mode, tools, begun)

    def continuation(
        self, ids: list[int], mode: Mode, params: GenerationParams, seed: int, steps: int
    ) -> tuple[Floats, LfmAnswer]:
        """A marker at the prompt's end counts as if the model had drawn it."""
        state, banned = self._modality(mode)
        if mode == "sequential" and ids[-1] in (
            self.controls.audio_start,
            self.controls.mixed_start,
        ):
            state.write(ids[-1])
        lead_in = self._lead_in(mode) if mode == "interleaved" else []
        prompt = self.embeddings.rows(self.embed(ids), *([] if lead_in == ids[-1:] else lead_in))
        return prompt, self._answer(state, banned, steps, params, seed).in_conversation(
            mode, (), ""
        )

    def transcription(self, heard: Floats, language: str | None) -> Exchange:
        steps = _SPARE_TOKENS + int(_TOKENS_A_ROW * len(heard))
        return Exchange(
            self.opening(self._transcription_system(language), "text"),
            self._question(heard, "transcription"),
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
        sequence.prompt = [rows_segment(self._question(spec.text, "speech"))]
        return sequence

    def _question(self, content: Floats | str, task: Task) -> Floats:
        return self.embeddings.rows(*self._turn("user", [content]), self.header(task))

    def _tagged(self, name: str, text: str) -> list[PromptPart]:
        return [self.embeddings.tag(f"<{name}>"), text, self.embeddings.tag(f"</{name}>")]

    def _assistant_content(self, message: Message) -> list[PromptPart]:
        """A reply is replayed as it was drawn, but its calls are written out afresh."""
        drawn, vocabulary = message._drawn, self.embeddings
        content: list[PromptPart] = [message.text]
        if (
            drawn
            and drawn.vocabulary == vocabulary.name
            and (drawn.steps or not message.tool_calls)
        ):
            content = [*self._lead_in(drawn.mode), vocabulary.replay(drawn.steps)]
        for index, call in enumerate(message.tool_calls):
            gap = "\n\n" if index or message.text[-1:].strip() else ""
            content += [gap, *self._tagged("tool_call", call_body(call))]
        return content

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
        text = Sampling(settings.text_temperature, settings.text_top_k, settings.text_top_p)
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


def _function_tag(name: str) -> str:
    """With no name, it is left for the model to complete."""
    return f"\n<function={name}>\n" if name else "\n<function="
