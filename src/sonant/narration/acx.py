"""Masters a track to the limits that ACX publishes for audiobooks.

They are: a constant 192 kbit/s or more of MP3 at 44.1 kHz, an RMS from -23 to -18 dB, peaks under
-3 dB, noise under -60 dB, 1 to 5 s of room tone at each end, and at most 120 minutes a file.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from sonant.arrays import Floats
from sonant.audio.loudness import limit
from sonant.audio.resample import resample
from sonant.narration.tracks import Line, Track

FORMAT, SAMPLE_RATE, KBPS = "mp3", 44_100, 192

_HEAD_S, _TAIL_S, _LONGEST_S = 1.0, 1.5, 120 * 60
_RMS_DB, _RMS_TOLERANCE_DB, _RMS_RANGE_DB = -20.5, 1.0, 2.2
_CEILING = 10 ** (-4 / 20)  # Encoding raises peaks a little.
# Digital silence is refused as a sign of a noise gate, so pauses get a faint hiss.
_ROOM_TONE = 10 ** (-75 / 20)
_MOST_PASSES, _MOST_GAIN_DB = 6, 20.0
_log = logging.getLogger("sonant")


def with_room_tone(track: Track) -> Track:
    """With set lengths of quiet at its ends, whatever pauses were written there."""
    sections = list(track.sections)
    first = list(sections[0].lines)
    while len(first) > 1 and not first[0].text:
        del first[0]
    sections[0] = sections[0]._replace(lines=[Line("", None, _HEAD_S), *first])
    last = list(sections[-1].lines)
    while len(last) > 2 and not last[-1].text:
        del last[-1]
    sections[-1] = sections[-1]._replace(lines=[*last[:-1], last[-1]._replace(pause_s=_TAIL_S)])
    return replace(track, sections=sections)


def master(read: Callable[[], Iterable[Floats]], rate: int, name: str) -> Iterator[Floats]:
    """`read` gives the track's chunks, which are measured before they are given out."""
    gain_db, rms_db = 0.0, _measure(read())[0]
    for _ in range(_MOST_PASSES):
        gain_db = min(gain_db + _RMS_DB - rms_db, _MOST_GAIN_DB)
        # The limiter takes back some of the gain, most of all in a short file.
        rms_db, samples = _measure(_levelled(read(), rate, gain_db))
        if abs(rms_db - _RMS_DB) <= _RMS_TOLERANCE_DB:
            break
    if abs(rms_db - _RMS_DB) > _RMS_RANGE_DB:
        _log.warning("%s has too little speech to reach ACX's RMS of -23 dB", name)
    if samples > _LONGEST_S * rate:
        _log.warning("%s is over ACX's 120 minutes; name a folder, or split the chapter", name)
    noise = np.random.default_rng(0)
    for chunk in _levelled(read(), rate, gain_db):
        yield chunk + noise.standard_normal(len(chunk), np.float32) * np.float32(_ROOM_TONE)


def _measure(chunks: Iterable[Floats]) -> tuple[float, int]:
    """The RMS in dB, and the count of samples."""
    energy, samples = 0.0, 0
    for chunk in chunks:
        energy, samples = energy + float(np.square(chunk).sum(dtype=float)), samples + len(chunk)
    return 10 * math.log10(max(energy / max(samples, 1), 1e-6)), samples


def _levelled(chunks: Iterable[Floats], rate: int, gain_db: float) -> Iterator[Floats]:
    for chunk in chunks:
        if chunk.any():
            chunk = chunk * np.float32(10 ** (gain_db / 20))
            # Resampling brings out the peaks that lie between samples.
            levels = np.abs(resample(chunk, rate, 3 * rate)).reshape(-1, 3).max(1)
            chunk = limit(chunk, rate, _CEILING, levels)
        yield chunk
