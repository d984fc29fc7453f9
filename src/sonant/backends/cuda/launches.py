"""Kernel launches as data, so that all can be compiled side by side before any is recorded."""

import os
from collections.abc import Hashable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
import triton
from tqdm import tqdm

from sonant.backends.cuda.kernels import attention, matmul, matvec, rowwise, sample
from sonant.backends.cuda.precompile import precompiling

LOADING_THREADS = min(os.cpu_count() or 1, 16)
# Later releases have one launcher for all kernels, not one in C for each list of arguments.
_BUILDS_LAUNCHERS = triton.__version__.startswith("3.6.")
# Finding every kernel in a full cache takes less than this.
_FULL_CACHE_S = 2.0
# The GIL lets threads keep about this many cores busy.
_CORES_FOR_THREADS = 2
# Threads would compile fewer kernels before another process had imported PyTorch.
_WORTH_PROCESSES = 64


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    constants: dict[str, Any]

    def __call__(self) -> None:
        self.kernel[self.grid](*self.arguments, **self.constants)

    def variant(self) -> Hashable:
        """Launches that agree on this share their machine code."""
        return self.kernel.__name__, _specialization(self.arguments), *self.constants.items()

    def compile(self) -> Any:
        return self.kernel.warmup(*self.arguments, grid=self.grid, **self.constants)


def distinct(launches: Iterable[Launch]) -> list[Launch]:
    return list({launch.variant(): launch for launch in launches}.values())


def fix_cache_keys() -> None:
    """A kernel's key in Triton's cache depends on which others were hashed before it. Left to the
    compiling threads, that order would vary, and a full cache would sometimes miss."""
    for module in (attention, matmul, matvec, rowwise, sample):
        for kernel in vars(module).values():
            getattr(kernel, "cache_key", None)


def compile_all(launches: Iterable[Launch]) -> None:
    fix_cache_keys()
    with ExitStack() as stack:
        stack.enter_context(triton.knobs.compilation.scope())
        triton.knobs.compilation.store_binary_only = True
        variants, compilers = distinct(launches), ThreadPoolExecutor(LOADING_THREADS)
        stack.callback(compilers.shutdown, cancel_futures=True)
        compiling = [compilers.submit(launch.compile) for launch in variants]
        left = len(wait(compiling, _FULL_CACHE_S, FIRST_EXCEPTION).not_done)
        if left >= _WORTH_PROCESSES and LOADING_THREADS > _CORES_FOR_THREADS:
            # They start from the far end, so the threads find their kernels in the cache.
            with suppress(OSError):
                helpers = precompiling(variants[::-1], LOADING_THREADS - _CORES_FOR_THREADS)
                stack.enter_context(helpers)
        kernels = tqdm(
            map(Future.result, compiling),
            "Compiling GPU kernels, once for this model",
            len(variants),
            leave=False,
            unit=" kernels",
            disable=None if left else True,  # None is unless standard error is a terminal.
        )
        list(_build_launchers(kernels, compilers) if _BUILDS_LAUNCHERS else kernels)


def _build_launchers(kernels: Iterable[Any], compilers: ThreadPoolExecutor) -> list[Any]:
    """Only to fill Triton's cache. All launchers share a module name, so threads mix them up."""
    building, build = {}, triton.runtime.driver.active.launcher_cls
    for kernel in kernels:
        if (signature := str(list(kernel.src.signature.values()))) not in building:
            building[signature] = compilers.submit(build, kernel.src, kernel.metadata)
    return [launcher.result() for launcher in building.values()]


def _specialization(argument: Any) -> Hashable:
    if argument is None or isinstance(argument, float):
        return argument is None
    if isinstance(argument, int):
        return argument == 1, argument % 16 == 0
    if isinstance(argument, tuple):
        return tuple(map(_specialization, argument))
    if isinstance(argument, torch.Tensor):
        return argument.dtype, argument.data_ptr() % 16 == 0
    constant: Hashable = argument.value
    return constant


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
