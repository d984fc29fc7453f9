"""Audio as it is made. `Pipeline` does the work without ever waiting, and `Stream` waits for it."""

import math
import queue
import weakref
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, suppress
from itertools import takewhile
from typing import Self

import numpy as np

from sonant.arrays import Floats, end_to_end
from sonant.audio.encoding import Encoder
from sonant.audio.subtitles import TimedWord
from sonant.engine.core.messages import Failed, Finished
from sonant.engine.frontend.audio import NOTHING
from sonant.engine.frontend.client import Chunk, Client, Event
from sonant.engine.frontend.live import Arrival, Feeder, LivePieces
from sonant.engine.frontend.prepare import Attempt, PreparedRequest
from sonant.engine.request import Fragment, Request
from sonant.engine.results import CANCELLED, Stats
from sonant.text import Piece

# None only wakes the reader.
Incoming = Event | Arrival | None
# Pieces made ahead of the reader. A slower reader pauses its request, which then holds no slot.
_PIECES_AHEAD = 3
# Reading more characters than this may take a few milliseconds.
_QUICK_TEXT = 400
# Chunks are this short when words are timed, so that each word comes soon after its own audio.
_TIMED_FRAMES = 2


class Pipeline:
    """Pieces go to the core in `top_up`, and their audio comes out of `poll` in order."""

    def __init__(
        self, request: PreparedRequest, client: Client, stream: int, live: LivePieces | None
    ) -> None:
        self.request, self._client, self._stream, self._live = request, client, stream, live
        self._pieces = request.pieces()
        self._next: Piece | None = None
        self._submitted, self._all_submitted = 0, False
        self._attempts, self._events = deque[Attempt](), deque[Event]()
        self._silence = self._samples = 0
        self._chunk_size = int(request.request.chunk_frames or 0) * request.model.frame_samples
        self._spare = bytearray()  # samples that do not yet fill a chunk of that size
        self._rest = NOTHING  # of a chunk that is given out in parts
        self.words: list[TimedWord] = []
        self._final_stats: Stats | None = None

    @property
    def finished(self) -> bool:
        return self._all_heard and not (self._silence or self._spare or len(self._rest))

    @property
    def wants_text(self) -> bool:
        return len(self._attempts) < _PIECES_AHEAD and not self._all_submitted

    @property
    def starved(self) -> bool:
        """Whether only more of a live text can give it anything to do."""
        return bool(self._live and self._live.needs_text and not (self._attempts or self._next))

    @property
    def patience(self) -> float | None:
        """How long the reader may sleep if no event comes."""
        return self._live.patience if self._live and self.wants_text else None

    @property
    def stats(self) -> Stats:
        return self._final_stats or self.request.stats(self._samples)

    def receive(self, event: Incoming) -> None:
        if isinstance(event, Arrival):
            assert self._live
            self._live.add(event)
        elif event is not None:
            self._events.append(event)

    def top_up(self, *, quickly: bool = False) -> bool:
        """False if it was to be done `quickly`, and a long text or a new voice is in the way."""
        request, live = self.request, self._live
        while self.wants_text:
            if not self._next:
                if quickly and (live.unread if live else len(request.written)) > _QUICK_TEXT:
                    return False
                self._next = live.next() if live else next(self._pieces, None)
            if not self._next:
                self._all_submitted = not live or live.exhausted
                break
            if quickly and not request.has_voice(self._next):
                return False
            attempt, self._next = Attempt(request, self._next, self._submitted, 0), None
            if attempt.piece.text:
                self._client.submit(request.submission(attempt, self._stream, listening=True))
            self._attempts.append(attempt)
            self._submitted += 1
        return True

    def poll(self) -> Floats | None:
        """The next chunk. It is empty if there is none yet but `top_up` and `poll` may find one,
        and None if only an event can bring one."""
        size = 4 * self._chunk_size
        if len(self._rest):
            audio: Floats | None = self._rest
        else:
            audio = NOTHING if size and len(self._spare) >= size else self._next_audio()
        if size:
            self._spare += b"" if audio is None else audio.data
            if len(self._spare) >= size or (audio is None and self._spare and self._all_heard):
                audio = np.frombuffer(self._spare[:size], np.float32)
                del self._spare[:size]
            elif audio is not None:
                audio = NOTHING
        elif audio is not None and self.request.request.word_timings:
            part = _TIMED_FRAMES * self.request.model.frame_samples
            audio, self._rest = audio[:part], audio[part:]
        if audio is not None:
            self._samples += len(audio)
            self._release_words()
        elif self.finished and self._live and self._live.error:
            raise self._live.error
        return audio

    def seal(self) -> None:
        if self._final_stats is None:
            if not self.finished:
                self.request.stopped = CANCELLED
            self._final_stats = self.stats

    @property
    def _all_heard(self) -> bool:
        return self._all_submitted and not self._attempts

    def _release_words(self) -> None:
        """A whole chunk is timed at once, and each word waits until its own audio is out."""
        timed, unread = self.request.words, self._spare or len(self._rest)
        if len(timed) > len(self.words):
            out_s = self._samples / self.request.model.sample_rate if unread else math.inf
            self.words += takewhile(lambda word: word.end_s <= out_s, timed[len(self.words) :])

    def _next_audio(self) -> Floats | None:
        if self._silence:
            return self._some_silence()
        if self._attempts and not self._attempts[0].piece.text:
            return self._end_piece(NOTHING)
        if not self._events or self._all_heard:
            return None
        event = self._events.popleft()
        if isinstance(event, Chunk):
            audio = self._attempts[0].add(event)
            self.request.time_words(self._attempts[0])
            return audio
        if isinstance(event, Failed):
            raise event.error
        assert isinstance(event, Finished)
        return self._end_piece(self._attempts[0].finish(event))

    def _end_piece(self, last_samples: Floats) -> Floats:
        self._silence = self.request.record(self._attempts.popleft())
        if self.request.stopped:
            self._all_submitted = True
            self._attempts.clear()
        return end_to_end([last_samples, self._some_silence()])

    def _some_silence(self) -> Floats:
        """A second at a time, so that a long pause takes no memory until it is read."""
        samples = min(self._silence, self.request.model.sample_rate)
        self._silence -= samples
        return np.zeros(samples, np.float32)


class Stream:
    """An iterator of float32 chunks. Closing or dropping it cancels the request."""

    def __init__(
        self, request: Request, fragments: Iterable[Fragment] | None, client: Client
    ) -> None:
        self.sample_rate: int = client.model.sample_rate
        self._client, self._events = client, queue.SimpleQueue[Incoming]()
        with ExitStack() as cleanup:
            cleanup.callback(self._events.put, None)
            cleanup.callback(client.admit())
            prepared, live = PreparedRequest(request, client), None
            cleanup.callback(client.close_stream, stream := client.open_stream(self._events.put))
            if fragments is not None:
                cleanup.callback((feeder := Feeder(fragments, self._events.put)).stop)
                live = LivePieces(prepared, feeder.taken)
            self._pipeline = Pipeline(prepared, client, stream, live)
            self._pipeline.top_up()
            self._end = weakref.finalize(self, cleanup.pop_all().close)

    @property
    def stats(self) -> Stats:
        """Covers the pieces read so far, and is final once the stream has ended."""
        return self._pipeline.stats

    @property
    def words(self) -> Sequence[TimedWord]:
        """With `word_timings`, grows as the audio is read."""
        return self._pipeline.words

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
                while not self._events.empty():
                    pipeline.receive(self._events.get())
                pipeline.top_up()
                if (chunk := pipeline.poll()) is not None:
                    if len(chunk):
                        return chunk
                elif pipeline.finished or not self._end.alive:
                    break
                else:
                    self._client.require_same_process()
                    with suppress(queue.Empty):
                        pipeline.receive(self._events.get(timeout=pipeline.patience))
        except BaseException:
            self.close()
            raise
        self.close()
        raise StopIteration

    def close(self) -> None:
        """Safe from any thread, even while another waits for a chunk."""
        self._pipeline.seal()
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
