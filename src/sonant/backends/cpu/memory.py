"""Where each state and cache lives: at an offset in a slot, or in every page."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from sonant.arrays import Array
from sonant.backends.cpu.packing import PANEL
from sonant.backends.graph import Program, resources
from sonant.backends.ops import KvCache, State
from sonant.backends.slots import PAGE, pages_for

_LINE = 64
_ELEMENT_BYTES = {"fp32": 4, "bf16": 2, "int8": 1}


def aligned_zeros(rows: int, row_bytes: int) -> Array:
    """The system commits this memory only as it is touched."""
    spare = np.zeros(rows * row_bytes + _LINE, np.uint8)
    return spare[-spare.ctypes.data % _LINE :][: rows * row_bytes].reshape(rows, row_bytes)


def _whole_lines(size: int) -> int:
    return size + -size % _LINE


@dataclass(frozen=True)
class CachePlace:
    format: str
    offset: int
    head_bytes: int  # of one page, as native/kernels/attention.h lays it out
    ring: int


class Layout:
    def __init__(self, programs: Collection[Program], kv_format: str) -> None:
        self.state_bytes = self.page_bytes = 0
        self.states: dict[State, int] = {}
        self.caches: dict[KvCache, CachePlace] = {}
        for state in resources(programs, State):
            self.states[state] = self.state_bytes
            self.state_bytes += _whole_lines(4 * state.rows * state.channels)
        for cache in resources(programs, KvCache):
            # Windows are small and mostly belong to codecs, where rounding would be heard.
            format = "fp32" if cache.window else kv_format
            elements = PAGE * (2 * cache.head_size + -cache.head_size % PANEL)
            scales = 8 * PAGE if format == "int8" else 0
            head_bytes = _whole_lines(elements * _ELEMENT_BYTES[format] + scales)
            if cache.window:
                ring = pages_for(cache.window + PAGE - 1) + 1
                self.caches[cache] = CachePlace(format, self.state_bytes, head_bytes, ring)
                self.state_bytes += ring * cache.heads * head_bytes
            else:
                self.caches[cache] = CachePlace(format, self.page_bytes, head_bytes, 0)
                self.page_bytes += cache.heads * head_bytes
