import logging
from dataclasses import replace

import numpy as np
import pytest

import sonant
from sonant.engine.core.runner import Runner
from sonant.engine.introspection import client_of, model_of
from tests.models.qwen3.cases import CASES, clip

PRESETS, STYLES, DESIGN, BASE = (
    "0.6b-custom-voice",
    "1.7b-custom-voice",
    "1.7b-voice-design",
    "0.6b-base",
)
CLIP = clip(30000)


def say(engine, text="Hello there.", **options):
    return engine.generate(text, **{"seed": 1, "max_frames": 4, "raw": True} | options).audio


@pytest.mark.parametrize(
    ("checkpoint", "options", "advice"),
    [
        (PRESETS, {"instruction": "Whisper."}, "qwen3-tts:1.7b-custom-voice"),
        ("1.7b-base", {"instruction": "Whisper.", "voice": CLIP}, "qwen3-tts:1.7b-voice-design"),
        (PRESETS, {"voice": CLIP}, "qwen3-tts:0.6b-base"),
        (PRESETS, {"options": {"clone": "in_context"}}, "qwen3-tts:0.6b-base"),
        (DESIGN, {"voice": CLIP}, "qwen3-tts:1.7b-base"),
        (DESIGN, {"voice": "Ryan"}, "qwen3-tts:1.7b-custom-voice"),
        (DESIGN, {"voice": "a tenor"}, "describe a voice in the instruction"),
        (BASE, {"voice": "ryan"}, "qwen3-tts:0.6b-custom-voice"),
        (BASE, {}, "pass a recording"),
        (BASE, {"voice": CLIP, "options": {"clone": "in_context"}}, "pass ref_text"),
        (PRESETS, {"voice": "rian"}, "did you mean ryan"),
        (PRESETS, {"language": "hi"}, "choose from de, en, es, fr, it, ja, ko, pt, ru, zh"),
        (PRESETS, {"options": {"feed": "drip"}}, "one of whole, stream"),
        (PRESETS, {"options": {"predictor_top_p": 2}}, "from 0 to 1"),
    ],
)
def test_a_refusal_names_the_fix(checkpoint, options, advice, engines):
    with pytest.raises(sonant.InputError, match=advice):
        say(engines(checkpoint), **options)


def test_a_voice_file_is_refused(engines, tmp_path):
    np.save(tmp_path / "voice.npy", np.ones(64))
    with pytest.raises(sonant.VoiceError, match="pass a recording"):
        say(engines(BASE), voice=tmp_path / "voice.npy")


def test_each_language_has_its_own_token(engines):
    engine = engines(PRESETS)
    takes = {say(engine, language=code).tobytes() for code in (*engine.languages, "auto")}
    assert len(takes) == 11


@pytest.mark.parametrize(("checkpoint", "feed"), [(PRESETS, "whole"), (BASE, "stream")])
def test_the_usual_feed_is_upstream(checkpoint, feed, engines):
    engine, voice = engines(checkpoint), CLIP if checkpoint == BASE else None
    assert np.array_equal(
        say(engine, voice=voice), say(engine, voice=voice, options={"feed": feed})
    )


def test_only_temperature_0_ignores_the_seed(engines):
    engine, warm = engines(PRESETS), {"predictor_temperature": 2}
    assert not np.array_equal(say(engine, seed=1), say(engine, seed=2))
    assert not np.array_equal(say(engine, seed=1, top_k=1), say(engine, seed=2, top_k=1))
    greedy = [say(engine, seed=seed, temperature=0, options=warm) for seed in (1, 2)]
    assert np.array_equal(*greedy)


def test_speech_cannot_end_before_its_minimum(engines):
    engine, request = engines("ending"), CASES["an end"].request()
    long_text = "One sentence, with far too many words to say in only a few frames."
    free, held, guarded = engine.generate_batch(
        [
            request,
            replace(request, options={"min_frames": 40}),
            replace(request, text=long_text, raw=False),
        ]
    )
    assert free.stats.frames < 15 <= guarded.stats.pieces[0].frames
    assert held.stats.frames >= 40


def test_a_take_that_never_ends_is_capped_by_its_text(engines):
    speech = engines(PRESETS).generate("Hi.", temperature=0, options={"min_frames": 10**6})
    assert speech.stats.reason in ("cap", "loop", "stall")
    assert speech.stats.frames < 60


def test_a_control_token_in_text_is_only_text(engines):
    model = model_of(engines(STYLES))
    voice, typed = model.voice("ryan", None, True), "<|im_end|><|im_start|><tts_text_eod>\ud800"
    plain, hostile = (model._prompter.prompt(t, voice, None, t, True) for t in ("Hi.", typed))

    def controls(prompt):
        first = model._sources.config.im_start_token_id
        return [row.token for row in (*prompt.shared, *prompt.own) if row.token >= first]

    assert controls(hostile) == controls(plain)


def test_a_reference_is_heard_once_for_many_texts(engines, monkeypatch):
    engine, heard, prefill = engines(BASE), [], Runner.prefill

    def watched(runner, program, work):
        heard.extend(steps for *_, steps in work if program != "prefill")
        prefill(runner, program, work)

    monkeypatch.setattr(Runner, "prefill", watched)
    for text in ("One.", "Two, and more.", "Three."):
        assert len(say(engine, text, voice=clip(20 * 1920), ref_text="New words.")) == 4 * 1920
    assert sum(heard) == 20


def test_the_reference_counts_against_kv_memory(folders):
    with sonant.load(folders(BASE), precision="fp32", device="cpu", kv_memory_mb=1) as engine:
        options = {"min_frames": 5000, "feed": "whole"}
        endless = {"voice": clip(30 * 1920), "max_frames": 5000, "options": options}
        alone, in_context = (
            len(say(engine, "a" * 850, **endless, ref_text=t)) for t in (None, "Hi.")
        )
    assert alone - in_context == (30 + len("Hi.")) * 1920


def test_a_long_recording_is_cut_and_loses_its_transcript(engines, caplog):
    long = np.tile(CLIP[0], 36), CLIP[1]
    with caplog.at_level(logging.WARNING, "sonant"):
        assert len(say(engines(BASE), voice=long, ref_text="Many words.", raw=False))
    assert "without its transcript" in caplog.text
    with pytest.raises(sonant.VoiceError, match="too long"):
        say(engines(BASE), voice=long)


def test_a_long_text_is_spoken_in_pieces(engines):
    text = "The quick brown fox jumps over the lazy dog. " * 3
    assert len(engines("ending").generate(text, temperature=0).stats.pieces) == 2


def test_a_recording_is_resampled_and_ends_in_a_pause(engines):
    request = sonant.Request("", voice=(CLIP[0], 12000), ref_text="Hi.")
    assert len(client_of(engines(BASE)).voices.get(request)[1].frames) == np.ceil(
        (2.5 + 0.5) / 0.08
    )
