import random

import numpy as np
import pytest

from sonant.engine.core.guards import block_power
from sonant.engine.frontend.audio import Shaper
from sonant.engine.frontend.mailbox import Chunk
from tests.support.scripted import FRAME, TONE, Scripted, heard, scripted_engine, talk

RATE = 24000


def quiet_runs_s(audio):
    sounding = np.flatnonzero(np.abs(audio) > 1e-3)
    gaps = np.diff(sounding) / RATE
    return gaps[gaps > 0.02].round(2).tolist()


def process(shaper, audio):
    power = block_power(audio.reshape(-1, FRAME))
    return shaper.add(Chunk(len(power), audio.tobytes(), power.tobytes()))


def test_leading_silence_goes_and_a_soft_first_sound_stays():
    breath = np.random.default_rng(0).normal(0, 5e-4, 1200).astype(np.float32)
    speech = np.concatenate([breath, np.tile(TONE, 4)])
    audio = np.concatenate([np.zeros(10 * FRAME - len(breath), np.float32), speech])
    shaper = Shaper(RATE, FRAME)
    result = heard([process(shaper, audio), shaper.finish(audio.max() ** 2)])
    assert len(result) - len(speech) < 0.02 * RATE
    assert np.array_equal(result[-len(speech) : -120], speech[:-120])


@pytest.mark.parametrize("seed", range(20))
def test_edges_do_not_depend_on_chunking(seed):
    chance = random.Random(seed)
    runs = [(chance.choice([0, 1e-4, 1e-3, 0.3]), chance.choice([1, 5, 11, 400])) for _ in range(4)]
    audio = heard(np.full(240 * blocks, level, np.float32) for level, blocks in runs)
    audio = np.pad(audio, (0, -len(audio) % FRAME))
    results = []
    for cuts in (
        [],
        sorted(chance.sample(range(1, len(audio) // FRAME), len(audio) // FRAME // 2)),
    ):
        shaper = Shaper(RATE, FRAME)
        chunks = [process(shaper, part) for part in np.split(audio, np.int64(cuts) * FRAME)]
        results.append(
            (heard([*chunks, shaper.finish(audio.max() ** 2)]), shaper.quiet, shaper.sound)
        )
    assert np.array_equal(results[0][0], results[1][0])
    assert results[0][1:] == results[1][1:]


def test_joins_have_pauses_and_no_clicks():
    sentence = "A sentence that is long enough to need a piece of its own."
    with scripted_engine() as engine:
        audio = engine.generate(f"{sentence} {sentence}\n\nNext. [pause:2] Last.").audio
    assert quiet_runs_s(audio) == [0.35, 0.7, 2.0]
    steepest_in_tone = 0.2 * np.abs(np.diff(TONE)).max()
    assert np.abs(np.diff(audio, prepend=0, append=0)).max() < 1.5 * steepest_in_tone


def test_the_models_own_silence_counts_towards_a_pause():
    model = Scripted(lambda spec: np.concatenate([talk(9), talk(5, loudness=0)]))
    with scripted_engine(model) as engine:
        assert quiet_runs_s(engine.generate("One.\n\nTwo.").audio) == [0.7]


@pytest.mark.parametrize("text", ["", " \n", "...", "🙂", "**", "\0\ud800"])
def test_nothing_to_say_is_a_short_silence(text):
    with scripted_engine() as engine:
        speech = engine.generate(text)
        assert np.array_equal(heard(engine.stream(text)), speech.audio)
        assert np.array_equal(heard(engine.stream(iter([text]))), speech.audio)
    assert 0 < speech.stats.audio_s < 0.5 and not speech.audio.any()
    assert (speech.stats.reason, speech.stats.frames, speech.stats.pieces) == ("empty", 0, ())


def test_speed_shortens_speech_but_not_a_written_pause():
    with scripted_engine() as engine:
        usual, fast = (engine.generate("Some words. [pause:1] More.", speed=s) for s in (1, 2))
    assert fast.stats.audio_s - 1 == pytest.approx((usual.stats.audio_s - 1) / 2, abs=0.01)
    assert fast.stats.pieces[-1].end_s == pytest.approx(fast.stats.audio_s, abs=0.01)


def test_punctuation_stays_with_its_written_word():
    with scripted_engine() as engine:
        words = engine.generate("It costs $5. Then (25 kg), ok.", word_timings=True).words
    assert [word.text for word in words] == ["It", "costs", "$5.", "Then", "(25 kg),", "ok."]


def test_words_are_timed_on_the_callers_own_text():
    text = "Pay **$5** now.\n\nThanks!"
    with scripted_engine() as engine:
        speech = engine.generate(text, word_timings=True)
        stream = engine.stream(iter(text), word_timings=True)
        list(stream)
        assert engine.generate(text).words == ()
    for words in (speech.words, stream.words):
        assert [word.plain or word.text for word in words] == ["Pay", "$5", "now.", "Thanks!"]
        assert all(text[word.start : word.end] == word.text for word in words)
        times = [time for word in words for time in (word.start_s, word.end_s)]
        assert times == sorted(times)
    pay, dollars, now, thanks = speech.words
    assert dollars.end_s - dollars.start_s > 2 * (pay.end_s - pay.start_s)
    assert thanks.start_s - now.end_s == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("peak_db", [-45, -55, -62])
def test_quiet_speech_is_neither_trimmed_nor_cut_off(peak_db):
    """Syllables rise and fall, for longer than the silence that would end a piece."""
    frames = talk(60)
    frames[:, 0] = 10 ** (peak_db / 20) * np.resize([0, 0.4, 1, 0.5, 0.1], 60)
    with scripted_engine(Scripted(lambda spec: frames)) as engine:
        speech = engine.generate("This sentence should take something like four seconds to say.")
        assert np.array_equal(heard(engine.stream(speech.stats.pieces[0].text)), speech.audio)
    assert (speech.stats.reason, speech.stats.frames) == ("end", 60)
    assert len(speech.audio) > 59 * FRAME


def test_a_quiet_voice_that_falls_silent_is_still_stopped():
    frames = np.concatenate([talk(20, loudness=np.resize([0, 0.003], 20)), talk(99, loudness=1e-5)])
    with scripted_engine(Scripted(lambda spec: frames)) as engine:
        assert (
            engine.generate("Some words that take a while.", temperature=0).stats.reason
            == "silence"
        )
