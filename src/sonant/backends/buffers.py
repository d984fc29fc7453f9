"""Assigns a program's values to a few buffers, reusing each once its value is dead."""

from dataclasses import dataclass, replace

from sonant.backends.graph import Program
from sonant.backends.ops import Columns, Reshape, Value


@dataclass(frozen=True)
class Place:
    """Where a value's rows are, in 4-byte elements."""

    buffer: int
    offset: int
    stride: int


def plan_buffers(program: Program) -> dict[Value, Place]:
    """No op's output shares a buffer with one of its operands. Slices and reshapes are views."""
    owner = {value: value for value in program.inputs.values()}
    last_use: dict[Value, int] = {}
    for index, op in enumerate(program.ops):
        owner[op.out] = owner[op.x] if isinstance(op, Columns | Reshape) else op.out
        for value in (op.out, *op.operands()):
            last_use[owner[value]] = index
    for value in program.outputs.values():
        last_use[owner[value]] = len(program.ops)

    places = {value: Place(i, 0, value.channels) for i, value in enumerate(program.inputs.values())}
    count, free = len(places), list[int]()
    for index, op in enumerate(program.ops):
        if isinstance(op, Columns):
            places[op.out] = replace(places[op.x], offset=places[op.x].offset + op.first)
        elif isinstance(op, Reshape):
            places[op.out] = replace(places[op.x], stride=op.out.channels)
        else:
            if not free:
                free.append(count)
                count += 1
            places[op.out] = Place(free.pop(), 0, op.out.channels)
        for value in dict.fromkeys(owner[value] for value in (op.out, *op.operands())):
            if last_use[value] == index:
                free.append(places[value].buffer)
    return places
