"""Runs programs: a call is one copy to the GPU, one CUDA graph, and one copy back."""

import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from sonant.arrays import Array
from sonant.backends.base import Batch, Capacity, Pending, Runtime
from sonant.backends.cuda.device import Gpu, PinnedBuffer, PinnedPool, Stream
from sonant.backends.cuda.kernels.common import View
from sonant.backends.cuda.launches import ceil_div
from sonant.backends.cuda.lowering import forward_stores, lower
from sonant.backends.cuda.memory import Pages, States, Workspace, most_steps, position_bytes
from sonant.backends.cuda.plan import DTYPES, Bucket, Dataflow, Header, Plan, Resources
from sonant.backends.cuda.weights import Weights, for_gpu
from sonant.backends.graph import Program, Stage, resources
from sonant.backends.ops import KvCache, State, Value
from sonant.weights.precision import Precision

# Of the memory that weights and states leave. The rest is for the workspace and other models.
_MOST_FOR_PAGES = 0.6
# That can open together without pinning more memory.
_SLOTS_AT_ONCE = 64
_ALIGNMENT = 32  # words
_LARGEST_SPARE = 8 << 20  # likewise
_WORTH_LENDING = 1 << 16  # likewise
# The codec has more, since its results are lent out.
_SPARE_BUFFERS = {"prefill": 4, "frame": 4, "codec": 8}
_CALLS_AT_ONCE = 2  # that the engine queues on one stream
# Room for a request costs attention time even when empty, so shorter prompts take a larger bucket.
_SHORT_PROMPT = 8
# The header's two counts each start a 16-byte word, as Triton likes its pointers to.
_STEP_COUNT, _REQUESTS = 4, 8


@dataclass(frozen=True)
class _Queue:
    """Programs that share a stream. Only that stream touches their states, so none waits."""

    programs: Mapping[str, Program]
    stream: Stream
    pinned: PinnedPool
    states: States


class CudaRuntime(Runtime):
    def __init__(
        self, gpu: Gpu, programs: Mapping[str, Program], precision: Precision, capacity: Capacity
    ) -> None:
        self._gpu, self._queues, every = gpu, list[_Queue](), programs.values()
        precision = for_gpu(precision, every)
        weights = Weights(every, precision, gpu.device)
        for urgent, group in zip((False, True), _split(programs), strict=False):
            stream = gpu.stream(urgent)
            states = States(group.values(), precision, capacity, gpu.device)
            self._queues.append(_Queue(group, stream, PinnedPool(gpu, stream), states))
        kv_bytes = min(capacity.kv_bytes, int(gpu.free_bytes() * _MOST_FOR_PAGES))
        super().__init__(replace(capacity, kv_bytes=kv_bytes), position_bytes(every, precision))
        self._pages = Pages(every, precision, self.slots, gpu.device)
        row_words = self.slots.table.shape[1]
        self._queues[0].pinned.reserve(row_words, min(capacity.slots, _SLOTS_AT_ONCE))
        self._graphs: dict[str, list[_CapturedGraph]] = {}
        for queue in self._queues:
            workspace = Workspace(gpu.device)
            shared = Resources(gpu, precision, weights, queue.states, self._pages, workspace)
            for name, program in queue.programs.items():
                flow, buckets = Dataflow(forward_stores(program)), _buckets(program.stage, capacity)
                graphs = [_CapturedGraph(flow, bucket, shared, queue) for bucket in buckets]
                self._graphs[name] = graphs[::-1]
        self._capture([graph for graphs in self._graphs.values() for graph in graphs])

    def __del__(self) -> None:
        # PyTorch would hand this memory on at once, unaware of calls still in flight.
        self._drain()

    def run(self, program: str, batch: Batch, inputs: Mapping[str, Array]) -> Pending:
        counts = np.asarray(batch.steps)
        requests, steps, longest = len(counts), int(counts.sum()), int(counts.max())
        for graph in self._graphs[program]:
            most = graph.bucket
            if requests <= most.requests and steps <= most.steps and longest <= most.steps_each:
                return graph.run(batch, steps, inputs)
        raise ValueError(f"{program} cannot take {steps} steps of {requests} requests in one call")

    def _start(self, slot: int, parent: int | None, page_copy: tuple[int, int] | None) -> None:
        main, row = self._queues[0], self.slots.table[slot]
        buffer = main.pinned.take(len(row))
        buffer.words[: len(row)] = row
        target = self._pages.table.data_ptr() + slot * row.nbytes
        main.stream.copy(target, buffer.address, row.nbytes)
        buffer.done.set()
        main.pinned.give_back(buffer)
        if page_copy is not None:
            self._pages.copy(main.stream, *page_copy)
        for queue in self._queues:
            queue.states.start(queue.stream, slot, parent)

    def _capture(self, graphs: Collection["_CapturedGraph"]) -> None:
        self._gpu.compile(launch for graph in graphs for launch in graph.launches)
        self._gpu.synchronize()
        for graph in graphs:
            graph.capture()
        self._drain()

    def _drain(self) -> None:
        for queue in self._queues:
            queue.stream.synchronize()


class _Layout(NamedTuple):
    """Where named values lie in a buffer of 4-byte words."""

    values: Mapping[str, Value]
    offsets: dict[str, int]
    size: int

    @classmethod
    def of(cls, values: Mapping[str, Value], bucket: Bucket, size: int = 0) -> "_Layout":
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

    def arrays(self, buffer: Array, steps: int, requests: int) -> tuple[dict[str, Array], int]:
        """The rows in use, and the word at which the last of them ends."""
        arrays, end = {}, 0
        for name, value in self.values.items():
            rows, start = value.count(steps, requests), self.offsets[name]
            end = start + rows * value.channels
            arrays[name] = buffer[start:end].view(value.dtype).reshape(rows, value.channels)
        return arrays, end


class _InFlight:
    def __init__(self, pool: PinnedPool, buffer: PinnedBuffer, outputs: dict[str, Array]) -> None:
        self._pool, self._buffer, self._outputs = pool, buffer, outputs

    def __del__(self) -> None:
        self._pool.give_back(self._buffer)

    def ready(self) -> bool:
        return self._buffer.done.passed()

    def result(self) -> dict[str, Array]:
        self._buffer.done.wait()
        return {name: self._lend_or_copy(pinned) for name, pinned in self._outputs.items()}

    def _lend_or_copy(self, pinned: Array) -> Array:
        """A large result is lent where it lies, and holds its buffer until it is dropped. That is
        only done while the pool has others, so callers who keep results pin no more memory."""
        if pinned.size < _WORTH_LENDING or self._pool.spares_like(self._buffer) < _CALLS_AT_ONCE:
            return pinned.copy()
        lent = np.frombuffer(pinned.data, pinned.dtype)  # Every view of it refers to it.
        weakref.finalize(lent, lambda _: None, self)  # Keeps this call alive for as long.
        return lent.reshape(pinned.shape)


class _CapturedGraph:
    """One program at one bucket."""

    def __init__(self, flow: Dataflow, bucket: Bucket, shared: Resources, queue: _Queue) -> None:
        self.bucket, self._stream, self._pinned = bucket, queue.stream, queue.pinned
        self._resources = shared  # The graph holds only their addresses.
        self._stage = flow.stage
        self._owners = _REQUESTS + 4 * bucket.requests
        self._inputs = _Layout.of(flow.program.inputs, bucket, self._owners + bucket.steps)
        self._outputs = _Layout.of(flow.program.outputs, bucket)
        self._words = self._inputs.size + self._outputs.size
        self._inbox, self._outbox = (
            torch.zeros(layout.size, dtype=torch.int32, device=shared.gpu.device)
            for layout in (self._inputs, self._outputs)
        )
        header = Header(*(self._inbox[at:] for at in (0, _STEP_COUNT, _REQUESTS, self._owners)))
        plan = Plan(shared, flow, bucket, header)
        lower(plan, self._inputs.views(self._inbox), self._outputs.views(self._outbox))
        self.launches = plan.launches

    def capture(self) -> None:
        """Also pays for what a first call would: uploading the graph, and pinning memory."""
        self._replay = self._stream.capture(self.launches)
        self.launches = []  # So many small objects would lengthen every garbage collection.
        self._replay()  # With no requests, it changes nothing that lasts.
        if self._words <= _LARGEST_SPARE:
            self._pinned.reserve(self._words, _SPARE_BUFFERS[self._stage])

    def run(self, batch: Batch, steps: int, inputs: Mapping[str, Array]) -> _InFlight:
        requests, buffer = len(batch.slots), self._pinned.take(self._words)
        self._write_header(batch, steps, buffer.words)
        arrays, sent = self._inputs.arrays(buffer.words, steps, requests)
        for name, array in arrays.items():
            array[:] = inputs[name].reshape(array.shape)
        self._stream.copy(self._inbox.data_ptr(), buffer.address, 4 * (sent or self._inputs.size))
        self._replay()
        first = self._inputs.size
        outputs, received = self._outputs.arrays(buffer.words[first:], steps, requests)
        if received:
            self._stream.copy(buffer.address + 4 * first, self._outbox.data_ptr(), 4 * received)
        buffer.done.set()
        return _InFlight(self._pinned, buffer, outputs)

    def _write_header(self, batch: Batch, steps: int, words: Array) -> None:
        requests = len(batch.slots)
        words[: self._owners] = 0
        words[0], words[_STEP_COUNT] = requests, steps
        table = words[_REQUESTS : _REQUESTS + 4 * requests]
        table[0::4], table[1::4], table[3::4] = batch
        if self._stage != "frame":
            counts = table[3::4]
            table[2::4] = counts.cumsum() - counts
            words[self._owners : self._owners + steps] = np.arange(requests).repeat(counts)


def _buckets(stage: Stage, capacity: Capacity) -> list[Bucket]:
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


def _split(programs: Mapping[str, Program]) -> list[Mapping[str, Program]]:
    """The rest and the codec, or all together if the codec has pages or shares any state."""
    codec = {name: program for name, program in programs.items() if program.stage == "codec"}
    rest = {name: program for name, program in programs.items() if name not in codec}

    def lasting(group: Mapping[str, Program]) -> set[State | KvCache]:
        return {*resources(group.values(), State), *resources(group.values(), KvCache)}

    paged = any(cache.window is None for cache in resources(codec.values(), KvCache))
    apart = codec and not paged and lasting(codec).isdisjoint(lasting(rest))
    return [rest, codec] if apart else [programs]
