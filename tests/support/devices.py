import platform

import pytest

from sonant.backends import open_backend
from sonant.backends.cpu import CpuBackend, instruction_sets
from sonant.errors import InputError

_ARM = platform.machine().lower() in ("aarch64", "arm64")
INSTRUCTION_SETS = [
    pytest.param(
        name,
        marks=pytest.mark.skipif(name not in instruction_sets(), reason=f"this CPU has no {name}"),
    )
    for name in (("neon",) if _ARM else ("avx512", "avx2")) + ("portable",)
]


def _why_not_cuda():
    try:
        open_backend("cuda", None)
    except InputError as error:
        return str(error)
    return ""


_NO_CUDA = _why_not_cuda()
needs_cuda = pytest.mark.skipif(bool(_NO_CUDA), reason=_NO_CUDA)
TARGETS = [*INSTRUCTION_SETS, pytest.param("cuda", marks=needs_cuda)]
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def backend_for(target, threads=2):
    return open_backend("cuda", None) if target == "cuda" else CpuBackend(threads, target)
