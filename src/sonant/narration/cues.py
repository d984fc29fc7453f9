"""Reads SRT and WebVTT files, whose cues are to be spoken at their times."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sonant.audio.subtitles import timestamp
from sonant.errors import InputError
from sonant.narration.books.structure import Omitted, check_length, printable
from sonant.text import read_text_file
from sonant.text.characters import has_speech, run_together

CUE_SUFFIXES = (".srt", ".vtt")
MAX_HOURS = 24

_TIME = r"(?:(\d{1,3}):)?(\d{1,2}):(\d{1,2})(?:[,.:](\d{1,3}))?"
_TIMING = re.compile(rf"\s*{_TIME}\s*-{{1,2}}>\s*{_TIME}(?:\s.*)?")
_SPEAKER = re.compile(r"<v(?:\.[^\s<>]{0,80})?\s+([^<>]{1,80})>")
_MARKUP = re.compile(
    r"(?i)<rt>[^<>]{0,200}</rt>|</?(?:[biucv]|font|lang|ruby)(?:[ .][^<>]{0,200})?>|<[\d:.]{5,12}>"
    r"|\{\\[^{}]{0,200}\}|[♪♫\u2060]"
)
_SOUND = re.compile(r"\[(?!(?i:voice|pause|break)\b)[^\[\]]{1,200}\]|^\s*\([^()]{1,200}\)\s*$")
_ENTITY = re.compile(r"&#?\w{1,10};")
_VTT_BLOCK = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")


class Cue(NamedTuple):
    number: int
    start_s: float
    end_s: float
    text: str
    speaker: str

    def as_vtt(self, text: str) -> str:
        start, end = (timestamp(round(1000 * time_s), ".") for time_s in (self.start_s, self.end_s))
        voice = f"<v {self.speaker}>" if self.speaker else ""
        return f"{start} --> {end}\n{voice}{html.escape(' '.join(text.split()), quote=False)}"


class Cues(NamedTuple):
    cues: list[Cue]
    omitted: list[Omitted]


def read_cues(path: Path, encoding: str | None = None) -> Cues:
    text = printable(read_text_file(path, encoding))
    check_length(len(text), path.name)
    cues, omitted = [], []
    for number, (start_s, end_s, lines) in enumerate(_blocks(text, path.name), 1):
        speaker = _SPEAKER.search(" ".join(lines))
        # A dash starts each speaker's line.
        lines = [_MARKUP.sub("", line).replace("\\N", " ").lstrip("-–— ").strip() for line in lines]
        said = run_together([" ".join(line.split()) for line in lines if line] or [" "])
        omitted += [Omitted("sound", sound.strip()) for sound in _SOUND.findall(said)]
        said = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _SOUND.sub("", said)).strip()
        if has_speech(said):
            cues.append(Cue(number, start_s, end_s, said, speaker[1].strip() if speaker else ""))
    if not cues:
        raise InputError(f"{path.name} has no cues with words, under lines like 0:01.0 --> 0:03.5")
    return Cues(sorted(cues, key=lambda cue: cue.start_s), omitted)


def _blocks(text: str, name: str) -> Iterator[tuple[float, float, list[str]]]:
    """Editors lose and add blank lines, so a cue runs to the next cue's number or name."""
    lines = [line.strip() for line in text.split("\n")]
    timed = [at for at, line in enumerate(lines) if re.match(r"\d[\d:.,]*:.{0,20}->", line)]
    for at, end in zip(timed, [*timed[1:], len(lines)], strict=False):
        place = f"{name}, line {at + 1}"
        if not (timing := _TIMING.fullmatch(lines[at])):
            raise InputError(f"{place}: write the times like 00:01:02,500 --> 00:01:04,000")
        start_s, end_s = _seconds(*timing.groups()[:4]), _seconds(*timing.groups()[4:])
        if end_s < start_s:
            raise InputError(f"{place}: the cue ends before it starts")
        if end_s > 3600 * MAX_HOURS:
            raise InputError(f"{place}: the cue ends after the limit of {MAX_HOURS} hours")
        body = "\n".join(lines[at + 1 : end]).rstrip("\n").split("\n")
        is_name = len(body) > 1 and not body[-2] and lines[end - 1]
        if end < len(lines) and (is_name or (len(body) > 1 and body[-1].isdigit())):
            body.pop()
        first, *more = "\n".join(body).split("\n\n")
        kept = [first, *(part for part in more if not _VTT_BLOCK.match(part.lstrip()))]
        yield start_s, end_s, "\n".join(kept).split("\n")


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")
