"""Turns of text or speech, each answered in text and speech from the context kept so far."""

import logging
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import accumulate, takewhile
from numbers import Integral
from typing import NamedTuple, get_args

from sonant.arrays import Floats
from sonant.audio.recordings import Source
from sonant.engine.core.prefix_cache import require_room
from sonant.engine.dialogue.audio_input import AudioInput, hear
from sonant.engine.dialogue.reply import Reply
from sonant.engine.dialogue.turns import History, Turn, dialogue_of, equal_rows
from sonant.engine.frontend.client import Client
from sonant.engine.frontend.prepare import generation_params, seed_of
from sonant.engine.request import Request, check_number
from sonant.engine.results import Meter
from sonant.errors import InputError, SonantError
from sonant.models import messages as records
from sonant.models.dialogue import PrefillOnly, rows_segment
from sonant.models.messages import Message, Mode, Tool

_log = logging.getLogger("sonant")
DEFAULT_STEPS = 1024
# No token is longer, so a text with more characters than this for each position cannot fit.
_LONGEST_TOKEN = 64


class _Settings(NamedTuple):
    """Replaced whole, so that the thread that works ahead never sees half a change."""

    mode: Mode
    max_steps: int
    instructions: str = ""
    tools: tuple[Tool, ...] = ()
    tool_choice: str = "auto"

    @property
    def offered(self) -> tuple[Tool, ...]:
        return () if self.tool_choice == "none" else self.tools

    @property
    def call(self) -> str | None:
        if not self.offered or self.tool_choice == "auto":
            return None
        return "" if self.tool_choice == "required" else self.tool_choice


class Conversation:
    """Make one with `Engine.conversation`. For one thread or task at a time."""

    def __init__(
        self,
        client: Client,
        system: str | None,
        mode: Mode,
        max_steps: int | None,
        request: Request,
    ) -> None:
        self._client, self._dialogue = client, dialogue_of(client, "converse")
        self._room, self._told_of_tools = client.limits.positions, False
        self._params = generation_params(request, client.model, self._dialogue.sampling)
        self._seed, self._system = seed_of(request), self._checked("system", system)
        self._apply(_Settings(mode, _checked_steps(client, mode, max_steps)))
        self._messages: tuple[Message, ...] = ()
        self._forgotten = 0  # replies
        self._rows = weakref.WeakKeyDictionary[Message, Floats]()
        self._heard = weakref.WeakKeyDictionary[Message, Future[list[Floats]]]()
        # The latest reply and the history that it follows, until they are remembered.
        self._open: tuple[Reply, tuple[Message, ...]] | None = None
        self._ahead: tuple[Turn, list[Floats]] | None = None  # a prefill under way, and its rows
        # The context is for the holder of `_busy`, and while a reply is open, for `_remember`.
        self._context, self._busy, self._remembering = History(), threading.Lock(), threading.Lock()

    @property
    def history(self) -> tuple[Message, ...]:
        """What the model remembers, less any reply that is open. Setting it interrupts that."""
        self._remember(interrupt=False)
        return self._open[1] if self._open else self._messages

    @history.setter
    def history(self, messages: Iterable[Message]) -> None:
        checked = records.checked_messages(messages)
        self._remember(interrupt=True)
        before, self._messages = self._messages, checked
        if checked[: len(before)] != before:
            self._stop_prefill()

    def configure(
        self,
        *,
        instructions: str | None = None,
        tools: Sequence[Tool] | None = None,
        tool_choice: str | None = None,
        mode: Mode | None = None,
        max_steps: int | None = None,
    ) -> None:
        """Changes what is given, from the next reply on.

        `tool_choice` is `auto`, `none`, `required` or a tool's name.
        """
        old, instructions = self._settings[0], self._checked("instructions", instructions)
        steps = _checked_steps(self._client, mode or old.mode, max_steps, old.max_steps)
        tools = old.tools if tools is None else records.checked_tools(tools)
        if tools and not self._dialogue.calls_tools:
            if not self._told_of_tools:
                _log.warning("this model cannot call tools, so it ignores them")
            tools, self._told_of_tools = (), True
        choice = tool_choice or old.tool_choice
        if tools and choice not in ("auto", "none", "required", *(t["name"] for t in tools)):
            raise InputError(f"tool_choice {choice!r:.40} is not auto, none, required or a tool")
        instructions = old.instructions if instructions is None else instructions
        if (new := _Settings(mode or old.mode, steps, instructions, tools, choice)) != old:
            self._apply(new)

    def send(self, text: str | None = None, *, audio: Source | None = None) -> Reply:
        """Starts the answer to a text, a recording, or a recording followed by a text.

        A recording is a path, a file's bytes or `(samples, rate)`. Any open reply is interrupted.
        """
        if not (self._checked("text", text) or "").strip() and audio is None:
            raise InputError("there is nothing to send; give a text or a recording")
        return self.respond(Message("user", text or "", audio))

    def respond(self, *messages: Message) -> Reply:
        """Adds any messages, such as tools' results, and starts the answer to the history."""
        model, (settings, opening) = self._client.model, self._settings
        meter, header = Meter(self._seed, model.sample_rate), self._header(settings)
        # First, so that a message that is refused interrupts nothing.
        self._count(records.checked_messages(messages), len(header))
        self._remember(interrupt=True)
        whole = (*self._messages, *messages)
        kept = self._fitting(whole, len(header), settings, opening)
        blocks = [opening, *map(self._rows_of, kept), header]
        require_room(length := sum(map(len, blocks)), self._room, "send less at a time")
        if (ahead := self._ahead) and equal_rows(ahead[1], blocks) < sum(map(len, ahead[1])):
            ahead[0].close()
        seed = model.piece_seed(self._seed, self._forgotten + _replies(whole))
        mode, steps, tools = settings.mode, settings.max_steps, settings.offered
        answer = self._dialogue.answer(mode, self._params, seed, steps, tools, settings.call)
        with self._busy:
            self._context.replace(blocks)
            keep = self._context.prompt(answer.sequence, pin=True)
            reply = Reply(self._client, answer, mode, meter, length, keep)
            self._open = reply, kept
        return reply

    async def asend(self, text: str | None = None, *, audio: Source | None = None) -> Reply:
        """`send` for asyncio."""
        from sonant.engine.frontend.async_stream import closed_if_cancelled

        return await closed_if_cancelled(partial(self.send, text, audio=audio))

    async def arespond(self, *messages: Message) -> Reply:
        """`respond` for asyncio."""
        from sonant.engine.frontend.async_stream import closed_if_cancelled

        return await closed_if_cancelled(partial(self.respond, *messages))

    def listen(self, sample_rate: int) -> AudioInput:
        """Starts a user's turn, which the model works on while it is written."""
        finished = self._heard.__setitem__
        return AudioInput(self._client, sample_rate, self._prefill, self._stop_prefill, finished)

    def truncate(self, seconds: float) -> None:
        """Cuts the latest reply to the seconds of it that were heard. It may have ended."""
        self._remember(interrupt=True)
        history = list(self._messages)
        if not (replies := [i for i, each in enumerate(history) if each.role == "assistant"]):
            raise InputError("there is no reply to truncate")
        history[replies[-1]] = history[replies[-1]].truncated(seconds)
        self.history = history

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the history, with its recordings. The settings are not saved."""
        records.save_history(path, self.history)

    def restore(self, path: str | os.PathLike[str]) -> None:
        self.history = records.load_history(path)

    def _checked(self, name: str, text: str | None) -> str | None:
        if not isinstance(text, str | None):
            raise InputError(f"{name} must be a str, not {type(text).__name__}")
        if text and len(text) > _LONGEST_TOKEN * self._room:
            raise InputError(f"the {name} of {len(text):,} characters cannot fit; shorten it")
        return text

    def _apply(self, new: _Settings) -> None:
        opening = self._dialogue.opening(self._system, new.mode, new.instructions, new.offered)
        require_room(len(opening), self._room, "shorten the system prompt, instructions or tools")
        self._settings = new, opening

    def _header(self, settings: _Settings) -> Floats:
        return self._dialogue.header(settings.mode, settings.call)

    def _rows_of(self, message: Message) -> Floats:
        if (rows := self._rows.get(message)) is None:
            self._checked("text", message.text)
            # Whatever went wrong while working ahead is tried again, and raises here.
            ahead = self._heard.get(message)
            heard = ahead.result() if ahead and not ahead.exception() else []
            if not heard and isinstance(message.audio, tuple):
                heard = hear(self._client, *message.audio)
            rows = self._rows[message] = self._dialogue.turn(message, heard)
            self._heard.pop(message, None)
        return rows

    def _remember(self, *, interrupt: bool) -> None:
        """A turn that failed is left out, so that it can be sent again."""
        with self._remembering:
            if not self._open or not (interrupt or self._open[0]._final):
                return
            reply, before = self._open
            reply.close()
            if result := reply._turn.result:
                self._context.extend(reply._answer.replay(), result)
            if not reply._turn.failed:
                self._forgotten += max(_replies(self._messages) - _replies(before), 0)
                self._messages = (*before, reply.message)
            self._open = None

    def _fitting(
        self, messages: tuple[Message, ...], more: int, settings: _Settings, opening: Floats
    ) -> tuple[Message, ...]:
        """Forgets the oldest turns. The rest must be run again, so it forgets plenty at once."""
        spare = self._room - len(opening) - min(settings.max_steps, self._room // 4)
        starts = [i for i, each in enumerate(messages) if each.role == "user"]
        starts = starts or list(range(len(messages)))
        # Rows take 8 KB each, so a long history is read from its end, and no further than needed.
        current = self._count(messages[starts[-1] :] if starts else (), more)
        first, used = starts[-1] if starts else 0, current
        for index in reversed(range(first)):
            if (used := used + len(self._rows_of(messages[index]))) > spare:
                break
            first = index if index in starts and used - current <= spare // 2 else first
        else:
            return messages
        notes = [each for each in messages[:first] if each.role == "system"]
        left = spare - self._count(messages[first:], more)
        sizes = takewhile(left.__ge__, accumulate(len(self._rows_of(each)) for each in notes))
        return (*notes[: len(list(sizes))], *messages[first:])

    def _count(self, messages: Iterable[Message], more: int) -> int:
        """Their rows and `more`. It raises as soon as those cannot fit beside the opening."""
        for message in messages:
            more += len(self._rows_of(message))
            require_room(len(self._settings[1]) + more, self._room, "send less at a time")
        return more

    def _prefill(self, heard: list[Floats], *, closed: bool) -> None:
        """On an `AudioInput`'s thread. If it fails, the reply has that much more to do."""
        self._remember(interrupt=False)
        (settings, opening), messages, current = self._settings, self._messages, Message("user")
        with suppress(SonantError):
            self._rows[current] = self._dialogue.turn(current, heard, closed=closed)
            header = [self._header(settings)] if closed else []
            # A finished turn that is being encoded may be this thread's own.
            if self._open or any(not f.done() for m in messages if (f := self._heard.get(m))):
                return
            kept = self._fitting((*messages, current), sum(map(len, header)), settings, opening)
            blocks = [opening, *map(self._rows_of, kept), *header]
            with self._busy:
                if not self._open and self._messages == messages:
                    self._run_ahead(blocks)

    def _run_ahead(self, blocks: list[Floats]) -> None:
        self._context.replace(blocks)
        release, nothing = self._client.admit(), PrefillOnly()
        try:
            turn = Turn(self._client, nothing, keep=self._context.prompt(nothing.sequence))
            self._ahead = turn, blocks
            turn.text()
            self._context.extend(nothing.replay(), turn.result)
        finally:
            self._ahead = None
            release()

    def _stop_prefill(self) -> None:
        if ahead := self._ahead:
            ahead[0].close()


def reply_to_tokens(
    client: Client, ids: list[int], mode: Mode, max_steps: int | None, request: Request
) -> Reply:
    """The model's continuation of a prompt that the caller has laid out."""
    dialogue, steps = dialogue_of(client, "generate"), _checked_steps(client, mode, max_steps)
    if not ids:
        raise InputError("the prompt is empty; give at least one token id")
    require_room(len(ids), client.limits.positions, "shorten the prompt")
    params, seed = generation_params(request, client.model, dialogue.sampling), seed_of(request)
    meter = Meter(seed, client.model.sample_rate)
    prompt, answer = dialogue.continuation(ids, mode, params, seed, steps)
    answer.sequence.prompt = [rows_segment(prompt)]
    return Reply(client, answer, mode, meter, len(prompt))


def _checked_steps(
    client: Client, mode: Mode, max_steps: int | None, default: int = DEFAULT_STEPS
) -> int:
    if mode not in get_args(Mode):
        raise InputError(f"mode must be one of {', '.join(get_args(Mode))}, not {mode!r:.40}")
    check_number("max_steps", max_steps, Integral, 1, 2**24)
    return min(int(max_steps or default), client.limits.positions)


def _replies(messages: Iterable[Message]) -> int:
    return sum(message.role == "assistant" for message in messages)
