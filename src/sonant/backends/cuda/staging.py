"""Pinned memory, through which everything passes to and from the card."""

from collections import defaultdict, deque
from typing import NamedTuple

import torch

from sonant.arrays import Ints
from sonant.backends.cuda.card import Card, Stream
from sonant.backends.cuda.driver import Event
from sonant.backends.cuda.launches import power_of_two


class Tray(NamedTuple):
    memory: torch.Tensor
    address: int
    words: Ints
    done: Event  # with the copies that were queued on it


class Trays:
    """For one stream. Pinning is slow, so trays are kept, by size."""

    def __init__(self, card: Card, stream: Stream) -> None:
        self._card, self._stream = card, stream
        self._spare = defaultdict[int, deque[Tray]](deque)

    def stock(self, words: int, count: int) -> None:
        spare = self._spare[power_of_two(words)]
        spare += [self._new(words) for _ in range(count - len(spare))]

    def take(self, words: int) -> Tray:
        spare = self._spare[power_of_two(words)]
        return spare.popleft() if spare and spare[0].done.passed() else self._new(words)

    def give_back(self, tray: Tray) -> None:
        """The card may still be using it."""
        self._spare[len(tray.words)].append(tray)

    def _new(self, words: int) -> Tray:
        memory = self._card.host_buffer(power_of_two(words))
        return Tray(memory, memory.data_ptr(), memory.numpy(), self._stream.event())
