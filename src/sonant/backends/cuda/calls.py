"""One program at one bucket: a copy to the card, a graph, and a copy back."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from sonant.arrays import Array
from sonant.backends.base import Batch, Capacity
from sonant.backends.cuda.card import Stream
from sonant.backends.cuda.kernels.common import View
from sonant.backends.cuda.launches import ceil_div
from sonant.backends.cuda.lowering import lower
from sonant.backends.cuda.memory import most_steps
from sonant.backends.cuda.plan import DTYPES, Bucket, Header, Plan, Resources
from sonant.backends.cuda.staging import Tray, Trays
from sonant.backends.cuda.workspace import Flow
from sonant.backends.graph import Program, Stage
from sonant.backends.ops import Value

_ALIGNMENT = 32  # words
_LARGEST_SPARE = 8 << 20  # likewise
_SPARE_TRAYS = 4
# Room for a request costs attention time even when empty, so shorter prompts take a larger bucket.
_SHORT_PROMPT = 8
# The header's two counts each start a 16-byte word, as Triton likes its pointers to.
_STEP_COUNT, _REQUESTS = 4, 8


def buckets_for(stage: Stage, capacity: Capacity) -> list[Bucket]:
    """Powers of two, largest first. Kernels skip padding, so finer ones would gain little."""
    limits = {"prefill": capacity.prefill_steps, "codec": capacity.codec_steps}
    most = limits.get(stage, capacity.batch)
    sizes = {min(1 << power, most) for power in range(most.bit_length() + 1)}
    each = most_steps(stage, capacity)

    def bucket(steps: int) -> Bucket:
        sparse = stage == "prefill" and steps < most
        requests = ceil_div(steps, _SHORT_PROMPT) if sparse else steps
        return Bucket(min(requests, capacity.batch), steps, min(steps, each))

    return [bucket(steps) for steps in sorted(sizes, reverse=True)]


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

    def used(self, steps: int, requests: int) -> int:
        """The words up to the last that is in use."""
        sizes = {name: v.count(steps, requests) * v.channels for name, v in self.values.items()}
        return max((self.offsets[name] + size for name, size in sizes.items()), default=0)

    def arrays(self, buffer: Array, steps: int, requests: int) -> dict[str, Array]:
        """The rows in use."""
        arrays = {}
        for name, value in self.values.items():
            shape, start = (value.count(steps, requests), value.channels), self.offsets[name]
            words = buffer[start : start + shape[0] * shape[1]]
            arrays[name] = words.view(value.dtype).reshape(shape)
        return arrays


class InFlight:
    def __init__(self, trays: Trays, tray: Tray, outputs: dict[str, Array]) -> None:
        self._trays, self._tray, self._outputs = trays, tray, outputs

    def __del__(self) -> None:
        self._trays.give_back(self._tray)

    def ready(self) -> bool:
        return self._tray.done.passed()

    def result(self) -> dict[str, Array]:
        self._tray.done.wait()
        return {name: pinned.copy() for name, pinned in self._outputs.items()}


class Call:
    def __init__(
        self,
        program: Program,
        flow: Flow,
        bucket: Bucket,
        resources: Resources,
        stream: Stream,
        trays: Trays,
    ) -> None:
        self.bucket, self._stream, self._trays = bucket, stream, trays
        self._resources = resources  # The graph holds only their addresses.
        self._owners = _REQUESTS + 4 * bucket.requests
        self._inputs = Parcel.of(program.inputs, bucket, self._owners + bucket.steps)
        self._outputs = Parcel.of(program.outputs, bucket)
        self._tray_words = self._inputs.size + self._outputs.size
        self._inbox, self._outbox = (
            torch.zeros(parcel.size, dtype=torch.int32, device=resources.card.device)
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
        self._replay()  # With no requests, it changes nothing that lasts.
        if self._tray_words <= _LARGEST_SPARE:
            self._trays.stock(self._tray_words, _SPARE_TRAYS)

    def run(self, batch: Batch, steps: int, inputs: Mapping[str, Array]) -> InFlight:
        requests, sent = len(batch.slots), self._inputs.size
        tray = self._trays.take(self._tray_words)
        self._describe(batch, steps, tray.words)
        for name, array in self._inputs.arrays(tray.words, steps, requests).items():
            array[:] = inputs[name].reshape(array.shape)
        self._stream.copy(self._inbox.data_ptr(), tray.address, 4 * sent)
        self._replay()
        if received := self._outputs.used(steps, requests):
            self._stream.copy(tray.address + 4 * sent, self._outbox.data_ptr(), 4 * received)
        tray.done.set()
        return InFlight(self._trays, tray, self._outputs.arrays(tray.words[sent:], steps, requests))

    def _describe(self, batch: Batch, steps: int, words: Array) -> None:
        requests = len(batch.slots)
        words[: self._owners] = 0
        words[0], words[_STEP_COUNT] = requests, steps
        slots, starts, firsts, counts = words[_REQUESTS:][: 4 * requests].reshape(-1, 4).T
        slots[:], starts[:], counts[:] = batch
        firsts[:] = counts.cumsum() - counts
        words[self._owners :][:steps] = np.arange(requests).repeat(counts)
