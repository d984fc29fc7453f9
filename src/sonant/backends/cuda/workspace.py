"""Memory for values that live within a call."""

from collections import defaultdict
from dataclasses import dataclass

import torch

from sonant.backends import ops
from sonant.backends.graph import Program

_SMALLEST_BLOCK = 1 << 12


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


class Flow:
    """Who reads each value of a program, which values lie inside others, and when each is dead."""

    def __init__(self, program: Program) -> None:
        self.stage = program.stage
        self.index = {op: index for index, op in enumerate(program.ops)}
        self.outputs = set(program.outputs.values())
        self.readers: dict[ops.Value, list[ops.Op]] = defaultdict(list)
        # Parts that are written straight into their place in a concatenation.
        self.inside: dict[ops.Value, ops.Concatenate] = {}
        self.attends: dict[ops.KvCache, list[ops.Attend]] = defaultdict(list)
        self._last_use: dict[ops.Value, int] = {}
        self._producers = {op.out: op for op in program.ops}
        for op in program.ops:
            for value in op.operands():
                self.readers[value].append(op)
            if isinstance(op, ops.Concatenate) and op.x is not op.y:
                self.inside |= {part: op for part in (op.x, op.y) if self._movable(part, op)}
        for index, op in enumerate(program.ops):
            for value in (op.out, *op.operands()):
                self._last_use[self._whole(value)] = index
            if isinstance(op, ops.Attend):
                self.attends[op.cache].append(op)
        for value in self.outputs:
            self._last_use[self._whole(value)] = len(program.ops)

    def _movable(self, part: ops.Value, op: ops.Concatenate) -> bool:
        producer = self._producers.get(part)
        owns_memory = not isinstance(producer, ops.Columns | ops.Reshape | ops.Constant | None)
        evenly_spaced = op.axis == "channels" or part.rows == 1
        reshaped = any(isinstance(reader, ops.Reshape) for reader in self.readers[part])
        return owns_memory and evenly_spaced and not reshaped and part not in self.inside

    def _whole(self, value: ops.Value) -> ops.Value:
        """The value whose memory this one uses."""
        while True:
            producer = self._producers.get(value)
            if isinstance(producer, ops.Columns | ops.Reshape):
                value = producer.x
            elif value in self.inside:
                value = self.inside[value].out
            else:
                return value

    def lifetime(self, value: ops.Value) -> int:
        return self._last_use[self._whole(value)]
