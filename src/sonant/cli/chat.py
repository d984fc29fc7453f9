"""`sonant chat`: a conversation, typed, recorded or spoken, and answered in text and speech."""

import logging
import queue
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, get_args

import click
import numpy as np

from sonant.arrays import Floats
from sonant.audio.encoding import write_audio
from sonant.audio.microphone import record
from sonant.audio.playback import play
from sonant.audio.turns import TurnDetector, TurnEvent
from sonant.background import in_background
from sonant.cli.files import check_audio_output, check_input
from sonant.cli.mistakes import warn_if_file
from sonant.cli.options import ModelChoice, listener_options
from sonant.engine.dialogue.conversation import Conversation
from sonant.engine.dialogue.reply import Reply
from sonant.engine.request import Request
from sonant.errors import InputError
from sonant.models.base import END
from sonant.models.messages import Mode

_log = logging.getLogger("sonant")
_MICROPHONE_RATE = 16000
# A reply is played in parts this long, and this far ahead, so that it can stop at once.
_PART_S, _LEAD_S = 0.04, 0.2


@click.command()
@click.argument("messages", metavar="[MESSAGE]...", nargs=-1)
@click.option("-o", "--output", metavar="OUT", help="Save the replies' audio, and play nothing.")
@click.option("--mic", is_flag=True, help="Talk hands-free, through the microphone.")
@click.option("--barge-in", is_flag=True, help="With --mic and headphones: speak to interrupt.")
@click.option("--system", metavar="TEXT", help="The system prompt, in place of the model's own.")
@click.option(
    "--mode",
    type=click.Choice(get_args(Mode)),
    default="interleaved",
    show_default=True,
    help="Text and speech in turn, one after the other, or only text.",
)
@click.option(
    "--max-steps",
    type=click.IntRange(min=1),
    metavar="N",
    help="Tokens plus frames in one reply.  [default: 1024]",
)
@click.option("--seed", type=int, metavar="N", help="The same seed gives the same replies.")
@click.option("--temperature", type=float, metavar="X", help="For the audio; 0 is greedy.")
@click.option("--top-k", type=int, metavar="N", help="Draw audio from this many codes; 0 is all.")
@listener_options
def chat(
    messages: Sequence[str],
    output: str | None,
    mic: bool,
    barge_in: bool,
    choice: ModelChoice,
    **settings: Any,
) -> None:
    """Send each MESSAGE in turn, or else each line of standard input, to a MODEL that listens.

    @FILE sends a recording, and @@ starts a text with @. At a terminal, Ctrl-C interrupts a reply
    and Ctrl-D ends the conversation.

    \b
      sonant chat -m lfm2-audio "Why is the sky blue?" @follow-up.wav
      sonant chat -m lfm3-audio --mic
    """
    if mic and (messages or output):
        raise click.UsageError("--mic takes neither a MESSAGE nor -o")
    if barge_in and not mic:
        raise click.UsageError("--barge-in needs --mic")
    if output and settings["mode"] == "text":
        raise click.UsageError("--mode text makes no audio for -o to save")
    # Refuses a bad number before the model loads.
    Request("", **{name: settings[name] for name in ("seed", "temperature", "top_k")})
    _check_files(messages, output)
    typed = not messages and sys.stdin.isatty()
    if mic:  # A missing microphone is found before the model loads.
        with closing(record(_MICROPHONE_RATE)) as trial:
            next(trial, None)
    with choice.open_listener() as engine:
        if mic:
            with suppress(KeyboardInterrupt):
                _HandsFree(
                    engine.conversation(**settings), barge_in, settings["mode"] != "text"
                ).run()
            return
        replies = _replies(engine.conversation(**settings), messages or _lines(typed), typed)
        if output:
            chunks = (chunk for reply in replies for chunk in _printed(reply, typed))
            write_audio(output, chunks, engine.sample_rate)
        else:
            _play_each(replies, typed, audible=settings["mode"] != "text")


def _check_files(messages: Sequence[str], output: str | None) -> None:
    recordings = [file for file in map(_recording, messages) if file is not None]
    for file in recordings:
        check_input(file)
    if output:
        check_audio_output(output, None, recordings)
    for message in messages:
        warn_if_file(message, "to send a recording, put @ before it")


def _recording(message: str) -> str | None:
    """Quotes come with a file that is dragged into a terminal."""
    is_file = message.startswith("@") and not message.startswith("@@")
    return message[1:].strip().strip("'\"") if is_file else None


def _lines(typed: bool) -> Iterator[str]:
    while True:
        if typed:
            click.echo("> ", nl=False, err=True)
        try:
            line = sys.stdin.buffer.readline()
        except KeyboardInterrupt:
            if not typed:
                raise
            line = b""  # It ends the conversation, and what was said so far is still saved.
        if not line:
            return
        if message := line.decode(sys.stdin.encoding, "replace").removeprefix("\ufeff").strip():
            yield message


def _replies(conversation: Conversation, messages: Iterable[str], typed: bool) -> Iterator[Reply]:
    for message in messages:
        try:
            if (file := _recording(message)) is not None:
                yield conversation.send(audio=file)
            else:
                yield conversation.send(message.removeprefix("@"))
        except InputError as error:
            if not typed:
                raise
            _log.warning("%s", error)  # A slip of the hand should not end the conversation.


def _printed(reply: Reply, typed: bool) -> Iterator[Floats]:
    """Prints the text as it comes, and gives the audio."""
    try:
        for event in reply:
            if isinstance(event, str):
                click.echo(event, nl=False)
            else:
                yield event
    except KeyboardInterrupt:
        if not typed:
            raise
    finally:
        click.echo()
    if reply.stats.reason != END:
        _log.warning("the reply was cut short (%s)", reply.stats.reason)


def _play_each(replies: Iterable[Reply], typed: bool, *, audible: bool) -> None:
    for reply in replies:
        chunks = _printed(reply, typed)
        try:
            if audible:
                play(chunks, reply.sample_rate)
        except KeyboardInterrupt:
            if not typed:
                raise
            reply.close()
        except InputError as error:
            _log.warning("%s", error)
            audible = False
        for _ in chunks:
            pass


class _HandsFree:
    """Without barge-in it is deaf while it plays, since a loudspeaker would interrupt it."""

    def __init__(self, conversation: Conversation, barge_in: bool, audible: bool) -> None:
        self._conversation, self._barge_in, self._audible = conversation, barge_in, audible
        self._events = queue.SimpleQueue[TurnEvent | Floats | None]()
        self._spoke, self._over = threading.Event(), threading.Event()
        self._deaf_until = self._played_s = 0.0

    def run(self) -> None:
        recording = in_background(self._record, "sonant-microphone")
        recording.add_done_callback(lambda _: self._events.put(None))
        click.echo("Listening. Ctrl-C ends the conversation.", err=True)
        try:
            while self._events.get() is not None:  # A turn has started.
                self._spoke.clear()
                if reply := self._listen():
                    self._play(reply)
        finally:
            self._over.set()
        recording.result()

    def _record(self) -> None:
        detector = TurnDetector(_MICROPHONE_RATE)
        with closing(record(_MICROPHONE_RATE)) as chunks:
            for chunk in chunks:
                if self._over.is_set():
                    return
                deaf = time.monotonic() < self._deaf_until
                for event in detector.process(np.zeros_like(chunk) if deaf else chunk):
                    if isinstance(event, TurnEvent) and event.kind == "start":
                        self._spoke.set()
                    self._events.put(event)

    def _listen(self) -> Reply | None:
        with self._conversation.listen(_MICROPHONE_RATE) as turn:
            while (event := self._events.get()) is not None:
                if not isinstance(event, TurnEvent):
                    turn.write(event)
                elif event.kind == "pause":
                    turn.pause()
                else:
                    return self._conversation.respond(turn.finish())
        self._events.put(None)
        return None

    def _play(self, reply: Reply) -> None:
        self._played_s = 0
        with reply:
            if self._audible:
                play(self._paced(reply), reply.sample_rate)
            else:
                list(self._paced(reply))
        click.echo()
        self._conversation.truncate(self._played_s)

    def _paced(self, reply: Reply) -> Iterator[Floats]:
        size, ends_at = round(_PART_S * reply.sample_rate), 0.0
        for event in reply:
            if isinstance(event, str):
                click.echo(event, nl=False)
                event = np.zeros(0, np.float32)
            for start in range(0, len(event) or 1, size):
                if self._spoke.wait(max(ends_at - _LEAD_S - time.monotonic(), 0)):
                    return
                if seconds := len(part := event[start : start + size]) / reply.sample_rate:
                    ends_at = max(ends_at, time.monotonic()) + seconds
                    self._played_s += seconds
                    self._deaf_until = 0 if self._barge_in else ends_at + _LEAD_S
                    yield part
