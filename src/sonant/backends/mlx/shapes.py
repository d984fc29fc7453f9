"""The few shapes that calls are padded to, since MLX traces a function again for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from sonant.backends.base import Capacity
from sonant.backends.graph import Stage

_FEWEST_PREFILL_STEPS = 32
_FRAME_POSITIONS = (256, 512, 1024, 4096)
_PREFILL_POSITIONS = (256, 1024, 4096)
# Attention works on a copy of one layer's keys and values, whose size this bounds.
_MOST_FRAME_POSITIONS = 8192
# Requests share a call only while padding adds at most this share to their work.
_MOST_PADDING = 0.6


class Shape(NamedTuple):
    requests: int
    steps: int  # for each request
    positions: int  # that each reads from the KV pool


@dataclass(frozen=True)
class Shapes:
    stage: Stage
    capacity: Capacity
    longest: int  # the most positions that a request can read, or 0 if the program reads none

    def all(self, requests: int) -> list[Shape]:
        """Every shape that `split` gives for up to this many requests, within the capacity."""
        most_steps = {
            "prefill": self.capacity.prefill_steps,
            "frame": 1,
            "codec": self.capacity.chunk_steps,
        }[self.stage]
        sizes = _powers(min(requests, self.capacity.batch)), _powers(most_steps)
        fitted = (self._fit(*size) for size in product(*sizes, _powers(self.longest)))
        return sorted(set(filter(None, fitted)))

    def split(self, steps: Sequence[int], ends: Sequence[int]) -> Iterator[tuple[Shape, list[int]]]:
        """The requests that run together, from each one's steps and last position."""
        own = [self._pad(1, *request) for request in zip(steps, ends, strict=True)]
        waiting = sorted(range(len(own)), key=own.__getitem__, reverse=True)
        while waiting:
            for count in range(min(len(waiting), self.capacity.batch), 0, -1):
                if shape := self._shared([own[index] for index in waiting[:count]]):
                    yield shape, waiting[:count]
                    del waiting[:count]
                    break

    def _shared(self, own: Sequence[Shape]) -> Shape | None:
        _, steps, positions = zip(*own, strict=True)
        shape = self._fit(len(own), max(steps), max(positions))
        # Only a prefill is traced with a count of real steps for each request.
        if shape is None or (self.stage != "prefill" and min(steps) < shape.steps):
            return None
        return shape if shape.requests * shape.steps <= (1 + _MOST_PADDING) * sum(steps) else None

    def _fit(self, requests: int, steps: int, positions: int) -> Shape | None:
        shape = self._pad(requests, steps, positions)
        rows = shape.requests * shape.steps
        if self.stage == "frame":
            fits = shape.requests * shape.positions <= _MOST_FRAME_POSITIONS
        elif self.stage == "prefill":
            fits = rows <= self.capacity.prefill_steps and shape.positions < _PREFILL_POSITIONS[-1]
        else:
            fits = rows <= self.capacity.codec_steps
        return shape if fits or requests == 1 else None

    def _pad(self, requests: int, steps: int, positions: int) -> Shape:
        if self.stage == "prefill":
            steps = max(_next_power(steps), _FEWEST_PREFILL_STEPS)
        lengths = _FRAME_POSITIONS if self.stage == "frame" else _PREFILL_POSITIONS
        length = next((n for n in lengths if n >= positions), _next_power(positions))
        return Shape(_next_power(requests), steps, length if self.longest else 0)


def _next_power(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def _powers(count: int) -> list[int]:
    """From 1 to the first that reaches `count`."""
    return [1 << exponent for exponent in range(_next_power(count).bit_length())]
