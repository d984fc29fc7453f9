"""What the engine asks of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple, Protocol

from sonant.arrays import Array
from sonant.backends.graph import Program
from sonant.backends.ops import Linear
from sonant.backends.slots import Slots
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision


class Pending(Protocol):
    """A call that may still be running. One that shares the device with other calls may also have
    `seconds`, its own part of their time."""

    def ready(self) -> bool: ...

    def result(self) -> dict[str, Array]:
        """Waits if need be. The arrays are the caller's to keep."""


@dataclass(frozen=True)
class Completed:
    outputs: dict[str, Array]

    def ready(self) -> bool:
        return True

    def result(self) -> dict[str, Array]:
        return self.outputs


class Batch(NamedTuple):
    """For each request in a call: its slot, the steps it has already taken, and its steps now."""

    slots: Sequence[int] | Array
    starts: Sequence[int] | Array
    steps: Sequence[int] | Array


@dataclass(frozen=True)
class Capacity:
    slots: int
    kv_bytes: int
    positions: int = 4096  # in one slot
    batch: int = 16  # requests in one call
    prefill_steps: int = 64  # in one call, over all requests
    codec_steps: int = 8  # likewise
    chunk_steps: int = 8  # in one codec call, for one request
    any_chunk: bool = False  # Otherwise only powers of two, which keeps the shapes few.

    def chunk(self, available: int) -> int:
        """The steps for a request's next codec call."""
        steps = min(available, self.chunk_steps)
        return steps if self.any_chunk else 1 << steps.bit_length() - 1


class Rates(NamedTuple):
    """The best that a device was measured to do."""

    bytes_per_s: float
    multiply_adds_per_s: float
    # Rates of reading the same bytes over and over, by their count, where caches make that faster.
    reread_bytes_per_s: Mapping[int, float] = MappingProxyType({})
    # For weight formats that have a rate of their own.
    format_multiply_adds_per_s: Mapping[str, float] = MappingProxyType({})


class Runtime(ABC):
    """Programs that are ready to run, and the state they share. For one thread at a time."""

    def __init__(self, capacity: Capacity, position_bytes: int) -> None:
        self.position_bytes = position_bytes
        self.slots = Slots(capacity.slots, capacity.positions, capacity.kv_bytes, position_bytes)

    def open(self, positions: int, parent: int | None = None, inherited: int = 0) -> int | None:
        """A slot with room for `positions` keys, or None if slots or KV memory are short.

        It starts empty, or with the state and the first `inherited` positions of `parent`, which
        must take no more steps.
        """
        opened = self.slots.open(positions, parent, inherited)
        if opened is None:
            return None
        slot, page_copy = opened
        self._start(slot, parent, page_copy)
        return slot

    def close(self, slot: int) -> None:
        self.slots.close(slot)

    def prepare(self, requests: int) -> Generator[None, None, None]:
        """Readies every shape for up to this many requests at once, if `load` left them to their
        first use. Warming up runs it on the thread that will `run`, and it yields between shapes
        so that other models on the device keep speaking."""
        yield from ()

    @abstractmethod
    def run(self, program: str, batch: Batch, inputs: Mapping[str, Array]) -> Pending:
        """May return before the work is done, so that the next call can be queued."""

    @abstractmethod
    def _start(self, slot: int, parent: int | None, page_copy: tuple[int, int] | None) -> None:
        """Clears a slot, or copies its parent's state and part-filled page (source, target)."""


class Backend(ABC):
    name: str
    auto_precision: str
    max_requests = 64
    # Whether loading is too slow to do while serving.
    loads_ahead = False
    # Whether a model must be loaded on the thread that will run it.
    loads_on_core = False
    # Whether a call costs enough to run the backbone's step and the head as one program.
    joins_step_and_head = False

    def attach_thread(self) -> None:  # noqa: B027 (Most devices need nothing.)
        """Readies the calling thread to run programs that another thread loaded."""

    def precision_for(self, programs: Collection[Program]) -> str:
        """What `auto` means for one model."""
        return self.auto_precision

    def fast_codec(self, programs: Iterable[Program]) -> str:
        """The codec's format at every precision below fp32, unless the caller names one."""
        return "fp32"

    def capacity(self, slots: int, kv_bytes: int | None) -> Capacity:
        return Capacity(slots, kv_bytes or 2 << 30)

    @abstractmethod
    def load(
        self,
        programs: Mapping[str, Program],
        origin: Origin,
        precision: Precision,
        capacity: Capacity,
    ) -> Runtime: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def measure_rates(self) -> Rates: ...

    def matmul_work(self, op: Linear, precision: Precision) -> tuple[str, float]:
        """The format that an op runs in, and its multiply-adds for one step."""
        return precision.of(op.weight.part), op.out.rows * op.weight.size
