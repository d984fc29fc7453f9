"""A front end's side of its connection to the core: admission, and each stream's events."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from sonant.arrays import Array
from sonant.engine.core import messages
from sonant.engine.core.loop import FAIL_AFTER_FORK
from sonant.engine.core.messages import Audio, Connection, Failed, Submission
from sonant.engine.frontend.mailbox import Chunk, Event
from sonant.engine.frontend.voices import VoiceCache
from sonant.errors import GenerationError, OverloadedError
from sonant.models.base import Encode, Model

Sink = Callable[[Event], None]


class Limits(NamedTuple):
    requests: int
    bulk_sequences: int  # that the core runs at once
    positions: int  # in one context


class _Router:
    """The core holds only this, so dropping an engine and its streams still closes it."""

    def __init__(self) -> None:
        self.sinks: dict[int, Sink] = {}
        self.failure: Exception | None = None
        FAIL_AFTER_FORK.add(self)

    def deliver(self, message: messages.Message) -> None:
        if isinstance(message, Audio):
            self._split(message)
        elif isinstance(message, Failed) and message.stream is None:
            self.fail(message.error)
        elif message.stream is not None and (sink := self.sinks.get(message.stream)):
            sink(message)

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or error
        for sink in list(self.sinks.values()):
            sink(Failed(None, error))

    def _split(self, audio: Audio) -> None:
        now, pcm, samples = time.monotonic(), audio.pcm.ravel().data, audio.pcm.shape[1]
        power, scores, tails = map(_slicer, (audio.power, audio.scores, audio.tails))
        focus = [] if audio.scores is None else audio.scores.argmax(1).tolist()
        for index, (stream, first, frames) in enumerate(audio.chunks):
            if sink := self.sinks.get(stream):
                end, tail = first + frames, tails(index, index + 1)
                own = pcm[first * samples : end * samples], power(first, end), scores(first, end)
                sink(Chunk(frames, *own, tail, now, focus[first:end]))


def _slicer(rows: Array | None) -> Callable[[int, int], bytes]:
    """From a range of rows to a copy of their bytes."""
    data, size = (b"", 0) if rows is None else (rows.tobytes(), rows[0].nbytes)
    return lambda first, end: data[first * size : end * size]


class Client:
    """Safe from any thread. Whatever holds it keeps the engine open."""

    def __init__(
        self, model: Model[Any], connect: Callable[[messages.Deliver], Connection], limits: Limits
    ) -> None:
        self.model, self.limits, self._router = model, limits, _Router()
        self.connection = connect(self._router.deliver)
        self.encode: Encode = partial(self.connection.encode, None)
        self.voices = VoiceCache(model, self.encode)
        self._tickets = deque([None] * limits.requests)  # Its pop and append are atomic.
        self._ids = count()

    @property
    def open_requests(self) -> int:
        return self.limits.requests - len(self._tickets)

    def admit(self) -> Callable[[], None]:
        """Takes a ticket, and returns the function that gives it back."""
        self.require_open()
        try:
            self._tickets.pop()
        except IndexError:
            raise OverloadedError(
                f"{self.limits.requests} requests are already open; "
                "try again, or raise max_requests"
            ) from None
        return partial(self._tickets.append, None)

    def raise_limit(self, requests: int) -> None:
        """For a caller that admits work itself, and keeps idle streams open."""
        self.limits = self.limits._replace(requests=self.limits.requests + requests)
        self._tickets += [None] * requests

    def open_stream(self, sink: Sink) -> int:
        """`sink` is called on another thread, and hears of the engine's end too."""
        self._router.sinks[stream := next(self._ids)] = sink
        if failure := self._router.failure:
            sink(Failed(None, failure))
        return stream

    def submit(self, submission: Submission) -> None:
        self.require_open()
        self.connection.submit(submission)
        if submission.stream not in self._router.sinks:  # Another thread has just closed it.
            self.connection.cancel(submission.stream)

    def close_stream(self, stream: int) -> None:
        if self._router.sinks.pop(stream, None):
            self.connection.cancel(stream)

    @contextmanager
    def encoder_stream(self) -> Iterator[Encode]:
        """Its calls continue one another."""
        stream = next(self._ids)
        try:
            yield partial(self.connection.encode, stream)
        finally:
            self.connection.end_encoding(stream)

    def require_open(self) -> None:
        if failure := self._router.failure:
            raise GenerationError(str(failure))
