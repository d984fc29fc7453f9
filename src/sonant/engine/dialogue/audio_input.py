"""A user's turn that is still being spoken, and the work that can be done on it meanwhile."""

import queue
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Protocol, Self

import numpy as np

from sonant.arrays import Array, Floats
from sonant.audio.recordings import Recording, read_chunk, split_at_pauses
from sonant.audio.samples import check_rate
from sonant.background import in_background
from sonant.engine.dialogue.transcription import resampled
from sonant.engine.dialogue.turns import dialogue_of
from sonant.engine.frontend.client import Client
from sonant.errors import InputError
from sonant.models.messages import LONGEST_AUDIO_S, Message

# Each call reads all the weights, so fewer rows at a time would cost more and save next to nothing.
_ROWS_AT_A_TIME = 6
# The resampler and the encoder's window need up to this much audio past the rows that they make.
_LOOKAHEAD_S = 0.02


class RunAhead(Protocol):
    def __call__(self, heard: list[Floats], *, closed: bool) -> None:
        """Runs the history and the turn so far. If it is `closed`, the whole prompt."""


def hear(client: Client, audio: Floats, rate: int) -> list[Floats]:
    dialogue, clips = dialogue_of(client, "listen"), [Recording(audio, rate, "the recording")]
    clips = clips if dialogue.live else split_at_pauses(clips[0], dialogue.longest_clip_s)
    return [dialogue.hear(clip, client.encode) for clip in clips]


class AudioInput:
    """Make one with `Conversation.listen`. No method waits, so an event loop can call them."""

    def __init__(
        self,
        client: Client,
        sample_rate: int,
        prefill: RunAhead,
        stop_prefill: Callable[[], None],
        finished: Callable[[Message, Future[list[Floats]]], None],
    ) -> None:
        self._worker = worker = _Worker(client, check_rate(sample_rate), prefill)
        self._stop_prefill, self._finished = stop_prefill, finished
        self._end, self._paused = weakref.finalize(self, worker.end), False
        self._heard = in_background(worker.run, "sonant-listen")

    @property
    def audio_s(self) -> float:
        return self._worker.samples / self._worker.rate

    def write(self, samples: Array) -> None:
        audio = read_chunk(samples, self._worker.rate)
        self._require_open()
        if self.audio_s + len(audio) / self._worker.rate > LONGEST_AUDIO_S:
            raise InputError(f"a turn holds up to {LONGEST_AUDIO_S} s of audio; finish it sooner")
        if len(audio):
            if self._paused:
                self._stop_prefill()
            self._paused = False
            self._worker.add(audio)

    def pause(self) -> None:
        """Says that the turn may end here. A model that needs whole turns then starts on it."""
        self._paused = not self._worker.live
        self._worker.pause()

    def finish(self, text: str = "") -> Message:
        """Ends the turn, and gives the message to pass to `respond`."""
        self._require_open()
        if not self._worker.samples:
            raise InputError("no audio was written")
        message = Message("user", text, (np.concatenate(self._worker.chunks), self._worker.rate))
        self._worker.wanted = True
        self._finished(message, self._heard)
        self._end()
        return message

    def close(self) -> None:
        """Abandons the turn, unless it is finished."""
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if not self._end.alive:
            raise InputError("this turn is over; call listen for another")


_PAUSE = np.zeros(0, np.float32)


class _Worker:
    """It holds no reference to its `AudioInput`, so dropping that ends the thread."""

    def __init__(self, client: Client, rate: int, prefill: RunAhead) -> None:
        self._client, self.rate, self._prefill = client, rate, prefill
        self._dialogue = dialogue_of(client, "listen")
        self.live, self._inbox = self._dialogue.live, queue.SimpleQueue[Floats | None]()
        self.chunks, self.samples = list[Floats](), 0
        self._ended = self.wanted = False
        self._sent, self._due = 0, 0.0  # chunks; samples

    def add(self, audio: Floats) -> None:
        """Waking the thread for every 20 ms would cost more than the rest of its work, so it
        sleeps until there is enough for its next rows."""
        self.chunks.append(audio)
        self.samples += len(audio)
        if self.samples >= self._due:
            self._send()
            stride = _ROWS_AT_A_TIME * self._client.model.frame_s * self.rate
            self._due = self.samples + stride - (self.samples - _LOOKAHEAD_S * self.rate) % stride

    def pause(self) -> None:
        self._send()
        self._inbox.put(_PAUSE)
        self._due = 0  # Any more audio makes the work on this pause useless.

    def end(self) -> None:
        self._ended = True
        self._send()
        self._inbox.put(None)

    def _send(self) -> None:
        if unsent := self.chunks[self._sent :]:
            self._sent += len(unsent)
            self._inbox.put(np.concatenate(unsent))

    def run(self) -> list[Floats]:
        """The turn's rows, or none if they are still to be made."""
        self._prefill([], closed=False)
        heard, frame_s = list[Floats](), self._client.model.frame_s
        if self.live is None:
            return self._hear_at_pauses()
        with self._client.encoder_stream() as encode:
            audio = resampled(self._arrivals(), self.rate, self.live.rate)
            for rows, _ in self.live.hear(audio, _ROWS_AT_A_TIME, encode):
                heard.append(rows)
                behind = self.samples / self.rate / frame_s - _ROWS_AT_A_TIME * len(heard)
                if self._ended and not self.wanted:
                    break
                if not self._ended and behind < _ROWS_AT_A_TIME:
                    self._prefill(heard, closed=False)
        return heard

    def _hear_at_pauses(self) -> list[Floats]:
        heard, samples = list[Floats](), 0
        for chunk in self._arrivals():
            heard, samples = [] if len(chunk) else heard, samples + len(chunk)
            # A longer turn would cost too much at each of its many pauses.
            short = 0 < samples <= self._dialogue.longest_clip_s * self.rate
            if chunk is _PAUSE and short and self._inbox.empty() and not heard:
                heard = hear(self._client, np.concatenate(self.chunks)[:samples], self.rate)
                if self._inbox.empty():
                    self._prefill(heard, closed=True)
        return heard

    def _arrivals(self) -> Iterator[Floats]:
        while (chunk := self._inbox.get()) is not None:
            yield chunk
