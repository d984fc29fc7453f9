"""LFM3's repetition penalty, which has to outlast passes, text steps and end frames."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sonant.backends.graph import Graph
from sonant.backends.ops import State, Value


class Penalty:
    """What the repetition penalty remembers of each codebook: the codes of this turn's frames."""

    def __init__(self, count: int, classes: int, memory: int) -> None:
        self.memory = memory
        self.recent, self._before = ([State(1, classes) for _ in range(count)] for _ in range(2))

    def clear(self, g: Graph) -> None:
        nothing = g.constant(np.zeros(self.recent[0].channels, np.float32))
        for state in self.recent:
            g.store(nothing, state)

    def mark(self, g: Graph) -> Callable[[], None]:
        """Before a frame. What it returns undoes the draws made since."""
        marked = [g.load(state) for state in self.recent]

        def store(states: Sequence[State]) -> None:
            for value, state in zip(marked, states, strict=True):
                g.store(value, state)

        store(self._before)
        return partial(store, self.recent)

    def take_back(self, g: Graph, ended: Value) -> None:
        """Forgets the last frame where `ended` is 1, since an end frame's codes do not count."""
        one, minus = (g.constant(np.full(1, sign, np.float32)) for sign in (1, -1))
        stands = g.add(g.multiply(ended, minus), one)
        for state, before in zip(self.recent, self._before, strict=True):
            kept = g.multiply(g.load(state), stands)
            g.store(g.add(kept, g.multiply(g.load(before), ended)), state)
