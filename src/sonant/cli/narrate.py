"""`sonant narrate`: a book to an audiobook, or a file of prompts to a file each."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import click

from sonant.audio.encoding import check_format
from sonant.cli.files import check_output, voice_file
from sonant.cli.mistakes import no_more_arguments
from sonant.cli.options import (
    ModelChoice,
    audio_options,
    encoding_option,
    model_options,
    speech_options,
)
from sonant.engine.request import Options
from sonant.narration.books import read_book
from sonant.narration.books.structure import Book
from sonant.narration.narrator import Narrator, Report
from sonant.narration.outputs import Output
from sonant.narration.planning import Planner
from sonant.narration.progress import Progress, clock
from sonant.narration.prompts import PROMPT_SUFFIXES, Prompt, read_prompts
from sonant.narration.takes import open_takes
from sonant.storage import user_path

_log = logging.getLogger("sonant")


@click.command()
@click.argument("file", type=user_path)
@no_more_arguments("narrate reads one file, and the output needs -o before it")
@click.option("-o", "--output", metavar="OUT", help="An audio file, such as book.m4b, or a folder.")
@audio_options
@encoding_option
@click.option("--dry-run", is_flag=True, help="Print the text that would be read, and stop.")
@speech_options
@model_options
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def narrate(
    file: Path,
    output: str | None,
    format: str | None,
    sample_rate: int | None,
    encoding: str | None,
    dry_run: bool,
    as_json: bool,
    speech: Options,
    choice: ModelChoice,
) -> None:
    """Read a book aloud, or each row of a file of prompts.

    A book is txt, Markdown, HTML, EPUB or PDF. It becomes one file with chapters, or a file for
    each chapter if OUT is a folder. Prompts are CSV or JSON Lines with a `text` column.

    Run the same command again to resume, or to redo only what you have edited.

    \b
      sonant narrate novel.epub -o novel.m4b
      sonant narrate menu.csv -o prompts/
    """
    if output is None and not dry_run:
        raise click.UsageError("name the output, as in -o book.m4b or -o FOLDER")
    has_prompts = file.suffix.lower() in PROMPT_SUFFIXES
    source = read_prompts(file, encoding) if has_prompts else read_book(file, encoding)
    if output is None or dry_run:
        # A saved copy is there to be narrated, so it must lose nothing to the locale.
        text = _preview(source)
        click.echo(text if sys.stdout.isatty() else text.encode(errors="replace"))
        return
    destination = Output.parse(output, format, needs_folder=has_prompts)
    if not destination.is_folder:
        check_output(destination.path, [file, voice_file(speech["voice"])])
    try:
        report = _narrate(source, destination, sample_rate, speech, choice)
    except KeyboardInterrupt:
        _log.warning("stopped; run the same command again to resume")
        raise
    _summarize(report, destination)
    if as_json:
        click.echo(json.dumps(asdict(report)))


def _preview(source: Book | Sequence[Prompt]) -> str:
    if isinstance(source, Book):
        return source.as_markdown()
    rows = ({"name": prompt.name, "text": prompt.text, **prompt.options} for prompt in source)
    return "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)


def _narrate(
    source: Book | Sequence[Prompt],
    output: Output,
    sample_rate: int | None,
    speech: Options,
    choice: ModelChoice,
) -> Report:
    with choice.open() as engine, Progress() as progress, _each_notice_once():
        planner = Planner(engine, choice.model, speech, output)
        tracks = planner.book(source) if isinstance(source, Book) else planner.prompts(source)
        for format in {track.format for track in tracks}:
            check_format(format, engine.sample_rate, sample_rate)
        output.takes_path.parent.mkdir(parents=True, exist_ok=True)
        with open_takes(output.takes_path) as takes:
            return Narrator(engine, takes, sample_rate, progress).narrate(tracks)


@contextmanager
def _each_notice_once() -> Iterator[None]:
    """Each take is a request, and a book has thousands that would give the same notice."""
    seen = set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        known = record.getMessage() in seen
        seen.add(record.getMessage())
        return not known

    _log.addFilter(is_new)
    try:
        yield
    finally:
        _log.removeFilter(is_new)


def _summarize(report: Report, output: Output) -> None:
    files = f"{len(report.files)} file{'s' * (len(report.files) > 1)}, " * output.is_folder
    lines = [
        f"{output.path}: {files}{clock(report.audio_s)} of audio "
        f"(takes: {report.spoken} spoken, {report.reused} reused)",
        f"{output.takes_path} lets later runs redo only what changed; delete it when done.",
    ]
    if report.doubtful:
        lines.append("These takes may not match their text. To redo one, reword or repunctuate it:")
    lines += [
        f"  {Path(doubt.file).name} at {clock(doubt.start_s)} ({doubt.section}; {doubt.reason}): "
        + doubt.text
        for doubt in report.doubtful
    ]
    click.echo("\n".join(lines), err=True)
