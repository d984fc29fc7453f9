"""Whole results. Nobody waits to hear them in order, so pieces run in parallel and are retried."""

import queue
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future

import numpy as np

from sonant.arrays import Floats
from sonant.engine.core.messages import Failed, Finished
from sonant.engine.frontend.client import Client
from sonant.engine.frontend.mailbox import Chunk, Event
from sonant.engine.frontend.prepare import Attempt, PreparedRequest
from sonant.engine.results import Speech
from sonant.errors import GenerationError, SonantError
from sonant.text import Piece


class _Job:
    """One request in progress."""

    def __init__(self, request: PreparedRequest) -> None:
        self.request = request
        # None once all are submitted.
        self.pieces: Iterator[tuple[int, Piece]] | None = enumerate(request.pieces())
        self.attempts: dict[int, dict[Attempt, list[Floats]]] = {}  # for the pieces not yet joined
        self.settled: set[int] = set()
        self.shared_stream: int | None = None
        self.result: Speech | SonantError | None = None
        self._joined = self._samples = 0
        self._audio: list[tuple[int, Floats]] = []  # with where each starts, so pauses take nothing

    def join_settled(self) -> None:
        """Joins every piece whose turn has come."""
        request = self.request
        while self._joined in self.settled and not request.stopped:
            self.settled.remove(self._joined)
            attempts = self.attempts.pop(self._joined)
            kept = request.best(list(attempts))
            for audio in attempts[kept]:
                self._audio.append((self._samples, audio))
                self._samples += len(audio)
            self._samples += request.record(kept, attempts)
            self._joined += 1
        if request.stopped or not (self.pieces or self.attempts):
            whole = np.zeros(self._samples, np.float32)
            while self._audio:
                start, audio = self._audio.pop()
                whole[start : start + len(audio)] = audio
            stats, words = request.stats(len(whole)), tuple(request.words)
            self.result = Speech(whole, request.model.sample_rate, stats, words)


class BulkGenerator:
    """Once any thread completes `stop`, it soon raises."""

    def __init__(self, client: Client, stop: Future[None] | None = None) -> None:
        # This many pieces are under way, and twice as many results may wait for an earlier one.
        self._client, self._window = client, 2 * client.limits.bulk_sequences
        self._endings = queue.SimpleQueue[tuple[Finished | Failed, list[Chunk]]]()
        self._jobs = deque[_Job | SonantError]()
        self._streams: dict[int, tuple[_Job, deque[Attempt]]] = {}
        self._under_way = 0
        if stop:
            cancelled = Failed(None, GenerationError("the request was cancelled"))
            stop.add_done_callback(lambda _: self._endings.put((cancelled, [])))

    def speak(
        self, requests: Iterable[PreparedRequest | SonantError]
    ) -> Generator[Speech | SonantError, None, None]:
        """Lazy and in order, so a source of any length is spoken in flat memory. An error takes its
        request's place."""
        source, release = iter(requests), self._client.admit()
        try:
            while self._top_up(source):
                first = self._jobs[0]
                if result := first if isinstance(first, SonantError) else first.result:
                    self._jobs.popleft()
                    yield result
                else:
                    self._receive(*self._endings.get())
        finally:
            for stream in self._streams:
                self._client.close_stream(stream)
            release()

    def _top_up(self, source: Iterator[PreparedRequest | SonantError]) -> bool:
        while self._under_way < self._window:
            last = self._jobs[-1] if self._jobs else None
            if isinstance(last, _Job) and last.pieces:
                self._submit_next(last, last.pieces)
            elif len(self._jobs) < 2 * self._window and (item := next(source, None)):
                self._jobs.append(item if isinstance(item, SonantError) else _Job(item))
            else:
                break
        return bool(self._jobs)

    def _submit_next(self, job: _Job, pieces: Iterator[tuple[int, Piece]]) -> None:
        try:
            if numbered := next(pieces, None):
                self._submit(job, Attempt(job.request, numbered[1], numbered[0], 0))
            else:
                job.pieces = None
            job.join_settled()
        except SonantError as error:
            job.result = error
        self._close_if_over(job)

    def _submit(self, job: _Job, attempt: Attempt) -> None:
        job.attempts.setdefault(attempt.index, {})[attempt] = []
        if not attempt.piece.text:
            job.settled.add(attempt.index)
            return
        stream = self._open_stream() if job.shared_stream is None else job.shared_stream
        if job.request.request.max_frames:  # What a piece may use depends on those before it.
            job.shared_stream = stream
        self._streams.setdefault(stream, (job, deque()))[1].append(attempt)
        self._under_way += 1
        self._client.submit(job.request.submission(attempt, stream, listening=False))

    def _open_stream(self) -> int:
        """Its chunks gather until their sequence ends, so that the caller wakes only once."""
        chunks, endings = list[Chunk](), self._endings

        def gather(event: Event) -> None:
            if isinstance(event, Chunk):
                event.detach()
                chunks.append(event)
            elif isinstance(event, Finished | Failed):
                endings.put((event, chunks.copy()))
                chunks.clear()

        return self._client.open_stream(gather)

    def _receive(self, ending: Finished | Failed, chunks: list[Chunk]) -> None:
        if isinstance(ending, Failed) and ending.stream is None:
            raise ending.error
        if ending.stream not in self._streams:
            return
        job, attempts = self._streams[ending.stream]
        attempt, request = attempts.popleft(), job.request
        self._under_way -= 1
        if job.shared_stream is None:
            self._close(ending.stream)
        try:
            if isinstance(ending, Failed):
                raise ending.error
            job.attempts[attempt.index][attempt] += (
                *map(attempt.add, chunks),
                attempt.finish(ending),
            )
            if request.fault(attempt) and request.may_retry(attempt):
                self._submit(
                    job, Attempt(request, attempt.piece, attempt.index, attempt.number + 1)
                )
            else:
                job.settled.add(attempt.index)
                job.join_settled()
        except SonantError as error:
            job.result = error
        self._close_if_over(job)

    def _close_if_over(self, job: _Job) -> None:
        if job.result:
            job.pieces = None
            for stream in [stream for stream, (owner, _) in self._streams.items() if owner is job]:
                self._close(stream)

    def _close(self, stream: int) -> None:
        self._under_way -= len(self._streams.pop(stream)[1])
        self._client.close_stream(stream)
