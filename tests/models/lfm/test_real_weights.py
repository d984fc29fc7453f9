"""These need the published weights: `sonant say -m MODEL Hello` downloads them."""

import numpy as np
import pytest

import sonant
from sonant.diagnostics.accuracy import compare_with_fp32
from sonant.engine.introspection import model_of
from sonant.models import registry
from tests.support import whisper

pytestmark = pytest.mark.real_weights
TEXT = "The train to the coast leaves early in the morning, so please do not be late."


@pytest.fixture(scope="module", params=["lfm2-audio:2.5", "lfm2-audio:2", "lfm3-audio:2b"])
def real(request):
    family, variant = registry.find_variant(request.param)
    if not family.is_cached(variant):
        pytest.skip(f"{request.param} has not been downloaded")
    with sonant.load(request.param) as engine:
        yield engine


@pytest.fixture(scope="module")
def clip(tiny):
    return tiny.generate(TEXT, seed=1).audio, tiny.sample_rate


def test_the_tokenizer_has_the_expected_control_ids(real):
    dialogue = model_of(real).dialogue
    tokenizer = dialogue.embeddings.tokenizer
    assert {n: tokenizer.token_id(n) for n in dialogue.control_tokens} == dialogue.control_tokens


def test_every_voice_says_its_text(real):
    speeches = [real.generate(TEXT, voice=voice, seed=1) for voice in real.voices or [None]]
    assert {speech.stats.reason for speech in speeches} == {"end"}
    for heard in whisper.transcribe([speech.audio for speech in speeches]):
        assert whisper.word_error_rate(heard, TEXT) < 15


def test_it_transcribes(real, clip):
    assert whisper.word_error_rate(real.transcribe(clip).text, TEXT) < 15
    if model_of(real).dialogue.live:
        live = "".join(real.transcribe_live(np.array_split(clip[0], 20), clip[1]))
        assert whisper.word_error_rate(live, TEXT) < 25


def test_it_says_what_it_writes_and_remembers(real):
    chat = real.conversation(seed=1)
    list(chat.send("My dog is called Biscuit. Answer in one short sentence."))
    list(reply := chat.send("What is my dog called?"))
    assert (reply.stats.reason, "biscuit" in reply.text.lower()) == ("end", True)
    assert whisper.word_error_rate(whisper.transcribe([reply.audio])[0], reply.text) < 25


def test_the_default_precision_stays_close_to_fp32(real):
    assert all(part.passed for part in compare_with_fp32(real, 12))
