"""The op contract, and the devices that run it."""

import ctypes
import logging
import platform
import sys
from importlib.util import find_spec

from sonant.backends.base import Backend
from sonant.errors import InputError

DEVICES = ("auto", "cpu", "cuda", "mlx", "reference")


def open_backend(device: str, threads: int | None) -> Backend:
    if device == "cuda":
        return _open_cuda()
    if wants_cuda(device):
        try:
            return _open_cuda()
        except InputError as error:
            logging.getLogger("sonant").warning("running on the CPU: %s", error)
    if device == "mlx":
        return _open_mlx()
    if device == "auto" and _is_apple_silicon() and find_spec("mlx"):
        try:
            return _open_mlx(needs_gpu=True)
        except InputError as error:
            logging.getLogger("sonant").warning("running on the CPU: %s", error)
    if device in ("auto", "cpu"):
        from sonant.backends.cpu import CpuBackend

        return CpuBackend(threads)
    if device == "reference":
        from sonant.backends.reference import ReferenceBackend

        return ReferenceBackend()
    raise InputError(f"unknown device {device!r}; choose from {', '.join(DEVICES)}")


def wants_cuda(device: str) -> bool:
    return device == "cuda" or (device == "auto" and _has_cuda_packages() and _has_nvidia_card())


def _open_cuda() -> Backend:
    if not _has_nvidia_card():
        raise InputError("no NVIDIA GPU answers; check that `nvidia-smi` lists one, or use the CPU")
    if not _has_cuda_packages():
        raise InputError("the cuda device needs PyTorch and Triton: pip install 'sonant[cuda]'")
    from sonant.backends.cuda import CudaBackend

    return CudaBackend()


def _open_mlx(*, needs_gpu: bool = False) -> Backend:
    try:
        from sonant.backends.mlx import MlxBackend
    except ImportError as error:
        raise InputError(f"the mlx device needs MLX ({error}): pip install 'sonant[mlx]'") from None
    backend = MlxBackend()
    if needs_gpu and not backend.on_gpu:
        raise InputError("MLX finds no GPU")
    return backend


def _is_apple_silicon() -> bool:
    return (sys.platform, platform.machine()) == ("darwin", "arm64")


def _has_cuda_packages() -> bool:
    return all(map(find_spec, ("torch", "triton")))


def _has_nvidia_card() -> bool:
    """Asks the driver itself, since importing PyTorch takes seconds."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False
