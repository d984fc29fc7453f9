"""Turns of text or speech, each answered in text and speech from the context kept so far."""

import secrets
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Self, get_args

import numpy as np

from sonant.arrays import Floats
from sonant.audio.recordings import Source
from sonant.engine import guards
from sonant.engine.exchanges import History, Services, Turn
from sonant.engine.jobs import STAGES
from sonant.engine.request import Request, check_number
from sonant.engine.results import Stats
from sonant.engine.streams import run_all
from sonant.engine.transcription import read_whole, split_at_pauses
from sonant.errors import InputError
from sonant.models.base import Style
from sonant.models.dialogue import Answer, Mode
from sonant.models.settings import configure

_DEFAULT_STEPS = 1024
# No token is longer, so a text with more characters than this for each position cannot fit.
_LONGEST_TOKEN = 64


class Reply:
    """An iterator of events in the order they were made: `str` for text, float32 arrays for audio.

    Closing it early interrupts the model, which then remembers only what was read.
    """

    def __init__(
        self, turn: Turn, release: Callable[[], None], sample_rate: int, seed: int, began: float
    ) -> None:
        self.sample_rate: int = sample_rate
        self.text: str = ""
        self._turn, self._seed, self._began = turn, seed, began
        self._chunks: list[Floats] = []
        self._ended_at: float | None = None
        self._end = weakref.finalize(self, run_all, [turn.cancel, release])

    @property
    def audio(self) -> Floats:
        """Like `text`, all that has been read so far."""
        return np.concatenate([np.zeros(0, np.float32), *self._chunks])

    @property
    def stats(self) -> Stats:
        """Final once the reply has ended. Until it has run to its end, `reason` is `cancelled`."""
        job, now = self._turn.job, self._ended_at or time.monotonic()
        audio_s, wall_s = sum(map(len, self._chunks)) / self.sample_rate, now - self._began
        return Stats(
            job.reason if self._turn.complete else guards.CANCELLED,
            job.edges.frames,
            audio_s,
            wall_s,
            wall_s / audio_s if audio_s else 0.0,
            (job.first_audio_at or now) - self._began,
            self._seed,
            dict(zip(STAGES, job.seconds, strict=True)),
            (),
        )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str | Floats:
        try:
            event = self._turn.next() if self._end.alive else None
        except BaseException:
            self.close()
            raise
        if event is None or not self._end.alive:
            self.close()
            raise StopIteration
        if isinstance(event, str):
            self.text += event
        else:
            self._chunks.append(event)
        return event

    def close(self) -> None:
        """Safe from any thread, even while another waits for an event."""
        self._ended_at = self._ended_at or time.monotonic()
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Conversation:
    """Make one with `Engine.conversation`. For one thread at a time."""

    def __init__(
        self,
        services: Services,
        system: str | None,
        mode: Mode,
        max_steps: int | None,
        request: Request,
    ) -> None:
        if mode not in get_args(Mode):
            raise InputError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r:.40}")
        check_number("max_steps", max_steps, Integral, 1, 2**24)
        self._services, self._mode = services, mode
        self._steps = min(int(max_steps or _DEFAULT_STEPS), services.room)
        self._style = _style(request, services)
        self._seed = secrets.randbits(31) if request.seed is None else int(request.seed)
        self._opening = services.dialogue.opening(self._checked("system", system), mode)
        services.require_room(len(self._opening), "shorten the system prompt")
        self._history, self._turns = History(), list[Floats]()
        self._history.restart(self._opening)
        self._answered = 0
        self._last: tuple[Floats, Answer, Reply] | None = None

    def send(self, text: str | None = None, *, audio: Source | None = None) -> Reply:
        """Starts the answer to a text, a recording, or a recording followed by a text.

        A recording is a path, a file's bytes or `(samples, rate)`. Any open reply is interrupted.
        """
        began, services, text = time.monotonic(), self._services, self._checked("text", text)
        if audio is None and not (text and text.strip()):
            raise InputError("there is nothing to send; give a text or a recording")
        content: list[Floats | str] = [*self._hear(audio), *([text] if text else [])]
        question = services.dialogue.question(content, self._mode)
        services.require_room(len(self._opening) + len(question), "send less at a time")
        if self._last:
            self._remember(*self._last)
        self._make_room(len(question))

        seed = services.model.piece_seed(self._seed, self._answered)
        answer = services.dialogue.answer(self._mode, self._style, seed, self._steps)
        keep, release = self._history.prompt(answer, question), services.admit()
        try:
            # Text alone has no listener who could run dry.
            turn = Turn(services, answer, keep=keep, bulk=self._mode == "text")
        except BaseException:
            release()
            raise
        reply = Reply(turn, release, services.model.sample_rate, self._seed, began)
        self._last = question, answer, reply
        return reply

    def _checked(self, name: str, text: str | None) -> str | None:
        if not isinstance(text, str | None):
            raise InputError(f"{name} must be a str, not {type(text).__name__}")
        if text and len(text) > _LONGEST_TOKEN * self._services.room:
            raise InputError(f"the {name} of {len(text):,} characters cannot fit; shorten it")
        return text

    def _hear(self, audio: Source | None) -> list[Floats]:
        if audio is None:
            return []
        services, model = self._services, self._services.model
        recording = read_whole(audio, services.room * model.frame_samples // model.sample_rate)
        clips = split_at_pauses(recording, services.dialogue.longest_clip_s)
        return [services.dialogue.hear(clip, services.encoders) for clip in clips]

    def _remember(self, question: Floats, answer: Answer, reply: Reply) -> None:
        """A turn that failed is left out, so that it can be sent again."""
        self._last = None
        reply.close()
        turn, frame = reply._turn, self._services.model.frame_samples
        if turn.failed:
            return
        received = None if turn.complete else (len(reply.text), -(-len(reply.audio) // frame))
        self._turns.append(np.concatenate([question, answer.replay(received)]))
        self._history.extend(self._turns[-1], turn.job if turn.complete else None)
        self._answered += 1

    def _make_room(self, question: int) -> None:
        """Forgets the oldest turns. The rest must be run again, so it forgets plenty at once."""
        room = self._services.room
        spare = room - len(self._opening) - question - min(self._steps, room // 4)
        if sum(map(len, self._turns)) <= spare:
            return
        while self._turns and sum(map(len, self._turns)) > spare // 2:
            del self._turns[0]
        self._history.restart(self._opening)
        for rows in self._turns:
            self._history.extend(rows)


def _style(request: Request, services: Services) -> Style:
    sampling, model = services.dialogue.sampling, services.model
    for name, default in vars(sampling).items():
        if (value := getattr(request, name)) is not None:
            if default is None:
                raise InputError(f"{model.name} has no {name}; leave it out")
            sampling = replace(sampling, **{name: value})
    return Style(sampling, configure(model.settings, request.options or {}))
