import dataclasses
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import sonant
from sonant.audio.recordings import read_recording
from sonant.engine.introspection import model_of, usage
from tests.models.pocket.cases import CASES, RECORDED
from tests.support.pitch import median_pitch
from tests.support.scripted import Scripted, heard, scripted_engine

DATA = Path(__file__).parents[1] / "data"
TEXT = "We rode along the river all morning."


def test_two_voices_in_one_batch_keep_their_pitch(tiny):
    requests = [sonant.Request(TEXT, voice=voice, seed=1) for voice in ("lj", "JOHN")]
    lj, john = (median_pitch(speech.audio) for speech in tiny.generate_batch(requests))
    assert 163 < lj < 245 and 98 < john < 131


def test_every_form_of_a_recording_clones_alike(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("SONANT_HOME", str(tmp_path))
    path = DATA / "john.wav"
    clip = read_recording(path, max_seconds=30)
    sonant.voices.add("lj", path)  # A stored voice wins over a preset of its name.
    forms = [path, str(path), path.read_bytes(), (clip.audio, clip.rate), "lj"]
    first, *others = tiny.generate_batch(sonant.Request(TEXT, voice=v, seed=1) for v in forms)
    assert 98 < median_pitch(first.audio) < 131
    assert all(np.array_equal(other.audio, first.audio) for other in others)


def test_a_long_recording_clones_and_a_changed_file_is_read_again(tiny, tmp_path):
    clip = read_recording(DATA / "john.wav", max_seconds=30)
    assert len(tiny.generate("Hi.", voice=(np.tile(clip.audio, 20), clip.rate)).audio)
    for name, (lowest, highest) in {"john": (98, 131), "lj": (163, 245)}.items():
        path = shutil.copy(DATA / f"{name}.wav", tmp_path / "me.wav")
        assert lowest < median_pitch(tiny.generate(TEXT, voice=path, seed=1).audio) < highest


def test_the_reported_seed_repeats_a_take(tiny):
    first, second = tiny.generate("Hello there."), tiny.generate("Hello there.")
    assert not np.array_equal(first.audio, second.audio)
    assert np.array_equal(tiny.generate("Hello there.", seed=first.stats.seed).audio, first.audio)


def test_stats_describe_the_speech(tiny):
    speech = tiny.generate("One thing.\n\nAnd another.", seed=1)
    stats = speech.stats
    assert speech.audio.dtype == np.float32
    assert stats.audio_s == len(speech.audio) / speech.sample_rate
    assert stats.rtf == stats.wall_s / stats.audio_s
    assert 0 < stats.first_audio_s < stats.wall_s
    assert min(stats.stages.values()) > 0 and sum(stats.stages.values()) < stats.wall_s
    assert [(p.text, p.reason) for p in stats.pieces] == [
        ("One thing.", "end"),
        ("And another.", "end"),
    ]
    assert stats.frames == sum(piece.frames for piece in stats.pieces)


def test_what_tiny_cannot_spell_is_left_out(tiny):
    expected = tiny.generate("A cafe here.", seed=1, normalize=False).audio
    assert np.array_equal(tiny.generate("A café Ж here.", seed=1, normalize=False).audio, expected)


def test_a_script_that_the_model_lacks_gets_one_warning(tiny, caplog):
    speech = tiny.generate("The sign said สวัสดี and 欢迎 above the door.\n\nYes, สวัสดี.", seed=1)
    assert (
        caplog.text.count("does not read Thai or Chinese script") == caplog.text.count("Thai") == 1
    )
    assert speech.stats.audio_s < 8


def test_numbers_are_read_in_the_language_that_the_model_falls_back_on():
    model, text = Scripted(), "Paid Ramesh 12, okay?"
    with scripted_engine(model) as engine:
        assert "12" in engine.generate(text).stats.pieces[0].text
        model.fallback_language = "en"
        assert "twelve" in engine.generate(text).stats.pieces[0].text


def test_typed_control_tokens_stay_text(tmp_path):
    with sonant.load(CASES["lsd"].write(tmp_path), device="cpu") as engine:
        ids = model_of(engine)._prompter._spell("a <s> b </s> <pad> <unk>")
        assert min(ids) > 3
        assert (
            model_of(engine)._sources.tokenizer.decode(ids).replace(" ", "")
            == "a<s>b</s><pad><unk>"
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "temperature must be a number from 0"),
        ({"temperature": math.nan}, "temperature"),
        ({"seed": 1.5}, "seed must be a whole number"),
        ({"seed": True}, "seed"),
        ({"max_frames": 0}, "max_frames"),
        ({"speed": 9}, "speed"),
        ({"top_k": 5}, "tiny has no top_k"),
        ({"instruction": "Whisper."}, "takes no instruction"),
        ({"language": "French"}, "use pocket-tts:french"),
        ({"language": "Klingon"}, "Klingon"),
        ({"options": {"eos": 1}}, "unknown option 'eos'.*eos_threshold"),
        ({"options": {"noise_clamp": "loud"}}, "noise_clamp must be a number"),
        ({"options": {"flow_steps": 2}}, "when loading"),
        ({"pronunciations": {"a": 1}}, "pronunciations"),
        ({"voice": "jon"}, "did you mean john"),
        ({"voice": ""}, "has no voice"),
        ({"voice": "nobody"}, "choose from john, lj"),
        ({"voice": "gone.wav"}, "gone.wav' does not exist"),
        ({"voice": 3}, "recording"),
        ({"voice": (np.zeros(48000), 24000)}, "silent"),
        ({"voice": RECORDED / "voice.safetensors"}, "another shape"),
        ({"voice": RECORDED / "pieces.json"}, "pieces.json"),
    ],
)
def test_a_bad_request_is_refused_by_name(tiny, options, message):
    for call in (tiny.generate, tiny.stream):
        with pytest.raises(sonant.InputError, match=message):
            call("Hello.", **options)
    assert not usage(tiny).requests


@pytest.mark.parametrize("text", [None, b"Hello.", 5])
def test_text_must_be_text(tiny, text):
    for call in (tiny.generate, tiny.stream, tiny.astream):
        with pytest.raises(sonant.InputError, match="text must be"):
            call(text)


@pytest.mark.parametrize(
    "options",
    [
        {"threads": 0},
        {"device": "tpu"},
        {"precision": "int3"},
        {"max_requests": -1},
        {"options": "a"},
    ],
)
def test_bad_settings_are_refused_before_any_download(options):
    with pytest.raises(sonant.InputError, match=next(iter(options))):
        sonant.load("no such model", **options)


def test_a_call_of_the_wrong_kind_names_the_right_one(tiny):
    with pytest.raises(sonant.InputError, match="use generate_batch"):
        tiny.generate(["One.", "Two."])
    for requests in ("One.", sonant.Request("One."), None):
        with pytest.raises(sonant.InputError, match="takes a list"):
            tiny.generate_batch(requests)
    with pytest.raises(TypeError, match="async for"):
        list(tiny.astream("One."))


def test_every_public_name_exists():
    assert all(getattr(sonant, name) for name in sonant.__all__)
    assert not hasattr(sonant, "nothing")


def test_options_are_the_keyword_arguments_of_a_request():
    arguments = {field.name: field.type for field in dataclasses.fields(sonant.Request)[1:]}
    assert sonant.Options.__annotations__ == arguments


def test_info_says_what_the_model_can_do(tiny):
    info = tiny.info
    assert (info.name, info.voices, info.languages) == ("tiny", ("john", "lj"), ("en",))
    assert (info.clones, info.takes_instruction, info.listens) == (True, False, False)
    assert (info.default_voice in info.voices, info.frame_s) == (True, 0.08)


def test_what_is_left_out_is_reported_and_changes_no_join():
    text = "Run this.\n\n```\nprint(1)\n```\n\nThat is all. <think>Or is it?</think>"
    with scripted_engine() as engine:
        speech, stream = engine.generate(text), engine.stream(iter(text))
        assert np.array_equal(speech.audio, engine.generate("Run this.\n\nThat is all.").audio)
        list(stream)
        only = engine.generate("<think>Hmm.</think>").stats
    for omitted in (speech.stats.omitted, stream.stats.omitted):
        assert [each.kind for each in omitted] == ["code", "thought"]
        assert "print(1)" in text[omitted[0].start : omitted[0].end]
    assert (only.reason, len(only.omitted), only.audio_s) == ("empty", 1, 0.25)


def test_a_tag_changes_to_a_known_voice_and_never_to_a_file(tiny, tmp_path, monkeypatch):
    tagged = tiny.generate("[voice:John] Good morning.", voice="lj", seed=1).audio
    assert np.array_equal(tagged, tiny.generate("Good morning.", voice="john", seed=1).audio)
    both = "Hello. [voice:john] Good morning. [voice:default] Goodbye."
    assert np.array_equal(heard(tiny.stream(both, seed=1)), tiny.generate(both, seed=1).audio)
    monkeypatch.chdir(tmp_path)
    tiny.generate("A recording to clone, on disk.").save("clip", format="wav")
    with pytest.raises(sonant.VoiceError, match="has no voice 'clip'"):
        tiny.generate("[voice:clip] Hello.")
