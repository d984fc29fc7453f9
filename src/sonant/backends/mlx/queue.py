"""Calls in flight. MLX can wait for an array, but cannot say whether waiting is needed."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import mlx.core as mx

from sonant.arrays import Array

_threads = threading.local()


class _Streams:
    """Clears a thread's streams and traces as it ends. MLX would do so only after the thread has
    been joined, and abort the process if Python were exiting by then."""

    def __init__(self) -> None:
        self._owner = threading.get_ident()

    def __del__(self) -> None:
        if threading.get_ident() == self._owner:
            mx.synchronize()
            mx.clear_streams()


def clear_streams_when_thread_ends() -> None:
    if not hasattr(_threads, "streams") and threading.current_thread() != threading.main_thread():
        _threads.streams = _Streams()


class Queue:
    """Counts the calls on one stream, which finish in order."""

    def __init__(self) -> None:
        self.launched = self.last_with_outputs = 0

    def launch(
        self, outputs: list[mx.array], stored: object, read: Callable[[], dict[str, Array]]
    ) -> "InFlight":
        # All the arrays of one evaluation become ready together. This one stands for the rest,
        # since holding on to a cache would make its next update copy it.
        marker = mx.zeros(1)
        mx.async_eval(marker, outputs, stored)
        self.launched += 1
        if outputs:
            self.last_with_outputs = self.launched
        return InFlight(self, self.launched, marker, read)


@dataclass
class InFlight:
    _queue: Queue
    _number: int
    marker: mx.array
    _read: Callable[[], dict[str, Array]]
    _asked_at: int = 0

    def ready(self) -> bool:
        """Whether waiting costs nothing: the device has a later frame or chunk to go on with, or
        the caller has asked before and found nothing to launch since."""
        idle, self._asked_at = self._asked_at == self._queue.launched, self._queue.launched
        return idle or self._queue.last_with_outputs > self._number

    def result(self) -> dict[str, Array]:
        mx.eval(self.marker)
        return self._read()
