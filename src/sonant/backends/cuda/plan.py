"""A program's dataflow, and its launches for one bucket of batch sizes."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from sonant.backends import ops
from sonant.backends.cuda.device import Gpu
from sonant.backends.cuda.kernels.attention import Cache
from sonant.backends.cuda.kernels.common import Rows, View
from sonant.backends.cuda.launches import Launch, ceil_div, power_of_two
from sonant.backends.cuda.memory import Pages, States, Workspace
from sonant.backends.cuda.weights import Weights
from sonant.backends.graph import Program
from sonant.weights.precision import Precision

DTYPES = {"float32": torch.float32, "int32": torch.int32}
_TILE = 1024  # elements for one block of a row-wise kernel


class Bucket(NamedTuple):
    """The most that one graph takes."""

    requests: int
    steps: int
    steps_each: int

    def count(self, value: ops.Value) -> int:
        return value.count(self.steps, self.requests)

    def count_each(self, value: ops.Value) -> int:
        return value.count(self.steps_each)


class Header(NamedTuple):
    """Where a call's batch is described on the GPU."""

    request_count: torch.Tensor
    step_count: torch.Tensor
    requests: torch.Tensor
    owners: torch.Tensor


@dataclass(frozen=True)
class Resources:
    gpu: Gpu
    precision: Precision
    weights: Weights
    states: States
    pages: Pages
    workspace: Workspace


class Dataflow:
    """Who reads each value of a program, which values lie inside others, and when each is dead."""

    def __init__(self, program: Program) -> None:
        self.program, self.stage, self.ops = program, program.stage, program.ops
        self.index = {op: index for index, op in enumerate(program.ops)}
        self.outputs = set(program.outputs.values())
        self.readers: dict[ops.Value, list[ops.Op]] = defaultdict(list)
        # Parts that are written straight into their place in a concatenation.
        self.inside: dict[ops.Value, ops.Concatenate] = {}
        # Stacks of rows that are only stacked again. Their parts are copied once, at the end.
        self.deferred: dict[ops.Value, ops.Concatenate] = {}
        self.attends: dict[ops.KvCache, list[ops.Attend]] = defaultdict(list)
        self._last_use: dict[ops.Value, int] = {}
        self.producers = {op.out: op for op in program.ops}
        for op in program.ops:
            for value in op.operands():
                self.readers[value].append(op)
        for op in program.ops:
            if isinstance(op, ops.Concatenate) and _stacks_rows(op, self.only_reader(op.out)):
                self.deferred[op.out] = op
            elif isinstance(op, ops.Concatenate) and op.x is not op.y:
                self.inside |= {part: op for part in (op.x, op.y) if self._movable(part, op)}
        for index, op in enumerate(program.ops):
            for value in (op.out, *op.operands()):
                self._last_use[self._whole(value)] = index
            if isinstance(op, ops.Attend):
                self.attends[op.cache].append(op)
        for op in reversed(self.deferred.values()):
            for part in map(self._whole, op.operands()):
                self._last_use[part] = max(self._last_use[part], self._last_use[op.out])
        for value in self.outputs:
            self._last_use[self._whole(value)] = len(program.ops)

    def only_reader(self, value: ops.Value) -> ops.Op | None:
        readers = self.readers[value]
        return readers[0] if len(readers) == 1 and value not in self.outputs else None

    def following(self, op: ops.Op) -> ops.Op | None:
        index = self.index[op] + 1
        return self.ops[index] if index < len(self.ops) else None

    def owns_memory(self, value: ops.Value) -> bool:
        views = ops.Columns | ops.Reshape | ops.Constant | None
        return not isinstance(self.producers.get(value), views) and value not in self.inside

    def _movable(self, part: ops.Value, op: ops.Concatenate) -> bool:
        evenly_spaced = op.axis == "channels" or part.rows == 1
        reshaped = any(isinstance(reader, ops.Reshape) for reader in self.readers[part])
        return self.owns_memory(part) and evenly_spaced and not reshaped

    def _whole(self, value: ops.Value) -> ops.Value:
        """The value whose memory this one uses."""
        while True:
            producer = self.producers.get(value)
            if isinstance(producer, ops.Columns | ops.Reshape):
                value = producer.x
            elif value in self.inside:
                value = self.inside[value].out
            else:
                return value

    def lifetime(self, value: ops.Value) -> int:
        return self._last_use[self._whole(value)]


def _stacks_rows(*candidates: ops.Op | None) -> bool:
    return all(isinstance(op, ops.Concatenate) and op.axis == "rows" for op in candidates)


class Plan:
    def __init__(
        self, resources: Resources, flow: Dataflow, bucket: Bucket, header: Header
    ) -> None:
        self.resources, self.flow, self.bucket, self._header = resources, flow, bucket, header
        self.gpu, self.weights = resources.gpu, resources.weights
        self.launches: list[Launch] = []
        self.views: dict[ops.Value, View] = {}
        # Inputs that an earlier op has already put in the form that a matmul takes.
        self.operands: dict[ops.Op, torch.Tensor] = {}
        self.scratch: dict[ops.KvCache, Cache] = {}
        # Ops that the kernel of the op before them has already done.
        self.fused: set[ops.Op] = set()
        # The parts and head size of attention results that their matvec is left to merge.
        self.unmerged: dict[ops.Value, tuple[int, int]] = {}
        self.now = 0  # the index of the op being lowered
        resources.workspace.clear()

    def take(self, count: int, dtype: torch.dtype, until: int) -> torch.Tensor:
        return self.resources.workspace.take(count, dtype, self.now, until)

    def view(self, value: ops.Value) -> View:
        """Where a value is. It gets its memory when first asked for."""
        if value not in self.views:
            self.views[value] = self._place(value)
        return self.views[value]

    def optional(self, value: ops.Value | None) -> View:
        return View() if value is None else self.view(value)

    def fresh(self, value: ops.Value, dtype: torch.dtype = None) -> View:
        count = self.bucket.count(value) * value.channels
        data = self.take(count, dtype or DTYPES[value.dtype], self.flow.lifetime(value))
        return View(data, value.channels)

    def rows(self, value: ops.Value) -> Rows:
        header = self._header
        if value.stepped:
            return Rows(header.step_count, value.rows, header.owners, header.requests)
        return Rows(header.request_count, value.rows, None, header.requests)

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        early = self.gpu.early_launch
        constants |= {"EARLY": early, "launch_pdl": early, "enable_fp_fusion": True}
        self.launches.append(Launch(kernel, grid, arguments, constants))

    def launch_tiles(
        self,
        kernel: Any,
        shape: tuple[int, int],
        *arguments: Any,
        whole_rows: bool = False,
        **constants: Any,
    ) -> None:
        """Covers [rows, channels] with a row-wise kernel."""
        block = power_of_two(shape[1]) if whole_rows else min(power_of_two(shape[1]), _TILE)
        block_rows = max(_TILE // block, 1)
        grid = ceil_div(shape[0], block_rows), ceil_div(shape[1], block)
        warps = 4 if block <= _TILE else 8
        sizes = {"BLOCK_ROWS": block_rows, "BLOCK": block, "num_warps": warps}
        self.launch(kernel, grid, *arguments, **constants, **sizes)

    def shape(self, value: ops.Value) -> tuple[int, int]:
        return self.bucket.count(value), value.channels

    def _place(self, value: ops.Value) -> View:
        if (joining := self.flow.inside.get(value)) is None:
            return self.fresh(value)
        whole, second = self.view(joining.out), value is joining.y
        if joining.axis == "channels":
            return View(whole.data[second * joining.x.channels :], whole.stride)
        offset = second * joining.x.rows * whole.stride
        return View(whole.data[offset:], whole.stride * joining.out.rows)
