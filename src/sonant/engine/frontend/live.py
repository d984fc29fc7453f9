"""Text that arrives bit by bit, turned into pieces as soon as they can be spoken."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import NamedTuple

from sonant.engine.frontend.prepare import SHORT_SILENCE, PreparedRequest
from sonant.engine.request import FLUSH, Fragment
from sonant.errors import GenerationError, InputError
from sonant.text import LiveReader, Piece

# How many fragments a source may run ahead of the speech.
BACKLOG = 1024
# After these times with no fragment, a sentence that is probably finished is taken to be, and
# then one that ends in a number.
_IDLE_S = (0.15, 0.6)


class Arrival(NamedTuple):
    """A fragment, or the end of the source (`over`), with the error that ended it."""

    fragment: object = FLUSH
    over: bool = False
    error: Exception | None = None

    @classmethod
    def end(cls, error: BaseException | None) -> "Arrival":
        """A source's cancellation or exit is wrapped, or it would seem to be the reader's own."""
        if error is not None and not isinstance(error, Exception):
            cause, error = error, GenerationError(f"the text's source ended with {error!r:.80}")
            error.__cause__ = cause
        return cls(over=True, error=error)


class Feeder:
    """Reads a live text on a thread of its own, since the source may block."""

    def __init__(self, fragments: Iterable[Fragment], deliver: Callable[[Arrival], None]) -> None:
        self._credits, self._stopped = SimpleQueue[None](), False
        arguments = (fragments, deliver)
        threading.Thread(target=self._run, args=arguments, name="sonant-text", daemon=True).start()

    def taken(self) -> None:
        self._credits.put(None)

    def stop(self) -> None:
        self._stopped = True
        self.taken()

    def _run(self, fragments: Iterable[Fragment], deliver: Callable[[Arrival], None]) -> None:
        try:
            for count, fragment in enumerate(fragments):
                deliver(Arrival(fragment))
                if count >= BACKLOG:
                    self._credits.get()
                if self._stopped:
                    return
        except BaseException as error:
            deliver(Arrival.end(error))
        else:
            deliver(Arrival.end(None))


class _RawReader:
    """Upstream splits whole texts, so nothing is said before a flush."""

    def __init__(self, request: PreparedRequest) -> None:
        self._request, self._fragments = request, list[str]()

    def feed(self, fragment: str) -> list[Piece]:
        self._fragments.append(fragment)
        return []

    def idle(self, long: bool) -> list[Piece]:
        return []

    def flush(self) -> list[Piece]:
        text, self._fragments = "".join(self._fragments), []
        return self._request.raw_pieces(text)


class LivePieces:
    """`taken` is called for each fragment read, which lets the source run on."""

    def __init__(self, request: PreparedRequest, taken: Callable[[], None]) -> None:
        self._request, self._taken = request, taken
        self._reader = _RawReader(request) if request.request.raw else LiveReader(request.reading)
        self._arrivals, self._pieces = deque[Arrival](), deque[Piece]()
        self._any_piece = self._over = False
        self._idle_at: list[float] = []
        self.unread = 0  # characters
        self.error: Exception | None = None

    def add(self, arrival: Arrival) -> None:
        self._arrivals.append(arrival)
        self.unread += len(arrival.fragment) if isinstance(arrival.fragment, str) else 0

    @property
    def exhausted(self) -> bool:
        return self._over and not self._pieces

    @property
    def needs_text(self) -> bool:
        return not (self._arrivals or self._pieces or self._idle_at or self._over)

    @property
    def patience(self) -> float | None:
        """Seconds until `next` should be asked again even if nothing arrives."""
        return max(self._idle_at[0] - time.monotonic(), 0) if self._idle_at else None

    def next(self) -> Piece | None:
        while self._arrivals and not self._pieces and not self._over:
            self._read(self._arrivals.popleft())
        if not self._pieces and self.patience == 0:
            del self._idle_at[0]
            self._pieces += self._request.audible(self._reader.idle(long=not self._idle_at))
        self._any_piece |= bool(self._pieces)
        return self._pieces.popleft() if self._pieces else None

    def _read(self, arrival: Arrival) -> None:
        fragment, request, self._idle_at = arrival.fragment, self._request, []
        self._taken()
        if isinstance(fragment, str):
            self.unread -= len(fragment)
            if request.request.word_timings:
                request.written += fragment
            self._pieces += request.audible(self._reader.feed(fragment))
            self._idle_at = [time.monotonic() + wait for wait in _IDLE_S]
            return
        if fragment is not FLUSH:
            raise InputError(f"a live text must give str fragments, not {type(fragment).__name__}")
        self._pieces += request.audible(self._reader.flush())
        self._over, self.error = arrival.over, arrival.error
        if self._over and not (self._any_piece or self._pieces or self.error):
            self._pieces.append(SHORT_SILENCE)
