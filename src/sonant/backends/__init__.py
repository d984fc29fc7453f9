"""The op contract, and the devices that run it."""

from sonant.backends.base import Backend
from sonant.errors import InputError

DEVICES = ("auto", "cpu", "reference")


def open_backend(device: str, threads: int | None) -> Backend:
    if device in ("auto", "cpu"):
        from sonant.backends.cpu import CpuBackend

        return CpuBackend(threads)
    if device == "reference":
        from sonant.backends.reference import ReferenceBackend

        return ReferenceBackend()
    raise InputError(f"unknown device {device!r}; choose from {', '.join(DEVICES)}")
