"""Turns of text or speech, each answered in text and speech from the context kept so far."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from numbers import Integral
from typing import Self, get_args

import numpy as np

from sonant.arrays import Floats
from sonant.audio.recordings import Source, split_at_pauses
from sonant.engine.core.prefix_cache import require_room
from sonant.engine.dialogue.transcription import read_whole
from sonant.engine.dialogue.turns import History, Turn, dialogue_of
from sonant.engine.frontend.client import Client
from sonant.engine.frontend.prepare import generation_params, seed_of
from sonant.engine.request import Request, check_number
from sonant.engine.results import CANCELLED, Meter, Stats
from sonant.errors import InputError
from sonant.models.dialogue import Answer, Mode

_DEFAULT_STEPS = 1024
# No token is longer, so a text with more characters than this for each position cannot fit.
_LONGEST_TOKEN = 64


class Reply:
    """An iterator of events in the order they were made: `str` for text, float32 arrays for audio.

    Closing it early interrupts the model, which then remembers only what was read.
    """

    def __init__(self, turn: Turn, end: Callable[[], object], sample_rate: int) -> None:
        self.sample_rate: int = sample_rate
        self.text: str = ""
        self._turn, self._chunks = turn, list[Floats]()
        self._final_stats: Stats | None = None
        self._end = weakref.finalize(self, end)

    @property
    def audio(self) -> Floats:
        """Like `text`, all that has been read so far."""
        return np.concatenate([np.zeros(0, np.float32), *self._chunks])

    @property
    def stats(self) -> Stats:
        """Final once the reply has ended. Until it has run to its end, `reason` is `cancelled`."""
        reason = self._turn.result.reason if self._turn.result else CANCELLED
        return self._final_stats or self._turn.meter.stats(reason, sum(map(len, self._chunks)))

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
        self._final_stats = self.stats
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Conversation:
    """Make one with `Engine.conversation`. For one thread at a time."""

    def __init__(
        self,
        client: Client,
        system: str | None,
        mode: Mode,
        max_steps: int | None,
        request: Request,
    ) -> None:
        if mode not in get_args(Mode):
            raise InputError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r:.40}")
        check_number("max_steps", max_steps, Integral, 1, 2**24)
        self._client, self._dialogue, self._mode = client, dialogue_of(client, "converse"), mode
        self._room = client.limits.positions
        self._steps = min(int(max_steps or _DEFAULT_STEPS), self._room)
        self._params = generation_params(request, client.model, self._dialogue.sampling)
        self._seed = seed_of(request)
        self._opening = self._dialogue.opening(self._checked("system", system), mode)
        require_room(len(self._opening), self._room, "shorten the system prompt")
        self._history, self._turns = History(), list[Floats]()
        self._history.restart(self._opening)
        self._answered = 0
        self._last: tuple[Floats, Answer, Reply] | None = None

    def send(self, text: str | None = None, *, audio: Source | None = None) -> Reply:
        """Starts the answer to a text, a recording, or a recording followed by a text.

        A recording is a path, a file's bytes or `(samples, rate)`. Any open reply is interrupted.
        """
        model, text = self._client.model, self._checked("text", text)
        meter = Meter(self._seed, model.sample_rate)
        if audio is None and not (text and text.strip()):
            raise InputError("there is nothing to send; give a text or a recording")
        content: list[Floats | str] = [*self._hear(audio), *([text] if text else [])]
        question = self._dialogue.question(content, self._mode)
        require_room(len(self._opening) + len(question), self._room, "send less at a time")
        if self._last:
            self._remember(*self._last)
        self._make_room(len(question))

        seed = model.piece_seed(self._seed, self._answered)
        answer = self._dialogue.answer(self._mode, self._params, seed, self._steps)
        keep = self._history.prompt(answer.sequence, question)
        with ExitStack() as cleanup:
            cleanup.callback(self._client.admit())
            # Text alone has no listener who could run dry.
            turn = Turn(self._client, answer, keep=keep, bulk=self._mode == "text", meter=meter)
            cleanup.callback(turn.close)
            reply = Reply(turn, cleanup.pop_all().close, model.sample_rate)
        self._last = question, answer, reply
        return reply

    def _checked(self, name: str, text: str | None) -> str | None:
        if not isinstance(text, str | None):
            raise InputError(f"{name} must be a str, not {type(text).__name__}")
        if text and len(text) > _LONGEST_TOKEN * self._room:
            raise InputError(f"the {name} of {len(text):,} characters cannot fit; shorten it")
        return text

    def _hear(self, audio: Source | None) -> list[Floats]:
        if audio is None:
            return []
        model = self._client.model
        recording = read_whole(audio, self._room * model.frame_samples // model.sample_rate)
        clips = split_at_pauses(recording, self._dialogue.longest_clip_s)
        return [self._dialogue.hear(clip, self._client.encode) for clip in clips]

    def _remember(self, question: Floats, answer: Answer, reply: Reply) -> None:
        """A turn that failed is left out, so that it can be sent again."""
        self._last = None
        reply.close()
        turn, frame = reply._turn, self._client.model.frame_samples
        if turn.failed:
            return
        received = None if turn.result else (len(reply.text), -(-len(reply.audio) // frame))
        self._turns.append(np.concatenate([question, answer.replay(received)]))
        self._history.extend(self._turns[-1], turn.result)
        self._answered += 1

    def _make_room(self, question: int) -> None:
        """Forgets the oldest turns. The rest must be run again, so it forgets plenty at once."""
        room = self._room
        spare = room - len(self._opening) - question - min(self._steps, room // 4)
        if sum(map(len, self._turns)) <= spare:
            return
        while self._turns and sum(map(len, self._turns)) > spare // 2:
            del self._turns[0]
        self._history.restart(self._opening)
        for rows in self._turns:
            self._history.extend(rows)
