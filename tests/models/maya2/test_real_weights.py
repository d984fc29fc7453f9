"""Checks of the published weights, from the hub's cache or MAYA_MODEL_DIR."""

import pytest

import sonant
from sonant.diagnostics.accuracy import compare_with_fp32
from sonant.engine.introspection import model_of
from sonant.models.maya2 import family
from sonant.models.maya2.config import NAMES
from sonant.models.maya2.stopping import ENDINGS
from tests.support import whisper

pytestmark = pytest.mark.real_weights
TEXT = "The train to the coast leaves early in the morning, so please do not be late."


@pytest.fixture(scope="module")
def engine():
    if not family.is_cached("native"):
        pytest.skip("needs Maya 2: run `sonant say -m maya2 Hello`, or set MAYA_MODEL_DIR")
    with sonant.load("maya2") as engine:
        yield engine


def assert_intelligible(speech):
    assert speech.stats.reason in ENDINGS
    [heard] = whisper.transcribe([speech.audio])
    assert whisper.word_error_rate(heard, TEXT) < 15


def test_the_release_has_the_expected_voices_and_token_ids(engine):
    assert set(NAMES) <= set(engine.voices)
    controls = model_of(engine)._sources.vocabulary.controls
    assert [controls[name] for name in ("audio", "lang:as", "lang:te")] == [194499, 194504, 194515]


@pytest.mark.parametrize("voice", ["plain", "Ahana", "Nakul"])
def test_presets_say_their_text(engine, voice):
    assert_intelligible(engine.generate(TEXT, voice=voice, seed=1))


@pytest.mark.parametrize("mode", ["spk", "icl", "icl_spk"])
def test_clones_say_their_text(engine, mode):
    words = "आज मौसम बहुत अच्छा है, इसलिए हम सब बाहर घूमने जा रहे हैं।"
    clip = engine.generate(words, voice="Ahana", seed=1)
    voice = {"voice": (clip.audio, clip.sample_rate), "ref_text": words}
    assert_intelligible(engine.generate(TEXT, **voice, seed=1, options={"clone": mode}))


def test_the_default_precision_stays_close_to_fp32(engine):
    assert all(part.passed for part in compare_with_fp32(engine, 12, "Ahana"))
