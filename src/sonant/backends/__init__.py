"""The op contract, and the devices that run it."""

import ctypes
import logging
import platform
import re
import sys
from importlib.util import find_spec

from sonant.backends.base import Backend
from sonant.errors import InputError, summary

DEVICES = ("auto", "cpu", "cuda", "mlx", "reference")
_OTHER_NAMES = {"gpu": "cuda or mlx", "mps": "mlx", "metal": "mlx"}
# What each GPU device imports, and the oldest release of it that works.
_PACKAGES = {"cuda": {"torch": "2.10", "triton": "3.6"}, "mlx": {"mlx": "0.32.5"}}


def open_backend(device: str, threads: int | None) -> Backend:
    if device not in DEVICES:
        raise InputError(f"unknown device {device!r}; {_advice(str(device).lower())}")
    if device == "reference":
        from sonant.backends.reference import ReferenceBackend

        return ReferenceBackend()
    if device in _PACKAGES:
        return _open_gpu(device)
    # Packages are looked for first, since starting the driver can take a second.
    gpu = device == "auto" and any(map(_is_installed, _PACKAGES)) and gpu_device()
    if gpu and _is_installed(gpu):
        try:
            return _open_gpu(gpu, needs_gpu=True)
        except InputError as error:
            warn_of_fallback(error)
    from sonant.backends.cpu import CpuBackend

    return CpuBackend(threads)


def gpu_device() -> str | None:
    """The device for this machine's GPU, whether or not its packages are installed."""
    return "cuda" if _has_nvidia_gpu() else "mlx" if _is_apple_silicon() else None


def wants_cuda(device: str) -> bool:
    """Whether `open_backend` would try CUDA. Imports none of its packages."""
    if device != "auto":
        return device == "cuda"
    return _is_installed("cuda") and _has_nvidia_gpu() and not _outdated("cuda")


def warn_of_fallback(error: Exception) -> None:
    logging.getLogger("sonant").warning("running on the CPU: %s", summary(error))


def installed_version(package: str) -> str | None:
    """Read from its metadata, since importing an old package may already fail."""
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _advice(device: str) -> str:
    if device.startswith("cuda:"):
        return "use cuda, and choose the GPU with CUDA_VISIBLE_DEVICES"
    meant = device if device in DEVICES else _OTHER_NAMES.get(device)
    return f"did you mean {meant}?" if meant else f"choose from {', '.join(DEVICES)}"


def _open_gpu(device: str, *, needs_gpu: bool = False) -> Backend:
    if device == "cuda" and not _has_nvidia_gpu():
        if sys.platform != "linux":
            raise InputError("the cuda device needs Linux, or on Windows WSL 2; use the CPU")
        raise InputError("no NVIDIA GPU answers; check that `nvidia-smi` lists one, or use the CPU")
    install = f'run `pip install ".[{device}]"` in sonant\'s source folder'
    if not _is_installed(device):
        raise InputError(f"the {device} device needs {' and '.join(_PACKAGES[device])}; {install}")
    if outdated := _outdated(device):
        raise InputError(f"the {device} device needs {' and '.join(outdated)}; {install}")
    try:
        if device == "cuda":
            from sonant.backends.cuda import CudaBackend

            return CudaBackend()
        from sonant.backends.mlx import MlxBackend

        backend = MlxBackend()
    except InputError:
        raise
    except Exception as error:  # A broken install, or a GPU too full to hold even a context.
        raise InputError(f"the {device} device cannot start ({summary(error)})") from error
    if needs_gpu and not backend.on_gpu:
        raise InputError("MLX finds no GPU")
    return backend


def _is_installed(device: str) -> bool:
    return all(map(find_spec, _PACKAGES[device]))


def _outdated(device: str) -> list[str]:
    """A package with no metadata under its usual name, such as a nightly Triton, gets a try."""
    return [
        f"{package} {oldest} or later (this is {found})"
        for package, oldest in _PACKAGES[device].items()
        if (found := installed_version(package)) and _release(found) < _release(oldest)
    ]


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _is_apple_silicon() -> bool:
    return (sys.platform, platform.machine()) == ("darwin", "arm64")


def _has_nvidia_gpu() -> bool:
    """Asks the driver itself, since importing PyTorch takes seconds."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False
