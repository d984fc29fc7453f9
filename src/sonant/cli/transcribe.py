"""`sonant transcribe`: recordings, or audio as it arrives, to text."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import click
import numpy as np

from sonant.arrays import Array
from sonant.audio.recordings import read_whole
from sonant.audio.samples import check_rate
from sonant.cli.files import check_input, expand_wildcards
from sonant.cli.options import ModelChoice, listener_options
from sonant.engine.api import Engine
from sonant.engine.dialogue.transcription import LONGEST_S

_log = logging.getLogger("sonant")


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("-l", "--language", metavar="LANG", help="A name or a code.  [default: detected]")
@click.option("--live", is_flag=True, help="Print words as they are heard.")
@click.option(
    "--sample-rate",
    default=16000,
    show_default=True,
    metavar="HZ",
    help="Of the samples that `--live -` reads.",
)
@listener_options
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each file.")
def transcribe(
    files: Sequence[str],
    language: str | None,
    live: bool,
    sample_rate: int,
    as_json: bool,
    choice: ModelChoice,
) -> None:
    """Write down what each FILE says, one line for each.

    A FILE of - is standard input: a sound file, or with --live, raw 16-bit mono samples.

    \b
      sonant transcribe -m lfm2-audio memo.m4a
    """
    if live and (as_json or language):
        raise click.UsageError("--live takes neither --json nor --language")
    check_rate(sample_rate)
    files = expand_wildcards(files)
    for file in files:
        if file != "-":
            check_input(file)
    with choice.open_listener() as engine:
        for file in files:
            if live:
                _print_live(engine, file, sample_rate)
            else:
                _print_whole(engine, file, language, as_json)


def _print_whole(engine: Engine, file: str, language: str | None, as_json: bool) -> None:
    source = sys.stdin.buffer.read() if file == "-" else Path(file)
    transcript = engine.transcribe(source, language=language)
    for piece in transcript.pieces:
        if piece.reason == "cap":
            _log.warning("the text from %.1f s on may be wrong (cap)", piece.start_s)
    line = " ".join(transcript.text.splitlines())
    click.echo(json.dumps({"file": file, **asdict(transcript)}) if as_json else line)


def _print_live(engine: Engine, file: str, sample_rate: int) -> None:
    if file == "-":
        words = engine.transcribe_live(_samples(), sample_rate)
    else:
        recording = read_whole(file, LONGEST_S)
        words = engine.transcribe_live([recording.audio], recording.rate)
    for text in words:
        click.echo(text, nl=False)
    click.echo()


def _samples() -> Iterator[Array]:
    held = b""
    while block := os.read(sys.stdin.fileno(), 1 << 16):
        held += block
        yield np.frombuffer(held, "<i2", len(held) // 2)
        held = held[len(held) // 2 * 2 :]
