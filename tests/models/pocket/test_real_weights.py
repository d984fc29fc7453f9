import numpy as np
import pytest

import sonant
from sonant.diagnostics.accuracy import compare_with_fp32
from tests.support.whisper import transcribe, word_error_rate

pytestmark = pytest.mark.real_weights
TEXT = "Every morning he walked down to the sea and looked at the boats."


@pytest.mark.parametrize("variant", ["english", "english_2026-01", "english_7m_2026-10"])
def test_the_published_weights_speak_and_survive_quantising(variant):
    try:
        engine = sonant.load(f"pocket-tts:{variant}")
    except sonant.DownloadError as error:
        pytest.skip(str(error))
    with engine:
        speech = engine.generate(TEXT, seed=1)
        assert [part for part in compare_with_fp32(engine, 25) if not part.passed] == []
    assert speech.stats.reason == "end" and np.abs(speech.audio).max() < 2
    assert word_error_rate(transcribe([speech.audio])[0], TEXT) < 20
