"""What the networks give for alignment heads."""

import numpy as np
import pytest

import sonant
from sonant.engine.introspection import first_sequence, model_of
from sonant.models import registry
from sonant.models.pocket.config import ALIGNMENT_HEADS, VARIANTS
from tests.models.pocket import cases
from tests.models.qwen3 import cases as qwen3
from tests.support.devices import DEVICES
from tools.find_heads import speak


@pytest.mark.parametrize("device", DEVICES)
def test_pockets_scores_equal_those_of_pocket_tts_timestamped(device, tmp_path):
    options = {"alignment_heads": cases.ALIGNMENT_HEADS, "eos_threshold": 1e9}
    request = {"voice": cases.CLIP, "temperature": 0, "max_frames": cases.FRAMES, "raw": True}
    folder = cases.CASES["lsd"].write(tmp_path)
    with sonant.load(folder, device=device, precision="fp32", options=options) as engine:
        scores = speak(engine, sonant.Request(cases.TEXT, **request)).scores[:, 0]
    expected = np.load(cases.RECORDED / "scores.npz")["scores"]
    tokens = expected.shape[1]
    assert expected.std() > 0.01
    np.testing.assert_allclose(scores[1:, :tokens], expected[1:], atol=1e-4)
    assert not scores[0].any() and not scores[:, tokens:].any()


@pytest.mark.parametrize("feed", ["whole", "stream"])
@pytest.mark.parametrize("ref_text", [None, "A few words were said."])
def test_qwens_span_is_the_texts_own_tokens_as_far_as_they_are_fed(feed, ref_text, tmp_path):
    options = {"alignment_heads": "L1H0", "feed": feed, "min_frames": 40}
    settings = {"voice": qwen3.clip(3 * 1920 * 3), "ref_text": ref_text, "max_frames": 40}
    request = sonant.Request("Some words to say aloud.", **settings)
    with sonant.load(qwen3.write(tmp_path, "0.6b-base"), device="cpu", options=options) as engine:
        sequence, scores = first_sequence(engine, request), speak(engine, request).scores[:, 0]
        prompter = model_of(engine)._prompter
    prompt = [s.inputs["text"] for s in sequence.whole_prompt() if s.program == "prefill"]
    inputs, count = sequence.all_inputs(), len(sequence.text_tokens)
    fed, (first, _) = np.concatenate([*prompt, inputs["text"][1:]]), inputs["span"][0]
    assert np.array_equal(fed[first:][:count], prompter._text_rows(np.array(sequence.text_tokens)))
    available = np.clip(sum(map(len, prompt)) + np.arange(1, 40) - first, 0, count)
    assert np.array_equal((scores[1:] > 0).sum(1), available)
    assert (available[0] < count) == (feed == "stream")


def test_every_published_head_is_one_that_its_model_has():
    assert ALIGNMENT_HEADS.keys() == {"tiny", *VARIANTS}
    for name in [*(f"pocket-tts:{variant}" for variant in VARIANTS), "qwen3-tts:0.6b-custom-voice"]:
        assert "scores" in registry.load_random(name, {}).programs["head"].outputs


@pytest.mark.parametrize(("heads", "message"), [("3:8", "look like"), ("L99H0", "no attention")])
def test_bad_heads_are_refused(heads, message):
    with pytest.raises(sonant.InputError, match=message):
        sonant.load("tiny", options={"alignment_heads": heads})
