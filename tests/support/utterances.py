"""Things that a caller might say, spoken by `tiny`, and when each starts and ends."""

from itertools import product

import numpy as np

import sonant
from tests.support.noises import noise

_OPENINGS = ["Please find", "Where is", "I think I lost", "Have you seen", "She asked about"]
_ENDINGS = [
    "my blue coat.",
    "the last train.",
    "that old map.",
    "the kitchen clock.",
    "our second address.",
    "the winter timetable.",
    "his green umbrella.",
    "the parcel from home.",
    "a table for six.",
    "the morning paper.",
]
_LEVEL = 0.05  # the root mean square of each utterance
_BLOCK_S, _UNDER_PEAK = 0.01, 10 ** (-30 / 10)


def utterances(engine, count):
    texts = [f"{opening} {ending}" for ending, opening in product(_ENDINGS, _OPENINGS)][:count]
    requests = [
        sonant.Request(text, seed=index, voice=("john", "lj")[index % 2])
        for index, text in enumerate(texts)
    ]
    return [speech.audio for speech in engine.generate_batch(requests)]


def in_a_row(clips, rate):
    """A second apart. Speech runs from the first to the last 10 ms within 30 dB of the loudest."""
    parts, truth, block = [np.zeros(rate, np.float32)], [], round(_BLOCK_S * rate)
    for clip in clips:
        power = np.square(clip[: len(clip) // block * block]).reshape(-1, block).mean(1)
        first, last = np.flatnonzero(power > _UNDER_PEAK * power.max())[[0, -1]]
        truth.append(sum(map(len, parts)) / rate + _BLOCK_S * np.array([first, last + 1]))
        parts += [clip * _LEVEL / np.sqrt(power[first : last + 1].mean()), parts[0]]
    return np.concatenate(parts), np.array(truth)


def in_noise(audio, kind, rate):
    """15 dB under the speech."""
    return (
        audio + _LEVEL * 10 ** (-15 / 20) * noise(kind, len(audio) / rate, rate) if kind else audio
    )


def boundary_errors(turns, truth):
    """[utterances, 2], in seconds, against the nearest turn."""
    turns = np.array(turns)
    return np.array([turns[np.abs(turns - true).sum(1).argmin()] - true for true in truth])
