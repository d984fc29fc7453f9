"""`sonant narrate`: a book to an audiobook, prompts to a file each, or subtitles to a dub."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import click

from sonant.audio.encoding import check_format
from sonant.cli.files import check_output, voice_file
from sonant.cli.mistakes import no_more_arguments
from sonant.cli.options import (
    ModelChoice,
    audio_options,
    encoding_option,
    model_options,
    read_pairs,
    speech_options,
)
from sonant.engine.request import Options
from sonant.errors import InputError
from sonant.narration import acx, choices, listings
from sonant.narration.books import read_book, read_cover
from sonant.narration.books.markdown import write_script
from sonant.narration.books.structure import KEEPABLE, Book, Omitted
from sonant.narration.cues import CUE_SUFFIXES, Cues, read_cues
from sonant.narration.fingerprints import Asked
from sonant.narration.narrator import MAX_SPEEDUP, Finish, Listed, Narrator, Report
from sonant.narration.outputs import Output
from sonant.narration.planning import Planner, first_minute, stated_language, tags_for
from sonant.narration.progress import Progress, clock
from sonant.narration.prompts import PROMPT_SUFFIXES, Prompt, read_prompts
from sonant.narration.takes import open_takes
from sonant.storage import user_path

_Source = Book | Cues | list[Prompt]
_log = logging.getLogger("sonant")


@dataclass(frozen=True)
class _Flags:
    file: Path
    output: str | None
    format: str | None
    sample_rate: int | None
    bitrate: int | None
    preset: str | None
    tags: dict[str, str]
    cover: Path | None
    subtitles: str | None
    join: bool
    max_speedup: float
    encoding: str | None
    keep: tuple[str, ...]
    chapters: str | None
    preview: bool
    list_chapters: bool
    dry_run: bool
    spoken: bool
    cast: tuple[str, ...]
    redo: tuple[str, ...]
    list_takes: bool
    prune: bool
    as_json: bool
    speech: Options
    choice: ModelChoice


def _kbps(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (number := text.lower().removesuffix("bps").rstrip("k ")).isdecimal() or len(number) > 7:
        raise click.BadParameter("write it in kbit/s, like 64 or 64k")
    return int(number) // 1000 if int(number) >= 1000 else int(number)


@click.command()
@click.argument("file", type=user_path)
@no_more_arguments("narrate reads one file, and the output needs -o before it")
@click.option("-o", "--output", metavar="OUT", help="An audio file, such as book.m4b, or a folder.")
@audio_options
@click.option("--bitrate", metavar="KBPS", callback=_kbps, help="Of mp3, m4b or opus, in kbit/s.")
@click.option("--preset", type=click.Choice(["acx"], False), help="Meet ACX's limits, as mp3.")
@click.option(
    "--tag",
    "tags",
    multiple=True,
    metavar="KEY=VALUE",
    callback=read_pairs,
    help="Set title, author, narrator, date, publisher, description, series, series-part, genre, "
    "copyright or kind. May be repeated.",
)
@click.option("--cover", type=user_path, metavar="FILE", help="A JPEG or PNG picture.")
@click.option(
    "--subtitles", metavar="FILE", help="An .srt or .vtt file; or srt or vtt, for one by each file."
)
@click.option("--join", is_flag=True, help="Put all of a file's prompts in one output.")
@click.option(
    "--max-speedup",
    type=click.FloatRange(1, 4),
    default=MAX_SPEEDUP,
    metavar="X",
    help=f"How much faster a cue may be said to fit its time.  [default: {MAX_SPEEDUP}]",
)
@encoding_option
@click.option(
    "--keep",
    type=click.Choice(list(KEEPABLE)),
    multiple=True,
    help="Also read the front matter, the back matter or the notes. May be repeated.",
)
@click.option("--chapters", metavar="LIST", help="Only these, as in 1,3-5,9-.")
@click.option("--preview", is_flag=True, help="Only about the first minute.")
@click.option("--list", "list_chapters", is_flag=True, help="List the chapters, and stop.")
@click.option("--dry-run", is_flag=True, help="Print what would be read and left out, and stop.")
@click.option("--spoken", is_flag=True, help="A dry run, with the words as they will be said.")
@click.option(
    "--cast",
    multiple=True,
    metavar="NAME=VOICE",
    help="A speaker's voice, or a file of such lines. May be repeated.",
)
@click.option(
    "--redo",
    multiple=True,
    metavar="TAKE",
    help="Say a take again with a new seed: its number, or a time such as 1:02:30.",
)
@click.option("--list-takes", is_flag=True, help="Print each take's number, time and text.")
@click.option("--prune", is_flag=True, help="Drop the stored takes that this run does not use.")
@speech_options
@model_options
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def narrate(**given: Any) -> None:
    """Read a book aloud, each row of a file of prompts, or each cue of a subtitle file.

    A book is txt, Markdown, HTML, EPUB, DOCX or PDF. It becomes one file with chapters, or a file
    for each chapter if OUT is a folder. Prompts are CSV or JSON Lines with a `text` column. The
    cues of SRT or WebVTT are spoken at their times.

    Run the same command again to resume, or to redo only what you have edited.

    \b
      sonant narrate novel.epub -o novel.m4b
      sonant narrate menu.csv -o prompts/
      sonant narrate film.srt -o dub.wav
    """
    flags = _Flags(**given)
    only_shows = flags.dry_run or flags.spoken or flags.list_chapters
    if flags.output is None and not only_shows:
        raise click.UsageError("name the output, as in -o book.m4b or -o FOLDER")
    if flags.prune and (flags.chapters or flags.preview):
        raise click.UsageError("--prune would drop the rest of the book; use it on a whole run")
    source, cast = _read(flags), choices.read_cast(flags.cast)
    speakers = listings.speakers_in(_texts(source))
    speakers.update(cue.speaker for cue in (source.cues if isinstance(source, Cues) else ()))
    choices.warn_of_strangers(cast, speakers)
    if flags.list_chapters:
        _list_chapters(source, flags)
    elif only_shows:
        _dry_run(source, flags, cast)
    else:
        try:
            _narrate(source, flags, cast)
        except KeyboardInterrupt:
            again = "the command again without --redo" if flags.redo else "the same command again"
            _log.warning("stopped; run %s to resume", again)
            raise


def _read(flags: _Flags) -> _Source:
    suffix, tags = flags.file.suffix.lower(), choices.checked_tags(flags.tags)
    if suffix in (*PROMPT_SUFFIXES, *CUE_SUFFIXES):
        if flags.chapters or flags.list_chapters:
            raise InputError(f"{flags.file.name} has no chapters; --dry-run shows what it holds")
        read = read_cues if suffix in CUE_SUFFIXES else read_prompts
        return read(flags.file, flags.encoding)
    book = read_book(flags.file, flags.encoding, [KEEPABLE[name] for name in flags.keep])
    return replace(book, facts={**book.facts, **tags})


def _texts(source: _Source) -> list[str]:
    if isinstance(source, Book):
        return [chapter.text for chapter in source.chapters]
    return [item.text for item in (source.cues if isinstance(source, Cues) else source)]


def _omitted(source: _Source) -> list[Omitted]:
    return [] if isinstance(source, list) else list(source.omitted)


def _echo(text: str) -> None:
    # A saved copy is there to be narrated, so it must lose nothing to the locale.
    click.echo(text if sys.stdout.isatty() else text.encode(errors="replace"))


def _list_chapters(book: _Source, flags: _Flags) -> None:
    assert isinstance(book, Book)
    chosen = choices.chosen_chapters(flags.chapters, len(book.chapters))
    rows = listings.chapter_list(book, chosen, flags.speech["speed"] or 1)
    speakers = listings.speakers_in([book.chapters[number - 1].text for number in chosen])
    as_json = json.dumps({"chapters": rows, "speakers": speakers})
    _echo(as_json if flags.as_json else "\n".join(listings.chapter_table(rows, speakers)))


def _dry_run(source: _Source, flags: _Flags, cast: dict[str, str]) -> None:
    omitted = _omitted(source)

    def shown(text: str, own: Options) -> str:
        spoken = listings.spoken_form(text, flags.speech | own, cast, omitted)
        return spoken if flags.spoken else text

    if isinstance(source, Book):
        own: Options = {"language": flags.speech["language"] or stated_language(source)}
        chosen = choices.chosen_chapters(flags.chapters, len(source.chapters))
        chapters = [source.chapters[number - 1] for number in chosen]
        book = replace(source, chapters=[c._replace(text=shown(c.text, own)) for c in chapters])
        cover = flags.cover or book.cover_file
        text = write_script(book, cover and cover.absolute())
    elif isinstance(source, Cues):
        text = "\n\n".join(["WEBVTT", *(cue.as_vtt(shown(cue.text, {})) for cue in source.cues)])
    else:
        rows = ({"name": p.name, "text": shown(p.text, p.options), **p.options} for p in source)
        text = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    if flags.as_json:
        click.echo(json.dumps({"text": text, "omitted": [one._asdict() for one in omitted]}))
        return
    _echo(text)
    for line in listings.omission_list(omitted):
        click.echo(line, err=True)


def _narrate(source: _Source, flags: _Flags, cast: dict[str, str]) -> None:
    output = _output(source, flags)
    finish, redo = _finish(source, flags), list(map(choices.take_to_redo, flags.redo))
    inputs = [flags.file, flags.cover, *map(voice_file, (flags.speech["voice"], *cast.values()))]
    if not output.is_folder:
        check_output(output.path, inputs)
    if isinstance(subtitles := finish.subtitles, Path) and subtitles.parent != output.path:
        check_output(subtitles, inputs)
    elif isinstance(subtitles, str) and not output.is_folder:
        check_output(output.path.with_suffix(subtitles), inputs)
    choice = flags.choice
    chosen = choices.chosen_chapters(flags.chapters, len(_texts(source)))
    with choice.open() as engine, Progress() as progress, _each_notice_once():
        asked = Asked(choice.model, choice.precision, choice.settings)
        planner = Planner(engine, asked, flags.speech, output, cast, bool(finish.subtitles))
        if isinstance(source, Book):
            tracks = planner.book(source, chosen)
        else:
            tracks = (
                planner.cues(source.cues) if isinstance(source, Cues) else planner.prompts(source)
            )
        tracks = list(first_minute(tracks)) if flags.preview else tracks
        tracks = list(map(acx.with_room_tone, tracks)) if finish.for_acx else tracks
        for format in {track.format for track in tracks}:
            check_format(format, engine.sample_rate, finish.sample_rate, finish.kbps)
        output.takes_path.parent.mkdir(parents=True, exist_ok=True)
        with open_takes(output.takes_path) as takes:
            narrator = Narrator(engine, takes, finish, progress)
            narrator.redo(tracks, redo)
            report = narrator.narrate(tracks, flags.prune)
    _show(report, output, [*_omitted(source), *planner.omitted], flags)


def _output(source: _Source, flags: _Flags) -> Output:
    format = flags.format or (
        acx.FORMAT if flags.preset and not Path(flags.output or "").suffix else None
    )
    needs_folder = isinstance(source, list) and not flags.join
    output = Output.parse(flags.output or "", format, needs_folder=needs_folder)
    if output.is_folder and not needs_folder and not isinstance(source, Book):
        raise InputError(f"{flags.file.name} makes one file, so name one, as in -o all.wav")
    if flags.preset:
        output = replace(output, format=output.format or acx.FORMAT)
        rate, kbps = flags.sample_rate or acx.SAMPLE_RATE, flags.bitrate or acx.KBPS
        if output.format != acx.FORMAT or rate != acx.SAMPLE_RATE or kbps < acx.KBPS:
            raise InputError("ACX takes only mp3 at 44100 Hz and 192 kbit/s or more; name a folder")
        if isinstance(source, Cues):
            raise InputError("ACX's room tone would move the cues; leave --preset out")
    return output


def _finish(source: _Source, flags: _Flags) -> Finish:
    subtitles: Path | str | None = flags.subtitles and user_path(flags.subtitles)
    if flags.subtitles and f".{flags.subtitles.lower()}" in CUE_SUFFIXES:
        subtitles = f".{flags.subtitles.lower()}"
    elif isinstance(subtitles, Path) and subtitles.suffix.lower() not in CUE_SUFFIXES:
        raise InputError("--subtitles takes a file that ends in .srt or .vtt, or just srt or vtt")
    is_book = isinstance(source, Book)
    facts = source.facts if isinstance(source, Book) else choices.checked_tags(flags.tags)
    cover = read_cover(flags.cover) if flags.cover else getattr(source, "cover", b"")
    return Finish(
        flags.sample_rate or (acx.SAMPLE_RATE if flags.preset else None),
        flags.bitrate if flags.bitrate is not None else acx.KBPS if flags.preset else None,
        tags_for(facts, is_book),
        cover,
        bool(flags.preset),
        flags.max_speedup,
        subtitles or None,
    )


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


def _show(report: Report, output: Output, omitted: Sequence[Omitted], flags: _Flags) -> None:
    click.echo("\n".join(_summary(report, output, omitted)), err=True)
    if flags.as_json:
        found = asdict(report if flags.list_takes else replace(report, takes=[]))
        if not flags.list_takes:
            del found["takes"]
        found["doubtful"] = list(map(asdict, report.doubtful))
        click.echo(json.dumps(found | {"omitted": [one._asdict() for one in omitted]}))
    elif flags.list_takes:
        _echo("\n".join(map(_take_line, report.takes)))


def _summary(report: Report, output: Output, omitted: Sequence[Omitted]) -> Iterator[str]:
    files = f"{len(report.files)} file{'s' * (len(report.files) > 1)}, " * output.is_folder
    yield (
        f"{output.path}: {files}{clock(report.audio_s)} of audio "
        f"(takes: {report.spoken} spoken, {report.reused} reused)"
    )
    yield f"{output.takes_path} lets later runs redo only what changed; delete it when done."
    if report.unused:
        yield f"It holds takes that this run did not use ({report.unused}); --prune drops them."
    if omitted:
        yield f"Left out: {listings.omission_summary(omitted)}. --dry-run lists each passage."
    if report.doubtful:
        yield "These takes may not match their text. To redo one, add --redo and its number:"
        yield from (f"  {_take_line(take)}" for take in report.doubtful)
    if report.overruns:
        yield "These cues do not fit their times. Shorten them, or raise --max-speedup:"
    for cue in report.overruns:
        lateness = f"starts {cue.late_s:.1f} s late, " * (cue.late_s >= 0.05)
        yield f"  {cue.cue} at {clock(cue.start_s)} ({lateness}{cue.over_s:.1f} s over): {cue.text}"


def _take_line(take: Listed) -> str:
    notes = "; ".join(filter(None, (take.section, take.reason)))
    return f"{take.take}. {Path(take.file).name} at {clock(take.start_s)} ({notes}): {take.text}"
