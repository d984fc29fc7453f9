import os
import platform
import weakref
from importlib.util import find_spec

import pytest

from sonant.backends import open_backend
from sonant.backends.cpu import CpuBackend, instruction_sets
from sonant.errors import InputError
from tests.support.mlx import speed_up_mlx

_ARM = platform.machine().lower() in ("aarch64", "arm64")
INSTRUCTION_SETS = [
    pytest.param(
        name,
        marks=pytest.mark.skipif(name not in instruction_sets(), reason=f"this CPU has no {name}"),
    )
    for name in (("neon",) if _ARM else ("amx", "avx512", "avxvnni", "avx2")) + ("portable",)
]


def _why_not_cuda():
    try:
        open_backend("cuda", None)
    except InputError as error:
        return str(error)
    return ""


def _capture_when_first_run():
    """A test uses few of the graphs that an engine compiles as it loads."""
    from sonant.backends.cuda.runtime import CudaRuntime, _CapturedGraph

    capture, run = CudaRuntime._capture, _CapturedGraph.run

    def put_off(runtime, graphs):
        for graph in graphs:
            graph.owner = weakref.ref(runtime)

    def captured_run(graph, *arguments):
        if owner := vars(graph).pop("owner", None):
            capture(owner(), [graph])
        return run(graph, *arguments)

    CudaRuntime._capture, _CapturedGraph.run = put_off, captured_run


_NO_CUDA = _why_not_cuda()
if not _NO_CUDA:
    _capture_when_first_run()
needs_cuda = pytest.mark.skipif(bool(_NO_CUDA), reason=_NO_CUDA)
needs_mlx = [pytest.mark.accept, pytest.mark.skipif(not find_spec("mlx"), reason="needs MLX")]
_ACCELERATED = [pytest.param("cuda", marks=needs_cuda), pytest.param("mlx", marks=needs_mlx)]
TARGETS = [*INSTRUCTION_SETS, *_ACCELERATED]
DEVICES = ["cpu", *_ACCELERATED]

os.environ.setdefault("MLX_ENABLE_TF32", "0")
os.environ.setdefault("MLX_ENABLE_CACHE_THRASHING_CHECK", "0")
if find_spec("mlx") and platform.system() == "Linux":
    speed_up_mlx()


def backend_for(target, threads=2):
    return open_backend(target, None) if target in ("cuda", "mlx") else CpuBackend(threads, target)
