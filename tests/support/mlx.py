"""Makes MLX quick enough to test on Linux. A Mac needs none of it."""

import ctypes
import inspect
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from unittest.mock import patch

_NO_FUSE = 2
_FORWARDER = """
#define ARGUMENTS int o, int p, int q, int m, int n, int k, float alpha, \\
    const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc
void (*sonant_sgemm)(ARGUMENTS);
void cblas_sgemm(ARGUMENTS) { sonant_sgemm(o, p, q, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc); }
"""


def speed_up_mlx():
    """Call it before MLX is imported."""
    _lend_openblas()
    _stop_fusing()
    _stop_preparing()


@contextmanager
def prepared_shapes():
    """Warming up as users get it."""
    from sonant.backends.mlx.runtime import MlxRuntime

    with patch.object(MlxRuntime, "prepare", inspect.unwrap(MlxRuntime.prepare)):
        yield


@contextmanager
def fused_kernels():
    """`mx.compile` as users get it."""
    import mlx.core as mx

    mx.enable_compile()
    try:
        yield
    finally:
        _stop_fusing()


def _stop_fusing():
    """Programs are still traced and replayed, but no C++ compiler runs. Only MLX's C++ API has
    this mode."""
    if sys.platform == "linux" and not os.environ.get("SONANT_TEST_MLX_FUSED"):
        import mlx.core as mx

        ctypes.CDLL(mx.__file__)._ZN3mlx4core16set_compile_modeENS0_11CompileModeE(_NO_FUSE)


def _stop_preparing():
    """A test uses few of the shapes that a warm engine traces ahead."""
    from sonant.backends.base import Runtime
    from sonant.backends.mlx.runtime import MlxRuntime

    MlxRuntime.prepare = wraps(MlxRuntime.prepare)(lambda *given: Runtime.prepare(*given))


def _lend_openblas():
    """MLX's wheel brings the unoptimised reference BLAS. SciPy's has OpenBLAS under other names."""
    from scipy.linalg import _fblas

    openblas = ctypes.CDLL(_fblas.__file__)
    if not hasattr(openblas, "scipy_cblas_sgemm"):
        return
    openblas.scipy_openblas_set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "forwarder.so"))
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
        subprocess.run(command, input=_FORWARDER, text=True, check=True)
        forwarder = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    target = ctypes.cast(openblas.scipy_cblas_sgemm, ctypes.c_void_p)
    ctypes.c_void_p.in_dll(forwarder, "sonant_sgemm").value = target.value
