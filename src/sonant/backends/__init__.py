"""The op contract, and the devices that run it."""

import ctypes
import logging
import platform
import sys
from importlib.util import find_spec

from sonant.backends.base import Backend
from sonant.errors import InputError

DEVICES = ("auto", "cpu", "cuda", "mlx", "reference")
_OTHER_NAMES = {"gpu": "cuda or mlx", "mps": "mlx", "metal": "mlx"}


def open_backend(device: str, threads: int | None) -> Backend:
    if device not in DEVICES:
        raise InputError(f"unknown device {device!r}; {_advice(str(device).lower())}")
    if device == "reference":
        from sonant.backends.reference import ReferenceBackend

        return ReferenceBackend()
    if device in ("cuda", "mlx"):
        return _open_cuda() if device == "cuda" else _open_mlx()
    try:
        if wants_cuda(device):
            return _open_cuda()
        if device == "auto" and _is_apple_silicon() and find_spec("mlx"):
            return _open_mlx(needs_gpu=True)
    except InputError as error:
        logging.getLogger("sonant").warning("running on the CPU: %s", error)
    from sonant.backends.cpu import CpuBackend

    return CpuBackend(threads)


def wants_cuda(device: str) -> bool:
    return device == "cuda" or (device == "auto" and _has_cuda_packages() and _has_nvidia_card())


def _advice(device: str) -> str:
    if device.startswith("cuda:"):
        return "use cuda, and choose the card with CUDA_VISIBLE_DEVICES"
    meant = device if device in DEVICES else _OTHER_NAMES.get(device)
    return f"did you mean {meant}?" if meant else f"choose from {', '.join(DEVICES)}"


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
