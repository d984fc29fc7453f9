"""Fills Triton's cache from other processes, since much of its compiler holds the GIL.

It is only a help: the engine's own threads compile whatever they do not find in the cache.
"""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
import triton


@dataclass(frozen=True)
class _Pointer:
    """All that compiling needs to know of a tensor."""

    dtype: torch.dtype
    misalignment: int

    def data_ptr(self) -> int:
        return self.misalignment


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return _Pointer, (value.dtype, value.data_ptr() % 16)
        if isinstance(value, triton.JITFunction):
            return _kernel, (value.fn.__module__, value.fn.__name__)
        return NotImplemented


def _kernel(module: str, name: str) -> Any:
    return getattr(sys.modules[module], name)


@contextmanager
def precompiling(launches: Sequence[Any], processes: int) -> Iterator[subprocess.Popen[bytes]]:
    """They go on until the block is left. None of them touches the GPU."""
    target = triton.runtime.driver.active.get_current_target()
    environment = os.environ | {"TRITON_CACHE_DIR": triton.knobs.cache.dir}
    script = f"from {__name__} import main; main({processes})"
    with tempfile.TemporaryFile() as work:
        _Pickler(work).dump((target, launches))
        work.seek(0)
        helper = subprocess.Popen(
            [sys.executable, "-P", "-c", script],
            stdin=work,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment,
            process_group=0,
        )
    try:
        yield helper
    finally:
        with suppress(ProcessLookupError):
            os.killpg(helper.pid, signal.SIGKILL)  # Triton renames only whole files into its cache.
        helper.wait()


def compile_for(target: Any) -> None:
    """Gives Triton a driver that only names the architecture, so that it compiles with no GPU."""
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)


def main(processes: int) -> None:
    from sonant.backends.cuda.launches import fix_cache_keys

    target, launches = pickle.load(sys.stdin.buffer)
    compile_for(target)
    triton.knobs.compilation.store_binary_only = True
    fix_cache_keys()

    def compile_share(first: int) -> None:
        for launch in launches[first::processes]:
            launch.compile()

    # Forked, so that PyTorch is imported once. Python waits for them before it exits.
    for first in range(processes):
        multiprocessing.get_context("fork").Process(target=compile_share, args=(first,)).start()
