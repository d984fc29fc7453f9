"""`sonant chat`: a conversation, typed or recorded, and answered in text and speech."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

import click

from sonant.arrays import Floats
from sonant.audio.encoding import write_audio
from sonant.audio.playback import play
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


@click.command()
@click.argument("messages", metavar="[MESSAGE]...", nargs=-1)
@click.option("-o", "--output", metavar="OUT", help="Save the replies' audio, and play nothing.")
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
def chat(messages: Sequence[str], output: str | None, choice: ModelChoice, **settings: Any) -> None:
    """Send each MESSAGE in turn, or else each line of standard input, to a MODEL that listens.

    @FILE sends a recording, and @@ starts a text with @. At a terminal, Ctrl-C interrupts a reply
    and Ctrl-D ends the conversation.

    \b
      sonant chat -m lfm2-audio "Why is the sky blue?" @follow-up.wav
    """
    if output and settings["mode"] == "text":
        raise click.UsageError("--mode text makes no audio for -o to save")
    # Refuses a bad number before the model loads.
    Request("", **{name: settings[name] for name in ("seed", "temperature", "top_k")})
    _check_files(messages, output)
    typed = not messages and sys.stdin.isatty()
    with choice.open_listener() as engine:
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
