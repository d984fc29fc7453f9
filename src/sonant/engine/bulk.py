"""Whole results. Nobody waits to hear them in order, so pieces run in parallel and are retried."""

import queue
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace

import numpy as np

from sonant.arrays import Floats
from sonant.audio.stretch import Stretcher
from sonant.engine.device import DeviceThread
from sonant.engine.jobs import Job, Lane, Part
from sonant.engine.results import Speech
from sonant.engine.utterance import Utterance
from sonant.errors import SonantError


class _Order:
    """One utterance in progress."""

    def __init__(self, utterance: Utterance) -> None:
        self.utterance = utterance
        self.parts: Iterator[Part] | None = utterance.parts()  # None once all are submitted
        self.takes: dict[int, list[Job]] = {}
        self.settled: set[int] = set()
        self.next_index = 0
        self.audio: list[Floats] = []
        self.shared_lane: Lane | None = None
        self.result: Speech | SonantError | None = None

    def join_settled(self) -> None:
        """Joins every piece whose turn has come."""
        utterance = self.utterance
        while self.next_index in self.settled:
            self.settled.remove(self.next_index)
            takes = self.takes.pop(self.next_index)
            kept = utterance.best(takes)
            utterance.record(kept, takes)
            self.audio += kept.audio
            self.next_index += 1
            if kept.part.last or utterance.stopped:
                self.result = self._speech()
                return

    def _speech(self) -> Speech:
        utterance, rate = self.utterance, self.utterance.model.sample_rate
        if utterance.speed != 1:
            stretcher = Stretcher(utterance.speed, rate)
            self.audio = [*map(stretcher.process, self.audio), stretcher.finish()]
        audio = np.concatenate([np.zeros(0, np.float32), *self.audio])
        self.audio.clear()
        return Speech(audio, rate, utterance.stats(len(audio)), tuple(utterance.words))


class Bulk:
    def __init__(self, device: DeviceThread, window: int) -> None:
        """At most `window` pieces are under way, and that many results wait for an earlier one."""
        self._device, self._window = device, window
        self._finished = queue.SimpleQueue[Floats | Job]()
        self._orders = deque[_Order | SonantError]()
        self._under_way: dict[Job, _Order] = {}

    def speak(
        self, utterances: Iterable[Utterance | SonantError]
    ) -> Generator[Speech | SonantError, None, None]:
        """Results in order, lazily. An error takes its request's place."""
        source = iter(utterances)
        try:
            while self._top_up(source):
                first = self._orders[0]
                if result := first if isinstance(first, SonantError) else first.result:
                    self._orders.popleft()
                    yield result
                elif isinstance(job := self._finished.get(), Job) and job in self._under_way:
                    self._receive(job, self._under_way.pop(job))
        finally:
            for order in set(self._under_way.values()):
                self._abandon(order)

    def _top_up(self, source: Iterator[Utterance | SonantError]) -> bool:
        while len(self._under_way) < self._window:
            last = self._orders[-1] if self._orders else None
            if isinstance(last, _Order) and last.parts:
                self._submit_next(last, last.parts)
            elif len(self._orders) < 2 * self._window and (item := next(source, None)):
                self._orders.append(_Order(item) if isinstance(item, Utterance) else item)
            else:
                break
        return bool(self._orders)

    def _submit_next(self, order: _Order, parts: Iterator[Part]) -> None:
        try:
            part = next(parts)
            order.parts = None if part.last else parts
            self._submit(order, part)
        except SonantError as error:
            order.result = error
            self._abandon(order)

    def _submit(self, order: _Order, part: Part) -> None:
        lane = order.shared_lane or order.utterance.lane(self._finished.put, bulk=True)
        if lane.frames_left is not None:  # What a piece may use depends on those before it.
            order.shared_lane = lane
        job = order.utterance.job(part, lane)
        self._under_way[job] = order
        self._device.submit(job)

    def _receive(self, job: Job, order: _Order) -> None:
        utterance, part = order.utterance, job.part
        try:
            if job.error:
                raise job.error
            order.takes.setdefault(part.index, []).append(job)
            if utterance.fault(job) and utterance.may_retry(job):
                self._submit(order, replace(part, attempt=part.attempt + 1))
            else:
                order.settled.add(part.index)
                order.join_settled()
        except SonantError as error:
            order.result = error
        if order.result:
            self._abandon(order)

    def _abandon(self, order: _Order) -> None:
        order.parts = None
        for job in [job for job, owner in self._under_way.items() if owner is order]:
            del self._under_way[job]
            self._device.cancel(job.lane)
