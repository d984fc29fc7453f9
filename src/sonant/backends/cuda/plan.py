"""The launches of one program for one bucket, and where its values are."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from sonant.backends import ops
from sonant.backends.cuda.card import Card
from sonant.backends.cuda.kernels.attention import Cache
from sonant.backends.cuda.kernels.common import Rows, View
from sonant.backends.cuda.launches import Launch, ceil_div, power_of_two
from sonant.backends.cuda.memory import Pages, States
from sonant.backends.cuda.weights import Weights
from sonant.backends.cuda.workspace import Flow, Workspace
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
    """Where a call's batch is described on the card."""

    request_count: torch.Tensor
    step_count: torch.Tensor
    requests: torch.Tensor
    owners: torch.Tensor


@dataclass(frozen=True)
class Resources:
    card: Card
    precision: Precision
    weights: Weights
    states: States
    pages: Pages
    workspace: Workspace


class Plan:
    def __init__(self, resources: Resources, flow: Flow, bucket: Bucket, header: Header) -> None:
        self.resources, self.flow, self.bucket, self._header = resources, flow, bucket, header
        self.card, self.weights = resources.card, resources.weights
        self.launches: list[Launch] = []
        self.views: dict[ops.Value, View] = {}
        # Inputs that an earlier op has already put in the form that a product takes.
        self.operands: dict[ops.Op, torch.Tensor] = {}
        self.scratch: dict[ops.KvCache, Cache] = {}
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

    def fresh(self, value: ops.Value) -> View:
        count = self.bucket.count(value) * value.channels
        data = self.take(count, DTYPES[value.dtype], self.flow.lifetime(value))
        return View(data, value.channels)

    def rows(self, value: ops.Value) -> Rows:
        header = self._header
        if value.stepped:
            return Rows(header.step_count, value.rows, header.owners, header.requests)
        return Rows(header.request_count, value.rows, None, header.requests)

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        early = self.card.early_launch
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
