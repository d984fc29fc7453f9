"""Text that arrives bit by bit, turned into pieces as soon as they can be spoken."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from queue import SimpleQueue

from sonant.engine.frontend.prepare import PreparedRequest
from sonant.engine.request import FLUSH, Fragment
from sonant.errors import GenerationError, InputError
from sonant.text import SHORT_SILENCE, LiveReader, Piece

# How many fragments a source may run ahead of the speech.
BACKLOG = 1024
# After these times with no fragment, a sentence that is probably finished is taken to be, and
# then one that ends in a number.
_IDLE_S = (0.15, 0.6)
_END = object()


class Arrivals:
    """The fragments that a source has given and that are still to be read. `taken` is called for
    each one read, which lets the source run on."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.fragments, self._wake = deque[object](), wake
        self.taken: Callable[[], None] = lambda: None
        self.error: Exception | None = None

    def put(self, fragment: object) -> None:
        self.fragments.append(fragment)
        self._wake()

    def end(self, error: BaseException | None) -> None:
        """A source's cancellation or exit is wrapped, or it would seem to be the reader's own."""
        if error is not None and not isinstance(error, Exception):
            cause, error = error, GenerationError(f"the text's source ended with {error!r:.80}")
            error.__cause__ = cause
        self.error = error
        self.put(_END)

    def follow(self, source: Iterable[Fragment]) -> Callable[[], None]:
        """Reads a source on a thread, since it may block. Returns the function that stops that."""
        credits, stopped = SimpleQueue[None](), False
        self.taken = partial(credits.put, None)

        def run() -> None:
            try:
                for count, fragment in enumerate(source):
                    self.put(fragment)
                    if count >= BACKLOG:
                        credits.get()
                    if stopped:
                        return
            except BaseException as error:
                self.end(error)
            else:
                self.end(None)

        def stop() -> None:
            nonlocal stopped
            stopped = True
            self.taken()

        threading.Thread(target=run, name="sonant-text", daemon=True).start()
        return stop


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
    def __init__(self, request: PreparedRequest, arrivals: Arrivals) -> None:
        self._request, self.arrivals, self._pieces = request, arrivals, deque[Piece]()
        self._reader = _RawReader(request) if request.request.raw else LiveReader(request.reading)
        self._any_piece = self._over = False
        self._idle_at: list[float] = []

    @property
    def exhausted(self) -> bool:
        return self._over and not self._pieces

    @property
    def needs_text(self) -> bool:
        return not (self.arrivals.fragments or self._pieces or self._idle_at or self._over)

    @property
    def patience(self) -> float | None:
        """Seconds until `next` should be asked again even if nothing arrives."""
        return max(self._idle_at[0] - time.monotonic(), 0) if self._idle_at else None

    def read(self, most: float) -> bool:
        """Reads as far as the next piece. False if that takes more than `most` characters."""
        fragments = self.arrivals.fragments
        for _ in range(len(fragments)):
            if self._pieces:
                break
            if isinstance(fragments[0], str) and (most := most - len(fragments[0])) < 0:
                return False
            self._read(fragments.popleft())
        return True

    def next(self) -> Piece | None:
        if not self._pieces and self.patience == 0:
            del self._idle_at[0]
            self._pieces += self._request.audible(self._reader.idle(long=not self._idle_at))
        self._any_piece |= bool(self._pieces)
        return self._pieces.popleft() if self._pieces else None

    def _read(self, fragment: object) -> None:
        request, self._idle_at = self._request, []
        self.arrivals.taken()
        if isinstance(fragment, str):
            if request.request.word_timings:
                request.written += fragment
            self._pieces += request.audible(self._reader.feed(fragment))
            self._idle_at = [time.monotonic() + wait for wait in _IDLE_S]
            return
        if fragment is not FLUSH and fragment is not _END:
            raise InputError(f"a live text must give str fragments, not {type(fragment).__name__}")
        self._pieces += request.audible(self._reader.flush())
        self._over = fragment is _END
        if self._over and not (self._any_piece or self._pieces or self.arrivals.error):
            self._pieces.append(SHORT_SILENCE)
