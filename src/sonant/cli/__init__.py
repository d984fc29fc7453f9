"""The `sonant` command. Each subcommand is a module, imported only when it runs."""

import importlib
import logging
import os
import signal
import sys

import click

import sonant

_COMMANDS = {
    "say": "Speak a text to a file, a pipe or the speakers.",
    "narrate": "Read a book aloud, or each row of a file of prompts.",
    "transcribe": "Write down what a recording says.",
    "chat": "Hold a conversation, answered in text and speech.",
    "serve": "Serve speech to OpenAI, Cartesia, Maya and Home Assistant clients.",
    "voices": "Add, list and remove your own voices.",
    "models": "List the models, or describe one.",
    "check": "Compare a model's fast path with fp32.",
    "bench": "Measure speed and memory.",
}


class _Commands(click.Group):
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
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(f"sonant: {self.format(record)}", err=True)


def _print_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(f"sonant {sonant.__version__}")
        context.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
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
    """


def main() -> None:
    # NumPy does no heavy work here, and its idle threads would spin beside the engine's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.getLogger("sonant").addHandler(_Notices())
    # Unwinding removes any half-written output.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    commands(prog_name="sonant")
