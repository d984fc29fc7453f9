"""The NumPy back end. It is slow and plain, and it defines what each op means."""

import copy
from collections.abc import Mapping

import numpy as np

from sonant.arrays import Array
from sonant.backends.base import Backend, Batch, Capacity, Completed, Pending, Rates, Runtime
from sonant.backends.graph import Program, resources
from sonant.backends.ops import KvCache
from sonant.backends.reference.interpreter import Interpreter, Memory
from sonant.errors import InputError
from sonant.weights.checkpoint import Matrix, Origin
from sonant.weights.precision import Precision


class ReferenceBackend(Backend):
    name = "reference"
    auto_precision = "fp32"

    def load(
        self,
        programs: Mapping[str, Program],
        origin: Origin,
        precision: Precision,
        capacity: Capacity,
    ) -> Runtime:
        if precision != Precision():
            raise InputError("the reference device runs in fp32 only")
        return _ReferenceRuntime(programs, capacity)

    def describe(self) -> str:
        return "NumPy reference"

    def measure_rates(self) -> Rates:
        raise InputError("the reference device has no floor to measure; use --device cpu")


class _ReferenceRuntime(Runtime):
    def __init__(self, programs: Mapping[str, Program], capacity: Capacity) -> None:
        growing = [c for c in resources(programs.values(), KvCache) if c.window is None]
        super().__init__(capacity, sum(8 * cache.heads * cache.head_size for cache in growing))
        self._programs = programs
        self._matrices = {m: m.values() for m in resources(programs.values(), Matrix)}
        self._memories: dict[int, Memory] = {}

    def _start(self, slot: int, parent: int | None, page_copy: tuple[int, int] | None) -> None:
        # Ops replace arrays and never change them, so a shallow copy is a snapshot.
        self._memories[slot] = {} if parent is None else copy.copy(self._memories[parent])

    def run(self, program: str, batch: Batch, inputs: Mapping[str, Array]) -> Pending:
        recorded = self._programs[program]
        results: dict[str, list[Array]] = {name: [] for name in recorded.outputs}
        done = 0
        for index, (slot, start, steps) in enumerate(zip(*batch, strict=True)):
            values = {
                value: inputs[name].reshape(-1, value.channels)[value.count(done, index) :][
                    : value.count(steps)
                ]
                for name, value in recorded.inputs.items()
            }
            interpreter = Interpreter(values, self._matrices, self._memories[slot], start)
            with np.errstate(all="ignore"):
                for op in recorded.ops:
                    values[op.out] = interpreter.apply(op).astype(op.out.dtype)
            for name, value in recorded.outputs.items():
                results[name].append(values[value])
            done += steps
        outputs = {name: np.concatenate(parts) for name, parts in results.items()}
        return Completed(outputs)
