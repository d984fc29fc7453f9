"""A model on a device, and the connections by which front ends in this process reach it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

from sonant.arrays import Array
from sonant.backends.base import Backend
from sonant.backends.graph import joined
from sonant.engine.core.encoders import Encoders
from sonant.engine.core.loop import Core, closed_error
from sonant.engine.core.messages import Deliver, Failed, Submission
from sonant.engine.core.prefix_cache import PREFIXES, KvBudget
from sonant.engine.core.runner import JOINED
from sonant.engine.core.scheduler import Scheduler
from sonant.errors import GenerationError, VoiceError
from sonant.models.base import Model
from sonant.models.stages import stage_programs
from sonant.weights.precision import Precision

_T = TypeVar("_T")
_FEWEST_BULK_SLOTS = 16


class LoadedModel:
    """Safe from any thread. With no `kv_bytes` of its own, it shares the device's KV budget."""

    def __init__(
        self,
        model: Model[Any],
        backend: Backend,
        precision: Precision,
        max_requests: int,
        kv_bytes: int | None,
    ) -> None:
        self.model, self.backend, self.precision = model, backend, precision
        self.max_requests, self._clients = max_requests, count()
        # Bulk work has slots of its own, so that it can never keep a listener out.
        bulk_slots = max(max_requests // 2, _FEWEST_BULK_SLOTS)
        capacity = backend.capacity(max_requests + bulk_slots + PREFIXES, kv_bytes)
        self.capacity = capacity = replace(capacity, positions=model.positions)
        self.bulk_limit = min(bulk_slots, capacity.batch)
        self.programs = programs = {**model.programs, **stage_programs(model.programs)}
        if backend.joins_step_and_head:
            programs[JOINED] = joined(programs["step"], programs["head"])
        self.core = core = Core.acquire(backend.name)
        self.encoders = Encoders(model, backend, core, max_requests, capacity)
        self.scheduler: Scheduler | None = None
        self._closing = threading.Lock()
        try:
            load = partial(backend.load, programs, model.origin, precision, capacity)
            runtime = core.call(load) if backend.loads_on_core else load()
            core.call(backend.attach_thread)
            budget = KvBudget() if kv_bytes else core.budget
            self.scheduler = Scheduler(runtime, model, programs, capacity, self.bulk_limit, budget)
            self.room = self.scheduler.cache.room
            core.post(core.schedulers.append, self.scheduler)
            # A lone request stalls nobody.
            if backend.loads_ahead and max_requests > 1 and (model.clones or model.dialogue):
                with suppress(VoiceError):
                    self.encoders.load()
        except BaseException:
            self.close(wait=False)
            raise

    def connect(self, deliver: Deliver) -> "LocalConnection":
        """`deliver` is called on the core's thread, so it must be quick."""
        client = next(self._clients)
        self.call(lambda scheduler: scheduler.clients.update({client: deliver}))
        return LocalConnection(self, client)

    def post(self, work: Callable[[Scheduler], object]) -> None:
        """Has the core's thread do something, unless the model has closed by then."""
        self.core.post(lambda: self.scheduler and work(self.scheduler))

    def call(self, work: Callable[[Scheduler], _T]) -> _T:
        def checked() -> _T:
            if self.scheduler is None:
                raise closed_error()
            return work(self.scheduler)

        return self.core.call(checked)

    def close(self, *, wait: bool = True) -> None:
        """Frees the device. Every open stream fails."""
        if not self._closing.acquire(blocking=False):
            return
        wait = wait and threading.current_thread() is not self.core.thread
        if wait:
            with suppress(GenerationError):  # The thread has died, and has told everyone.
                self.core.call(self._unload)
        else:
            self.core.post(self._unload)
        if self.core.release() and wait:
            self.core.thread.join()

    def _unload(self) -> None:
        scheduler, self.scheduler = self.scheduler, None
        self.encoders.unload()
        if scheduler:
            self.core.schedulers.remove(scheduler)
            for client, deliver in list(scheduler.clients.items()):
                scheduler.disconnect(client)
                deliver(Failed(None, closed_error()))


class LocalConnection:
    def __init__(self, loaded: LoadedModel, client: int) -> None:
        self._loaded, self._client = loaded, client

    def submit(self, submission: Submission) -> None:
        self._loaded.post(lambda scheduler: scheduler.submit(self._client, submission))

    def cancel(self, stream: int) -> None:
        self._loaded.post(lambda scheduler: scheduler.cancel(self._client, stream))

    def encode(self, stream: int | None, *arguments: Any) -> dict[str, Array]:
        if self._loaded.scheduler is None:
            raise closed_error()
        return self._loaded.encoders.encode(self._client, stream, *arguments)

    def end_encoding(self, stream: int | None) -> None:
        self._loaded.core.post(self._loaded.encoders.close, self._client, stream)

    def close(self) -> None:
        self.end_encoding(None)
        self._loaded.post(lambda scheduler: scheduler.disconnect(self._client))
