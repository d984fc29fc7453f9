import platform

import pytest

from sonant.backends.cpu import CpuBackend, instruction_sets

_ARM = platform.machine().lower() in ("aarch64", "arm64")
INSTRUCTION_SETS = [
    pytest.param(
        name,
        marks=pytest.mark.skipif(name not in instruction_sets(), reason=f"this CPU has no {name}"),
    )
    for name in (("neon",) if _ARM else ("avx512", "avx2")) + ("portable",)
]
TARGETS = INSTRUCTION_SETS
DEVICES = ["cpu"]


def backend_for(target, threads=2):
    return CpuBackend(threads, target)
