"""The few driver calls that serving makes.

PyTorch's own cost the host more time, and give up the interpreter lock.
"""

import ctypes
import weakref
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache

_NOT_READY = 600
_NO_TIMING = 2
_UNIFIED = 4
_LONGEST_PITCH = 2**31 - 1


class _Side(ctypes.Structure):
    _fields_ = (
        ("x", c_size_t),
        ("y", c_size_t),
        ("kind", c_int),
        ("host", c_void_p),
        ("address", c_void_p),
        ("array", c_void_p),
        ("pitch", c_size_t),
    )


class _Rectangle(ctypes.Structure):
    """CUDA_MEMCPY2D"""

    _fields_ = (("source", _Side), ("target", _Side), ("width", c_size_t), ("height", c_size_t))


@cache
def _library(*, waits: bool = False) -> ctypes.CDLL:
    return (ctypes.CDLL if waits else ctypes.PyDLL)("libcuda.so.1")


def _check(status: int) -> None:
    if status:
        text = c_char_p(b"unknown")
        _library().cuGetErrorString(status, byref(text))
        raise RuntimeError(f"CUDA error {status}: {(text.value or b'').decode()}")


def launch(graph: int, stream: int) -> None:
    _check(_library().cuGraphLaunch(c_void_p(graph), c_void_p(stream)))


def copy(target: int, source: int, size: int, stream: int) -> None:
    addresses = c_void_p(target), c_void_p(source)
    _check(_library().cuMemcpyAsync(*addresses, c_size_t(size), c_void_p(stream)))


def copy_spaced(target: int, source: int, size: int, count: int, pitch: int, stream: int) -> None:
    """`count` runs of `size` bytes, which start `pitch` apart."""
    if pitch > _LONGEST_PITCH:
        for offset in range(0, count * pitch, pitch):
            copy(target + offset, source + offset, size, stream)
        return
    sides = (_Side(kind=_UNIFIED, address=address, pitch=pitch) for address in (source, target))
    _check(_library().cuMemcpy2DAsync_v2(byref(_Rectangle(*sides, size, count)), c_void_p(stream)))


class Event:
    """A point in a stream's work. It counts as passed until it is first set."""

    def __init__(self, stream: int) -> None:
        self._stream, self._event = c_void_p(stream), c_void_p()
        _check(_library().cuEventCreate(byref(self._event), _NO_TIMING))
        weakref.finalize(self, _library().cuEventDestroy_v2, self._event).atexit = False

    def set(self) -> None:
        _check(_library().cuEventRecord(self._event, self._stream))

    def passed(self) -> bool:
        """True also after a failure, which `wait` then raises."""
        return bool(_library().cuEventQuery(self._event) != _NOT_READY)

    def wait(self) -> None:
        _check(_library(waits=not self.passed()).cuEventSynchronize(self._event))
