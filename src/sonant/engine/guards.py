"""How long a piece should take, and what to think of a take that did otherwise."""

import math
from dataclasses import dataclass

from sonant.models.loops import LoopRule
from sonant.text import speaking_seconds

RETRIES = 2
LONGEST_SILENCE_S = 3.0
LOOPS = LoopRule()
LOOP_CHECK_EVERY = 16  # frames

# Reasons for ending, beside the families' own.
MAX_FRAMES = "max_frames"
SILENCE = "silence"
NON_FINITE = "non_finite"
SHORT = "short"
EMPTY = "empty"
CANCELLED = "cancelled"

# The fastest and the slowest of believable speech, against an ordinary pace.
_FASTEST = 0.3
_SLOWEST = 3.0
_SPARE_S = 2.0


@dataclass(frozen=True)
class Expectation:
    """In frames."""

    usual: float
    minimum: int
    cap: int

    @classmethod
    def of(cls, text: str, frame_s: float) -> "Expectation":
        usual = speaking_seconds(text) / frame_s
        return cls(usual, int(_FASTEST * usual), math.ceil(_SLOWEST * usual + _SPARE_S / frame_s))

    def is_short(self, frames: int) -> bool:
        """A take that ends as soon as it may wanted to end sooner."""
        return frames <= self.minimum + 1
