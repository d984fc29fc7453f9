from pathlib import Path

import numpy as np
import pytest

import sonant
from sonant import TurnDetector, TurnEvent
from sonant.audio.recordings import read_recording
from sonant.audio.resample import resample
from tests.support.noises import NOISES, noise
from tests.support.utterances import boundary_errors, in_a_row, in_noise, utterances

RATE = 24000


def split(events):
    marks = [event for event in events if isinstance(event, TurnEvent)]
    audio = [event for event in events if not isinstance(event, TurnEvent)]
    return marks, np.concatenate(audio)


@pytest.fixture(scope="module")
def two(tiny):
    return in_a_row(utterances(tiny, 2), RATE)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_turns_do_not_depend_on_chunks(two, rate):
    audio = resample(two[0], RATE, rate)
    marks, taken = split(TurnDetector(rate).process(audio))
    assert [mark.kind for mark in marks if mark.kind != "pause"] == ["start", "stop"] * 2
    detector, cuts = TurnDetector(rate), np.random.default_rng(0).integers(0, len(audio), 300)
    again = split([e for part in np.split(audio, np.sort(cuts)) for e in detector.process(part)])
    assert again[0] == marks
    assert np.array_equal(again[1], taken)


def test_a_turns_audio_is_unbroken_from_its_prefix_to_its_tail(two):
    audio = two[0] + 1e-4 * noise("white", len(two[0]) / RATE, RATE)
    marks, taken = split(TurnDetector(RATE, silence_s=1.5).process(np.pad(audio, (0, RATE))))
    assert [mark.kind for mark in marks].count("pause") >= 2
    assert [mark.kind for mark in marks if mark.kind != "pause"] == ["start", "stop"]
    first = round((marks[0].at_s - 0.3) * RATE)
    assert np.array_equal(taken, audio[first : first + len(taken)])
    assert (first + len(taken)) / RATE == pytest.approx(marks[-1].at_s + 0.2, abs=0.02)


@pytest.mark.parametrize("name", ["john", "lj"])
def test_real_voices_are_followed_throughout(name):
    clip = read_recording(Path(__file__).parents[1] / "data" / f"{name}.wav", max_seconds=60)
    marks, taken = split(TurnDetector(clip.rate).process(np.pad(clip.audio, clip.rate)))
    assert marks[-1].kind == "stop"
    assert np.square(taken).sum() > 0.999 * np.square(clip.audio).sum()


@pytest.mark.parametrize(
    ("kind", "level"), [("white", 0), ("gusts", 0.009), *((kind, 0.08) for kind in NOISES)]
)
def test_a_minute_of_noise_makes_no_turn_and_is_not_kept(kind, level):
    detector = TurnDetector(16000)
    assert detector.process(level * noise(kind, 60, 16000)) == []
    assert len(detector.flush()) < 16000


@pytest.mark.accept
def test_fifty_utterances_start_and_end_within_150_ms(tiny):
    audio, truth = in_a_row(utterances(tiny, 50), RATE)
    for kind in (None, "white", "pink", "brown"):
        marks, _ = split(TurnDetector(RATE).process(in_noise(audio, kind, RATE)))
        starts, stops = ([m.at_s for m in marks if m.kind == k] for k in ("start", "stop"))
        errors = boundary_errors(list(zip(starts, stops, strict=True)), truth)
        assert len(starts) == 50, kind
        assert np.abs(errors).max() <= 0.15, kind


def test_bad_settings_and_samples_are_refused():
    for settings in ({"threshold": 2}, {"silence_s": -1}, {"prefix_s": "1"}):
        with pytest.raises(sonant.InputError, match="must be a number"):
            TurnDetector(RATE, **settings)
    with pytest.raises(sonant.InputError, match="NaN"):
        TurnDetector(RATE).process(np.full(9, np.nan))
