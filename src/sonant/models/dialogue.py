"""What the engine asks of a family whose backbone also listens and writes.

Prompts are embedding rows, for a program "prefill" with the input `rows`. The head "hidden" ends
a sequence that only runs its prompt, and the program "logits" gives the text logits of its input
`row`. Each gives `frame`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording
from sonant.models.base import Encode, GenerationParams, Sampling, Segment, Sequence
from sonant.models.messages import Message, Mode, Tool


def rows_segment(rows: Floats) -> Segment:
    return Segment("prefill", {"rows": rows}, len(rows))


class Answer(ABC):
    """The model's turn, as the front end follows it. The engine gives `sequence` its prompt."""

    sequence: Sequence

    @abstractmethod
    def add(self, head: str, output: Array) -> str:
        """Takes what the next step drew, and returns the text that it adds."""

    @abstractmethod
    def replay(self) -> Floats:
        """The rows that were or would be fed back, and then those that close the turn."""

    def finish(self) -> str:
        """The text that was held back, once the last step has come."""
        return ""


class PrefillOnly(Answer):
    """It draws nothing, so that its prompt can be kept."""

    def __init__(self) -> None:
        self.sequence = Sequence(None, [], {}, 1, head="hidden")

    def add(self, head: str, output: Array) -> str:
        return ""

    def replay(self) -> Floats:
        return self.sequence.prompt[0].inputs["rows"][:0]


class ChatAnswer(Answer):
    """It keeps a tool call out of its text, and from there on its audio is not for the listener."""

    audible_frames: int | None = None  # known once a call has begun

    @abstractmethod
    def message(self, received: tuple[int, int] | None = None) -> Message:
        """An interrupted turn goes only as far as the characters and frames `received`."""


class Exchange(NamedTuple):
    """A prompt and its answer. It starts a context with `opening`, or else continues the last."""

    opening: Floats | None
    prompt: Floats
    answer: Answer


class Live(NamedTuple):
    """For audio at `rate` as it arrives. Calls of an `Encode` continue one stream.

    `hear` gives so many rows at a time, and whether those are the last. `transcribe` gives an
    exchange for each stretch.
    """

    rate: int
    hear: Callable[[Iterable[Floats], int, Encode], Iterator[tuple[Floats, bool]]]
    transcribe: Callable[[Iterable[Floats], Encode], Iterator[Exchange]]


class Dialogue(ABC):
    """Every method runs on a caller's thread."""

    width: int
    vocabulary: int
    control_tokens: Mapping[str, int]
    # For the audio of a conversation.
    sampling: Sampling
    # The most that `transcription` takes, and `hear` too unless the model is `live`.
    longest_clip_s: float
    live: Live | None = None
    calls_tools = False

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The name of a control token is encoded like any other text."""

    @abstractmethod
    def decode(self, ids: Collection[int]) -> str: ...

    @abstractmethod
    def embed(self, ids: Collection[int]) -> Floats: ...

    @abstractmethod
    def hear(self, clip: Recording, encode: Encode) -> Floats: ...

    @abstractmethod
    def opening(
        self, system: str | None, mode: Mode, instructions: str = "", tools: tuple[Tool, ...] = ()
    ) -> Floats:
        """What a conversation starts with. None takes the mode's usual system prompt."""

    @abstractmethod
    def turn(self, message: Message, heard: list[Floats], *, closed: bool = True) -> Floats:
        """A message with the rows `heard` in its audio. Unless `closed`, more may follow."""

    @abstractmethod
    def header(self, mode: Mode, call: str | None = None) -> Floats:
        """What an answer starts with. `call` makes it call that tool, or any if it is empty."""

    @abstractmethod
    def answer(
        self,
        mode: Mode,
        params: GenerationParams,
        seed: int,
        steps: int,
        tools: tuple[Tool, ...] = (),
        call: str | None = None,
    ) -> ChatAnswer: ...

    @abstractmethod
    def continuation(
        self, ids: list[int], mode: Mode, params: GenerationParams, seed: int, steps: int
    ) -> tuple[Floats, ChatAnswer]:
        """The prompt and the answer for a caller's own tokens."""

    @abstractmethod
    def transcription(self, heard: Floats, language: str | None) -> Exchange: ...
