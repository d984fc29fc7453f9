"""A front end's side of its connection to the core: admission, and each stream's events."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from sonant.arrays import Array, Floats
from sonant.engine.core import messages
from sonant.engine.core.loop import forked_error
from sonant.engine.core.messages import Audio, Connection, Failed, Finished, Step, Submission
from sonant.engine.frontend.voices import VoiceCache
from sonant.errors import GenerationError, OverloadedError
from sonant.models.base import Encode, Model, Segment


class Chunk(NamedTuple):
    """One stream's frames from a codec batch. Its arrays are flat, and `pcm` may be a view of the
    whole batch."""

    frames: int
    pcm: Floats
    power: Floats
    scores: Floats | None
    tail: Floats | None
    made_at: float
    focus: Sequence[int] = ()  # for each frame, where its scores are highest


Event = Chunk | Step | Finished | Failed
Sink = Callable[[Event], None]


class Limits(NamedTuple):
    requests: int
    bulk_sequences: int  # that the core runs at once
    positions: int  # in one context


class _Router:
    """The core holds only this, so dropping an engine and its streams still closes it."""

    def __init__(self) -> None:
        self.sinks: dict[int, tuple[Sink, Callable[[], object]]] = {}
        self.failure: Exception | None = None

    def deliver(self, message: messages.Message) -> None:
        if isinstance(message, Audio):
            self._split(message)
        elif message.stream is not None:
            if found := self.sinks.get(message.stream):
                found[0](message)
        elif isinstance(message, Failed):
            self.failure = self.failure or message.error
            for sink, _ in list(self.sinks.values()):
                sink(message)

    def _split(self, audio: Audio) -> None:
        now, scores, tails = time.monotonic(), audio.scores, audio.tails
        focus = [] if scores is None else scores.argmax(1).tolist()
        for index, (stream, first, frames) in enumerate(audio.chunks):
            if found := self.sinks.get(stream):
                (sink, is_awaited), rows = found, slice(first, first + frames)
                pcm = audio.pcm[rows].ravel() if is_awaited() else _copy(audio.pcm[rows])
                power = _copy(audio.power[rows])
                own_scores = None if scores is None else _copy(scores[rows])
                tail = None if tails is None else _copy(tails[index])
                sink(Chunk(frames, pcm, power, own_scores, tail, now, focus[rows]))


def _copy(rows: Floats) -> Floats:
    """A slow reader must not keep a whole batch in memory. NumPy's own copy would give up the
    interpreter lock, and winning that back takes far longer than copying."""
    return np.frombuffer(bytearray(rows.data), np.float32)


class Client:
    """Safe from any thread. Whatever holds it keeps the engine open."""

    def __init__(
        self, model: Model[Any], connect: Callable[[messages.Deliver], Connection], limits: Limits
    ) -> None:
        self.model, self.limits, self._router = model, limits, _Router()
        self.connection = connect(self._router.deliver)
        self.encode: Encode = partial(_encode, self.connection, None)
        self.voices = VoiceCache(model, self.encode)
        self._tickets = deque([None] * limits.requests)  # Its pop and append are atomic.
        self._ids, self._process = count(), os.getpid()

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
        return self._release

    def raise_limit(self, requests: int) -> None:
        """For a caller that admits work itself, and keeps idle streams open."""
        self.limits = self.limits._replace(requests=self.limits.requests + requests)
        self._tickets += [None] * requests

    def open_stream(self, sink: Sink, is_awaited: Callable[[], object] = bool) -> int:
        """`sink` is called on another thread, and hears of the engine's end too. A chunk that
        `is_awaited` will be read at once, so it need not be copied out of its batch."""
        self._router.sinks[stream := next(self._ids)] = sink, is_awaited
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
            yield partial(_encode, self.connection, stream)
        finally:
            self.connection.end_encoding(stream)

    def require_same_process(self) -> None:
        """Comes before every wait, since a forked child has no thread that would end it."""
        if self._process != os.getpid():
            raise forked_error()

    def require_open(self) -> None:
        self.require_same_process()
        if failure := self._router.failure:
            raise GenerationError(str(failure))

    def _release(self) -> None:
        self._tickets.append(None)


def _encode(
    connection: Connection, stream: int | None, name: str, inputs: Mapping[str, Array], steps: int
) -> dict[str, Array]:
    return connection.encode(stream, Segment(name, inputs, steps))
