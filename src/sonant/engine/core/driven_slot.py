"""A slot that a caller drives call by call, outside the scheduler's batches."""

from collections.abc import Mapping
from typing import NamedTuple

from sonant.arrays import Array
from sonant.backends.base import Batch
from sonant.engine.core.loaded import LoadedModel
from sonant.engine.core.loop import DeviceTask, closed_error
from sonant.errors import OverloadedError
from sonant.models.base import Segment

Outputs = dict[str, Array]


class _Call(NamedTuple):
    program: str
    inputs: Mapping[str, Array]
    start: int
    steps: int
    positions: int  # of the backbone, after it


class DrivenSlot:
    """It is kept as a prefix is, so an idle one holds nothing that a listener needs. One
    that was evicted makes its calls again. For one thread at a time."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, self._key = loaded, object()
        self._calls: list[_Call] = []
        self._done = self.positions = self._frames = 0

    def run(self, *segments: Segment, remember: bool = True) -> Outputs:
        """Gives the last call's outputs. Calls that change no state need not be remembered, and
        those that fail are as if never made."""
        count, before = len(self._calls), (self.positions, self._frames)
        try:
            for segment in segments:
                self._add(segment)
            return self._loaded.core.run(self._catch_up())
        except BaseException:
            self._key, remember = object(), False
            raise
        finally:
            if not remember:
                del self._calls[count:]
                self._done, (self.positions, self._frames) = min(self._done, count), before

    def _add(self, segment: Segment) -> None:
        program, capacity = self._loaded.programs[segment.program], self._loaded.capacity
        done, decoding = 0, program.stage == "codec"
        while left := segment.steps - done:
            steps = capacity.chunk(left) if decoding else min(left, capacity.prefill_steps)
            inputs = {k: segment.rows(k, v, done, steps) for k, v in program.inputs.items()}
            start, done = self._frames if decoding else self.positions, done + steps
            self._frames += steps * decoding
            self.positions += steps * (program.stage == "prefill" or segment.program == "step")
            self._calls.append(_Call(segment.program, inputs, start, steps, self.positions))

    def _catch_up(self) -> DeviceTask[Outputs]:
        while scheduler := self._loaded.scheduler:
            self._done *= scheduler.cache.find(self._key) is not None
            call = self._calls[self._done]
            if (slot := scheduler.cache.grow(self._key, call.positions)) is None:
                raise OverloadedError("KV memory is full; try again, or raise kv_memory_mb")
            batch = Batch([slot], [call.start], [call.steps])
            outputs = scheduler.runtime.run(call.program, batch, call.inputs).result()
            self._done += 1
            if self._done == len(self._calls):
                return outputs
            yield
        raise closed_error()
