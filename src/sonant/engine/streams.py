"""Audio as it is made, for threads."""

import queue
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Self

from sonant.arrays import Floats
from sonant.audio.subtitles import TimedWord
from sonant.engine.device import DeviceThread
from sonant.engine.live import BACKLOG, Arrival, LiveParts
from sonant.engine.playback import Event, Playback
from sonant.engine.request import Fragment
from sonant.engine.results import Stats
from sonant.engine.utterance import Utterance


class Stream:
    """An iterator of float32 chunks. Closing or dropping it cancels the request."""

    def __init__(
        self,
        utterance: Utterance,
        fragments: Iterable[Fragment] | None,
        device: DeviceThread,
        release: Callable[[], None],
    ) -> None:
        self.sample_rate: int = utterance.model.sample_rate
        self._events = queue.SimpleQueue[Event]()
        feeder = None if fragments is None else Feeder(fragments, self._events.put)
        live = LiveParts(utterance, feeder.taken) if feeder else None
        self._playback = Playback(utterance, device, self._events.put, live)
        steps: list[Callable[[], object]] = [partial(device.cancel, self._playback.lane), release]
        steps += [partial(self._events.put, None), *([feeder.stop] if feeder else [])]
        self._end = weakref.finalize(self, run_all, steps)
        try:
            self._playback.top_up()
        except BaseException:
            self.close()
            raise

    @property
    def stats(self) -> Stats:
        """Covers the pieces read so far, and is final once the stream has ended."""
        return self._playback.stats

    @property
    def words(self) -> Sequence[TimedWord]:
        """With `word_timings`, grows as each piece is read."""
        return self._playback.utterance.words

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Floats:
        playback = self._playback
        try:
            while self._end.alive:
                while not self._events.empty():
                    playback.receive(self._events.get())
                if (chunk := playback.poll()) is not None:
                    return chunk
                if playback.finished or not self._end.alive:
                    break
                with suppress(queue.Empty):
                    playback.receive(self._events.get(timeout=playback.patience))
        except BaseException:
            self.close()
            raise
        self.close()
        raise StopIteration

    def close(self) -> None:
        """Safe from any thread, even while another waits for a chunk."""
        self._playback.seal()
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Feeder:
    """Reads a live text on a thread of its own, since the source may block."""

    def __init__(self, fragments: Iterable[Fragment], deliver: Callable[[Event], None]) -> None:
        self._credits = queue.SimpleQueue[None]()
        self._stopped = False
        arguments = (iter(fragments), deliver)
        threading.Thread(target=self._run, args=arguments, name="sonant-text", daemon=True).start()

    def taken(self) -> None:
        self._credits.put(None)

    def stop(self) -> None:
        self._stopped = True
        self.taken()

    def _run(self, fragments: Iterable[Fragment], deliver: Callable[[Event], None]) -> None:
        try:
            for count, fragment in enumerate(fragments):
                deliver(Arrival(fragment))
                if count >= BACKLOG:
                    self._credits.get()
                if self._stopped:
                    return
        except Exception as error:
            deliver(Arrival(over=True, error=error))
        else:
            deliver(Arrival(over=True))


def run_all(steps: Iterable[Callable[[], object]]) -> None:
    for step in steps:
        step()
