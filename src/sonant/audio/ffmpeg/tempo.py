"""FFmpeg's time stretching, a block at a time."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import av

from sonant.arrays import Floats

_SLOWEST = 0.5  # The lower limit of one atempo filter. Slower speeds take two.


class Tempo:
    def __init__(self, speed: float, rate: int) -> None:
        self._rate = rate
        self._graph = graph = av.filter.Graph()
        graph.threads = 1  # Otherwise each stream starts a thread for every core.
        source = graph.add_abuffer(
            sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
        )
        steps = [speed] if speed >= _SLOWEST else [_SLOWEST, speed / _SLOWEST]
        filters = [graph.add("atempo", repr(float(step))) for step in steps]
        graph.link_nodes(source, *filters, graph.add("abuffersink")).configure()

    def process(self, block: Floats) -> Iterator[Floats]:
        frame = av.AudioFrame.from_ndarray(block[None], format="flt", layout="mono")
        frame.sample_rate = self._rate
        self._graph.push(frame)
        with suppress(BlockingIOError):
            while isinstance(ready := self._graph.pull(), av.AudioFrame):
                yield ready.to_ndarray()[0].astype("f4")
