import json
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import sonant
from sonant.models import registry
from sonant.models.base import GenerationParams, SequenceSpec
from sonant.models.codes import BAN
from sonant.models.qwen3 import family
from sonant.models.qwen3.config import CONFIGS, PUBLISHED
from sonant.models.qwen3.loading import random_sources
from tests.models.qwen3.cases import CASES
from tests.models.qwen3.checkpoints import write_checkpoint
from tests.support.hub import StandInHub

FILES = ["config.json", "model.safetensors", "vocab.json", "merges.txt"]
FILES += ["speech_tokenizer/config.json", "speech_tokenizer/model.safetensors"]


@pytest.fixture
def folder(folders, tmp_path):
    return shutil.copytree(folders("0.6b-custom-voice"), tmp_path / "copy")


def edit(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


def say(path, case="odd text"):
    with sonant.load(path, device="cpu", precision="fp32") as engine:
        return engine.generate_batch([CASES[case].request()])[0].audio


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("qwen3-tts", "0.6b-custom-voice"),
        ("qwen3-tts:1.7B-CustomVoice", "1.7b-custom-voice"),
        ("qwen3-tts:12Hz-1.7B-Base", "1.7b-base"),
        ("qwen3-tts:voice_design", "1.7b-voice-design"),
        ("qwen3-tts:base", "0.6b-base"),
        ("qwen3-tts:1.7b", "1.7b-custom-voice"),
        ("Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice", "0.6b-custom-voice"),
        ("qwen/qwen3-tts-12hz-1.7b-voicedesign", "1.7b-voice-design"),
    ],
)
def test_names(name, variant):
    assert registry.find_variant(name) == (family, variant)


@pytest.mark.parametrize("config", [None, b"", b"[]", b'{"model_type": "mimi"}'])
def test_another_familys_folder_is_left_alone(config, tmp_path):
    (tmp_path / "model.safetensors").touch()
    if config is not None:
        (tmp_path / "config.json").write_bytes(config)
    assert family.load_path(tmp_path, {}) is None
    assert family.load_path(tmp_path / "model.safetensors", {}) is None


@pytest.mark.parametrize("damage", ["missing", "truncated", "empty"])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_named(name, damage, folder):
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if damage != "missing":
        (folder / name).write_bytes(content[:19] if damage == "truncated" else b"")
    with pytest.raises(sonant.ModelError, match=name):
        family.load_path(folder, {})


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda c: c["talker_config"].update(num_hidden_layers=1), "tensors too many"),
        (lambda c: c["talker_config"].update(hidden_size=32), "stores talker"),
        (lambda c: c["talker_config"]["spk_id"].update(ryan=5000), "id of ryan"),
        (lambda c: c["talker_config"]["spk_is_dialect"].update(ryan="scots"), "lacks scots"),
        (lambda c: c.update(tts_pad_token_id=10**6), "id of tts_pad_token_id"),
        (lambda c: c.update(tts_model_type="base"), "no tensor speaker_encoder"),
        (lambda c: c.pop("talker_config"), "talker_config is missing"),
    ],
)
def test_a_config_that_does_not_fit_is_explained(change, problem, folder):
    edit(folder / "config.json", change)
    with pytest.raises(sonant.ModelError, match=problem):
        family.load_path(folder, {})


@pytest.mark.parametrize(
    ("name", "change", "problem"),
    [
        ("vocab.json", lambda ids: ids.update({"!": 10**6}), "has the id 1000000"),
        (
            "speech_tokenizer/config.json",
            lambda config: config["decoder_config"].update(sliding_window=10**6),
            "sliding_window must be from 1 to",
        ),
    ],
)
def test_a_number_out_of_range_is_explained(name, change, problem, folder):
    edit(folder / name, change)
    with pytest.raises(sonant.ModelError, match=problem):
        family.load_path(folder, {})


def test_heads_that_cannot_be_grouped_are_explained(monkeypatch):
    sources = random_sources("", CONFIGS["0.6b-base"])
    talker = replace(sources.config.talker_config, num_key_value_heads=3)
    sources = replace(sources, config=replace(sources.config, talker_config=talker))
    monkeypatch.setattr("sonant.models.qwen3.read_sources", lambda *_: sources)
    with pytest.raises(sonant.ModelError, match=r"do not fit together .*share KV heads evenly"):
        registry.load_model("qwen3-tts", {})


def test_files_as_other_tools_save_them(folder):
    expected, merges = say(folder), folder / "merges.txt"
    merges.write_bytes(
        b"\xef\xbb\xbf#version: 0.2\r\n" + merges.read_bytes().replace(b"\n", b"\r\n")
    )
    (folder / "config.json").write_bytes((folder / "config.json").read_text().encode("utf-16"))
    (folder / "generation_config.json").unlink()
    assert np.array_equal(say(folder / "model.safetensors"), expected)


def test_a_fine_tuned_speaker_and_its_defaults(folder):
    speakers = {"spk_id": {"Narrator": 3000}, "spk_is_dialect": {"Narrator": False}}
    edit(folder / "config.json", lambda config: config["talker_config"].update(speakers))
    (folder / "generation_config.json").write_text('{"do_sample": false, "max_new_tokens": 4}')
    with sonant.load(folder, device="cpu", options={"min_frames": 9}) as engine:
        assert engine.voices == ("Narrator",)
        first = engine.generate("Hi.", seed=1, raw=True)
        second = engine.generate("Hi.", seed=2, raw=True, voice="narrator")
    assert first.stats.frames == 3
    assert np.array_equal(first.audio, second.audio)


@pytest.mark.accept
def test_the_hub_is_asked_for_pinned_files_and_for_one_codec(tmp_path):
    with StandInHub(tmp_path / "cache") as hub:
        for variant in ("0.6b-custom-voice", "1.7b-voice-design"):
            hub.add_folder(
                PUBLISHED[variant].repo.id, write_checkpoint(tmp_path / variant, variant)
            )
            # The narrow checkpoint lacks the layer that holds the published alignment head.
            flags = "--max-frames", 2, "--device", "cpu", "--set", "alignment_heads=none"
            arguments = "say", "Hi.", "-m", f"qwen3-tts:{variant}", *flags
            run = hub.sonant(*arguments, "-o", tmp_path / f"{variant}.wav")
            assert run.returncode == 0, run.stderr
        fetched = [path for method, path in hub.requests if method == "GET" and "resolve" in path]
        assert sum(path.endswith("speech_tokenizer/model.safetensors") for path in fetched) == 1
        assert not any("/main/" in path for path in fetched)
        assert hub.sonant(*arguments, "-o", tmp_path / "x.wav", HF_HUB_OFFLINE="1").returncode == 0


@pytest.mark.parametrize("variant", ["0.6b-custom-voice", "1.7b-voice-design"])
def test_random_weights_never_end_and_hold_no_text_table(variant):
    tracemalloc.start()
    model = family.load_random(variant, {})
    spec = SequenceSpec("Hello.", GenerationParams(model.sampling, model.settings), seed=0, cap=50)
    sequence = model.sequence(spec, model.voice(model.default_voice, None, False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert (sequence.inputs["end_bias"] == BAN).all()
