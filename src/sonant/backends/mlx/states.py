"""What a slot keeps between calls, apart from the KV pool: states and attention windows.

A call gives each of them as one new array for its whole batch, and a slot only notes its row. So
the same batch takes it again at no cost, and a slot shares its parent's rows until it writes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import mlx.core as mx

from sonant.backends import ops
from sonant.backends.graph import Program, resources

Item = ops.State | ops.KvCache


class Row(NamedTuple):
    array: mx.array
    number: int


def items_of(program: Program) -> dict[Item, bool]:
    """Each, with whether it starts afresh at position 0. Scratch caches stay inside the trace."""
    items: dict[Item, bool] = dict.fromkeys(resources([program], ops.State), False)
    for op in program.ops:
        if isinstance(op, ops.Attend) and op.cache.window and op.position is None:
            items[op.cache] = True
        elif isinstance(op, ops.Linear | ops.Depthwise) and op.taps and op.taps.history:
            items[op.taps.history] = True
    return items


def stack(item: Item, rows: Sequence[Row | None], requests: int) -> mx.array:
    """[requests, rows, channels], with zeros for None. What lies past `rows` is arbitrary."""
    whole = rows[0].array if rows and rows[0] else None
    in_place = all(row and row.array is whole and row.number == i for i, row in enumerate(rows))
    if whole is not None and in_place and len(whole) == requests:
        return whole
    if isinstance(item, ops.State):
        shape = item.rows, item.channels
    else:
        shape = item.window or 0, 2 * item.heads * item.head_size
    if not any(rows):
        return mx.zeros((requests, *shape))
    zeros = mx.zeros((1, *shape))
    parts = [row.array[row.number : row.number + 1] if row else zeros for row in rows]
    return mx.concatenate(parts + parts[:1] * (requests - len(parts)))
