"""What the engine asks of a family whose backbone also listens and writes.

Prompts are embedding rows, for a program "prefill" with the input `rows`. Two more heads serve
callers with their own loop. Each gives `frame`: "hidden" the final-normed hidden state, and
"logits" the text logits of its input `row`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording
from sonant.models.base import Encode, GenerationParams, Sampling, Segment, Sequence

Mode = Literal["interleaved", "sequential", "text"]


def rows_segment(rows: Floats) -> Segment:
    return Segment("prefill", {"rows": rows}, len(rows))


class Answer(ABC):
    """The model's turn, as the front end follows it. The engine gives `sequence` its prompt."""

    sequence: Sequence

    @abstractmethod
    def add(self, head: str, output: Array) -> str:
        """Takes what the next step drew, and returns the text that it adds."""

    @abstractmethod
    def replay(self, received: tuple[int, int] | None = None) -> Floats:
        """The rows that were or would be fed back, and then those that close the turn.

        An interrupted turn goes only as far as the characters and frames that were `received`.
        """


class Exchange(NamedTuple):
    """A prompt and its answer. It starts a context with `opening`, or else continues the last."""

    opening: Floats | None
    prompt: Floats
    answer: Answer


class Live(NamedTuple):
    """Transcribes audio at `rate` as it arrives. Calls of its `Encode` continue one stream."""

    rate: int
    follow: Callable[[Iterable[Floats], Encode], Iterator[Exchange]]


class Dialogue(ABC):
    """Every method runs on a caller's thread."""

    width: int
    vocabulary: int
    control_tokens: Mapping[str, int]
    # For the audio of a conversation.
    sampling: Sampling
    # The most that `hear` and `transcription` take.
    longest_clip_s: float
    live: Live | None = None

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
    def opening(self, system: str | None, mode: Mode) -> Floats:
        """What a conversation starts with. None takes the mode's usual system prompt."""

    @abstractmethod
    def question(self, content: list[Floats | str], mode: Mode) -> Floats:
        """A user's turn of heard rows and text, up to where the answer starts."""

    @abstractmethod
    def answer(self, mode: Mode, params: GenerationParams, seed: int, steps: int) -> Answer: ...

    @abstractmethod
    def transcription(self, heard: Floats, language: str | None) -> Exchange: ...
