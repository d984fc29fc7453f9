"""Carries events from any thread to asyncio tasks."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

from sonant.engine.playback import Event


class _Bell:
    """Waking a loop costs a system call, so all of its mailboxes share each one."""

    def __init__(self) -> None:
        self.waiters = deque["asyncio.Future[None]"]()
        self.rung = False

    def answer(self) -> None:
        self.rung = False  # First, so that a waiter added from here on rings again.
        while self.waiters:
            _wake(self.waiters.popleft())


_bells = WeakKeyDictionary[asyncio.AbstractEventLoop, _Bell]()


class Mailbox:
    """For one task."""

    def __init__(self) -> None:
        self.events = deque[Event]()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._waiter: asyncio.Future[None] | None = None

    def attach(self) -> None:
        """To the running loop."""
        self._loop = asyncio.get_running_loop()
        self._bell = _bells.setdefault(self._loop, _Bell())

    def put(self, event: Event) -> None:
        self.events.append(event)
        if waiter := self._waiter:
            self._bell.waiters.append(waiter)
            if not self._bell.rung:
                self._bell.rung = True
                self.call(self._bell.answer)

    def call(self, function: Callable[[], object]) -> None:
        if self._loop:
            with suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon_threadsafe(function)

    async def wait(self, timeout: float | None) -> None:
        loop = asyncio.get_running_loop()
        self._waiter = waiter = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, _wake, waiter)
        try:
            if not self.events:
                await waiter
        finally:
            self._waiter = None
            if timer:
                timer.cancel()


def _wake(waiter: "asyncio.Future[None]") -> None:
    if not waiter.done():
        waiter.set_result(None)
