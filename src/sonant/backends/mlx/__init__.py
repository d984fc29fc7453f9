"""The MLX back end, for Apple Silicon: each program is one function under `mx.compile`."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

import mlx.core as mx

from sonant.backends.base import Backend, Capacity, Rates
from sonant.backends.graph import Program
from sonant.backends.mlx.kv_pool import pooled_caches, position_bytes
from sonant.backends.mlx.runtime import MlxRuntime
from sonant.errors import InputError
from sonant.weights.checkpoint import Origin
from sonant.weights.precision import Precision

# On Metal, MLX would keep freed buffers until they filled the machine, a closed model's included.
_SPARE_BUFFER_BYTES = 512 << 20
# A warm engine allocates its whole KV pool, so by default that is the lesser of these.
_KV_BYTES, _KV_POSITIONS_A_SLOT = 2 << 30, 512
# MLX's CUDA build keeps too few graphs and convolution plans for all our shapes, and raises an
# error once it has made twice as many as it keeps. Each thread reads these when it first runs.
_CUDA_SETTINGS = {
    "MLX_CUDA_GRAPH_CACHE_SIZE": "8192",
    "MLX_CUDA_CONV_CACHE_SIZE": "2048",
    "MLX_ENABLE_CACHE_THRASHING_CHECK": "0",
}


class MlxBackend(Backend):
    name = "mlx"
    auto_precision = "int8"
    loads_on_core = True
    max_requests = 16

    def __init__(self) -> None:
        for name, value in _CUDA_SETTINGS.items():
            os.environ.setdefault(name, value)
        self.on_gpu = mx.default_device().type == mx.gpu
        # A Metal build defaults to the GPU even without one, and can then make no array at all.
        if self.on_gpu and not mx.device_count(mx.gpu):
            raise InputError("MLX finds no GPU, as in some sandboxes and virtual machines")
        if (earlier := mx.set_cache_limit(_SPARE_BUFFER_BYTES)) < _SPARE_BUFFER_BYTES:
            mx.set_cache_limit(earlier)

    def capacity(self, slots: int, kv_bytes: int | None) -> Capacity:
        # Small limits keep the shapes few.
        return Capacity(slots, kv_bytes or _KV_BYTES, batch=8, prefill_steps=128, codec_steps=16)

    def load(
        self,
        programs: Mapping[str, Program],
        origin: Origin,
        precision: Precision,
        capacity: Capacity,
    ) -> MlxRuntime:
        if capacity.kv_bytes == _KV_BYTES:
            positions = max(capacity.slots * _KV_POSITIONS_A_SLOT, 2 * capacity.positions)
            each = position_bytes(pooled_caches(programs.values()), precision.kv)
            capacity = replace(capacity, kv_bytes=min(positions * each, _KV_BYTES))
        return MlxRuntime(programs, origin, precision, capacity, on_gpu=self.on_gpu)

    def describe(self) -> str:
        return f"MLX, {mx.device_info()['device_name']} {'GPU' if self.on_gpu else 'CPU'}"

    def measure_rates(self) -> Rates:
        side = 4096 if self.on_gpu else 512
        memory, square = mx.ones((8192, 16384)), mx.ones((side, side))
        read_s = _best_seconds(lambda: memory @ memory[0])
        matmul_s = _best_seconds(lambda: square @ square)
        return Rates(memory.nbytes / read_s, side**3 / matmul_s)


def _best_seconds(work: Callable[[], mx.array]) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        mx.eval(work())
        return time.perf_counter() - start

    return min(seconds() for _ in range(5))
