"""A caller's own loop over the stages, on every family."""

import runpy
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import sonant
from sonant.audio.recordings import read_recording
from sonant.engine.introspection import usage
from tests.models.lfm import checkpoints as lfm
from tests.models.maya2.cases import write_model
from tests.models.pocket.cases import CLIP, STORY
from tests.models.qwen3 import cases as qwen3
from tests.support.devices import DEVICES
from tests.support.measures import decibels
from tests.support.whisper import transcribe, word_error_rate

EXAMPLE = Path(__file__).parents[2] / "examples/own_speech.py"
CLONED = {"voice": qwen3.clip(20 * 1920), "ref_text": "A few words."}
MODELS = {  # how to get it, and a request's options
    "pocket": (lambda _: "tiny", {}),
    "qwen3": (lambda at: qwen3.write(at, "ending"), {}),
    "qwen3 in context": (lambda at: qwen3.write(at, "0.6b-base"), CLONED | {"max_frames": 20}),
    "maya2": (write_model, {}),
    "lfm2": (lfm.write_lfm2, {"max_frames": 12}),
    "lfm3": (lfm.write_lfm3, {"max_frames": 12}),
}


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    with ExitStack() as stack:

        @cache
        def load(name, device="cpu"):
            found = MODELS[name][0](tmp_path_factory.mktemp("model"))
            settings = {"precision": "fp32", "max_requests": 2, "kv_memory_mb": 64}
            if name == "maya2":
                settings["options"] = {"max_piece_frames": 9, "piece_frames": 30}
            return stack.enter_context(sonant.load(found, device=device, **settings, warm_up=False))

        yield load


def draw(backbone, prompt):
    hidden = backbone.prefill(prompt)
    while not (frame := backbone.frame(hidden)).end:
        yield frame
        hidden = backbone.step(backbone.feedback(frame.values))
    yield frame


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_the_stages_give_the_audio_of_a_raw_request(name, device, engines):
    engine, options = engines(name, device), {"seed": 3, **MODELS[name][1]}
    expected, backbone = engine.generate("Hello there.", raw=True, **options), engine.backbone()
    [prompt] = backbone.prompts("Hello there.", **options)
    *frames, last = draw(backbone, prompt)
    decoder = backbone.decoder(prompt)
    audio = [*(decoder.decode(frame.values) for frame in frames), decoder.finish()]
    assert (len(frames), last.end) == (expected.stats.frames, expected.stats.reason)
    assert decibels(np.concatenate(audio), expected.audio) > 60
    assert usage(engine) == (0, 0, 0)


@pytest.mark.parametrize("name", MODELS)
def test_a_restored_decoder_goes_on_with_the_same_samples(name, engines):
    backbone = engines(name).backbone()
    [prompt] = backbone.prompts("Hello there.", seed=3, **MODELS[name][1])
    frames = np.array([frame.values for frame in draw(backbone, prompt)][:-1])
    decoder = backbone.decoder(prompt)
    decoder.decode(frames[:3])
    restored = engines(name).backbone().decoder(decoder.export())
    rest = decoder.decode(frames[3:])
    assert rest.any() and np.array_equal(restored.decode(frames[3:]), rest)
    assert np.array_equal(restored.finish(), decoder.finish())


@pytest.mark.parametrize(("name", "text"), [("pocket", STORY), ("maya2", "Hello there. " * 12)])
def test_the_example_joins_pieces_as_a_raw_request_does(name, text, engines, tmp_path, monkeypatch):
    expected = engines(name).generate(text, seed=0, raw=True)
    monkeypatch.setattr(sys, "argv", ["", "model", text, str(output := tmp_path / "out.wav")])
    monkeypatch.setattr(sonant, "load", lambda *_, **__: engines(name))
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert len(expected.stats.pieces) > 1
    assert decibels(read_recording(output, max_seconds=99).audio, expected.audio.clip(-1, 1)) > 60


def test_the_end_score_rises_as_speech_ends_and_the_hidden_state_steers(engines):
    backbone = engines("pocket").backbone()
    [prompt] = backbone.prompts("Hello there.", seed=3)
    scores = [frame.end_score for frame in draw(backbone, prompt)]
    assert max(scores[:6]) < 0 < max(scores[-6:])
    first, other = (backbone.frame(backbone.prefill(prompt) * gain).values for gain in (1, 0.5))
    assert not np.allclose(first, other)


def test_a_context_that_was_evicted_goes_on_as_it_would_have(engines):
    engine = engines("maya2")
    [prompt] = engine.backbone().prompts("Hello there.", seed=3, **MODELS["maya2"][1])
    expected = [frame.values for frame in draw(engine.backbone(), prompt)]
    for step, frame in enumerate(draw(engine.backbone(), prompt)):
        assert np.array_equal(frame.values, expected[step])
        for _ in range(40 * (step == 5)):
            engine.backbone().prefill(prompt)


@pytest.mark.parametrize(("name", "values"), [("pocket", 32), ("qwen3", 16), ("maya2", 32)])
def test_the_encoder_gives_frames_that_the_decoder_takes(name, values, engines):
    backbone, clip = engines(name).backbone(), read_recording(CLIP, max_seconds=9)
    frames = backbone.encode_audio(CLIP)
    assert frames.shape == (np.ceil(clip.seconds / 0.08), values)
    audio = backbone.decoder().decode(frames)
    if name == "pocket":  # The only trained codec here. It keeps the rhythm, and not the phase.
        loudness = [a[:48000].reshape(-1, 960).std(1) for a in (audio, clip.audio)]
        assert np.corrcoef(*loudness)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("name", "misuse", "message"),
    [
        ("pocket", lambda b: b.frame(np.zeros(256)), "call prefill first"),
        ("pocket", lambda b: b.prefill([1, 2]), "only speaks"),
        ("pocket", lambda b: b.feedback([1.0]), r"shape \[32\]"),
        ("pocket", lambda b: b.decoder().decode(np.full(32, np.nan)), "no NaN"),
        ("pocket", lambda b: b.decoder(b"PK no state"), "not a state"),
        ("pocket", lambda b: b.prompts("Hi.", voice="nobody"), "no voice"),
        ("lfm2", lambda b: b.frame(b.prefill([1, 2])), "need a prompt"),
        ("lfm2", lambda b: b.encode_audio(CLIP), "no encoder"),
    ],
)
def test_misuse_is_a_clear_error(name, misuse, message, engines):
    with pytest.raises(sonant.InputError, match=message):
        misuse(engines(name).backbone())


@pytest.mark.accept
def test_whisper_understands_the_example(tmp_path, monkeypatch):
    text = "The old man walked down to the sea and looked at the boats."
    monkeypatch.setattr(sys, "argv", ["", "tiny", text, str(output := tmp_path / "out.wav")])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert word_error_rate(transcribe([read_recording(output, max_seconds=30).audio])[0], text) < 10
