"""Subtitles for whole tracks, with the words as the book wrote them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from sonant.arrays import Array
from sonant.audio.destinations import open_destination
from sonant.audio.subtitles import TimedWord, subtitle_blocks
from sonant.errors import InputError
from sonant.narration.takes import Takes
from sonant.narration.tracks import Placed, Timeline


def word_times(text: str, words: Sequence[TimedWord]) -> Array:
    """Rows of a place in `text`, counted without its spaces, and the time at that place."""
    places = [0, *accumulate(not char.isspace() for char in text)]
    rows = [[places[word.start], word.start_s, places[word.end], word.end_s] for word in words]
    return np.array(rows, np.float32).reshape(-1, 2)


def write_subtitles(path: Path, timelines: Iterable[Timeline], takes: Takes) -> None:
    """The timelines follow one another."""
    blocks = subtitle_blocks(_paragraphs(timelines, takes), "vtt" if is_vtt(path) else "srt")
    try:
        with open_destination(path) as file:
            file.writelines(block.encode(errors="replace") for block in blocks)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def is_vtt(path: Path) -> bool:
    return path.suffix.lower() == ".vtt"


def _paragraphs(timelines: Iterable[Timeline], takes: Takes) -> Iterator[list[TimedWord]]:
    offset_s = 0.0
    for timeline in timelines:
        words: list[TimedWord] = []
        for placed in timeline.placed:
            words += _words(placed, takes.times(placed.take.key), timeline.rate, offset_s)
            if placed.line.ends_paragraph or placed is timeline.placed[-1]:
                yield words
                words = []
        offset_s += timeline.seconds


def _words(placed: Placed, times: Array, rate: int, offset_s: float) -> Iterator[TimedWord]:
    assert placed.line.words
    source, spans = placed.line.words
    if not len(times):  # Release 0.1.0 stored none, so the take's sound is shared out evenly.
        length, take = len("".join(placed.line.text.split())), placed.take
        times = np.array([[0, 0], [length, (take.samples - take.quiet) / rate]])
    # One word ends at the place where the next starts, but earlier.
    places = times[:, 0] + np.resize([0.01, -0.01], len(times))
    seconds = np.interp(spans[:, 2:] + [0.01, -0.01], np.maximum.accumulate(places), times[:, 1])
    seconds = seconds / placed.speed + placed.start / rate + offset_s
    for (start, end), (start_s, end_s) in zip(spans[:, :2].tolist(), seconds.tolist(), strict=True):
        yield TimedWord(source[start:end], start_s, end_s, start, end)
