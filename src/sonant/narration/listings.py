"""Shows what would be read and what would not, with no model."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from sonant.engine.request import Options
from sonant.narration import script
from sonant.narration.books.structure import KEEPABLE, Book, Omitted, printable
from sonant.narration.planning import CHAPTER_PAUSE_S
from sonant.narration.progress import clock
from sonant.narration.units import split_units
from sonant.text import PAUSES_S, Reading, language_code, speaking_seconds
from sonant.text.characters import run_together

_EXCERPT = 70
_SHORT = 16  # Characters in a page number or the like, of which only the first few are shown.
_VOICE_TAG = re.compile(r"(?i)\[voice[:= ] ?([^\[\]]{1,80})\]|<voice\s+name=[\"']?([^\"'<>]{1,80})")


def spoken_form(
    text: str, options: Options, cast: Mapping[str, str], omitted: list[Omitted]
) -> str:
    """The words as a model would get them. What the text's own markup hides joins `omitted`."""
    language, normalize = options.get("language"), options.get("normalize", True)
    code = language_code(language) if language and language.lower() != "auto" else None
    reading = Reading(code, len, sys.maxsize // 4, normalize, options.get("pronunciations") or {})
    parts, run, voice = list[str](), list[str](), None
    for passage, speaker in script.passages(text, cast, normalize):
        for unit in split_units(passage, reading, omitted):
            named = unit.voice or cast.get(speaker or "")
            if unit.text and named != voice:
                run.append(f"[voice:{(voice := named) or 'default'}]")
            run += [unit.text] if unit.text else []
            if run and (unit.ending == "paragraph" or unit.pause_s):
                parts += [run_together(run), "\n\n" if unit.ending == "paragraph" else "\n"]
                run = []
    return "".join([*parts, run_together(run or [" "])]).strip()


def speakers_in(texts: Sequence[str]) -> Counter[str]:
    """Those of a play, and the names in voice tags."""
    names = Counter(name for text in texts for name in script.speakers(text))
    names.update(match[1] or match[2] for text in texts for match in _VOICE_TAG.finditer(text))
    return names


def chapter_list(book: Book, chosen: Sequence[int], speed: float) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for number in chosen:
        title, text = book.chapters[number - 1]
        words, pauses = re.subn(r"\[pause[^\[\]]{0,20}\]", "", text)
        seconds = speaking_seconds(words) + PAUSES_S["paragraph"] * text.count("\n\n")
        seconds = (seconds + PAUSES_S["sentence"] * pauses) / speed + CHAPTER_PAUSE_S
        row = {"number": number, "title": title, "words": len(words.split()), "seconds": seconds}
        rows.append(row)
    return rows


def chapter_table(rows: Sequence[Mapping[str, object]], speakers: Counter[str]) -> Iterator[str]:
    seconds = [float(str(row["seconds"])) for row in rows]
    yield f"{'No.':>4}  {'Length':>8}  {'Words':>7}  Title"
    for row, length_s in zip(rows, seconds, strict=True):
        yield f"{row['number']:>4}  {clock(length_s):>8}  {row['words']:>7,}  {row['title']}"
    yield f"{'':>4}  {clock(sum(seconds)):>8}  in all, estimated"
    if speakers:
        yield "Speakers: " + ", ".join(f"{name} ({n})" for name, n in speakers.most_common())


def omission_summary(omitted: Sequence[Omitted]) -> str:
    words = Counter[str]()
    for reason, text in omitted:
        words[reason] += len(text.split())
    return ", ".join(f"{reason} ({_words(count)})" for reason, count in words.most_common())


def omission_list(omitted: Sequence[Omitted]) -> Iterator[str]:
    """Each passage by its first words, under the reason for leaving it out."""
    flags = {reason: f"; --keep {name} reads it" for name, reason in KEEPABLE.items()}
    groups = defaultdict[str, list[str]](list)
    for reason, text in omitted:
        groups[reason].append(" ".join(printable(text).split()))
    for reason, texts in groups.items():
        yield f"Left out as {reason}{flags.get(reason, '')}:"
        if short := [text for text in texts if len(text) <= _SHORT]:
            more = f" and {len(short) - 8:,} more" * (len(short) > 8)
            yield f"  {', '.join(short[:8])}{more}"
        for text, count in Counter(text for text in texts if len(text) > _SHORT).items():
            excerpt = text if len(text) <= _EXCERPT else f"{text[:_EXCERPT]}..."
            yield f"  {excerpt} ({_words(len(text.split()))}{f', {count} times' * (count > 1)})"


def _words(count: int) -> str:
    return f"{count:,} word{'s' * (count != 1)}"
