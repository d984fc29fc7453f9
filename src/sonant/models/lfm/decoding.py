"""How the core steps through a turn: whether text or audio goes next, and when it is over.

A step is one token or one frame. A modality state's `write` and `speak` are told of it, and return
why the turn stops there, or None. The step that stops a turn is never fed back.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from sonant.arrays import Array
from sonant.models.base import END, Sequence, Stop, StopRule
from sonant.models.lfm.vocabulary import Vocabulary

# A reply that keeps opening audio after its text has ended.
UNCLOSED = "unclosed"
_MOST_TRAILING_SEGMENTS = 3
HEADS = ("head", "text", "hidden", "logits")
# The rows of these inputs go by frames drawn, whatever text lies between them.
_BY_FRAME = ("sampler", "fixing")


@dataclass(frozen=True)
class Controls:
    """The id of each token `<|name|>`."""

    startoftext: int
    endoftext: int
    im_start: int
    im_end: int
    audio_start: int
    text_end: int
    mixed_start: int
    mixed_end: int

    def by_name(self) -> dict[str, int]:
        return {f"<|{name}|>": id for name, id in vars(self).items()}


@dataclass(frozen=True)
class Blocks:
    """The tokens and the frames that take turns in an interleaved reply."""

    text: int
    audio: int


class ModalityState:
    """On its own, this only speaks, up to an end frame."""

    speaking = True
    # Whether every step is a frame, so that one can be launched before the last is read.
    predictable = True

    def write(self, token: int) -> str | None:
        return END

    def speak(self, ended: bool) -> str | None:
        return END if ended else None


class TextOnly(ModalityState):
    speaking = predictable = False

    def __init__(self, stops: Collection[int]) -> None:
        self._stops = stops

    def write(self, token: int) -> str | None:
        return END if token in self._stops else None


class Sequential(ModalityState):
    """LFM2's: text and audio each run for as long as the model likes."""

    speaking = predictable = False

    def __init__(self, controls: Controls) -> None:
        self._controls = controls

    def write(self, token: int) -> str | None:
        self.speaking = token == self._controls.audio_start
        return END if token == self._controls.im_end else None

    def speak(self, ended: bool) -> None:
        self.speaking = not ended


class Interleaved(ModalityState):
    """LFM2's: blocks take turns until the text ends, and then audio runs to its end frame."""

    speaking = predictable = False

    def __init__(self, controls: Controls, blocks: Blocks) -> None:
        self._controls, self._blocks = controls, blocks
        self._left, self._text_done, self._trailing = blocks.text, False, 0

    def write(self, token: int) -> str | None:
        if token == self._controls.im_end:
            return END
        self._left -= 1
        self._text_done |= token == self._controls.text_end
        self._trailing += self._text_done
        if self._trailing > _MOST_TRAILING_SEGMENTS:
            return UNCLOSED
        if self._left == 0 or self._text_done:
            self.speaking, self._left = True, self._blocks.audio
        return None

    def speak(self, ended: bool) -> None:
        self._left -= 1
        if self._left == 0 and not self._text_done:
            self.speaking, self._left = False, self._blocks.text
        elif ended:
            self.speaking = False  # The text inherits what is left of the block.


class Mixed(ModalityState):
    """LFM3's: markers in plain text open audio or mixed blocks, and an end frame closes either."""

    speaking = predictable = False

    def __init__(self, controls: Controls, blocks: Blocks, *, mixed: bool) -> None:
        self._controls, self._blocks = controls, blocks
        self._left = blocks.text if mixed else None  # None while nothing is being counted

    def write(self, token: int) -> str | None:
        controls, mixed = self._controls, self._left is not None
        if token == controls.im_end or (token == controls.text_end and not mixed):
            return END
        if token == (controls.text_end if mixed else controls.audio_start):
            self.speaking, self._left = True, None
        elif mixed:
            self._count()
        elif token == controls.mixed_start:
            self._left = self._blocks.text
        return None

    def speak(self, ended: bool) -> None:
        if ended:
            self.speaking, self._left = False, None
        else:
            self._count()

    def _count(self) -> None:
        if self._left == 1:
            self.speaking = not self.speaking
            self._left = self._blocks.audio if self.speaking else self._blocks.text
        elif self._left is not None:
            self._left -= 1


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
        row = sequence.inputs.get("row")
        self._feed_back(slot, None if row is None else np.asarray(row))

    def step_input(self, name: str, slots: Array, steps: Array) -> Array | None:
        if name in self._feedback:
            return self._feedback[name][slots]
        if name not in _BY_FRAME or not (tokens := self._tokens[slots]).any():
            return None
        frames = zip(slots.tolist(), (steps - tokens).tolist(), strict=True)
        return np.array(
            [np.asarray(self._sequences[slot].inputs[name])[frame] for slot, frame in frames]
        )

    def check(
        self, slots: Array, steps: Array, limits: Array, outputs: Mapping[str, Array]
    ) -> Iterator[Stop]:
        for row, (slot, output) in enumerate(zip(slots.tolist(), outputs["frame"], strict=True)):
            if (state := self._sequences[slot].stop) is None:
                continue
            if reason := self._step(slot, state, output):
                yield Stop(row, steps[row], reason)
            self.next_head[slot] = HEADS.index("head" if state.speaking else "text")

    def _step(self, slot: int, state: ModalityState, output: Array) -> str | None:
        vocabulary, drawn = self._vocabulary, output.tolist()
        if not state.speaking:
            self._tokens[slot] += 1
            self.silent[slot] = True
            self._feed_back(slot, vocabulary.embed(drawn))
            return state.write(drawn[0])
        ended = vocabulary.ends_audio(drawn)
        # An end code in another codebook is fed back, but the codec has no row for it.
        self.silent[slot] = vocabulary.end_code in drawn
        if ended or self.blocking[slot]:
            self._feed_back(slot, vocabulary.end_row if ended else None, ended=ended)
        return state.speak(ended)

    def _feed_back(self, slot: int, row: Array | None, *, ended: bool = False) -> None:
        """With no `row`, the next step takes the frame that the device has just drawn."""
        self._feedback["own"][slot], self._feedback["ended"][slot] = row is None, ended
        self._feedback["row"][slot] = 0 if row is None else row
