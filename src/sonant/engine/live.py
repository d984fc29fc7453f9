"""Text that arrives bit by bit, turned into parts as soon as they can be spoken."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from sonant.engine.jobs import Part
from sonant.engine.request import FLUSH
from sonant.engine.utterance import SHORT_SILENCE, Utterance
from sonant.errors import InputError
from sonant.text import LiveReader, Piece

# How many fragments a source may run ahead of the speech.
BACKLOG = 1024
# After these times with no fragment, a sentence that is probably finished is taken to be, and
# then one that ends in a number.
_IDLE_S = (0.15, 0.6)


@dataclass(frozen=True)
class Arrival:
    """A fragment, or the end of the source (`over`), with the error that ended it."""

    fragment: object = FLUSH
    over: bool = False
    error: Exception | None = None


class _RawReader:
    """Upstream splits whole texts, so nothing is said before a flush."""

    def __init__(self, utterance: Utterance) -> None:
        self._utterance = utterance
        self._fragments: list[str] = []

    def feed(self, fragment: str) -> list[Piece]:
        self._fragments.append(fragment)
        return []

    def idle(self, long: bool) -> list[Piece]:
        return []

    def flush(self) -> list[Piece]:
        text, self._fragments = "".join(self._fragments), []
        return self._utterance.raw_pieces(text)


class LiveParts:
    """`taken` is called for each fragment read, which lets the source run on."""

    def __init__(self, utterance: Utterance, taken: Callable[[], None]) -> None:
        self._utterance, self._taken = utterance, taken
        raw = utterance.request.raw
        self._reader = _RawReader(utterance) if raw else LiveReader(utterance.reading)
        self._arrivals, self._pieces = deque[Arrival](), deque[Piece]()
        self._count, self._over = 0, False
        self._idle_at: list[float] = []
        self.error: Exception | None = None

    def add(self, arrival: Arrival) -> None:
        self._arrivals.append(arrival)

    @property
    def exhausted(self) -> bool:
        return self._over and not self._pieces

    @property
    def patience(self) -> float | None:
        """Seconds until `next` should be asked again even if nothing arrives."""
        return max(self._idle_at[0] - time.monotonic(), 0) if self._idle_at else None

    def next(self) -> Part | None:
        while self._arrivals and not self._pieces and not self._over:
            self._read(self._arrivals.popleft())
        if not self._pieces and self.patience == 0:
            del self._idle_at[0]
            self._pieces += self._reader.idle(long=not self._idle_at)
        if not self._pieces:
            return None
        self._count += 1
        # Whether the end has been seen yet is a matter of timing, so no part is marked last.
        return Part(self._pieces.popleft(), self._count - 1, last=False)

    def _read(self, arrival: Arrival) -> None:
        fragment, self._idle_at = arrival.fragment, []
        self._taken()
        if isinstance(fragment, str):
            if self._utterance.request.word_timings:
                self._utterance.written += fragment
            self._pieces += self._reader.feed(fragment)
            self._idle_at = [time.monotonic() + wait for wait in _IDLE_S]
            return
        if fragment is not FLUSH:
            raise InputError(f"a live text must give str fragments, not {type(fragment).__name__}")
        self._pieces += self._reader.flush()
        self._over, self.error = arrival.over, arrival.error
        if self._over and not (self._count or self._pieces or self.error):
            self._pieces.append(SHORT_SILENCE)
