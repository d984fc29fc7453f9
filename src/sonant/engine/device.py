"""The one thread that owns the device, and the only way for other threads to reach it."""

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from sonant.engine.jobs import Job, Lane
from sonant.engine.scheduler import Scheduler
from sonant.errors import GenerationError

_T = TypeVar("_T")
# An errand yields between slices of work, and returns its result.
Errand = Generator[None, None, _T]
_ERRAND_SLACK_S = 0.25
_NAP_S, _MOST_NAPS = 5e-4, 6


class DeviceThread:
    """It holds no reference to the engine, so dropping that stops it."""

    def __init__(self) -> None:
        # SimpleQueue, since a stream may be dropped, and so cancel, inside any allocation.
        self._inbox = queue.SimpleQueue[Callable[[], None] | None]()
        self._errands = deque[tuple[Errand[Any], Future[Any]]]()
        self._preparing = deque[None]()  # A counter, whose append and pop are atomic.
        self._scheduler: Scheduler | None = None
        self._lock, self._closed, self._process = threading.Lock(), False, os.getpid()
        self._thread = threading.Thread(target=self._run, name="sonant-engine", daemon=True)
        self._thread.start()

    def start(self, build: Callable[[], Scheduler]) -> None:
        self._scheduler = self.call(build)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """For a caller that is making a job.

        In a crowd on a fast device, this thread would otherwise keep the interpreter to itself,
        and newcomers would wait on streams that are seconds ahead of their listeners.
        """
        self._preparing.append(None)
        try:
            yield
        finally:
            self._preparing.pop()

    def submit(self, job: Job) -> None:
        self._post(partial(self._submit, job))

    def cancel(self, lane: Lane) -> None:
        lane.cancelled = True
        self._inbox.put(partial(self._cancel, lane))

    def call(self, function: Callable[[], _T]) -> _T:
        def once() -> Errand[_T]:
            yield from ()
            return function()

        return self.run(once())

    def run(self, errand: Errand[_T]) -> _T:
        """Waits while the errand runs, a slice at a time between other work."""
        result = Future[_T]()
        self._post(partial(self._errands.append, (errand, result)))
        return result.result()

    def in_use(self) -> tuple[int, int]:
        """The slots and KV pages that requests hold."""
        return self.call(lambda: self._scheduler.contexts.in_use() if self._scheduler else (0, 0))

    def stop(self, *, wait: bool = True) -> None:
        self._inbox.put(None)
        if wait and self._process == os.getpid() and threading.current_thread() != self._thread:
            self._thread.join()

    def require_open(self) -> None:
        if self._process != os.getpid():
            raise GenerationError("an engine does not survive a fork; load it in the child process")
        if self._closed:
            raise _closed()

    def _post(self, message: Callable[[], None]) -> None:
        self.require_open()  # Before the lock, which a fork may have copied while it was held.
        with self._lock:
            self.require_open()
            self._inbox.put(message)

    def _submit(self, job: Job) -> None:
        if self._scheduler and not job.lane.cancelled:
            self._scheduler.submit(job)

    def _cancel(self, lane: Lane) -> None:
        if self._scheduler:
            self._scheduler.cancel(lane)

    def _run(self) -> None:
        while self._read_inbox():
            try:
                self._work()
                self._make_way()
            except Exception as error:  # A bug. Callers must hear of it, not wait for ever.
                if self._scheduler:
                    self._scheduler.fail_all(error)
        with self._lock:
            self._closed = True
        while not self._inbox.empty():
            if message := self._inbox.get():
                message()
        if self._scheduler:
            self._scheduler.fail_all(_closed())
        for _, result in self._errands:
            result.set_exception(_closed())
        self._errands.clear()
        self._scheduler = None

    def _read_inbox(self) -> bool:
        """Sleeps while there is nothing to do. False means stop."""
        while not self._inbox.empty() or not (self._errands or self._busy):
            if (message := self._inbox.get()) is None:
                return False
            message()
            del message  # It may hold a whole take while we sleep.
        return True

    @property
    def _busy(self) -> bool:
        return self._scheduler is not None and not self._scheduler.idle

    def _work(self) -> None:
        if not self._errands:
            errand = None
        else:
            errand = time.monotonic() + _ERRAND_SLACK_S, self._continue_errand
        if self._scheduler:
            self._scheduler.work(errand)
        elif errand:
            self._continue_errand()

    def _make_way(self) -> None:
        for _ in range(_MOST_NAPS):
            if not (self._preparing and self._scheduler and self._scheduler.can_pause):
                return
            time.sleep(_NAP_S)

    def _continue_errand(self) -> None:
        errand, result = self._errands[0]
        try:
            next(errand)
            return
        except StopIteration as finished:
            result.set_result(finished.value)
        except Exception as error:
            result.set_exception(error)
        self._errands.popleft()


def _closed() -> GenerationError:
    return GenerationError("the engine is closed")
