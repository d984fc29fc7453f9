"""Audio as it is made. `Pipeline` does the work without ever waiting, and `Stream` waits for it."""

import math
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from itertools import takewhile
from typing import Self

import numpy as np

from sonant.arrays import Floats, end_to_end
from sonant.audio.encoding import Encoder
from sonant.audio.subtitles import TimedWord
from sonant.engine.core.messages import Failed, Finished
from sonant.engine.frontend.audio import NOTHING
from sonant.engine.frontend.client import Client
from sonant.engine.frontend.live import Arrivals, LivePieces
from sonant.engine.frontend.mailbox import Chunk, Mailbox
from sonant.engine.frontend.prepare import Attempt, PreparedRequest
from sonant.engine.request import Fragment, Request
from sonant.engine.results import CANCELLED, Stats
from sonant.text import Piece

# Pieces made ahead of the reader. A slower reader pauses its request, which then holds no slot.
_PIECES_AHEAD = 3
# Chunks are this short when words are timed, so that each word comes soon after its own audio.
_TIMED_FRAMES = 2


class Pipeline:
    """Pieces go to the core in `top_up`, and their audio comes out of `poll` in order."""

    def __init__(
        self, request: PreparedRequest, client: Client, mailbox: Mailbox, live: Arrivals | None
    ) -> None:
        self.request, self._client, self._events = request, client, mailbox.events
        self._pieces, self._live = request.pieces(), live and LivePieces(request, live)
        self._next: Piece | None = None
        self._attempts: list[Attempt] = []
        self._submitted, self._all_submitted = 0, False
        self._silence = self._samples = 0
        # Audio waits in `_spare` if chunks must have at least or at most so many bytes.
        frame, wanted = 4 * request.model.frame_samples, int(request.request.chunk_frames or 0)
        self._spare, self._least = bytearray(), wanted * frame or 1
        self._most = frame * (wanted or (_TIMED_FRAMES if request.request.word_timings else 0))
        self.words: list[TimedWord] = []
        self._final_stats: Stats | None = None
        self.stream = client.open_stream(mailbox.put)

    @property
    def finished(self) -> bool:
        return self._all_submitted and not (self._attempts or self._silence or self._spare)

    @property
    def starved(self) -> bool:
        """Whether only more of a live text can give it anything to do."""
        busy = self._attempts or self._next or self._events
        return bool(self._live and self._live.needs_text and not busy)

    @property
    def patience(self) -> float | None:
        """How long the reader may sleep if no event comes."""
        return self._live.patience if self._live and len(self._attempts) < _PIECES_AHEAD else None

    @property
    def stats(self) -> Stats:
        return self._final_stats or self.request.stats(self._samples)

    def top_up(self, most: float = math.inf) -> bool:
        """With a limit, it stops short of reading more than `most` characters or preparing a voice,
        and then returns False."""
        request, live = self.request, self._live
        while not self._all_submitted and len(self._attempts) < _PIECES_AHEAD:
            if not self._next:
                if not (live.read(most) if live else len(request.written) <= most):
                    return False
                self._next = live.next() if live else next(self._pieces, None)
            if not self._next:
                self._all_submitted = not live or live.exhausted
                break
            if most < math.inf and not request.has_voice(self._next):
                return False
            attempt, self._next = Attempt(request, self._next, self._submitted, 0), None
            if attempt.piece.text:
                self._client.submit(request.submission(attempt, self.stream, listening=True))
            self._attempts.append(attempt)
            self._submitted += 1
        return True

    def poll(self) -> Floats | None:
        """The next chunk. It is empty if there is none yet but `top_up` and `poll` may find one,
        and None if only an event can bring one."""
        if (audio := self._next_resized() if self._most else self._next_audio()) is not None:
            self._samples += len(audio)
            if len(self.request.words) > len(self.words):
                self._release_words()
        elif self._live and self._live.arrivals.error and self.finished:
            raise self._live.arrivals.error
        return audio

    def seal(self) -> None:
        if self._final_stats is None:
            if not self.finished:
                self.request.stopped = CANCELLED
            self._final_stats = self.stats

    def _release_words(self) -> None:
        """A whole chunk is timed at once, and each word waits until its own audio is out."""
        out_s = self._samples / self.request.model.sample_rate if self._spare else math.inf
        waiting = self.request.words[len(self.words) :]
        self.words += takewhile(lambda word: word.end_s <= out_s, waiting)

    def _next_resized(self) -> Floats | None:
        if len(self._spare) < self._least:
            if (audio := self._next_audio()) is not None:
                self._spare += audio.data
                if len(self._spare) < self._least:
                    return NOTHING
            elif self._attempts or not (self._all_submitted and self._spare):
                return None
        audio = np.frombuffer(self._spare[: self._most], np.float32)
        del self._spare[: self._most]
        return audio

    def _next_audio(self) -> Floats | None:
        attempts, events = self._attempts, self._events
        if self._silence:
            return self._some_silence()
        if attempts and not attempts[0].piece.text:
            return self._end_piece(NOTHING)
        if not events or (self._all_submitted and not attempts):
            return None
        if isinstance(event := events.popleft(), Chunk):
            audio = attempts[0].add(event)
            if attempts[0].timer:
                self.request.time_words(attempts[0])
            return audio
        if isinstance(event, Finished):
            return self._end_piece(attempts[0].finish(event))
        if isinstance(event, Failed):
            raise event.error
        while events and events[0] is None:  # One `top_up` reads all the text that these announce.
            events.popleft()
        return NOTHING

    def _end_piece(self, last_samples: Floats) -> Floats:
        self._silence = self.request.record(self._attempts.pop(0))
        if self.request.stopped:
            self._all_submitted = True
            self._attempts.clear()
        return end_to_end([last_samples, self._some_silence()]) if self._silence else last_samples

    def _some_silence(self) -> Floats:
        """A second at a time, so that a long pause takes no memory until it is read."""
        samples = min(self._silence, self.request.model.sample_rate)
        self._silence -= samples
        return np.zeros(samples, np.float32)


class Reader:
    """What `Stream` and `AsyncStream` share."""

    def __init__(self, client: Client) -> None:
        self.sample_rate: int = client.model.sample_rate
        self._client, self._mailbox = client, Mailbox()
        self._pipeline: Pipeline | None = None
        self._cleanup: list[Callable[[], None]] = [self._mailbox.put, client.admit()]
        self._end = weakref.finalize(self, _clean_up, self._cleanup)

    @property
    def words(self) -> Sequence[TimedWord]:
        """With `word_timings`, grows as the audio is read."""
        return self._pipeline.words if self._pipeline else ()

    def close(self) -> None:
        """Safe from any thread, even while another waits for a chunk."""
        if self._pipeline:
            self._pipeline.seal()
        self._end()

    def _open(self, request: PreparedRequest, live: Arrivals | None) -> Pipeline:
        self._pipeline = pipeline = Pipeline(request, self._client, self._mailbox, live)
        self._cleanup.append(partial(self._client.close_stream, pipeline.stream))
        return pipeline

    def _follow(self, fragments: Iterable[Fragment]) -> Arrivals:
        self._cleanup.append((arrivals := Arrivals(self._mailbox.put)).follow(fragments))
        return arrivals


def _clean_up(steps: list[Callable[[], None]]) -> None:
    while steps:
        steps.pop()()


class Stream(Reader):
    """An iterator of float32 chunks. Closing or dropping it cancels the request."""

    _pipeline: Pipeline

    def __init__(
        self, request: Request, fragments: Iterable[Fragment] | None, client: Client
    ) -> None:
        super().__init__(client)
        try:
            prepared = PreparedRequest(request, client)
            self._open(prepared, None if fragments is None else self._follow(fragments)).top_up()
        except BaseException:
            self.close()
            raise

    @property
    def stats(self) -> Stats:
        """Covers the pieces read so far, and is final once the stream has ended."""
        return self._pipeline.stats

    def encoded(
        self, format: str = "wav", *, sample_rate: int | None = None
    ) -> Generator[bytes, None, None]:
        """The rest of the stream as bytes, such as `encoded("mulaw", sample_rate=8000)`."""
        encoder = Encoder(format, self.sample_rate, sample_rate)

        def parts() -> Generator[bytes, None, None]:
            with self:
                yield from filter(None, map(encoder.encode, self))
            if last := encoder.finish():
                yield last

        return parts()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Floats:
        pipeline = self._pipeline
        try:
            while self._end.alive:
                pipeline.top_up()
                if (chunk := pipeline.poll()) is not None:
                    if len(chunk):
                        return chunk
                elif pipeline.finished:
                    break
                else:
                    self._mailbox.wait(pipeline.patience)
        except BaseException:
            self.close()
            raise
        self.close()
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
