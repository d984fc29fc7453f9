"""What conversation, transcription and the step API share: single sequences, and a kept context."""

import hashlib
import uuid
from collections import deque
from collections.abc import Hashable
from contextlib import closing
from itertools import takewhile

import numpy as np

from sonant.arrays import Floats
from sonant.engine.core.messages import Failed, Finished, Step, Submission
from sonant.engine.frontend.audio import RawShaper
from sonant.engine.frontend.client import Client
from sonant.engine.frontend.mailbox import Chunk, Event, Mailbox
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
    """One answer under way. `poll` gives its text and audio in order."""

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
        self.mailbox, self._shaper = Mailbox(), RawShaper(client.model.fade_in)
        self._ready = deque[str | Floats]()
        self.result: Finished | None = None  # once it has ended well
        self.failed = self._closed = False
        self._stream = client.open_stream(self.mailbox.put)
        speed = None if bulk else 1.0
        client.submit(
            Submission(self._stream, answer.sequence, speed, report_steps=True, keep=keep)
        )

    @property
    def over(self) -> bool:
        return bool(self.result or self._closed)

    def poll(self) -> str | Floats | None:
        """None if it is `over`, or else there is nothing before the mailbox's next event."""
        while self.mailbox.events and not (self._ready or self.over):
            try:
                self._ready += filter(len, self._take(self.mailbox.events.popleft()))
            except Exception:
                self.failed = True
                raise
        return self._ready.popleft() if self._ready else None

    def text(self) -> str:
        """Waits for an answer that makes no sound."""
        text = ""
        with closing(self):
            while not self.over or self._ready:
                if isinstance(part := self.poll(), str):
                    text += part
                elif not self.over:
                    self.mailbox.wait()
        return text

    def close(self) -> None:
        """Safe from any thread, even while another waits."""
        self._client.close_stream(self._stream)
        self._closed = True
        self.mailbox.put()

    def _take(self, event: Event | None) -> list[str | Floats]:
        if event is None:
            return []
        if isinstance(event, Step):
            self.meter.tokens += event.head == "text"
            return [self._answer.add(event.head, event.output)]
        if isinstance(event, Chunk):
            self.meter.frames += event.frames
            self.meter.first_audio_at = self.meter.first_audio_at or event.made_at
            return [self._shaper.add(event)]
        if isinstance(event, Failed):
            raise event.error
        require_finite(event, self._client.model)
        self.meter.add_seconds(event.seconds)
        self.result = event
        return [self._answer.finish(), self._shaper.finish(event.peak_power)]


class History:
    """The rows of one context, and checkpoints: the first so many rows, as prefixes in the core.

    Convolution state cannot be rewound, so a sequence runs on a copy of the latest checkpoint, and
    becomes the next only once the caller says that all of it counts. One that was evicted is
    rebuilt from the rows.
    """

    def __init__(self) -> None:
        self._keys: list[Hashable] = [uuid.uuid4() for _ in range(3)]
        self._blocks: list[Floats] = []
        self._checkpoints: dict[Hashable, int] = {}
        self._pinned = self._running = self._keys[-1]
        self.length = 0

    def restart(self, opening: Floats | None = None) -> None:
        self._checkpoints.clear()
        self.replace([] if opening is None else [opening])

    def replace(self, blocks: list[Floats]) -> None:
        """Keeps the checkpoints that still hold. Contexts with an equal first block share it."""
        same = equal_rows(self._blocks, blocks)
        self._checkpoints = {key: end for key, end in self._checkpoints.items() if end <= same}
        self._blocks, self.length = list(blocks), sum(map(len, blocks))
        if blocks and not self._checkpoints:
            self._checkpoints[hashlib.blake2b(blocks[0].tobytes()).digest()] = len(blocks[0])

    @property
    def pending(self) -> int:
        """The rows that are still to run."""
        return self.length - max(self._checkpoints.values(), default=0)

    def prompt(self, sequence: Sequence, *rows: Floats, pin: bool = False) -> Hashable:
        """Makes a sequence follow the history and `rows`. Returns the key to keep it under.

        With `pin`, the checkpoint that it starts from is kept until another is pinned.
        """
        blocks, end = tuple(self._blocks), self.length - self.pending
        parent = max(self._checkpoints, key=self._checkpoints.__getitem__, default=None)
        prefix = Prefix(parent, lambda: [rows_segment(np.concatenate(blocks)[:end])])
        sequence.prefix = None if parent is None else prefix
        sequence.prompt = [rows_segment(np.concatenate([*_last(blocks, self.pending), *rows]))]
        self._pinned = parent if pin else self._pinned
        self._running = next(key for key in self._keys if key not in (parent, self._pinned))
        self._checkpoints.pop(self._running, None)
        return self._running

    def extend(self, rows: Floats, kept: Finished | None = None) -> None:
        """`kept` is the latest sequence's result, if that ran these rows or the first of them."""
        self._blocks.append(rows)
        self.length += len(rows)
        if kept:
            self._checkpoints[self._running] = kept.position


def equal_rows(a: list[Floats], b: list[Floats]) -> int:
    """How many rows two lists of blocks begin with alike."""
    same = sum(1 for _ in takewhile(lambda pair: pair[0] is pair[1], zip(a, b, strict=False)))
    if same == min(len(a), len(b)):
        return sum(map(len, a[:same]))
    rest_a, rest_b = np.concatenate(a[same:]), np.concatenate(b[same:])
    differs = (rest_a[: len(rest_b)] != rest_b[: len(rest_a)]).any(1)
    return sum(map(len, a[:same])) + int(np.append(differs, True).argmax())


def _last(blocks: tuple[Floats, ...], rows: int) -> list[Floats]:
    taken: list[Floats] = []
    for block in reversed(blocks):
        taken.append(block[max(len(block) - rows, 0) :])
        if (rows := rows - len(block)) <= 0:
            break
    return taken[::-1]
