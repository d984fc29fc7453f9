"""A stream's bookkeeping, without any waiting: events go in, and chunks come out in order."""

from collections import deque
from collections.abc import Callable

import numpy as np

from sonant.arrays import Floats
from sonant.audio.stretch import Stretcher
from sonant.engine import guards
from sonant.engine.device import DeviceThread
from sonant.engine.jobs import Job, Part
from sonant.engine.live import Arrival, LiveParts
from sonant.engine.results import Stats
from sonant.engine.utterance import Utterance

# None only wakes the reader.
Event = Floats | Job | Arrival | None
# Pieces made ahead of the reader. A slower reader pauses its request, which then holds no slot.
_PIECES_AHEAD = 3


class Playback:
    def __init__(
        self,
        utterance: Utterance,
        device: DeviceThread,
        deliver: Callable[[Event], None],
        live: LiveParts | None,
    ) -> None:
        self.utterance, self._device, self._live = utterance, device, live
        self.lane = utterance.lane(deliver, bulk=False)
        self._parts = utterance.parts()
        self._all_submitted = self._all_heard = False
        self._ahead = 0
        self._unread, self._ready = deque[Floats | Job](), deque[Floats]()
        model, frames = utterance.model, utterance.request.chunk_frames
        speed, self._chunk = utterance.speed, int(frames or 0) * model.frame_samples
        self._stretcher = Stretcher(speed, model.sample_rate) if speed != 1 else None
        self._spare = np.zeros(0, np.float32)
        self._samples = 0
        self._final_stats: Stats | None = None

    @property
    def finished(self) -> bool:
        return self._all_heard and not self._ready

    @property
    def patience(self) -> float | None:
        """How long the reader may sleep if no event comes."""
        return self._live.patience if self._live and self._ahead < _PIECES_AHEAD else None

    @property
    def stats(self) -> Stats:
        return self._final_stats or self.utterance.stats(self._samples)

    def receive(self, event: Event) -> None:
        if isinstance(event, Arrival) and self._live:
            self._live.add(event)
        elif isinstance(event, Job | np.ndarray):
            self._unread.append(event)

    def poll(self) -> Floats | None:
        """The next chunk, if there is one yet."""
        self.top_up()
        while not self._ready and not self._all_heard:
            if self._all_submitted and not self._ahead:
                self._finish()
            elif not self._unread:
                return None
            elif isinstance(event := self._unread.popleft(), Job):
                self._end_piece(event)
            else:
                self._queue(self._stretcher.process(event) if self._stretcher else event)
        if self._ready:
            self._samples += len(self._ready[0])
            return self._ready.popleft()
        if self._live and self._live.error:
            raise self._live.error
        return None

    def top_up(self) -> None:
        while self._ahead < _PIECES_AHEAD and not self._all_submitted:
            with self._device.preparing():
                if (part := self._next_part()) is None:
                    return
                self._device.submit(self.utterance.job(part, self.lane))
            self._ahead += 1

    def seal(self) -> None:
        if self._final_stats is None:
            if not self.finished:
                self.utterance.stopped = guards.CANCELLED
            self._final_stats = self.stats

    def _next_part(self) -> Part | None:
        part = self._live.next() if self._live else next(self._parts)
        self._all_submitted = self._live.exhausted if self._live else bool(part and part.last)
        return part

    def _end_piece(self, job: Job) -> None:
        self.utterance.record(job)
        self._ahead -= 1
        if self.utterance.stopped:
            self._all_submitted, self._ahead = True, 0
        self.top_up()

    def _queue(self, audio: Floats) -> None:
        if self._chunk:
            audio = np.concatenate([self._spare, audio])
            whole = len(audio) // self._chunk * self._chunk
            self._ready += list(audio[:whole].reshape(-1, self._chunk))
            self._spare = audio[whole:]
        elif len(audio):
            self._ready.append(audio)

    def _finish(self) -> None:
        if self._stretcher:
            self._queue(self._stretcher.finish())
        if len(self._spare):
            self._ready.append(self._spare)
        self._all_heard = True
