"""`sonant voices`: add, list and remove stored voices."""

import json
import shlex
from dataclasses import asdict
from typing import ClassVar

import click

from sonant import voices as store
from sonant.cli.mistakes import HintingGroup

_TRANSCRIPT_WIDTH = 48
_json_option = click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")


class _Commands(HintingGroup):
    synonyms: ClassVar = {"clone": "add", "create": "add", "delete": "remove", "rm": "remove"}
    advice = "choose add, list or remove, or for a model's presets run `sonant models MODEL`"


@click.group(cls=_Commands, invoke_without_command=True)
@_json_option
@click.pass_context
def voices(context: click.Context, as_json: bool) -> None:
    """Add, list and remove your own voices. With no command, list them.

    For a model's preset voices, run `sonant models MODEL`.
    """
    if context.invoked_subcommand is None:
        context.invoke(list_voices, as_json=as_json)
    elif as_json:
        raise click.UsageError("for JSON, run `sonant voices list --json`")


@voices.command()
@click.argument("name")
@click.argument("recording")
@click.option("--text", "--ref-text", help="Exactly what the recording says; some models need it.")
@click.option("-l", "--language", metavar="LANG", help="The language spoken in the recording.")
@click.option("--replace", is_flag=True, help="Replace a voice of the same name.")
def add(name: str, recording: str, text: str | None, language: str | None, replace: bool) -> None:
    """Store RECORDING as the voice NAME.

    RECORDING is a wav, flac, mp3, m4a, ogg or webm file, ideally 5 to 30 s of clear speech.
    """
    if "." in name and "." not in recording:
        raise click.UsageError(f"the name comes first: {shlex.join([recording, name])}")
    voice = store.add(name, recording, text=text, language=language, replace=replace)
    click.echo(
        f"Added {voice.name} ({voice.seconds:.1f} s). "
        f'Try it: sonant say -v {shlex.quote(voice.name)} "Hello there."'
    )


@voices.command("list")
@_json_option
def list_voices(as_json: bool) -> None:
    """List the stored voices."""
    stored = store.list()
    if as_json:
        click.echo(json.dumps([asdict(voice) for voice in stored], indent=2))
        return
    if stored:
        click.echo(_table(stored))
    else:
        click.echo("No stored voices. Add one with `sonant voices add NAME RECORDING`.")
    click.echo("For a model's preset voices, run `sonant models MODEL`.", err=True)


@voices.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete the stored voice NAME."""
    store.remove(name)
    click.echo(f"Removed {name}.")


def _table(stored: list[store.StoredVoice]) -> str:
    rows = [("NAME", "LENGTH", "LANGUAGE", "TRANSCRIPT")] + [
        (voice.name, f"{voice.seconds:.1f} s", _cell(voice.language), _cell(voice.text))
        for voice in stored
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _cell(text: str | None) -> str:
    """One short line, with nothing that a terminal would obey."""
    line = " ".join("".join(char if char.isprintable() else " " for char in text or "-").split())
    return line if len(line) <= _TRANSCRIPT_WIDTH else line[: _TRANSCRIPT_WIDTH - 3] + "..."
