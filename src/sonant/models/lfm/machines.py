"""Who goes next, text or audio, and when a turn is over.

A step is one token or one frame. `write` and `speak` are told of it, and return why the turn stops
there, or None. The step that stops a turn is never fed back.
"""

from collections.abc import Collection
from dataclasses import dataclass

from sonant.models.base import END

# A reply that keeps opening audio after its text has ended.
UNCLOSED = "unclosed"
_MOST_TRAILING_SEGMENTS = 3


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


class Machine:
    """On its own, this only speaks, up to an end frame."""

    speaking = True
    # Whether every step is a frame, so that one can be launched before the last is read.
    predictable = True

    def write(self, token: int) -> str | None:
        return END

    def speak(self, ended: bool) -> str | None:
        return END if ended else None


class Writing(Machine):
    speaking = predictable = False

    def __init__(self, stops: Collection[int]) -> None:
        self._stops = stops

    def write(self, token: int) -> str | None:
        return END if token in self._stops else None


class Sequential(Machine):
    """LFM2's: text and audio each run for as long as the model likes."""

    speaking = predictable = False

    def __init__(self, controls: Controls) -> None:
        self._controls = controls

    def write(self, token: int) -> str | None:
        self.speaking = token == self._controls.audio_start
        return END if token == self._controls.im_end else None

    def speak(self, ended: bool) -> None:
        self.speaking = not ended


class Interleaved(Machine):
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


class Modal(Machine):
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
