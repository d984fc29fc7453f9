"""What conversation, transcription and the step API share: single takes, and a kept context."""

import hashlib
import queue
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sonant.arrays import Floats
from sonant.engine import guards
from sonant.engine.contexts import FEWEST_FRAMES
from sonant.engine.device import DeviceThread
from sonant.engine.encoders import Encoders
from sonant.engine.jobs import Job, Lane, Part
from sonant.engine.joins import RawEdges
from sonant.errors import GenerationError, InputError
from sonant.models.base import Model, Prefix, Take
from sonant.models.dialogue import Dialogue, rows_segment
from sonant.text import Piece

_WHOLE = Part(Piece("", (), "sentence", None), 0, last=True)


@dataclass(frozen=True)
class Services:
    """An engine's, for a model with a dialogue. `admit` takes a ticket and gives its release."""

    model: Model[Any]
    dialogue: Dialogue
    device: DeviceThread
    encoders: Encoders
    admit: Callable[[], Callable[[], None]]
    room: int  # positions in one context
    bulk_limit: int

    def require_room(self, positions: int, advice: str) -> None:
        if positions + FEWEST_FRAMES > self.room:
            raise InputError(
                f"that makes {positions:,} positions, and there is room for "
                f"{max(self.room - FEWEST_FRAMES, 0):,}; {advice}"
            )


class Turn:
    """One take under way. Its text and audio come in order, and `next` gives None after them."""

    def __init__(
        self, services: Services, take: Take, *, keep: Hashable | None = None, bulk: bool = False
    ) -> None:
        model, self._device = services.model, services.device
        self._events = queue.SimpleQueue[str | Floats | Job | None]()
        lane = Lane(self._events.put, bulk, model.sample_rate)
        edges = RawEdges(model.frame_samples, model.fade_in, 0)
        self.job = Job(lane, take, edges, _WHOLE, False, write=self._events.put, keep=keep)
        self.complete = self.failed = False
        self._device.submit(self.job)

    def next(self) -> str | Floats | None:
        event = self._events.get()
        if not isinstance(event, Job):
            return event
        if event.error or event.reason == guards.NON_FINITE:
            self.failed = True
            raise event.error or GenerationError(
                "the model produced NaN or infinite values; try a higher precision"
            )
        self.complete = True
        return None

    def text(self) -> str:
        """Waits for a take that makes no sound."""
        parts = []
        try:
            while isinstance(event := self.next(), str):
                parts.append(event)
        finally:
            self.cancel()
        return "".join(parts)

    def cancel(self) -> None:
        """Safe from any thread, even while another waits in `next`."""
        if not self.complete:
            self._device.cancel(self.job.lane)
        self._events.put(None)


class History:
    """The rows of one context. The device keeps what it has run of them as a prefix.

    Convolution state cannot be rewound, so a take runs on a copy, which replaces the prefix only
    once the caller says that all of it counts. A prefix that was evicted is rebuilt from the rows.
    """

    def __init__(self) -> None:
        self._keys: list[Hashable] = [object(), object()]
        self._prefix: Prefix | None = None
        self._kept: tuple[Floats, ...] = ()
        self._pending: list[Floats] = []
        self.length = 0

    def restart(self, opening: Floats | None = None) -> None:
        """Contexts with an equal `opening` share it."""
        self._prefix, self._kept, self._pending, self.length = None, (), [], 0
        if opening is not None:
            self.length = len(opening)
            self._keep(hashlib.blake2b(opening.tobytes()).digest(), opening)

    def prompt(self, take: Take, rows: Floats) -> Hashable:
        """Makes a take follow on from the history and `rows`. Returns the key to keep it under."""
        take.prefix = self._prefix
        take.prompt = [rows_segment(np.concatenate([*self._pending, rows]))]
        return self._keys[0]

    def extend(self, rows: Floats, kept: Job | None = None) -> None:
        """`kept` is the job that has run these rows, or the first of them."""
        self._pending.append(rows)
        self.length += len(rows)
        if kept and kept.context:
            pending = np.concatenate(self._pending)
            run = len(pending) - (self.length - kept.context.position)
            self._pending = [pending[run:]]
            self._keep(self._keys[0], pending[:run])
            self._keys.reverse()

    def _keep(self, key: Hashable, rows: Floats) -> None:
        self._kept = kept = (*self._kept, rows)
        self._prefix = Prefix(key, lambda: [rows_segment(np.concatenate(kept))])
