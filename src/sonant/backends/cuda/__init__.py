"""The CUDA back end: Triton kernels, replayed as one graph for each program and batch size."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
import torch

from sonant.backends import ops
from sonant.backends.base import Backend, Batch, Capacity, Rates, Runtime
from sonant.backends.cuda.device import Gpu
from sonant.backends.cuda.memory import most_steps
from sonant.backends.cuda.runtime import CudaRuntime
from sonant.backends.cuda.weights import weight_bytes
from sonant.backends.graph import Program
from sonant.errors import ModelError
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision

_GIB = 1 << 30
# Of free memory. The rest is the least that states, keys and values and the workspace should have.
_MOST_FOR_WEIGHTS = 0.7
# An engine for one request also has slots for a long text's pieces and for its voices.
_SLOTS_FOR_ONE_REQUEST = 50
# Neither Triton's loader nor the count of free memory can serve two loads at once.
_LOADING = threading.Lock()
_log = logging.getLogger("sonant")


class CudaBackend(Backend):
    name = "cuda"
    auto_precision = "bf16"
    max_requests = 512
    loads_ahead = True
    joins_step_and_head = True

    def __init__(self, gpu: Gpu | None = None) -> None:
        self._gpu = gpu or Gpu()
        # A slot's codec state takes up to about 8 MiB.
        self.max_requests = min(self.max_requests, max(self._gpu.free_bytes() >> 26, 1))

    def attach_thread(self) -> None:
        self._gpu.attach_thread()

    def precision_for(self, programs: Collection[Program]) -> str:
        needed = weight_bytes(programs, Precision("bf16", "bf16", "fp16"))
        return "bf16" if needed <= _MOST_FOR_WEIGHTS * self._gpu.free_bytes() else "int8"

    def fast_codec(self, programs: Iterable[Program]) -> str:
        return "fp16"

    def capacity(self, slots: int, kv_bytes: int | None) -> Capacity:
        free = self._gpu.free_bytes()
        if slots <= _SLOTS_FOR_ONE_REQUEST:
            kv_share, batch, prefill_steps, codec_steps = min(free // 2, _GIB), 16, 256, 32
        else:
            # A codec step takes up to about 4 MiB of workspace.
            codec_steps = 1024 if free > 40 * _GIB else 256 if free > 10 * _GIB else 64
            kv_share, batch, prefill_steps = free // 2, self.max_requests, 1024
        return Capacity(
            slots,
            kv_bytes or kv_share,
            batch=min(slots, batch),
            prefill_steps=prefill_steps,
            codec_steps=min(16 * slots, codec_steps),
            chunk_steps=16,  # The host's time for each chunk is what limits a large GPU.
            any_chunk=True,
        )

    def load(
        self,
        programs: Mapping[str, Program],
        origin: Origin,
        precision: Precision,
        capacity: Capacity,
    ) -> CudaRuntime:
        runtime = self._load(programs, precision, capacity)
        codec = programs.get("codec")
        if codec and precision.codec == "fp16" and _overflows(runtime, codec, capacity):
            _log.warning("this model's codec overflows fp16, so it runs in tf32, which is slower")
            del runtime
            return self._load(programs, replace(precision, codec="tf32"), capacity)
        return runtime

    def describe(self) -> str:
        return f"CUDA, {self._gpu.name}"

    def measure_rates(self) -> Rates:
        """Reads of memory, and multiply-adds in fp16, which is what this device's codec uses."""
        memory = torch.rand(_GIB // 4, device=self._gpu.device)
        square = memory[: 4096 * 4096].view(4096, 4096).half()
        read_s, matmul_s = _best_seconds(memory.sum), _best_seconds(lambda: square @ square)
        return Rates(_GIB / read_s, len(square) ** 3 / matmul_s)

    def _load(
        self, programs: Mapping[str, Program], precision: Precision, capacity: Capacity
    ) -> CudaRuntime:
        free = self._gpu.free_bytes()
        try:
            with _LOADING:
                return CudaRuntime(self._gpu, programs, precision, capacity)
        except torch.OutOfMemoryError:
            pass  # Raising from here would keep the half-loaded model alive in the traceback.
        raise ModelError(
            f"the model does not fit in the {free / _GIB:.1f} GiB that are free on the "
            f"{self._gpu.name}; free some, use --precision int8, or allow fewer requests at once"
        )


def _overflows(runtime: Runtime, codec: Program, capacity: Capacity) -> bool:
    """Decodes a chunk of random frames. The kernels turn any overflow into NaN."""
    steps, random = most_steps("codec", capacity), np.random.default_rng(0)
    codes = min(
        (op.stride or op.table.outputs for op in codec.ops if isinstance(op, ops.Embed)), default=1
    )
    inputs = {}
    for name, value in codec.inputs.items():
        shape = value.count(steps), value.channels
        draws = (
            random.integers(0, codes, shape)
            if value.dtype == "int32"
            else random.normal(size=shape)
        )
        inputs[name] = draws.astype(value.dtype)
    if (slot := runtime.open(steps)) is None:
        return False
    outputs = runtime.run("codec", Batch([slot], [0], [steps]), inputs).result()
    runtime.close(slot)
    return not all(np.isfinite(output).all() for output in outputs.values())


def _best_seconds(work: Callable[[], object]) -> float:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(10)]
    for mark in marks:
        work()
        mark.record()
    marks[-1].synchronize()
    return float(min(map(torch.cuda.Event.elapsed_time, marks, marks[1:]))) / 1e3
