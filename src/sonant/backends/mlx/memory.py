"""What outlasts a call. Each slot has arrays of its own, which calls replace and never change.

A slot therefore shares its parent's arrays until it first writes them. From then on it is their
only holder, and MLX reuses an array's buffer for the update that replaces it.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import mlx.core as mx

from sonant.backends import ops
from sonant.backends.graph import Program, resources
from sonant.weights.precision import Precision

# A new length means a new trace, and most pieces of speech fit in this one.
SHORTEST_CACHE = 512


class Item(NamedTuple):
    """One array of a slot: a state, or one half of a cache."""

    owner: ops.State | ops.KvCache
    half: Literal["keys", "values", None] = None

    @property
    def grows(self) -> bool:
        return isinstance(self.owner, ops.KvCache) and self.owner.window is None


Memory = dict[Item, mx.array]


def halves(cache: ops.KvCache) -> tuple[Item, Item]:
    return Item(cache, "keys"), Item(cache, "values")


def items_of(program: Program) -> list[Item]:
    """Scratch caches are not among them: they live inside the trace."""
    attends = [op for op in program.ops if isinstance(op, ops.Attend) and op.position is None]
    caches = dict.fromkeys(half for op in attends for half in halves(op.cache))
    return [*map(Item, resources([program], ops.State)), *caches]


def kv_type(precision: Precision) -> mx.Dtype:
    """MLX's fused attention reads no integers, so int8 gets bf16."""
    return mx.float32 if precision.kv == "fp32" else mx.bfloat16


def position_bytes(programs: Iterable[Program], precision: Precision) -> int:
    growing = [cache for cache in resources(programs, ops.KvCache) if cache.window is None]
    element: int = kv_type(precision).size
    return sum(2 * cache.heads * cache.head_size * element for cache in growing)


def fetch(memory: Memory, item: Item, length: int, kv: mx.Dtype) -> mx.array:
    """The slot's array, or zeros. A growing cache is cut or padded to `length` positions."""
    owner, held = item.owner, memory.get(item)
    if held is None:
        if isinstance(owner, ops.State):
            return mx.zeros((1, owner.rows, owner.channels))
        shape = 1, owner.heads, owner.window or length, owner.head_size
        return mx.zeros(shape, kv if item.grows else mx.float32)
    if not item.grows or held.shape[2] == length:
        return held
    missing = max(length - held.shape[2], 0)
    return mx.pad(held[:, :, :length], [(0, 0), (0, 0), (0, missing), (0, 0)])
