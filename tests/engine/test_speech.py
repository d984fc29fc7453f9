"""What Whisper hears from the built-in model."""

import re
from pathlib import Path

import numpy as np
import pytest

import sonant
from tests.support.whisper import transcribe, transcribe_together, word_error_rate

pytestmark = pytest.mark.accept
STORY = (Path(__file__).parents[1] / "data/story.txt").read_text()
SENTENCES = re.split(r"(?<=\.)\s+", STORY.strip())


def error_rate(clips):
    return word_error_rate(transcribe_together(clips), STORY)


def one_by_one(engine, **options):
    requests = [sonant.Request(text, seed=i, **options) for i, text in enumerate(SENTENCES)]
    return [speech.audio for speech in engine.generate_batch(requests)]


@pytest.fixture(scope="module")
def sentences(tiny):
    return error_rate(one_by_one(tiny))


def test_the_defaults_are_as_clear_as_upstreams_behaviour_in_fp32(sentences):
    with sonant.load("tiny", device="cpu", precision="fp32") as exact:
        baseline = error_rate(one_by_one(exact, raw=True))
    print(f"word error rate: {sentences:.1f}% at the defaults, {baseline:.1f}% raw in fp32")
    assert baseline < 10
    assert sentences < baseline + 2


def test_a_story_is_as_clear_as_its_sentences(tiny, sentences):
    speech, windows, start_s = tiny.generate(STORY, seed=1), [], 0
    pieces = speech.stats.pieces
    # Cut only where Whisper's window demands it, so that it hears the joins as they are.
    for piece, following in zip(pieces, [*pieces[1:], None], strict=True):
        if following is None or following.end_s - start_s > 24:
            end_s = piece.end_s + 0.1
            windows.append(speech.audio[int(start_s * 24000) : int(end_s * 24000)])
            start_s = end_s
    whole = word_error_rate(" ".join(transcribe(windows)), STORY)
    print(f"word error rate: {whole:.1f}% as a story, {sentences:.1f}% one by one")
    assert whole < sentences + 2


def test_text_that_arrives_in_fragments_is_all_said(tiny):
    text = STORY.split("\n\n")[0]
    audio = np.concatenate(list(tiny.stream(re.findall(r"(?s).{1,5}", text), seed=1)))
    assert word_error_rate(transcribe([audio])[0], text) < 10
