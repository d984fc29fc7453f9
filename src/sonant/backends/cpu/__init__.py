"""The CPU back end: whole programs run in C++ with the GIL released."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from sonant.arrays import Array
from sonant.backends.base import Backend, Batch, Capacity, Completed, Pending, Rates, Runtime
from sonant.backends.cpu import _native, winograd
from sonant.backends.cpu.lowering import FORMATS, Lowering, native_ops, weight_format
from sonant.backends.cpu.memory import Layout, aligned_zeros
from sonant.backends.cpu.overlap import Overlap
from sonant.backends.cpu.threads import default_threads
from sonant.backends.graph import Program
from sonant.backends.ops import Linear, Op
from sonant.backends.slots import PAGE
from sonant.errors import InputError
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision

instruction_sets = _native.instruction_sets
_LARGER_THAN_CACHES = 512 << 20
_CACHE_FOOTPRINTS = [1 << power for power in range(20, 29)]


@cache
def _pool(process: int) -> _native.Pool:
    """All back ends share one pool. Threads do not survive a fork, so a child makes its own."""
    return _native.Pool()


class CpuBackend(Backend):
    name = "cpu"
    auto_precision = "int8"

    def __init__(self, threads: int | None = None, instruction_set: str | None = None) -> None:
        usable = instruction_sets()
        self._instruction_set = instruction_set or os.environ.get("SONANT_ISA") or usable[0]
        if self._instruction_set not in usable:
            raise InputError(
                f"SONANT_ISA is {self._instruction_set!r}, but this CPU runs {', '.join(usable)}"
            )
        self._threads = threads or default_threads()
        self._device = _native.Device(_pool(os.getpid()), self._threads, self._instruction_set)

    def fast_codec(self, programs: Iterable[Program]) -> str:
        return "int16" if self._device.fast_int16 else "fp32"

    def capacity(self, slots: int, kv_bytes: int | None) -> Capacity:
        """Calls grow with the threads, so that each has work and a call takes no longer."""
        least, threads = super().capacity(slots, kv_bytes), self._threads
        return replace(
            least,
            batch=max(least.batch, 4 * threads),
            prefill_steps=max(least.prefill_steps, 16 * threads),
            codec_steps=max(least.codec_steps, 4 * threads),
        )

    def load(
        self,
        programs: Mapping[str, Program],
        origin: Origin,
        precision: Precision,
        capacity: Capacity,
    ) -> "CpuRuntime":
        return CpuRuntime(self._device, programs, origin, precision, capacity)

    def describe(self) -> str:
        return f"CPU, {self._instruction_set}, {self._threads} thread{'s' * (self._threads > 1)}"

    def measure_rates(self) -> Rates:
        memory = aligned_zeros(1, _LARGER_THAN_CACHES)
        memory[:] = 1
        device = self._device
        rereads = {size: device.bytes_per_second(memory[0, :size]) for size in _CACHE_FOOTPRINTS}
        formats = ["fp32", "int16", "int8", *["bf16x3"] * device.has_tiles]
        arithmetic = {
            name: device.multiply_adds_per_second(FORMATS.index(name)) for name in formats
        }
        return Rates(device.bytes_per_second(memory), arithmetic["fp32"], rereads, arithmetic)

    def matmul_work(self, op: Linear, precision: Precision) -> tuple[str, float]:
        format = weight_format(op, precision, self._device.has_tiles)
        share = winograd.share_of_work(op.weight.taps) if winograd.suits(op, format) else 1
        return format, share * op.out.rows * op.weight.size


class CpuRuntime(Runtime):
    def __init__(
        self,
        device: _native.Device,
        programs: Mapping[str, Program],
        origin: Origin,
        precision: Precision,
        capacity: Capacity,
    ) -> None:
        layout = Layout(programs.values(), precision.kv)
        super().__init__(capacity, layout.page_bytes // PAGE)
        self._device, self._programs = device, programs
        self._states = aligned_zeros(self.slots.count, layout.state_bytes)
        self._pages = aligned_zeros(self.slots.pages, layout.page_bytes)
        self._lowering = Lowering(programs.values(), origin, precision, layout, device.has_tiles)
        storage = {
            "states": self._states.ctypes.data,
            "state_bytes": layout.state_bytes,
            "slots": self.slots.count,
            "pages": self._pages.ctypes.data,
            "page_bytes": layout.page_bytes,
            "table": self.slots.table.ctypes.data,
            "table_width": self.slots.table.shape[1],
        }
        self._native = {
            name: _native.Program(self._lowering.describe(program) | {"storage": storage})
            for name, program in programs.items()
        }
        memory = self._states, self._pages, self._lowering, self._native
        self._overlap = Overlap(device, precision, capacity.chunk_steps, memory)

    def _start(self, slot: int, parent: int | None, page_copy: tuple[int, int] | None) -> None:
        self._overlap.finish()
        self._states[slot] = 0 if parent is None else self._states[parent]
        if page_copy is not None:
            self._pages[page_copy[1]] = self._pages[page_copy[0]]

    def run(self, program: str, batch: Batch, inputs: Mapping[str, Array]) -> Pending:
        slots, starts, steps = (np.ascontiguousarray(column, np.int32) for column in batch)
        recorded, total = self._programs[program], int(steps.sum())
        given = [np.ascontiguousarray(inputs[name], v.dtype) for name, v in recorded.inputs.items()]
        outputs = {
            name: np.empty((value.count(total, len(slots)), value.channels), value.dtype)
            for name, value in recorded.outputs.items()
        }
        native = self._native[program]
        arguments = _native.arguments(slots, starts, steps, given, list(outputs.values()))
        if recorded.stage == "frame" and len(slots) == 1:
            return self._overlap.run_frame(native, arguments, outputs)
        if recorded.stage == "codec":
            return self._overlap.run_codec(native, batch, arguments, outputs)
        self._overlap.finish()
        native.run(self._device, arguments, None)
        return Completed(outputs)

    def profile(self, program: str) -> list[tuple[Op, float]]:
        """The seconds spent so far in each op."""
        seconds = self._native[program].seconds
        return list(zip(native_ops(self._programs[program]), seconds, strict=False))
