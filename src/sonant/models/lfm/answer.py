"""One turn of the model: it follows a machine, and remembers each step so as to replay it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sonant.arrays import Array, Floats
from sonant.models.dialogue import Answer
from sonant.models.lfm.machines import Machine
from sonant.models.lfm.vocabulary import Piece, Vocabulary

# These rows of the feed go by frames drawn, whatever text lies between them.
_BY_FRAME = ("sampler", "fixing")
_LONGEST_CHARACTER = 4  # tokens
_ON, _OFF = np.ones(1, np.float32), np.zeros(1, np.float32)


class _Step(NamedTuple):
    drawn: int | Array  # a token or a frame
    text: str | None  # None if it made sound


class LfmAnswer(Answer):
    def __init__(
        self,
        vocabulary: Vocabulary,
        machine: Machine,
        feed: Mapping[str, Array],
        closing: Sequence[Piece],
    ) -> None:
        super().__init__(None, (), feed, len(feed["sampler"]))
        self._vocabulary, self._machine, self._closing = vocabulary, machine, closing
        self._end_frame = np.full(vocabulary.codebooks, vocabulary.end_code)
        no_row = np.zeros((1, vocabulary.tokens.shape[1]), np.float32)
        self._feedback = self._after_frame = {"own": _ON, "row": no_row, "ended": _OFF}
        self._steps: list[_Step] = []
        self._tokens = 0
        self._undecoded: list[int] = []
        self._choose_head()

    def may_run_ahead(self) -> bool:
        return self._machine.predictable

    def feed_row(self, name: str, index: int) -> Array:
        if name in self._feedback:
            return self._feedback[name]
        return super().feed_row(name, index - self._tokens * (name in _BY_FRAME))

    def observe(self, index: int, frame: Array, signals: Array | None) -> str | None:
        step, reason = self._spoke(frame) if self._machine.speaking else self._wrote(int(frame[0]))
        if reason:
            self.stop(index, reason)
            return ""
        self._steps.append(step)
        ended = step.drawn is self._end_frame
        if ended or isinstance(step.drawn, int):
            row = self._row(step.drawn)
            self._feedback = {"own": _OFF, "row": row, "ended": _ON if ended else _OFF}
        else:
            self._feedback = self._after_frame
        self._choose_head()
        return step.text

    def replay(self, received: tuple[int, int] | None = None) -> Floats:
        steps = self._steps[: None if received is None else self._steps_until(*received)]
        drawn = [step.drawn for step in steps]
        frames = [item for item in drawn if not isinstance(item, int)]
        if frames and frames[-1] is not self._end_frame:
            drawn.append(self._end_frame)
        return self._vocabulary.rows(*map(self._row, drawn), *self._closing)

    def _spoke(self, frame: Array) -> tuple[_Step, str | None]:
        codes, end = frame.tolist(), self._vocabulary.end_code
        ended = end in codes[: self._vocabulary.deciding]
        # An end code in another codebook is fed back, but the codec has no row for it.
        step = _Step(self._end_frame if ended else frame, "" if end in codes else None)
        return step, self._machine.speak(ended)

    def _wrote(self, token: int) -> tuple[_Step, str | None]:
        """A character that spans several tokens comes out with the last of them."""
        self._tokens += 1
        self._undecoded.append(token)
        text = self._vocabulary.decode(self._undecoded)
        if text.endswith("\ufffd") and len(self._undecoded) < 2 * _LONGEST_CHARACTER:
            text = ""
        else:
            self._undecoded.clear()
        return _Step(token, text), self._machine.write(token)

    def _choose_head(self) -> None:
        self.head = "head" if self._machine.speaking else "text"

    def _row(self, drawn: int | Array) -> Floats:
        vocabulary = self._vocabulary
        return (
            vocabulary.embed([drawn]) if isinstance(drawn, int) else vocabulary.embed_frame(drawn)
        )

    def _steps_until(self, characters: int, frames: int) -> int:
        for count, step in enumerate(self._steps):
            if characters <= 0 and frames <= 0:
                return count
            characters -= len(step.text or "")
            frames -= step.text is None
        return len(self._steps)
