"""Programs as graphs, on one stream for the codec and one for the rest."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from sonant.arrays import Array
from sonant.backends.base import Batch, Capacity, Pending, Runtime
from sonant.backends.cuda.calls import Call, buckets_for
from sonant.backends.cuda.card import Card, Stream
from sonant.backends.cuda.formats import for_card
from sonant.backends.cuda.memory import Pages, States, position_bytes
from sonant.backends.cuda.plan import Resources
from sonant.backends.cuda.staging import Trays
from sonant.backends.cuda.weights import Weights
from sonant.backends.cuda.workspace import Flow, Workspace
from sonant.backends.graph import Program, resources
from sonant.backends.ops import KvCache, State
from sonant.weights.precision import Precision

# Of the memory that weights and states leave. The rest is for the workspace and other models.
_MOST_FOR_PAGES = 0.6
# That can open together without pinning more memory.
_SLOTS_AT_ONCE = 64


@dataclass(frozen=True)
class _Lane:
    """Programs that share a stream. Only that stream touches their states, so none waits."""

    programs: Mapping[str, Program]
    stream: Stream
    trays: Trays
    states: States


class CudaRuntime(Runtime):
    def __init__(
        self, card: Card, programs: Mapping[str, Program], precision: Precision, capacity: Capacity
    ) -> None:
        self._card, self._lanes, every = card, list[_Lane](), programs.values()
        precision = for_card(precision, every)
        weights = Weights(every, precision, card.device)
        for urgent, group in zip((False, True), _split(programs), strict=False):
            stream = card.stream(urgent)
            states = States(group.values(), precision, capacity, card.device)
            self._lanes.append(_Lane(group, stream, Trays(card, stream), states))
        kv_bytes = min(capacity.kv_bytes, int(card.free_bytes() * _MOST_FOR_PAGES))
        super().__init__(replace(capacity, kv_bytes=kv_bytes), position_bytes(every, precision))
        self._pages = Pages(every, precision, self.slots, card.device)
        self._lanes[0].trays.stock(self.slots.table.shape[1], min(capacity.slots, _SLOTS_AT_ONCE))
        self.calls: dict[str, list[Call]] = {}
        for lane in self._lanes:
            workspace = Workspace(card.device)
            shared = Resources(card, precision, weights, lane.states, self._pages, workspace)
            for name, program in lane.programs.items():
                flow, buckets = Flow(program), buckets_for(program.stage, capacity)
                calls = [
                    Call(program, flow, bucket, shared, lane.stream, lane.trays)
                    for bucket in buckets
                ]
                self.calls[name] = calls[::-1]
        self._record([call for calls in self.calls.values() for call in calls])

    def __del__(self) -> None:
        # PyTorch would hand this memory on at once, unaware of calls still in flight.
        self._drain()

    def run(self, program: str, batch: Batch, inputs: Mapping[str, Array]) -> Pending:
        requests, steps, longest = len(batch.slots), sum(batch.steps), max(batch.steps)
        for call in self.calls[program]:
            most = call.bucket
            if requests <= most.requests and steps <= most.steps and longest <= most.steps_each:
                return call.run(batch, steps, inputs)
        raise ValueError(f"{program} cannot take {steps} steps of {requests} requests in one call")

    def _start(self, slot: int, parent: int | None, page_copy: tuple[int, int] | None) -> None:
        main, row = self._lanes[0], self.slots.table[slot]
        tray = main.trays.take(len(row))
        tray.words[: len(row)] = row
        main.stream.copy(self._pages.table.data_ptr() + slot * row.nbytes, tray.address, row.nbytes)
        tray.done.set()
        main.trays.give_back(tray)
        if page_copy is not None:
            self._pages.copy(main.stream, *page_copy)
        for lane in self._lanes:
            lane.states.start(lane.stream, slot, parent)

    def _record(self, calls: Collection[Call]) -> None:
        self._card.compile(launch for call in calls for launch in call.launches)
        self._card.synchronize()
        for call in calls:
            call.record()
        self._drain()

    def _drain(self) -> None:
        for lane in self._lanes:
            lane.stream.synchronize()


def _split(programs: Mapping[str, Program]) -> list[Mapping[str, Program]]:
    """The rest and the codec, or all together if the codec has pages or shares any state."""
    codec = {name: program for name, program in programs.items() if program.stage == "codec"}
    rest = {name: program for name, program in programs.items() if name not in codec}

    def lasting(group: Mapping[str, Program]) -> set[State | KvCache]:
        return {*resources(group.values(), State), *resources(group.values(), KvCache)}

    paged = any(cache.window is None for cache in resources(codec.values(), KvCache))
    apart = codec and not paged and lasting(codec).isdisjoint(lasting(rest))
    return [rest, codec] if apart else [programs]
