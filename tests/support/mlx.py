"""Makes MLX quick enough to test on Linux. A Mac needs none of it."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

_FORWARDER = """
#define ARGUMENTS int o, int p, int q, int m, int n, int k, float alpha, \\
    const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc
void (*sonant_sgemm)(ARGUMENTS);
void cblas_sgemm(ARGUMENTS) { sonant_sgemm(o, p, q, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc); }
"""


def speed_up_mlx():
    """Call it before MLX is imported."""
    # It runs a C++ compiler for each fused kernel. test_mlx.py turns that back on.
    if not os.environ.get("SONANT_TEST_MLX_COMPILED"):
        os.environ["MLX_DISABLE_COMPILE"] = "1"
    _lend_openblas()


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
