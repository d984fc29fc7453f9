"""One program at one bucket: a copy to the card, a graph, and a copy back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from sonant.arrays import Array
from sonant.backends.base import Batch, Capacity
from sonant.backends.cuda.card import Stream
from sonant.backends.cuda.kernels.common import View
from sonant.backends.cuda.lowering import lower
from sonant.backends.cuda.memory import most_steps
from sonant.backends.cuda.plan import DTYPES, Bucket, Header, Plan, Resources
from sonant.backends.cuda.workspace import Flow
from sonant.backends.graph import Program, Stage
from sonant.backends.ops import Value

_ALIGNMENT = 32  # words
_LARGEST_SPARE = 8 << 20  # likewise
# The header's two counts each start a 16-byte word, as Triton likes its pointers to.
_STEP_COUNT, _REQUESTS = 4, 8


def buckets_for(stage: Stage, capacity: Capacity) -> list[Bucket]:
    """Powers of two, largest first. Kernels skip padding, so finer ones would gain little."""
    limits = {"prefill": capacity.prefill_steps, "codec": capacity.codec_steps}
    most = limits.get(stage, capacity.batch)
    sizes = {min(1 << power, most) for power in range(most.bit_length() + 1)}
    each = most_steps(stage, capacity)
    return [Bucket(min(n, capacity.batch), n, min(n, each)) for n in sorted(sizes, reverse=True)]


class Parcel(NamedTuple):
    """Where named values lie in a buffer of 4-byte words."""

    values: Mapping[str, Value]
    offsets: dict[str, int]
    size: int

    @classmethod
    def of(cls, values: Mapping[str, Value], bucket: Bucket, size: int = 0) -> "Parcel":
        offsets = {}
        for name, value in values.items():
            offsets[name] = size + -size % _ALIGNMENT
            size = offsets[name] + bucket.count(value) * value.channels
        return cls(values, offsets, size)

    def views(self, buffer: torch.Tensor) -> dict[str, View]:
        return {
            name: View(buffer[self.offsets[name] :].view(DTYPES[value.dtype]), value.channels)
            for name, value in self.values.items()
        }

    def arrays(self, buffer: Array, steps: int, requests: int) -> dict[str, Array]:
        """The rows in use."""
        arrays = {}
        for name, value in self.values.items():
            shape, start = (value.count(steps, requests), value.channels), self.offsets[name]
            words = buffer[start : start + shape[0] * shape[1]]
            arrays[name] = words.view(value.dtype).reshape(shape)
        return arrays


@dataclass(frozen=True)
class InFlight:
    _done: torch.cuda.Event
    _outputs: dict[str, Array]

    def ready(self) -> bool:
        return bool(self._done.query())

    def result(self) -> dict[str, Array]:
        self._done.synchronize()
        return {name: pinned.copy() for name, pinned in self._outputs.items()}


class Call:
    def __init__(
        self, program: Program, flow: Flow, bucket: Bucket, resources: Resources, stream: Stream
    ) -> None:
        self.bucket, self._card, self._stream = bucket, resources.card, stream
        self._resources = resources  # The graph holds only their addresses.
        self._owners = _REQUESTS + 4 * bucket.requests
        self._inputs = Parcel.of(program.inputs, bucket, self._owners + bucket.steps)
        self._outputs = Parcel.of(program.outputs, bucket)
        self._inbox, self._outbox = (
            torch.zeros(parcel.size, dtype=torch.int32, device=self._card.device)
            for parcel in (self._inputs, self._outputs)
        )
        header = Header(*(self._inbox[at:] for at in (0, _STEP_COUNT, _REQUESTS, self._owners)))
        plan = Plan(resources, flow, bucket, header)
        lower(plan, program, self._inputs.views(self._inbox), self._outputs.views(self._outbox))
        self.launches = plan.launches

    def record(self) -> None:
        """Also pays for what a first call would: uploading the graph, and pinning memory."""
        self._replay = self._stream.record(self.launches)
        self.launches = []  # So many small objects would lengthen every pause for garbage.
        with self._stream.current():
            self._replay()  # With no requests, it changes nothing that lasts.
        sizes = (self._inputs.size, self._outputs.size) * 3
        spares = [self._card.host_buffer(size) for size in sizes if size <= _LARGEST_SPARE]
        del spares

    def run(self, batch: Batch, steps: int, inputs: Mapping[str, Array]) -> InFlight:
        requests = len(batch.slots)
        sent, received = (self._card.host_buffer(p.size) for p in (self._inputs, self._outputs))
        words = sent.numpy()
        self._describe(batch, steps, words)
        for name, array in self._inputs.arrays(words, steps, requests).items():
            array[:] = inputs[name].reshape(array.shape)
        with self._stream.current():
            self._inbox.copy_(sent, non_blocking=True)
            self._replay()
            received.copy_(self._outbox, non_blocking=True)
        outputs = self._outputs.arrays(received.numpy(), steps, requests)
        return InFlight(self._stream.mark(), outputs)

    def _describe(self, batch: Batch, steps: int, words: Array) -> None:
        requests = len(batch.slots)
        words[: self._owners] = 0
        words[0], words[_STEP_COUNT] = requests, steps
        slots, starts, firsts, counts = words[_REQUESTS:][: 4 * requests].reshape(-1, 4).T
        slots[:], starts[:], counts[:] = batch
        firsts[:] = counts.cumsum() - counts
        words[self._owners :][:steps] = np.arange(requests).repeat(counts)
