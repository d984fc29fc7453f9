import logging

import numpy as np
import pytest

import sonant
from sonant import voices as stored
from sonant.engine.introspection import first_sequence
from sonant.errors import InputError, ModelError, VoiceError
from tests.models.maya2.cases import (
    RECORDED,
    TRANSCRIPT,
    agreement,
    clip,
    tokenizer,
    write_json,
)

NO_CLIP = {"ref_text": None, "ref_language": None, "options": {"min_frames": 6}}


def audio(engine, text="Hello.", **request):
    return engine.generate(text, **{"seed": 1, "max_frames": 3, "raw": True} | request).audio


def same(first, second):
    return np.array_equal(first, second)


def load(folder):
    return sonant.load(folder, device="cpu", precision="fp32")


def test_the_mode_follows_from_what_is_given(maya):
    assert maya.voices == ("plain", "Ahana", "Nakul")
    assert agreement(maya, "icl_spk", options={"min_frames": 6}) > 60
    assert agreement(maya, "spk", **NO_CLIP) > 60
    assert agreement(maya, "named", voice="nakul", options={"clone": "icl"}) > 60
    with pytest.raises(VoiceError, match="pass ref_text, or use clone=spk"):
        agreement(maya, "icl", ref_text=None)


def test_a_stored_clone_speaks_as_its_recording_does(maya, tmp_path, monkeypatch):
    monkeypatch.setenv("SONANT_HOME", str(tmp_path))
    stored.add("reader", clip(), text=TRANSCRIPT, language="en")
    assert agreement(maya, "other_language", voice="reader", **NO_CLIP) > 60


@pytest.mark.parametrize(
    ("text", "language"),
    [
        *[("আমি ভাল", "bn"), ("মোৰ নাম", "as"), ("Hello", "en"), ("નમસ્તે", "gu"), ("नमस्ते", "hi")],
        *[("ಕನ್ನಡ", "kn"), ("മലയാളം", "ml"), ("ଓଡ଼ିଆ", "or"), ("ਪੰਜਾਬੀ", "pa"), ("தமிழ்", "ta")],
        *[("తెలుగు", "te"), ("Привет", "en")],
    ],
)
def test_the_language_is_guessed_from_the_script(maya, text, language):
    assert same(audio(maya, text), audio(maya, text, language=language))
    assert not same(audio(maya, text), audio(maya, text, language="mr"))


def test_a_clip_without_a_language_gets_a_likely_one(maya):
    def takes(ref_text, raw, assumed):
        request = {"voice": clip(), "ref_text": ref_text, "language": "mr", "raw": raw}
        return audio(maya, **request), audio(maya, **request, ref_language=assumed)

    assert same(*takes("Hello", False, "en"))
    assert same(*takes("नमस्कार", False, "mr"))
    assert same(*takes("Hello", True, "mr"))


def test_languages_that_the_model_lacks_are_refused(maya):
    with pytest.raises(InputError, match="does not speak French"):
        audio(maya, language="fr")
    with pytest.raises(VoiceError, match="is in 'fr'"):
        audio(maya, voice=clip(), ref_text="Bonjour.", ref_language="fr")


def test_a_long_clip_is_cut_or_if_raw_refused(maya, caplog):
    samples, rate = clip()
    # It is cut in the silence, which keeps this quick.
    long = np.concatenate([samples, np.zeros(30 * rate, np.float32), samples]), rate
    with pytest.raises(VoiceError, match="at most 30"):
        audio(maya, voice=long)
    with caplog.at_level(logging.WARNING, "sonant"):
        assert audio(maya, voice=long, ref_text=TRANSCRIPT, raw=False).any()
    assert "without its transcript" in caplog.text


def test_a_seed_fixes_a_take_and_depth_has_its_own_settings(maya, observed):
    assert same(audio(maya), audio(maya))
    assert not same(audio(maya), audio(maya, seed=2))
    observed.clear()
    for options in {}, {"depth_temperature": 0}, {"depth_top_k": 1}:
        audio(maya, max_frames=1, options=options)
    usual, cold, narrow = (frame for frame, _ in observed)
    assert usual[0] == cold[0] and not same(usual, cold) and same(cold, narrow)


def test_a_saved_speaker_vector_is_a_voice(maya, tmp_path):
    np.save(path := tmp_path / "reader.npy", np.load(RECORDED / "clip.npz")["vector"])
    assert agreement(maya, "spk", voice=path, **NO_CLIP) > 60
    for index, bad in enumerate([np.ones(191), np.full(192, np.nan), np.array([{}] * 192)]):
        np.save(path := tmp_path / f"{index}.npy", bad)
        with pytest.raises(VoiceError, match=r"192 floats|not a readable"):
            audio(maya, voice=path)


def test_listed_voices_of_every_mode(copy):
    folder, recorded = copy / "maya2-native/voices", np.load(RECORDED / "clip.npz")
    np.save(folder / "vector.npy", recorded["vector"])
    np.save(folder / "codes.npy", recorded["codes"].T)
    np.save(folder / "sideways.npy", recorded["codes"])
    reference = {"codes": "codes.npy", "text": TRANSCRIPT, "lang": "en"}
    files = {"ecapa": "vector.npy", "ref_clips": [reference, reference]}
    modes = {"plain": "joint_null", "spk": "spk_only", "icl": "icl", "icl_spk": "clone"}
    entries = [{"id": f"a {name}", "mode": mode, **files} for name, mode in modes.items()]
    entries += [
        {"display_name": "Nakul", "hours": 3},
        {"name": "twice", "mode": "icl", "max_ref_clips": 2, **files},
        {"name": "bare", "mode": "spk"},
        {"name": "sideways", "mode": "icl", "ref_clips": [reference | {"codes": "sideways.npy"}]},
        {"name": "outside", "mode": "spk", "ecapa": "../../vector.npy"},
    ]
    write_json(folder / "voices.json", entries)
    with load(copy) as engine:
        for name in modes:
            assert agreement(engine, name, voice=f"a {name}", **NO_CLIP) > 60
        assert agreement(engine, "named") > 60
        assert agreement(engine, "icl", voice="twice", **NO_CLIP) < 20
        for name, problem in ("bare", "lacks the files"), ("sideways", "32 rows"):
            with pytest.raises(VoiceError, match=problem):
                audio(engine, voice=name)
        with pytest.raises(ModelError, match="outside the model's folder"):
            audio(engine, voice="outside")


def test_a_template_only_fills_in_the_name_and_the_text(copy):
    listed = {"template": "{name.upper} {{{name}}} {text}", "voices": [{"name": "Ann"}]}
    write_json(copy / "maya2-native/voices/voices.json", listed)
    with load(copy) as engine:
        assert same(
            audio(engine, "{name}", voice="Ann"), audio(engine, "{name.upper} {Ann} {name}")
        )


def test_typed_control_tokens_stay_text(copy):
    described = tokenizer()
    for token in described["added_tokens"]:
        token["special"] = False
    write_json(copy / "maya2-native/backbone/tokenizer.json", described)
    with load(copy) as engine:
        assert (
            first_sequence(engine, sonant.Request("<|audio|>", raw=True)).prompt[0].steps
            == len("<|audio|>") + 2
        )
        assert audio(engine, voice=clip(), ref_text="half a pair \ud83d").any()


def test_control_tokens_that_the_tokenizer_lacks_follow_its_own(copy):
    lacking = tokenizer(["<|endoftext|>", "<|spk|>"])
    write_json(copy / "maya2-native/backbone/tokenizer.json", lacking)
    with load(copy) as engine:
        assert agreement(engine, "named") > 60
