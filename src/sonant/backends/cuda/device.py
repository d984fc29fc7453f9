"""The GPU, its streams and pinned memory. Everything that needs a real GPU goes through here.

Serving calls the driver directly, since PyTorch's wrappers cost more than a small model's frame.
"""

import ctypes
import warnings
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import NamedTuple

import torch

from sonant.arrays import Ints
from sonant.backends.cuda.launches import Launch, compile_all, power_of_two
from sonant.errors import InputError

_AMPERE, _HOPPER = (8, 0), (9, 0)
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
def _driver(*, waits: bool = False) -> ctypes.CDLL:
    """Only a call that `waits` gives up the GIL, since taking it back can be slow."""
    return (ctypes.CDLL if waits else ctypes.PyDLL)("libcuda.so.1")


def _check(status: int) -> None:
    if status:
        text = c_char_p(b"unknown")
        _driver().cuGetErrorString(status, byref(text))
        raise RuntimeError(f"CUDA error {status}: {(text.value or b'').decode()}")


class Event:
    """A point in a stream's work. It counts as passed until it is first set."""

    def __init__(self, stream: c_void_p) -> None:
        self._stream, self._event = stream, c_void_p()
        _check(_driver().cuEventCreate(byref(self._event), _NO_TIMING))
        weakref.finalize(self, _driver().cuEventDestroy_v2, self._event).atexit = False

    def set(self) -> None:
        _check(_driver().cuEventRecord(self._event, self._stream))

    def passed(self) -> bool:
        """True also after a failure, which `wait` then raises."""
        return bool(_driver().cuEventQuery(self._event) != _NOT_READY)

    def wait(self) -> None:
        _check(_driver(waits=not self.passed()).cuEventSynchronize(self._event))


class Stream:
    """Work that runs in order."""

    def __init__(self, urgent: bool) -> None:
        self._stream = torch.cuda.Stream(0, priority=-1 if urgent else 0)
        self._handle = c_void_p(self._stream.cuda_stream)

    def capture(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """One graph of all the launches. What it returns replays that."""
        graph = torch.cuda.CUDAGraph()
        # PyTorch warns of an empty graph, which is fine.
        with torch.cuda.stream(self._stream), warnings.catch_warnings(action="ignore"):
            # Other models may run, or be collected, meanwhile.
            graph.capture_begin(capture_error_mode="relaxed")
            try:
                for launch in launches:
                    launch()
            finally:
                graph.capture_end()
        return lambda: _check(
            _driver().cuGraphLaunch(c_void_p(graph.raw_cuda_graph_exec()), self._handle)
        )

    def copy(self, target: int, source: int, size: int) -> None:
        addresses = c_void_p(target), c_void_p(source)
        _check(_driver().cuMemcpyAsync(*addresses, c_size_t(size), self._handle))

    def copy_strided(self, target: int, source: int, size: int, count: int, pitch: int) -> None:
        """`count` runs of `size` bytes, which start `pitch` apart."""
        if pitch > _LONGEST_PITCH:
            for offset in range(0, count * pitch, pitch):
                self.copy(target + offset, source + offset, size)
            return
        sides = (_Side(kind=_UNIFIED, address=address, pitch=pitch) for address in (source, target))
        _check(_driver().cuMemcpy2DAsync_v2(byref(_Rectangle(*sides, size, count)), self._handle))

    def event(self) -> Event:
        return Event(self._handle)

    def synchronize(self) -> None:
        self._stream.synchronize()


class Gpu:
    """The first visible GPU."""

    device = "cuda:0"

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise InputError(
                f"PyTorch {torch.__version__} finds no NVIDIA GPU; check that `nvidia-smi` lists "
                "one and that this PyTorch is built for its driver, or use --device cpu"
            )
        properties = torch.cuda.get_device_properties(0)
        self.name: str = properties.name
        capability = properties.major, properties.minor
        if capability < _AMPERE:
            raise InputError(
                f"the {self.name} has compute capability {properties.major}.{properties.minor}, "
                "and the cuda device needs 8.0 (Ampere) or later; use --device cpu"
            )
        self.multiprocessors: int = properties.multi_processor_count
        self.shared_bytes: int = properties.shared_memory_per_block_optin
        # Whether it has programmatic dependent launch.
        self.early_launch: bool = capability >= _HOPPER

    def attach_thread(self) -> None:
        """The driver's calls need a current context, which a new thread lacks."""
        context = c_void_p()
        _check(_driver().cuDevicePrimaryCtxRetain(byref(context), 0))
        _check(_driver().cuCtxSetCurrent(context))

    def free_bytes(self) -> int:
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info(0)[0])

    def host_buffer(self, words: int) -> torch.Tensor:
        return torch.empty(words, dtype=torch.int32, pin_memory=True)

    def stream(self, urgent: bool) -> Stream:
        return Stream(urgent)

    def compile(self, launches: Iterable[Launch]) -> None:
        compile_all(launches)

    def synchronize(self) -> None:
        """Waits for uploads, which run on the default stream."""
        torch.cuda.default_stream(0).synchronize()


class PinnedBuffer(NamedTuple):
    memory: torch.Tensor
    address: int
    words: Ints
    done: Event  # Passes when the copies that were queued on this buffer end.


class PinnedPool:
    """Buffers for one stream's copies to and from the GPU. Pinning is slow, so they are reused."""

    def __init__(self, gpu: Gpu, stream: Stream) -> None:
        self._gpu, self._stream = gpu, stream
        self._spare = defaultdict[int, deque[PinnedBuffer]](deque)

    def reserve(self, words: int, count: int) -> None:
        spare = self._spare[power_of_two(words)]
        spare += [self._new(words) for _ in range(count - len(spare))]

    def take(self, words: int) -> PinnedBuffer:
        spare = self._spare[power_of_two(words)]
        return spare.popleft() if spare and spare[0].done.passed() else self._new(words)

    def spares_like(self, buffer: PinnedBuffer) -> int:
        return len(self._spare[len(buffer.words)])

    def give_back(self, buffer: PinnedBuffer) -> None:
        """The GPU may still be using it."""
        self._spare[len(buffer.words)].append(buffer)

    def _new(self, words: int) -> PinnedBuffer:
        memory = self._gpu.host_buffer(power_of_two(words))
        return PinnedBuffer(memory, memory.data_ptr(), memory.numpy(), self._stream.event())
