"""`sonant say`: text to a file, a pipe or the speakers."""

import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import click

from sonant.arrays import Floats
from sonant.audio.destinations import open_destination
from sonant.audio.encoding import Encoder, write_audio
from sonant.audio.subtitles import TimedWord, subtitles
from sonant.cli.files import check_audio_output, check_output, voice_file
from sonant.cli.mistakes import warn_if_file
from sonant.cli.options import (
    ModelChoice,
    audio_options,
    encoding_option,
    model_options,
    speech_options,
)
from sonant.cli.standard_input import read_standard_input
from sonant.engine.api import Engine
from sonant.engine.frontend.stream import Stream
from sonant.engine.request import Options
from sonant.engine.results import Speech, Stats
from sonant.errors import InputError
from sonant.narration.outputs import AUDIO_SUFFIXES
from sonant.storage import user_path
from sonant.text import read_text_file
from sonant.text.preview import as_paragraphs, read_without_model

_log = logging.getLogger("sonant")
_SHOWN = 60  # How many characters of an omission a dry run prints.


@click.command()
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("-f", "--file", type=user_path, metavar="FILE", help="Read the text from a file.")
@encoding_option
@click.option("-o", "--output", metavar="OUT", help="An audio file, or - for standard output.")
@audio_options
@click.option(
    "--subtitles", "cues", type=user_path, metavar="FILE", help="Also write .srt or .vtt."
)
@speech_options
@model_options
@click.option("--max-frames", type=int, metavar="N", help="Stop after this many frames of 80 ms.")
@click.option("--raw", is_flag=True, help="Behave exactly as the model's upstream code does.")
@click.option(
    "--dry-run", is_flag=True, help="Print the words that would be spoken, with no model."
)
@click.option("--json", "as_json", is_flag=True, help="Print statistics as JSON.")
def say(
    words: Sequence[str],
    file: Path | None,
    encoding: str | None,
    output: str | None,
    format: str | None,
    sample_rate: int | None,
    cues: Path | None,
    dry_run: bool,
    as_json: bool,
    speech: Options,
    choice: ModelChoice,
) -> None:
    """Speak TEXT, a file, or standard input as it arrives.

    Without -o, the audio goes to a pipe if there is one, and else to the speakers.

    \b
      sonant say "Hello there." -o hello.mp3
      sonant say -f notes.md -v memo.m4a -o notes.mp3
    """
    if dry_run:
        _print_words("".join(_text(words, file, encoding)), speech, as_json)
        return
    piped = output == "-" or (output is None and not as_json and not sys.stdout.isatty())
    inputs = file, voice_file(speech["voice"])
    if piped:
        _check_pipe(as_json)
    elif output is not None:
        check_audio_output(output, format, inputs)
    if cues:
        _cue_format(cues)
        check_output(cues, inputs)
    speech["word_timings"] = cues is not None
    text = _text(words, file, encoding)
    _warn_of_names(words, output)
    result: Speech | Stream
    with choice.open_for(text if isinstance(text, str) else None) as engine:
        if output and not piped:
            result = _save(engine, text, speech, output, format, sample_rate)
        elif piped:
            encoder = Encoder(format or "wav", engine.sample_rate, sample_rate)
            _pipe(result := engine.stream(text, **speech), encoder)
        else:
            from sonant.audio.playback import play

            play(result := engine.stream(text, **speech), engine.sample_rate)
    if cues:
        _write_cues(cues, result.words)
    _report(result.stats, as_json)


def _print_words(text: str, speech: Options, as_json: bool) -> None:
    if speech.get("raw"):
        raise click.UsageError("--raw leaves the text to the model, so it has no --dry-run")
    normalize = speech.get("normalize", True)
    language, pronunciations = speech.get("language"), speech.get("pronunciations")
    pieces = list(read_without_model(text, language, pronunciations, normalize))
    spoken = as_paragraphs(pieces)
    omitted = [omission for piece in pieces for omission in piece.omitted]
    if as_json:
        click.echo(json.dumps({"text": spoken, "omitted": list(map(asdict, omitted))}))
        return
    click.echo(spoken)
    for omission in omitted:
        written = text[omission.start : min(omission.end, omission.start + _SHOWN + 1)]
        shown = repr(written[:_SHOWN]) + "..." * (len(written) > _SHOWN)
        click.echo(f"left out ({omission.kind}): {shown}", err=True)


def _check_pipe(as_json: bool) -> None:
    if as_json:
        raise click.UsageError("the audio and --json cannot share standard output; use -o FILE")
    if sys.stdout.isatty():
        raise click.UsageError("standard output is a terminal; pipe it, or use -o FILE")


def _warn_of_names(words: Sequence[str], output: str | None) -> None:
    """A file's name among the words most likely lacks its flag."""
    if len(words) > 1 and output is None and words[-1].lower().endswith(AUDIO_SUFFIXES):
        _log.warning("%r is taken as text; to save the audio there, put -o before it", words[-1])
    elif len(words) == 1:
        warn_if_file(words[0], "to read the file, put -f before it")


def _text(words: Sequence[str], file: Path | None, encoding: str | None) -> str | Iterator[str]:
    if words and file:
        raise click.UsageError("give TEXT or -f FILE, not both")
    if file and str(file) != "-":
        return read_text_file(file, encoding)
    if words and list(words) != ["-"]:
        if re.search("[\udc80-\udcff]", text := " ".join(words)):  # Python's undecodable bytes
            _log.warning("bytes that are not in the locale's encoding are skipped; use -f FILE")
        return text
    if sys.stdin.isatty() and not words and not file:
        raise click.UsageError('there is no text; try: sonant say "Hello there."')
    return read_standard_input(encoding)


def _save(
    engine: Engine,
    text: str | Iterator[str],
    speech: Options,
    output: str,
    format: str | None,
    sample_rate: int | None,
) -> Speech:
    """A file gets the whole text at once, which is faster and lets bad pieces be retried."""
    results = []

    def once_writable() -> Iterator[Floats]:
        results.append(engine.generate(text if isinstance(text, str) else "".join(text), **speech))
        yield results[0].audio

    write_audio(output, once_writable(), engine.sample_rate, format, sample_rate)
    return results[0]


def _pipe(stream: Stream, encoder: Encoder) -> None:
    with stream:
        for chunk in stream:
            sys.stdout.buffer.write(encoder.encode(chunk))
            sys.stdout.buffer.flush()
    sys.stdout.buffer.write(encoder.finish())
    sys.stdout.buffer.flush()


def _cue_format(path: Path) -> Literal["srt", "vtt"]:
    if path.suffix.lower() not in (".srt", ".vtt"):
        raise InputError(f"cannot write {path}: subtitles need a name that ends in .srt or .vtt")
    return "srt" if path.suffix.lower() == ".srt" else "vtt"


def _write_cues(path: Path, words: Sequence[TimedWord]) -> None:
    try:
        with open_destination(path) as file:
            file.write(subtitles(words, _cue_format(path)).encode(errors="replace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _report(stats: Stats, as_json: bool) -> None:
    if stats.reason == "empty":
        _log.warning("the text has nothing to say")
    for piece in stats.pieces:
        if piece.doubtful:
            _log.warning("the piece at %.1f s may be wrong (%s)", piece.start_s, piece.reason)
    # Tags, addresses and emoji hold nothing that a listener would miss.
    kinds = Counter(one.kind for one in stats.omitted if one.kind not in ("tag", "link", "emoji"))
    if kinds:
        counts = ", ".join(f"{kind} ({count})" for kind, count in kinds.items())
        _log.warning("left out: %s; --dry-run shows what", counts)
    if as_json:
        click.echo(json.dumps(asdict(stats)))
