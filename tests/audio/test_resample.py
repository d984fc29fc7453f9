import tracemalloc

import numpy as np
import pytest
from scipy.signal import resample_poly

from sonant.audio.resample import Resampler, resample
from tests.audio.clips import random_chunks

PAIRS = [(24000, 8000), (44100, 24000), (16000, 24000), (24000, 44100), (8001, 7999), (8000, 8000)]


def noise(count):
    return np.random.default_rng(count).uniform(-1, 1, count).astype(np.float32)


@pytest.mark.parametrize(("rate", "target"), [*PAIRS, (384000, 4000), (4000, 96000)])
@pytest.mark.parametrize("count", [0, 1, 7, 9001])
def test_equals_scipy(rate, target, count):
    actual = resample(noise(count), rate, target)
    expected = resample_poly(noise(count).astype(np.float64), target, rate)
    assert (actual.dtype, actual.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(("rate", "target"), PAIRS)
@pytest.mark.parametrize("seed", range(3))
def test_chunking_changes_no_bit(rate, target, seed):
    audio, resampler = noise(5000), Resampler(rate, target)
    parts = [resampler.process(chunk) for chunk in random_chunks(audio, seed)]
    streamed = np.concatenate([*parts, resampler.finish()])
    np.testing.assert_array_equal(streamed, resample(audio, rate, target))


@pytest.mark.parametrize(("rate", "target"), [(48000, 24000), (32000, 24000), (16000, 24000)])
def test_resampling_by_phase_keeps_the_bits_that_stored_takes_are_keyed_by(
    rate, target, monkeypatch
):
    by_phase = resample(noise(5000), rate, target)
    monkeypatch.setattr("sonant.audio.resample._FEW_PHASES", 0)
    np.testing.assert_array_equal(by_phase, resample(noise(5000), rate, target))


def test_rates_with_no_common_factor_need_little_memory():
    audio = noise(441010)
    tracemalloc.start()
    resample(audio, 44101, 24000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20
