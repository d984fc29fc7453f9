"""The card, and its streams. Everything that needs a real GPU goes through here."""

import warnings
from collections.abc import Callable, Iterable, Sequence

import torch

from sonant.backends.cuda import driver
from sonant.backends.cuda.launches import Launch, compile_all
from sonant.errors import InputError

_AMPERE, _HOPPER = (8, 0), (9, 0)


class Stream:
    """Work that runs in order."""

    def __init__(self, urgent: bool) -> None:
        self._stream = torch.cuda.Stream(0, priority=-1 if urgent else 0)
        self._handle: int = self._stream.cuda_stream

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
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
        return lambda: driver.launch(graph.raw_cuda_graph_exec(), self._handle)

    def copy(self, target: int, source: int, size: int) -> None:
        driver.copy(target, source, size, self._handle)

    def copy_spaced(self, target: int, source: int, size: int, count: int, pitch: int) -> None:
        driver.copy_spaced(target, source, size, count, pitch, self._handle)

    def event(self) -> driver.Event:
        return driver.Event(self._handle)

    def synchronize(self) -> None:
        self._stream.synchronize()


class Card:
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
        # Whether a kernel can start before the one ahead of it ends.
        self.early_launch: bool = capability >= _HOPPER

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
