"""The CUDA back end without a GPU: its kernels interpreted, and compiled for each architecture.

Triton chooses between those two when it is imported, so each check is this file run as a script:

    TRITON_INTERPRET=1 python -m tests.backends.test_cuda_stand_ins interpret [CASE ...]
    python -m tests.backends.test_cuda_stand_ins 90 [CASE ...]
"""

import ctypes
import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from sonant.weights.checkpoint import Origin
from sonant.weights.quantize import from_bf16, to_bf16
from tests.backends import test_cuda, test_ops
from tests.support.measures import relative_error

pytestmark = [
    pytest.mark.accept,
    pytest.mark.skipif(not (find_spec("torch") and find_spec("triton")), reason="needs Triton"),
]
SHARED_BYTES = {80: 163 << 10, 86: 99 << 10, 89: 99 << 10, 90: 227 << 10, 120: 99 << 10}


def run_script(mode, cases, **environment):
    command = [sys.executable, "-m", "tests.backends.test_cuda_stand_ins", mode, *cases]
    root = Path(__file__).parents[2]
    done = subprocess.run(
        command, cwd=root, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" ok\n") == len(cases)


def test_interpreted_kernels_match_the_reference():
    cases = [
        "linear-swiglu-int8",
        "linear-frame-bf16",
        "upsampling-fp16",
        "matvec-int8",
        "attend-window-of-one",
        "depthwise",
        "embed",
        "sample-penalty",
        "views",
        "deep-and-narrow-bf16",
    ]
    run_script("interpret", cases, TRITON_INTERPRET="1")


@pytest.mark.parametrize(
    ("capability", "cases"),
    [
        ("86", ["linear-swiglu-frame-bf16", "attend-frame-kv-bf16", "sample"]),
        ("89", ["linear-swiglu-int8"]),
        ("90", ["linear-swiglu-frame-int8", "attend-frame-kv-bf16", "sample"]),
        ("120", ["residual-units-fp16"]),
    ],
)
def test_kernels_compile_and_fit(capability, cases, tmp_path):
    run_script(capability, cases, TRITON_CACHE_DIR=str(tmp_path))


def test_kernels_that_other_processes_compiled_are_found_in_the_cache(tmp_path):
    cases = ["linear-swiglu-frame-int8", "attend-frame-kv-bf16", "views"]
    run_script("precompiled", cases, TRITON_CACHE_DIR=str(tmp_path))


def test_kernels_keep_their_cache_keys_whichever_is_compiled_first():
    script = (
        "import sys; from sonant.backends.cuda import launches as l; l.fix_cache_keys();"
        "kernels = l.attention.attend_rows, l.matmul.matmul, l.rowwise.epilogue_rows;"
        "print(sorted(kernel.cache_key for kernel in kernels[:: int(sys.argv[1])]))"
    )
    keys = [subprocess.check_output([sys.executable, "-c", script, step]) for step in ("1", "-1")]
    assert keys[0] == keys[1]


class StandInGpu:
    """Keeps tensors on the host, and is its own stream."""

    name, device = "stand-in", "cpu"

    def __init__(self, capability=None):
        self.capability = capability
        # Few multiprocessors keep the interpreter's grids small, and let small cases fill them.
        self.multiprocessors = 2
        self.early_launch = capability in (90, 120)
        self.shared_bytes = SHARED_BYTES[capability or 90]

    def free_bytes(self):
        return 1 << 30

    def host_buffer(self, words):
        import torch

        return torch.full((words,), -1, dtype=torch.int32)

    def compile(self, launches):
        from sonant.backends.cuda.launches import distinct

        for launch in distinct(launches) if self.capability else ():
            assert launch.compile().metadata.shared <= self.shared_bytes, launch.constants

    def capture(self, launches):
        def replay():
            with np.errstate(all="ignore"):
                for launch in () if self.capability else launches:
                    launch()

        # The first replay only warms a real GPU up.
        replays = iter([lambda: None])
        return lambda: next(replays, replay)()

    def stream(self, urgent):
        return self

    def copy(self, target, source, size):
        ctypes.memmove(target, source, size)

    def copy_strided(self, target, source, size, count, pitch):
        for offset in range(0, count * pitch, pitch):
            self.copy(target + offset, source + offset, size)

    def event(self):
        return SimpleNamespace(set=lambda: None, passed=lambda: True, wait=lambda: None)

    def synchronize(self):
        pass


class PrecompiledGpu(StandInGpu):
    def compile(self, launches):
        import triton

        from sonant.backends.cuda import launches as module
        from sonant.backends.cuda.precompile import precompiling

        with precompiling(variants := module.distinct(launches), 2) as helper:
            assert helper.wait() == 0
        hits = []
        triton.knobs.compilation.listener = lambda *, cache_hit, **_: hits.append(cache_hit)
        # The helpers that this starts are stopped before they can do anything.
        limits = {"LOADING_THREADS": 3, "_FULL_CACHE_S": 0, "_WORTH_PROCESSES": 0}
        with mock.patch.multiple(module, _BUILDS_LAUNCHERS=False, **limits):
            module.compile_all(variants)
        assert set(hits) == {True}


def pretend_driver(capability):
    from triton.backends.compiler import GPUTarget

    from sonant.backends.cuda.precompile import compile_for

    compile_for(GPUTarget("cuda", capability, 32))


def assembly_meanings():
    """The results of each piece of inline assembly."""
    from sonant.backends.cuda.kernels import common, matmul, matvec

    def levels(words, shift):
        return to_bf16(((words >> shift & 255).astype(np.float32) - 128) / matmul.INT8_UNIT)

    def mma(shift, first, second, weights, *totals):
        a, b = np.stack([first, second], 1).view(np.uint16), weights.view(np.uint16)
        a, b = (
            from_bf16(x).reshape(-1, 8, 16) for x in (a, b if shift is None else levels(b, shift))
        )
        y = (a @ b.swapaxes(1, 2)).reshape(-1, 2).T
        return [part + total for part, total in zip([*y, *y], totals, strict=True)]

    meanings = {
        common.FAST_SINE: lambda x: [np.sin(x)],
        common.WIDEN_BF16: lambda x: [from_bf16(x)],
        matmul.COPY: lambda x: [x],
        matmul.LOW_BYTES: lambda words: [levels(words, 0)],
        matmul.HIGH_BYTES: lambda words: [levels(words, 8)],
        matvec.PACK_BF16: lambda *pair: [to_bf16(np.stack(pair, 1)).view(np.int32)[:, 0]],
        matvec.SHUFFLE: lambda x, distance: [x[np.arange(len(x)) ^ distance]],
        matvec.MMA_BF16: partial(mma, None),
        matvec.MMA_LOW_BYTES: partial(mma, 0),
        matvec.MMA_HIGH_BYTES: partial(mma, 8),
    }
    return {text.value: meaning for text, meaning in meanings.items()}


def mend_interpreter():
    """It holds bf16 as integers, which it truncates to and multiplies as they are.

    It also ignores tf32, has no inline assembly, and takes loop bounds from arrays in a way that
    NumPy 2.4 refuses.
    """
    import triton.language as tl
    from triton.runtime import interpreter
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    cast, dot = InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot
    patch_tensor, meanings = interpreter._patch_lang_tensor, assembly_meanings()

    def widened(x):
        return TensorHandle(from_bf16(x.data), tl.float32) if x.dtype.is_bf16() else x

    def rounding_cast(builder, x, dtype):
        if dtype.scalar.is_bf16():
            return TensorHandle(to_bf16(x.data.astype(np.float32)), tl.bfloat16)
        return cast(builder, widened(x), dtype)

    def cut(x):
        return TensorHandle((x.data.view(np.int32) & -(1 << 13)).view(np.float32), tl.float32)

    def tensor_core_dot(builder, a, b, total, precision, *rest):
        operands = widened(a), widened(b)
        operands = (
            map(cut, operands) if precision.name == "TF32" and a.dtype.is_fp32() else operands
        )
        return dot(builder, *operands, total, precision, *rest)

    def assembly(builder, text, constraints, values, types, pure, pack):
        results = meanings[text](*(value.data for value in values))
        dtypes = {"float32": tl.float32, "uint16": tl.bfloat16, "int32": tl.int32}
        handles = [TensorHandle(y, dtypes[y.dtype.name]) for y in results]
        return SimpleNamespace(get_result=handles.__getitem__)

    def patch_tensor_and_index(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda x: x.handle.data.item())

    interpreter._patch_lang_tensor = patch_tensor_and_index
    mock.patch.multiple(
        InterpreterBuilder,
        cast_impl=rounding_cast,
        create_dot=tensor_core_dot,
        create_inline_asm=assembly,
    ).start()
    # Every call of a helper would patch the whole language again, which takes most of the time.
    patch_language, patched = interpreter._patch_lang, set()

    def call_helper(helper, *arguments, **options):
        if helper.fn.__module__ not in patched:
            patched.add(helper.fn.__module__)
            patch_language(helper.fn)
        return helper.rewrite()(*arguments, **options)

    interpreter.InterpretedFunction.__call__ = call_helper


def main(mode, *names):
    from sonant.backends.cuda import CudaBackend

    named = {"interpret": StandInGpu(), "precompiled": PrecompiledGpu(90)}
    gpu = named.get(mode) or StandInGpu(int(mode))
    pretend_driver(gpu.capability) if gpu.capability else mend_interpreter()
    backend = CudaBackend(gpu)
    every = *test_ops.variants(), *test_cuda.fused_variants()
    variants = {variant.id: variant.values for variant in every}
    for name in names or variants:
        case, precision, limit = variants[name]
        if gpu.capability:
            backend.load({"p": case.program()}, Origin(name, "1"), precision, test_ops.CAPACITY)
        else:
            actual = test_ops.run_case(backend, case, precision, schedule_seed=2)
            error = relative_error(np.concatenate(actual), test_ops.expected(case))
            assert error < limit, f"{name} is off by {error:.2g}"
        print(name, "ok", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
