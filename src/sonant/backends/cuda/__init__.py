"""The CUDA back end: Triton kernels, replayed as one graph for each program and batch size."""

import threading
from collections.abc import Callable, Iterable, Mapping

import torch

from sonant.backends.base import Backend, Capacity, Rates
from sonant.backends.cuda.card import Card
from sonant.backends.cuda.runtime import CudaRuntime
from sonant.backends.graph import Program
from sonant.errors import ModelError
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision

_GIB = 1 << 30
# Neither Triton's loader nor the count of free memory can serve two loads at once.
_LOADING = threading.Lock()


class CudaBackend(Backend):
    name = "cuda"
    auto_precision = "bf16"
    max_requests = 512
    loads_ahead = True

    def __init__(self, card: Card | None = None) -> None:
        self._card = card or Card()
        # A slot's codec state takes up to about 8 MiB.
        self.max_requests = min(self.max_requests, max(self._card.free_bytes() >> 26, 1))

    def fast_codec(self, programs: Iterable[Program]) -> str:
        return "bf16"

    def capacity(self, slots: int, kv_bytes: int | None) -> Capacity:
        free = self._card.free_bytes()
        # A codec step takes up to about 4 MiB of workspace.
        codec_steps = min(16 * slots, 1024 if free > 40 * _GIB else 256 if free > 10 * _GIB else 64)
        return Capacity(
            slots,
            kv_bytes or free // 2,
            batch=min(slots, self.max_requests),
            prefill_steps=1024,
            codec_steps=codec_steps,
            chunk_steps=16,  # Python's time for each chunk is what limits a large card.
            any_chunk=True,
        )

    def load(
        self,
        programs: Mapping[str, Program],
        origin: Origin,
        precision: Precision,
        capacity: Capacity,
    ) -> CudaRuntime:
        free = self._card.free_bytes()
        try:
            with _LOADING:
                return CudaRuntime(self._card, programs, precision, capacity)
        except torch.OutOfMemoryError:
            pass  # Raising from here would keep the half-loaded model alive in the traceback.
        raise ModelError(
            f"the model does not fit in the {free / _GIB:.1f} GiB that are free on the "
            f"{self._card.name}; free some, use --precision int8, or allow fewer requests at once"
        )

    def describe(self) -> str:
        return f"CUDA, {self._card.name}"

    def measure_rates(self) -> Rates:
        """Reads of memory, and multiply-adds in bf16, which is what this device's codec uses."""
        memory = torch.rand(_GIB // 4, device=self._card.device)
        square = memory[: 4096 * 4096].view(4096, 4096).bfloat16()
        read_s, product_s = _best_seconds(memory.sum), _best_seconds(lambda: square @ square)
        return Rates(_GIB / read_s, len(square) ** 3 / product_s)


def _best_seconds(work: Callable[[], object]) -> float:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(10)]
    for mark in marks:
        work()
        mark.record()
    marks[-1].synchronize()
    return float(min(map(torch.cuda.Event.elapsed_time, marks, marks[1:]))) / 1e3
