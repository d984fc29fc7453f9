"""Admits no more work than a device can keep ahead of its listeners, and queues a burst."""

import asyncio
import heapq
import math
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sonant.server.errors import overloaded
from sonant.server.settings import Settings

# The share of the device's measured rate that is given out. The rest pays for the scheduler, the
# front end and several streams starting at once.
_SHARE = 0.7
_LEARNING_RATE = 0.1
_CROWDED = 0.75
# Nobody listens to a transcription, so it may fall behind and takes at most this much.
_BULK_SHARE = _SHARE / 4
# A burst may wait this long, or for as long as the device takes to make this much audio.
_BURST_WAIT_S, _BURST_AUDIO_S = 10.0, 120.0
# A queue that has lasted this long, or refused a request this recently, means overload and not a
# burst. Requests may then wait only briefly.
_OVERLOAD_AFTER_S, _OVERLOAD_WAIT_S = 5.0, 1.0
# Voice agents give up on a reply after 3 s.
_LIVE_WAIT_S = 2.0

# "whole" is a complete text, "live" a voice agent's reply, and "bulk" a transcription. "resumed" is
# a reply that has begun, so it goes first.
Urgency = Literal["whole", "live", "resumed", "bulk"]


@dataclass(frozen=True)
class Demand:
    """`audio_s` is an estimate, at speed 1. Audio played twice as fast must be made so too."""

    model: str
    audio_s: float
    speed: float = 1
    urgency: Urgency = "whole"


class _Kind(NamedTuple):
    model: str
    speed: float
    bulk: bool


@dataclass(eq=False)
class Ticket:
    demand: Demand
    done_at: float = 0  # on the admission's clock, by the estimate
    granted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def kind(self) -> _Kind:
        return _Kind(self.demand.model, self.demand.speed, self.demand.urgency == "bulk")


class Admission:
    """For one device and one event loop. A stream takes its speed over its model's rate."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._rates: dict[str, float] = {}  # seconds of audio for a second of the device
        self._slots: dict[str, int] = {}
        self._running, self._queue = set[Ticket](), deque[Ticket]()
        self._kinds = Counter[_Kind]()  # of those running, so that the load is quick to add up
        self._queued_since = self._refused_at = -math.inf
        # The clock counts the device's seconds that each running stream has had.
        self._clock, self._clock_at = 0.0, time.monotonic()

    @property
    def active(self) -> int:
        return len(self._running)

    @property
    def queued(self) -> int:
        return len(self._queue)

    def add_model(self, model: str, rate: float, slots: int) -> None:
        """A model that comes back keeps the rate that it was found to have."""
        self._rates.setdefault(model, rate or 1)
        self._slots[model] = slots

    def capacity(self, model: str) -> int:
        """The streams of this model that fit on the device when it has no others."""
        return min(
            self._settings.max_requests or streams_at(self._rates[model]), self._slots[model]
        )

    async def take(self, demand: Demand) -> Ticket:
        ticket, resumed = Ticket(demand), demand.urgency == "resumed"
        if (resumed or not self._queue) and self._has_room(ticket):
            self._grant(ticket)
        elif (timeout := self._timeout(ticket)) is not None:
            await self._wait(ticket, timeout)
        if not ticket.granted.is_set():
            self._refused_at = time.monotonic()
            limit = self.capacity(demand.model)
            raise overloaded(f"the server is at its capacity of {limit} streams")
        return ticket

    def release(self, ticket: Ticket) -> None:
        self._advance_clock()
        if ticket in self._running:
            self._running.remove(ticket)
            self._kinds -= Counter([ticket.kind])
        while self._queue and self._has_room(self._queue[0]):
            self._grant(self._queue.popleft())

    def learn(self, model: str, rate: float) -> None:
        """Small batches are less efficient, so only a busy device can lower the estimate."""
        if rate > self._rates[model] or self._load() >= _CROWDED:
            self._rates[model] += _LEARNING_RATE * (rate - self._rates[model])

    def _cost(self, kind: _Kind) -> float:
        """The fraction of the device's capacity that one such stream takes."""
        if self._settings.max_requests:
            return 1 / self._settings.max_requests
        share = max(kind.speed / self._rates[kind.model], _SHARE / self._slots[kind.model])
        return (min(share, _BULK_SHARE) if kind.bulk else share) / _SHARE

    def _load(self) -> float:
        return sum(count * self._cost(kind) for kind, count in self._kinds.items())

    def _has_room(self, ticket: Ticket) -> bool:
        return not self._running or self._load() + self._cost(ticket.kind) <= 1 + 1e-9

    def _grant(self, ticket: Ticket) -> None:
        ticket.done_at = self._advance_clock() + self._work_s(ticket)
        self._running.add(ticket)
        self._kinds[ticket.kind] += 1
        ticket.granted.set()

    def _work_s(self, ticket: Ticket) -> float:
        return ticket.demand.audio_s / self._rates[ticket.demand.model]

    def _advance_clock(self) -> float:
        before, self._clock_at = self._clock_at, time.monotonic()
        self._clock += (self._clock_at - before) / (self.active or 1)
        return self._clock

    def _timeout(self, ticket: Ticket) -> float | None:
        """How long it may wait, or None if it should be refused now rather than after a wait."""
        urgency, now = ticket.demand.urgency, time.monotonic()
        if urgency == "resumed":
            return max(self._settings.max_wait or 0, _BURST_WAIT_S)
        if self.queued >= self._settings.max_queue:
            return None
        if self._settings.max_wait is not None:
            return self._settings.max_wait
        patience = max(_BURST_WAIT_S, _BURST_AUDIO_S / self._rates[ticket.demand.model])
        standing = self._queue and now - self._queued_since > _OVERLOAD_AFTER_S
        if standing or now - self._refused_at < _OVERLOAD_AFTER_S:
            patience = _OVERLOAD_WAIT_S
        elif urgency == "live":
            patience = _LIVE_WAIT_S
        expected = self._expected_wait_s()
        if expected > patience:
            return None
        return _LIVE_WAIT_S if urgency == "live" else 3 * expected + _BURST_WAIT_S

    def _expected_wait_s(self) -> float:
        """Plays the queue forward, with the running streams sharing the device evenly."""
        clock = now = self._advance_clock()
        # One that is overdue has a slow reader, and is expected to last as long again.
        ends = sorted(now + abs(ticket.done_at - now) for ticket in self._running)
        for ticket in self._queue:
            heapq.heapreplace(ends, ends[0] + self._work_s(ticket))
        return (ends[0] - clock) * len(ends) if ends else 0

    async def _wait(self, ticket: Ticket, timeout: float) -> None:
        if not self._queue:
            self._queued_since = time.monotonic()
        first = ticket.demand.urgency == "resumed"
        ahead = sum(each.demand.urgency == "resumed" for each in self._queue)
        self._queue.insert(ahead if first else self.queued, ticket)
        try:
            async with asyncio.timeout(timeout):
                await ticket.granted.wait()
        except TimeoutError:
            if not ticket.granted.is_set():
                self._withdraw(ticket)
        except asyncio.CancelledError:
            self._withdraw(ticket)
            raise

    def _withdraw(self, ticket: Ticket) -> None:
        if not ticket.granted.is_set():
            self._queue.remove(ticket)
        self.release(ticket)  # The requests that were queued behind it may now fit.


def streams_at(rate: float) -> int:
    return max(int(_SHARE * rate), 1)
