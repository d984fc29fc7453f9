"""Each test runs if its checkpoint is in the hub's cache."""

from pathlib import Path

import pytest

import sonant
from sonant.audio.recordings import read_voice_clip
from sonant.diagnostics.accuracy import compare_with_fp32
from sonant.engine.introspection import model_of
from sonant.models.qwen3 import family
from tests.support.whisper import transcribe, word_error_rate

pytestmark = pytest.mark.real_weights
TEXT = "The quick brown fox jumps over the lazy dog, and then it runs home to sleep."
CLIP = Path(__file__).parents[2] / "data/john.wav"


@pytest.fixture(scope="module", params=family.variants)
def engine(request):
    if not family.is_cached(request.param):
        pytest.skip(f"qwen3-tts:{request.param} has not been downloaded")
    with sonant.load(f"qwen3-tts:{request.param}") as engine:
        yield engine


@pytest.mark.parametrize("feed", ["whole", "stream"])
def test_it_says_the_text_and_stops(engine, feed):
    modes = [model_of(engine).example()]
    if engine.name.endswith("base"):
        transcript = transcribe([read_voice_clip(CLIP).audio])[0]
        modes = [{"voice": CLIP}, {"voice": CLIP, "ref_text": transcript}]
    for mode in modes:
        speech = engine.generate(TEXT, language="en", seed=1, options={"feed": feed}, **mode)
        assert speech.stats.reason == "end"
        assert word_error_rate(transcribe([speech.audio]), [TEXT]) < 15


def test_the_usual_precision_stays_close_to_fp32(engine):
    assert [part for part in compare_with_fp32(engine, 12) if not part.passed] == []


def test_text_is_split_where_its_case_changes(engine):
    ids = model_of(engine)._sources.tokenizer.encode("iPhone McDonald YouTube")
    assert ids == [72, 6939, 4483, 18234, 1446, 11851]
