"""GPU memory: each slot's states and window rings, the KV pages, and the workspace of a call."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import torch
import triton.language as tl

from sonant.backends import ops
from sonant.backends.base import Capacity
from sonant.backends.cuda.device import Stream
from sonant.backends.cuda.kernels.attention import Cache
from sonant.backends.cuda.kernels.common import View
from sonant.backends.cuda.weights import KV_TYPES, window_type
from sonant.backends.graph import Program, Stage, resources
from sonant.backends.slots import PAGE, Slots
from sonant.weights.precision import Precision

_ALIGNMENT = 32  # floats
_SMALLEST_BLOCK = 1 << 12  # bytes


def most_steps(stage: Stage, capacity: Capacity) -> int:
    """For one request in one call."""
    chunk = min(capacity.chunk_steps, capacity.codec_steps)
    return {"frame": 1, "codec": chunk, "prefill": capacity.prefill_steps}[stage]


def _paged(programs: Collection[Program]) -> list[ops.KvCache]:
    return [cache for cache in resources(programs, ops.KvCache) if cache.window is None]


def position_bytes(programs: Collection[Program], precision: Precision) -> int:
    element, scale = KV_TYPES[precision.kv].itemsize, 4 * (precision.kv == "int8")
    return sum(2 * cache.heads * (cache.head_size * element + scale) for cache in _paged(programs))


class States:
    """One row of floats for each slot, which holds all its fixed-size state, and a blank one."""

    def __init__(
        self, programs: Collection[Program], precision: Precision, capacity: Capacity, device: str
    ) -> None:
        floats: dict[ops.State | ops.KvCache, int] = {
            state: state.rows * state.channels for state in resources(programs, ops.State)
        }
        rings = _rings(programs, precision, capacity)
        for cache, (ring, dtype) in rings.items():
            floats[cache] = 2 * cache.heads * ring * cache.head_size * dtype.itemsize // 4
        sizes = [size + -size % _ALIGNMENT for size in floats.values()]
        self._rows = torch.zeros((capacity.slots + 1, sum(sizes)), device=device)
        self._address, self._row_bytes = self._rows.data_ptr(), 4 * sum(sizes)
        self._blank = capacity.slots
        self._views, offset = {}, 0
        for item, size in zip(floats, sizes, strict=True):
            self._views[item] = View(self._rows.flatten()[offset:], sum(sizes))
            offset += size
        self.rings: dict[ops.KvCache, Cache] = {}
        for cache, (ring, dtype) in rings.items():
            data, stride = self._views[cache].data.view(dtype), sum(sizes) * 4 // dtype.itemsize
            lasting = tl.constexpr(False)
            self.rings[cache] = Cache(data, None, None, stride, ring, cache.window, lasting)

    def view(self, state: ops.State | None) -> View:
        return View() if state is None else self._views[state]

    def start(self, stream: Stream, slot: int, parent: int | None) -> None:
        source, size = self._blank if parent is None else parent, self._row_bytes
        if size:
            stream.copy(self._address + slot * size, self._address + source * size, size)


def _rings(
    programs: Collection[Program], precision: Precision, capacity: Capacity
) -> dict[ops.KvCache, tuple[int, torch.dtype]]:
    """A call stores all its keys before it attends, so a ring holds them and a window besides."""
    rings: dict[ops.KvCache, tuple[int, torch.dtype]] = {}
    for program in programs:
        for op in program.ops:
            if isinstance(op, ops.Attend) and op.cache.window and op.position is None:
                steps = most_steps(program.stage, capacity) if op.x.stepped else 1
                ring = max(op.cache.window + steps * op.x.rows, rings.get(op.cache, (0,))[0])
                rings[op.cache] = ring, window_type(program.stage, precision)
    return rings


class Pages:
    """Each layer's pages lie together, which keeps a kernel's TLB misses few."""

    def __init__(
        self, programs: Collection[Program], precision: Precision, slots: Slots, device: str
    ) -> None:
        self.table = torch.zeros(slots.table.shape, dtype=torch.int32, device=device)
        self.caches: dict[ops.KvCache, Cache] = {}
        self._stacks: list[torch.Tensor] = []
        alike = defaultdict(list)
        for cache in _paged(programs):
            alike[cache.heads, cache.head_size].append(cache)
        for (heads, size), caches in alike.items():
            shape = len(caches), slots.pages, 2 * heads * PAGE
            data = self._stack((*shape, size), KV_TYPES[precision.kv])
            scales = self._stack(shape, torch.float32) if precision.kv == "int8" else None
            for layer, cache in enumerate(caches):
                places = data[layer], None if scales is None else scales[layer], self.table
                width = self.table.shape[1]
                self.caches[cache] = Cache(*places, width, None, None, tl.constexpr(False))

    def copy(self, stream: Stream, source: int, target: int) -> None:
        for stack in self._stacks:
            first, size = stack.data_ptr(), stack.stride(1) * stack.element_size()
            layers, pages = stack.shape[:2]
            places = first + target * size, first + source * size
            stream.copy_strided(*places, size, layers, pages * size)

    def _stack(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        self._stacks.append(torch.empty(shape, dtype=dtype, device=self.table.device))
        return self._stacks[-1]


@dataclass
class _Block:
    data: torch.Tensor
    size: int
    busy_until: int


class Workspace:
    """Blocks that every graph of one stream shares, since those never run at the same time."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._blocks: list[_Block] = []

    def clear(self) -> None:
        for block in self._blocks:
            block.busy_until = -1

    def take(self, count: int, dtype: torch.dtype, now: int, until: int) -> torch.Tensor:
        """The smallest free block that fits, held from one op's index to another's."""
        size = count * dtype.itemsize
        block = next((b for b in self._blocks if b.size >= size and b.busy_until < now), None)
        if block is None:
            size += -size % _SMALLEST_BLOCK
            block = _Block(torch.zeros(size, dtype=torch.uint8, device=self._device), size, until)
            self._blocks = sorted([*self._blocks, block], key=lambda b: b.size)
        block.busy_until = until
        return block.data.view(dtype)
