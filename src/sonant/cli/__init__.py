"""The `sonant` command. Each subcommand is a module, imported only when it runs."""

import atexit
import gc
import importlib
import os
import signal
import sys
import threading
from typing import ClassVar

import click

import sonant
from sonant.cli.console import drop_unwritten_output, set_up_console
from sonant.cli.mistakes import HintingGroup

_UNWINDING_S = 3
_COMMANDS = {
    "say": "Speak a text to a file, a pipe or the speakers.",
    "narrate": "Read a book aloud, or each row of a file of prompts.",
    "transcribe": "Write down what a recording says.",
    "chat": "Hold a conversation, answered in text and speech.",
    "serve": "Serve OpenAI, ElevenLabs, Cartesia, Maya and Home Assistant clients.",
    "voices": "Add, list and remove your own voices.",
    "models": "List the models, or describe one.",
    "pull": "Download and prepare a model, so that it works offline.",
    "cache": "Show the disk space that models use, and free it.",
    "check": "Compare a model's fast path with fp32.",
    "bench": "Measure speed and memory.",
    "doctor": "Check this machine's set-up, and say how to fix it.",
}


class _Commands(HintingGroup):
    synonyms: ClassVar = {
        "speak": "say",
        "tts": "say",
        "clone": "voices add",
        "download": "pull",
        "help": "--help",
        "version": "--version",
    }
    advice = 'to speak a text, run: sonant say "Hello there."'

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if error.possibilities:
                raise
            hint = "a command's options go after its name, as in: sonant say -m tiny Hello"
            ctx.fail(f"sonant itself has no option {error.option_name}; {hint}")

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except sonant.SonantError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            raise  # click leaves quietly.
        except OSError as error:
            drop_unwritten_output()
            place = f"cannot use {error.filename!r:.200}: " if error.filename else ""
            raise click.ClickException(f"{place}{error.strerror or error}") from error
        except click.NoSuchOption as error:
            if error.option_name.lstrip("-")[:1].isalpha():
                raise
            hint = "a text that starts with a hyphen goes last, after --"
            raise click.UsageError(f"no option {error.option_name!r}; {hint}", error.ctx) from None
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)


def _print_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(f"sonant {sonant.__version__}")
        context.exit()


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.option(
    "-V",
    "--version",
    is_flag=True,
    expose_value=False,
    is_eager=True,
    callback=_print_version,
    help="Show the version and exit.",
)
def commands() -> None:
    """Fast text to speech.

    Try: sonant say "Hello there." -o hello.wav

    `sonant COMMAND --help` lists a command's options.
    """


def _terminate(number: int, _: object) -> None:
    """Unwinding removes any half-written output. It then waits for the device, which may be
    compiling a kernel for a minute, so it gets only so long."""
    timer = threading.Timer(_UNWINDING_S, os._exit, [128 + number])
    timer.daemon = True
    timer.start()
    sys.exit(128 + number)


def main() -> None:
    # NumPy does no heavy work here, and its idle threads would spin beside the engine's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    set_up_console()
    # Python's last collections would walk every imported module, just before the process ends.
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, _terminate)
    # On Windows, click would expand a text's ?, * and %NAME% as if it were a path.
    commands(prog_name="sonant", windows_expand_args=False)
