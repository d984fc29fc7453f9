"""Admits no more streams than the device can keep ahead of their listeners."""

import asyncio
import time
from collections import deque
from typing import Self

from sonant.server.errors import overloaded
from sonant.server.settings import Settings

# The share of the device's measured rate that is given out. The rest pays for the scheduler, the
# front end and several streams starting at once.
_SHARE = 0.7
_LEARNING_RATE = 0.1
_CROWDED = 0.75


class Seat:
    """Its weight is its stream's speed, since audio played twice as fast must be made so too."""

    def __init__(self, seats: "Seats", weight: float) -> None:
        self._seats, self.weight = seats, weight

    def release(self) -> None:
        self._seats.release(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Seats:
    """For one event loop. Waiting is first come, first served, and brief."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._taken = set[Seat]()
        self._waiting = deque[tuple[Seat, asyncio.Future[None]]]()
        self.most = 1  # that the engine has room for
        self.rate = 0.0  # seconds of audio for a second of the device
        self.last_used = time.monotonic()

    @property
    def active(self) -> int:
        return len(self._taken)

    @property
    def queued(self) -> int:
        return len(self._waiting)

    @property
    def limit(self) -> int:
        return min(self._settings.max_requests or seats_at(self.rate), self.most)

    async def take(self, weight: float = 1) -> Seat:
        seat = Seat(self, 1 if self._settings.max_requests else weight)
        if not self._waiting and self._has_room(seat):
            self._taken.add(seat)
        elif self.queued < self._settings.max_queue:
            await self._wait(seat)
        if seat not in self._taken:
            raise overloaded(f"the server is at its capacity of {self.limit} streams")
        return seat

    def release(self, seat: Seat) -> None:
        self._taken.discard(seat)
        self.last_used = time.monotonic()
        while self._waiting and self._has_room(self._waiting[0][0]):
            seat, granted = self._waiting.popleft()
            self._taken.add(seat)
            granted.set_result(None)

    def learn(self, rate: float) -> None:
        """Small batches are less efficient, so only a crowded device can lower the estimate."""
        if rate > self.rate or self.active >= _CROWDED * self.limit:
            self.rate += _LEARNING_RATE * (rate - self.rate)

    def _has_room(self, seat: Seat) -> bool:
        load = sum(taken.weight for taken in self._taken) + seat.weight
        return not self._taken or (load <= self.limit and self.active < self.most)

    async def _wait(self, seat: Seat) -> None:
        place = seat, asyncio.get_running_loop().create_future()
        self._waiting.append(place)
        try:
            await asyncio.wait([place[1]], timeout=self._settings.max_wait)
        except asyncio.CancelledError:
            if place[1].done():
                seat.release()
            raise
        finally:
            if not place[1].done():
                self._waiting.remove(place)


def seats_at(rate: float) -> int:
    return max(int(_SHARE * rate), 1)
