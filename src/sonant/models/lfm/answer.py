"""One turn of the model. The core steps through it, and the front end decodes and replays it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sonant.arrays import Array, Floats
from sonant.models.base import Sequence, Stop, StopRule
from sonant.models.dialogue import Answer
from sonant.models.lfm.machines import Machine
from sonant.models.lfm.vocabulary import Piece, Vocabulary

HEADS = ("head", "text", "hidden", "logits")
# The rows of these inputs go by frames drawn, whatever text lies between them.
_BY_FRAME = ("sampler", "fixing")
_LONGEST_CHARACTER = 4  # tokens


class LfmStopRule(StopRule):
    """Follows each sequence's modality, and feeds back its tokens and end frames.

    A sequence whose `stop` is None only reads one head's output.
    """

    def __init__(self, slots: int, vocabulary: Vocabulary) -> None:
        super().__init__(slots)
        self._vocabulary = vocabulary
        self._sequences: dict[int, Sequence] = {}
        self._tokens = np.zeros(slots, np.int64)
        self._feedback = {
            "own": np.ones((slots, 1), np.float32),
            "row": np.zeros((slots, vocabulary.tokens.shape[1]), np.float32),
            "ended": np.zeros((slots, 1), np.float32),
        }

    def start(self, slot: int, sequence: Sequence) -> None:
        self._sequences[slot], self._tokens[slot] = sequence, 0
        self.silent[slot] = sequence.stop is None
        self.blocking[slot] = not (sequence.stop and sequence.stop.predictable)
        self._feed_back(slot, sequence.inputs.get("row"))

    def step_input(self, name: str, slots: Array, steps: Array) -> Array | None:
        if name in self._feedback:
            return self._feedback[name][slots]
        if name not in _BY_FRAME or not (tokens := self._tokens[slots]).any():
            return None
        frames = zip(slots.tolist(), (steps - tokens).tolist(), strict=True)
        return np.array([self._sequences[slot].inputs[name][frame] for slot, frame in frames])

    def check(
        self, slots: Array, steps: Array, limits: Array, outputs: Mapping[str, Array]
    ) -> Iterator[Stop]:
        for row, (slot, output) in enumerate(zip(slots.tolist(), outputs["frame"], strict=True)):
            if (machine := self._sequences[slot].stop) is None:
                continue
            if reason := self._step(slot, machine, output):
                yield Stop(row, steps[row], reason)
            self.next_head[slot] = HEADS.index("head" if machine.speaking else "text")

    def _step(self, slot: int, machine: Machine, output: Array) -> str | None:
        vocabulary, drawn = self._vocabulary, output.tolist()
        if not machine.speaking:
            self._tokens[slot] += 1
            self.silent[slot] = True
            self._feed_back(slot, vocabulary.embed(drawn))
            return machine.write(drawn[0])
        ended = vocabulary.ends_audio(drawn)
        # An end code in another codebook is fed back, but the codec has no row for it.
        self.silent[slot] = vocabulary.end_code in drawn
        if ended or self.blocking[slot]:
            self._feed_back(slot, vocabulary.end_row if ended else None, ended=ended)
        return machine.speak(ended)

    def _feed_back(self, slot: int, row: Array | None, *, ended: bool = False) -> None:
        """With no `row`, the next step takes the frame that the device has just drawn."""
        self._feedback["own"][slot], self._feedback["ended"][slot] = row is None, ended
        self._feedback["row"][slot] = 0 if row is None else row


class _Step(NamedTuple):
    drawn: list[int]  # a token, or a frame's codes
    is_token: bool
    text: str


class LfmAnswer(Answer):
    def __init__(self, vocabulary: Vocabulary, sequence: Sequence, closing: list[Piece]) -> None:
        self._vocabulary, self.sequence, self._closing = vocabulary, sequence, closing
        self._steps: list[_Step] = []
        self._undecoded: list[int] = []

    def add(self, head: str, output: Array) -> str:
        """A character that spans several tokens comes out with the last of them."""
        drawn, text = output.tolist(), ""
        if head == "text":
            self._undecoded += drawn
            text = self._vocabulary.decode(self._undecoded)
            if text.endswith("\ufffd") and len(self._undecoded) < 2 * _LONGEST_CHARACTER:
                text = ""
            else:
                self._undecoded.clear()
        self._steps.append(_Step(drawn, head == "text", text))
        return text

    def replay(self, received: tuple[int, int] | None = None) -> Floats:
        vocabulary = self._vocabulary
        steps = self._steps[: None if received is None else self._steps_until(*received)]
        rows = list(map(self._row, steps))
        frames = [step.drawn for step in steps if not step.is_token]
        if frames and not vocabulary.ends_audio(frames[-1]):
            rows.append(vocabulary.end_row)
        return vocabulary.rows(*rows, *self._closing)

    def _row(self, step: _Step) -> Floats:
        vocabulary = self._vocabulary
        if step.is_token:
            return vocabulary.embed(step.drawn)
        if vocabulary.ends_audio(step.drawn):
            return vocabulary.end_row
        return vocabulary.embed_frame(np.array(step.drawn))

    def _steps_until(self, characters: int, frames: int) -> int:
        for count, step in enumerate(self._steps):
            if characters <= 0 and frames <= 0:
                return count
            characters -= len(step.text)
            frames -= not step.is_token and self._vocabulary.end_code not in step.drawn
        return len(self._steps)
