"""The one thread that owns a device, for every model loaded on it."""

import os
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from sonant.engine.core.messages import Failed
from sonant.engine.core.prefix_cache import KvBudget
from sonant.engine.core.scheduler import Candidate, Scheduler, by_slack
from sonant.errors import GenerationError

_T = TypeVar("_T")
# A device task yields between slices of work, and returns its result.
DeviceTask = Generator[None, None, _T]
_TASK_SLACK_S = 0.25
# Tasks get this long in a turn. One slice a turn would not keep up with many people speaking.
_TASK_TURN_S = 0.003

_cores: dict[str, "Core"] = {}
_lock = threading.RLock()  # An engine may be dropped, and so close, inside any allocation.


class _Fallible(Protocol):
    def fail(self, error: GenerationError) -> None: ...


# A child has none of its parent's threads, so nothing would end a wait on any of these.
FAIL_AFTER_FORK = weakref.WeakSet[_Fallible]()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for each in list(FAIL_AFTER_FORK):
        each.fail(
            GenerationError("an engine does not survive a fork; load it in the child process")
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def closed_error() -> GenerationError:
    return GenerationError("the engine is closed")


class Core:
    """Get one with `acquire`. Its thread ends when the last user has called `release`."""

    def __init__(self, device: str) -> None:
        self.schedulers: list[Scheduler] = []
        self.budget = KvBudget()
        self._device, self._users = device, 0
        self._inbox = queue.SimpleQueue[Callable[[], object] | None]()
        self._tasks = deque[tuple[DeviceTask[Any], Future[Any]]]()
        self._results = set[Future[Any]]()
        self._failure: GenerationError | None = None
        self.thread = threading.Thread(target=self._run, name="sonant-core", daemon=True)
        self.thread.start()
        FAIL_AFTER_FORK.add(self)

    @classmethod
    def acquire(cls, device: str) -> "Core":
        with _lock:
            if device not in _cores or _cores[device]._failure:
                _cores[device] = cls(device)
            _cores[device]._users += 1
            return _cores[device]

    def release(self) -> bool:
        """Whether the thread is ending."""
        with _lock:
            self._users -= 1
            if not self._users:
                self._inbox.put(None)
                if _cores.get(self._device) is self:
                    del _cores[self._device]
            return not self._users

    def post(self, function: Callable[..., object], *arguments: object) -> None:
        """Has the thread call a function before it next launches anything. It never blocks."""
        self._inbox.put(partial(function, *arguments))

    def call(self, function: Callable[[], _T]) -> _T:
        """Like `post`, but waits for the result."""
        result = Future[_T]()
        return self._wait(result, lambda: _complete(result, function))

    def run(self, task: DeviceTask[_T]) -> _T:
        """Waits while a task runs, a slice at a time between other work."""
        result = Future[_T]()
        return self._wait(result, partial(self._tasks.append, (task, result)))

    def fail(self, error: GenerationError) -> None:
        """Every later call raises this."""
        self._failure = error

    def _wait(self, result: Future[_T], begin: Callable[[], object]) -> _T:
        self._results.add(result)  # First, so that a thread that ends from here on will see it.
        try:
            if self._failure:
                raise self._failure
            self.post(begin)
            return result.result()
        finally:
            self._results.discard(result)

    def _run(self) -> None:
        failure = closed_error()
        try:
            busy = False
            while self._read_inbox(block=not busy):
                busy = self._turn()
        except BaseException as error:
            failure = GenerationError(f"the engine stopped after {error!r:.300}; load it again")
        self._failure = failure
        for result in list(self._results):
            with suppress(Exception):  # It has its result already.
                result.set_exception(failure)
        while self.schedulers:
            for deliver in list(self.schedulers.pop().clients.values()):
                deliver(Failed(None, failure))
        self._tasks.clear()

    def _read_inbox(self, *, block: bool) -> bool:
        """False means stop. Only what is there now is read, so callers cannot starve the device."""
        for _ in range(self._inbox.qsize() or block):
            if (message := self._inbox.get()) is None:
                return False
            message()
        return True

    def _turn(self) -> bool:
        """Launches the most urgent call of any model, and collects those before it that have
        finished. With nothing to launch, it waits for one. False means that all is idle."""
        now, busy = time.monotonic(), True
        try:
            candidates: list[Candidate | None] = [s.next_call(now) for s in self.schedulers]
            if self._tasks:
                candidates.append((_TASK_SLACK_S, self._continue_tasks))
            if chosen := min(filter(None, candidates), key=by_slack, default=None):
                chosen[1]()
            elif waiting := [s.runner for s in self.schedulers if s.runner.main or s.runner.codec]:
                min(waiting, key=lambda r: (r.main or r.codec)[0].launched_at).collect_next()
            else:
                busy = False
            for scheduler in self.schedulers:
                scheduler.runner.collect_ready()
                scheduler.retire()
        except Exception as error:  # A bug. Callers must hear of it, not wait for ever.
            for scheduler in self.schedulers:
                scheduler.fail_all(error)
        return busy

    def _continue_tasks(self) -> None:
        until = time.monotonic() + _TASK_TURN_S
        while self._tasks:
            task, result = self._tasks[0]
            try:
                next(task)
            except StopIteration as finished:
                result.set_result(finished.value)
                self._tasks.popleft()
            except Exception as error:
                result.set_exception(error)
                self._tasks.popleft()
            if time.monotonic() >= until:
                return


def _complete(result: Future[_T], function: Callable[[], _T]) -> None:
    try:
        result.set_result(function())
    except Exception as error:
        result.set_exception(error)
