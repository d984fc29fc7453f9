"""How what the core says of a stream reaches the thread or task that reads it."""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from sonant.engine.core.messages import Failed, Finished, Step

if TYPE_CHECKING:  # A command that speaks once does without asyncio, which is slow to import.
    from asyncio import AbstractEventLoop, Future


@dataclass(slots=True)
class Chunk:
    """One stream's frames from a codec batch, as the bytes of float32 values. For so few of them,
    an array costs more to make than to use."""

    frames: int
    pcm: memoryview | bytes
    power: bytes = b""
    scores: bytes = b""
    tail: bytes = b""
    made_at: float = 0.0
    focus: Sequence[int] = ()  # for each frame, where its scores are highest

    def detach(self) -> None:
        """`pcm` comes as a view of the whole batch, which a slow reader must not keep in memory."""
        self.pcm = bytes(self.pcm)


Event = Chunk | Step | Finished | Failed


class Mailbox:
    """Any thread may `put`, and one reader takes from `events`. None only wakes the reader."""

    def __init__(self) -> None:
        self.events: deque[Event | None] = deque()
        self._wake: Callable[[], None] | None = None

    def put(self, event: Event | None = None) -> None:
        if not self._wake and isinstance(event, Chunk):
            event.detach()
        self.events.append(event)
        if wake := self._wake:
            wake()

    def wait(self, timeout: float | None = None) -> None:
        # Unlike an Event, a queue is safe to use from a finalizer or a signal's handler.
        bell: SimpleQueue[None] = SimpleQueue()
        self._wake = partial(bell.put, None)
        with suppress(Empty):
            if not self.events:
                bell.get(timeout=timeout)
        self._wake = None

    async def wait_on(self, loop: "AbstractEventLoop", timeout: float | None = None) -> None:
        waiter, waker = (
            loop.create_future(),
            _wakers.get(loop) or _wakers.setdefault(loop, _Waker()),
        )
        timer = None if timeout is None else loop.call_later(timeout, _resume, waiter)
        self._wake = partial(waker.add, waiter)
        try:
            if not self.events:
                await waiter
        finally:
            self._wake = None
            if timer:
                timer.cancel()


class _Waker:
    """Waking a loop costs a system call, so all of its streams share each one."""

    def __init__(self) -> None:
        self._waiters, self._scheduled = deque["Future[None]"](), False

    def add(self, waiter: "Future[None]") -> None:
        self._waiters.append(waiter)
        if not self._scheduled:
            self._scheduled = True
            call_on(waiter.get_loop(), self._resume_all)

    def _resume_all(self) -> None:
        self._scheduled = False  # First, so that a waiter added from here on schedules another.
        while self._waiters:
            _resume(self._waiters.popleft())


_wakers = weakref.WeakKeyDictionary["AbstractEventLoop", _Waker]()


def _resume(waiter: "Future[None]") -> None:
    if not waiter.done():
        waiter.set_result(None)


def call_on(loop: "AbstractEventLoop", function: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # The loop is closed.
        loop.call_soon_threadsafe(function)
