"""What conversation, transcription and the step API share: single sequences, and a kept context."""

import hashlib
import queue
import uuid
from collections.abc import Hashable

import numpy as np

from sonant.arrays import Floats
from sonant.engine.core.messages import Failed, Finished, Step, Submission
from sonant.engine.frontend.audio import RawShaper
from sonant.engine.frontend.client import Chunk, Client, Event
from sonant.engine.frontend.prepare import require_finite
from sonant.engine.results import Meter
from sonant.errors import InputError
from sonant.models.base import Prefix, Sequence
from sonant.models.dialogue import Answer, Dialogue, rows_segment


def dialogue_of(client: Client, wish: str) -> Dialogue:
    if client.model.dialogue is None:
        raise InputError(
            f"{client.model.name} only speaks, so it cannot {wish}; "
            "`sonant models` lists the models that listen"
        )
    return client.model.dialogue


class Turn:
    """One answer under way. Its text and audio come in order, and `next` gives None after them."""

    def __init__(
        self,
        client: Client,
        answer: Answer,
        *,
        keep: Hashable | None = None,
        bulk: bool = False,
        meter: Meter | None = None,
    ) -> None:
        self._client, self._answer = client, answer
        self.meter = meter or Meter(0, client.model.sample_rate)
        self._events = queue.SimpleQueue[Event | None]()
        self._shaper = RawShaper(client.model.fade_in)
        self.result: Finished | None = None  # once it has ended well
        self.failed = False
        self._stream = client.open_stream(self._events.put)
        speed = None if bulk else 1.0
        client.submit(
            Submission(self._stream, answer.sequence, speed, report_steps=True, keep=keep)
        )

    def next(self) -> str | Floats | None:
        self._client.require_same_process()
        while not self.result and (event := self._events.get()) is not None:
            try:
                if len(output := self._take(event)):
                    return output
            except Exception:
                self.failed = True
                raise
        return None

    def text(self) -> str:
        """Waits for an answer that makes no sound."""
        parts = []
        try:
            while isinstance(part := self.next(), str):
                parts.append(part)
        finally:
            self.close()
        return "".join(parts)

    def close(self) -> None:
        """Safe from any thread, even while another waits in `next`."""
        self._client.close_stream(self._stream)
        self._events.put(None)

    def _take(self, event: Event) -> str | Floats:
        if isinstance(event, Step):
            return self._answer.add(event.head, event.output)
        if isinstance(event, Chunk):
            self.meter.frames += event.frames
            self.meter.first_audio_at = self.meter.first_audio_at or event.made_at
            return self._shaper.add(event)
        if isinstance(event, Failed):
            raise event.error
        require_finite(event, self._client.model)
        self.meter.add_seconds(event.seconds)
        self.result = event
        return self._shaper.finish(event.peak_power)


class History:
    """The rows of one context. The core keeps what it has run of them as a prefix.

    Convolution state cannot be rewound, so a sequence runs on a copy, which replaces the prefix
    only once the caller says that all of it counts. An evicted prefix is rebuilt from the rows.
    """

    def __init__(self) -> None:
        self._keys: list[Hashable] = [uuid.uuid4(), uuid.uuid4()]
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

    def prompt(self, sequence: Sequence, rows: Floats) -> Hashable:
        """Makes a sequence follow the history and `rows`. Returns the key to keep it under."""
        sequence.prefix = self._prefix
        sequence.prompt = [rows_segment(np.concatenate([*self._pending, rows]))]
        return self._keys[0]

    def extend(self, rows: Floats, kept: Finished | None = None) -> None:
        """`kept` is the result of the sequence that has run these rows, or the first of them."""
        self._pending.append(rows)
        self.length += len(rows)
        if kept:
            pending = np.concatenate(self._pending)
            run = len(pending) - (self.length - kept.position)
            self._pending = [pending[run:]]
            self._keep(self._keys[0], pending[:run])
            self._keys.reverse()

    def _keep(self, key: Hashable, rows: Floats) -> None:
        self._kept = kept = (*self._kept, rows)
        self._prefix = Prefix(key, lambda: [rows_segment(np.concatenate(kept))])
