import tracemalloc

import numpy as np
import pytest

from sonant.audio.stretch import Stretcher
from sonant.errors import InputError
from tests.audio.clips import RATE, random_chunks, silence, speech, strongest_hertz, tone

SPEEDS = [0.25, 0.7, 0.99, 1.25, 2, 4]


def stretch(chunks, speed):
    stretcher = Stretcher(speed, RATE)
    return np.concatenate([*map(stretcher.process, chunks), stretcher.finish()])


@pytest.mark.parametrize("speed", SPEEDS)
@pytest.mark.parametrize("hertz", [70, 220])
def test_a_tone_keeps_its_pitch_and_level_without_clicks(speed, hertz):
    audio = tone(2, hertz=hertz)
    body = stretch([audio], speed)[: int(1.9 * RATE / speed)]
    assert strongest_hertz(body, RATE) == pytest.approx(hertz, abs=1.5)
    assert body.std() == pytest.approx(audio.std(), rel=0.02)
    assert np.abs(np.diff(body)).max() < 1.05 * np.abs(np.diff(audio)).max()


@pytest.mark.parametrize("speed", SPEEDS)
def test_sounds_stay_on_time(speed):
    audio = np.concatenate([silence(1), tone(0.5), silence(1), tone(0.5)])
    loud = np.flatnonzero(np.abs(stretch([audio], speed)) > 0.25) / RATE
    gap = np.diff(loud).argmax()
    edges = loud[[0, gap, gap + 1, -1]]
    assert edges == pytest.approx(np.array([1, 1.5, 2.5, 3]) / speed, abs=0.03 / min(1, speed))


@pytest.mark.parametrize("speed", SPEEDS)
@pytest.mark.parametrize("count", [1, 100, 777, 30001])
def test_the_length_is_exact_and_chunking_changes_no_bit(speed, count):
    audio = speech("john")[5000:][:count]
    whole = stretch([audio], speed)
    assert (whole.dtype, whole.size) == (np.float32, round(count / speed))
    np.testing.assert_array_equal(stretch(random_chunks(audio, count), speed), whole)


@pytest.mark.parametrize("speed", SPEEDS)
def test_little_is_held_back(speed):
    ready = Stretcher(speed, RATE).process(speech()[:3840])
    assert ready.size * speed > 3840 - (0.075 if speed < 2 else 0.13) * RATE


def test_memory_is_flat():
    stretcher, second = Stretcher(4, RATE), tone()
    tracemalloc.start()
    for _ in range(30):
        stretcher.process(second)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * second.nbytes


def test_normal_speed_and_no_audio_pass_through():
    np.testing.assert_array_equal(stretch([speech()], 1), speech())
    assert stretch([], 2).size == 0


@pytest.mark.parametrize("speed", [0, 0.24, 4.01, float("nan")])
def test_speeds_out_of_range(speed):
    with pytest.raises(InputError, match=r"from 0\.25 to 4"):
        Stretcher(speed, RATE)
