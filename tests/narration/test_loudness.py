import numpy as np
import pytest

from sonant.audio.loudness import level, loudness


def tone(rate, hertz=997, seconds=3):
    return np.sin(2 * np.pi * hertz * np.arange(rate * seconds) / rate).astype(np.float32)


@pytest.mark.parametrize("rate", [16000, 24000, 48000])
def test_a_full_scale_tone_measures_as_the_standard_says(rate):
    assert loudness(tone(rate), rate) == pytest.approx(-3.01, abs=0.05)


def test_high_notes_count_for_more_and_pauses_for_nothing():
    assert loudness(tone(24000, 8000), 24000) == pytest.approx(0.3, abs=0.2)
    with_pause = np.concatenate([tone(24000, seconds=10), tone(24000, seconds=20) / 100])
    assert loudness(with_pause, 24000) == pytest.approx(-3.01, abs=0.15)


def test_a_peak_is_limited_without_turning_the_rest_down():
    audio = tone(24000) / 50
    audio[30_000:30_003] = 0.9
    levelled = level(audio, 24000, -20)
    assert np.abs(levelled).max() <= 10 ** (-2 / 20) + 1e-6
    gain = 10 ** ((-20 - loudness(audio, 24000)) / 20)
    for away in (slice(0, 28_000), slice(32_000, None)):
        np.testing.assert_allclose(levelled[away], audio[away] * gain, atol=1e-6)


@pytest.mark.parametrize("samples", [0, 1, 24000])
def test_silence_stays_silent(samples):
    assert level(np.zeros(samples, np.float32), 24000, -20).tolist() == [0] * samples
