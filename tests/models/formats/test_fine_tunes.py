import json
import shutil

import numpy as np
import pytest

import sonant
from sonant.models import registry
from sonant.models.files import WEIGHTS
from sonant.models.qwen3.adapters import read_adapted
from sonant.weights.checkpoint import random_tensor
from sonant.weights.tensors import open_tensors
from tests.models.formats import sources, transformers_files
from tests.models.pocket.cases import CLIP, THINNING
from tests.support.checkpoints import write_tensors
from tests.support.hub import StandInHub
from tests.support.measures import decibels

RANK, WIDTH = 4, 96
VECTOR = random_tensor("a speaker", (1, WIDTH)) * 9
SPEAKERS = {"tts_model_type": "custom_voice", "talker_config": {"spk_id": {"Ann": 3001}}}


def read_arrays(folder):
    return {name: tensor.read() for name, tensor in open_tensors(folder / WEIGHTS).items()}


def write_adapter(folder, base, *, root="", **config):
    """On the projections of talker and predictor. Returns each one's change at a gain of 1."""
    factors, changes = {}, {}
    for name, weight in read_arrays(base).items():
        if name.endswith("_proj.weight"):
            module = "base_model.model." + name.removesuffix(".weight").removeprefix(root)
            down = random_tensor(f"{name} A", (RANK, weight.shape[1]))
            up = random_tensor(f"{name} B", (len(weight), RANK))
            factors |= {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": up}
            changes[name] = up @ down
    write_tensors(folder / "adapter_model.safetensors", factors)
    usual = {"peft_type": "LORA", "r": RANK, "lora_alpha": 8, "base_model_name_or_path": str(base)}
    (folder / "adapter_config.json").write_text(json.dumps(usual | config))
    return changes


@pytest.fixture
def base(source):
    return source("qwen3")


def test_an_adapter_speaks_as_the_fine_tune_with_its_weights_and_speaker(base, tmp_path):
    adapter, merged = tmp_path / "adapter", shutil.copytree(base, tmp_path / "merged")
    arrays, config = read_arrays(base), json.loads((base / "config.json").read_text())
    for name, change in write_adapter(adapter, base).items():
        arrays[name] += 0.3 * 8 / RANK * change
    arrays["talker.model.codec_embedding.weight"][3001] = VECTOR
    write_tensors(merged / WEIGHTS, arrays)
    config["talker_config"]["spk_id"] = {"Ann": 3001}
    for folder in adapter, merged:
        (folder / "config.json").write_text(json.dumps(config | {"tts_model_type": "custom_voice"}))
    write_tensors(
        adapter / "speaker_embedding.safetensors", {"target_speaker_embedding": VECTOR[0]}
    )

    def say(model, **options):
        with sources.load(model, options=options) as engine:
            assert engine.voices == ("Ann",)
            return sources.speech(engine, "a preset")

    expected = say(merged)
    assert decibels(say(adapter, lora_scale="0.3"), expected) > 80
    assert decibels(say(adapter), expected) < 20  # The packed weights are not the last scale's.


@pytest.mark.parametrize(
    ("root", "config", "gain"),
    [
        ("talker.", {}, 2),
        ("", {"use_rslora": True}, 4),
        ("", {"alpha_pattern": {"layers.1.mlp.up_proj": 2, "o_proj": 1}}, 0.5),
    ],
)
def test_the_merge_follows_pefts_rule(root, config, gain, base, tmp_path):
    name = "talker.code_predictor.model.layers.1.mlp.up_proj.weight"
    change = write_adapter(tmp_path, base, root=root, **config)[name]
    merged = read_adapted(tmp_path, {})[0].weights.tensors[name].read()
    assert np.allclose(merged, read_arrays(base)[name] + gain * change, atol=1e-6)


def test_lengths_tables_and_whole_tensors_are_merged_too(base, tmp_path):
    arrays, down, up = read_arrays(base), random_tensor("A", (RANK, 3072)), VECTOR.T * [1, 2, 0, 1]
    query, table = "talker.model.layers.0.self_attn.q_proj", "talker.model.codec_embedding"
    change = write_adapter(tmp_path, base)[f"{query}.weight"]
    path = tmp_path / "adapter_model.safetensors"
    more = {
        f"{query}.lora_magnitude_vector": np.full(128, 3, np.float32),
        f"{table}.lora_embedding_A": down,
        f"{table}.lora_embedding_B": up.astype(np.float32),
        "talker.codec_head.weight": -arrays["talker.codec_head.weight"],
    }
    stored = {name: tensor.read() for name, tensor in open_tensors(path).items()}
    write_tensors(path, stored | {f"base_model.model.{name}": a for name, a in more.items()})
    merged = read_adapted(path, {})[0].weights.tensors
    direction = arrays[f"{query}.weight"] + 2 * change
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    assert np.allclose(merged[f"{query}.weight"].read(), 3 * direction, atol=1e-6)
    changed = arrays[f"{table}.weight"] + 2 * (up @ down).T
    assert np.allclose(merged[f"{table}.weight"].read(), changed, atol=1e-5)
    assert np.array_equal(
        merged["talker.codec_head.weight"].read(), more["talker.codec_head.weight"]
    )


@pytest.mark.parametrize(
    ("inner", "speakers", "vectors", "rows"),
    [
        ("", None, {"speaker_embedding": VECTOR}, {"speaker": 3000}),
        ("adapter", {"Ann": 3001}, {"speaker_id": np.array([3001]), "embedding": VECTOR}, None),
        (
            "adapter",
            {"A": 3000, "B": 3001},
            {"embedding_3000": VECTOR, "embedding_3001": VECTOR},
            None,
        ),
    ],
)
def test_each_trainers_bundle_gives_its_speakers(inner, speakers, vectors, rows, base, tmp_path):
    write_adapter(tmp_path / inner, base)
    write_tensors(tmp_path / "speaker_embedding.safetensors", vectors)
    if speakers:
        (tmp_path / "config_patch.json").write_text(
            json.dumps({"talker_config": {"spk_id": speakers}})
        )
    for path in tmp_path, tmp_path / inner:
        merged = read_adapted(path, {})[0]
        assert merged.config.talker_config.spk_id == (rows or speakers)
        table = merged.weights.tensors["talker.model.codec_embedding.weight"].read()
        assert (table[list((rows or speakers).values())] == VECTOR).all()


def test_a_whole_model_beside_an_adapter_wins_with_a_warning(base, tmp_path, caplog):
    write_adapter(shutil.copytree(base, tmp_path / "both"), base)
    assert not registry.load_model(tmp_path / "both", {}).origin.changes
    assert "to merge it, pass" in caplog.text
    assert registry.load_model(tmp_path / "both/adapter_config.json", {}).origin.changes


def test_an_adapter_merges_into_a_gguf_model(base, converted, tmp_path):
    write_adapter(tmp_path, base)
    ours, _ = sources.outputs(tmp_path, "qwen3", options={"base_model": converted("qwen3", "F32")})
    assert decibels(ours, sources.outputs(tmp_path, "qwen3")[0]) > 80


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({"peft_type": "IA3"}, {}, "describes a IA3 adapter"),
        ({"lora_alpha": "high"}, {}, "lora_alpha must be a number"),
        ({"alpha_pattern": {"(": 1}}, {}, "alpha_pattern"),
        (
            {"base_model_name_or_path": "/gone/llama"},
            {},
            "say where it is with the option base_model",
        ),
        ({}, {"base_model": "tiny"}, "only into Qwen3-TTS"),
        ({}, {"lora_scale": -1}, "lora_scale must be from 0"),
    ],
)
def test_an_unusable_adapter_is_explained(config, options, message, base, tmp_path):
    write_adapter(tmp_path, base, **config)
    with pytest.raises(sonant.SonantError, match=message):
        registry.load_model(tmp_path, options)


def test_an_adapter_is_refused_for_another_size_or_without_its_voice(base, tmp_path):
    write_adapter(tmp_path / "a", base)
    smaller = sources.qwen3.write_checkpoint(tmp_path / "smaller", "0.6b-base")
    with pytest.raises(sonant.ModelError, match=r"does not fit talker.* base_model"):
        registry.load_model(tmp_path / "a", {"base_model": smaller})
    (tmp_path / "a/config_patch.json").write_text(json.dumps(SPEAKERS))
    with pytest.raises(sonant.ModelError, match=r"speaker_embedding\.safetensors is missing"):
        registry.load_model(tmp_path / "a", {})
    write_tensors(tmp_path / "a/speaker_embedding.safetensors", {"embedding": VECTOR[:, :64]})
    with pytest.raises(sonant.ModelError, match="no vector of 96 values for the speaker Ann"):
        registry.load_model(tmp_path / "a", {})


def write_trained_lfm2(source, folder):
    """As the trainer's `save_model` leaves it."""
    arrays = read_arrays(source)
    untied = {n: a for n, a in arrays.items() if "to_logits" not in n or n.startswith("audio")}
    write_tensors(folder / WEIGHTS, untied)
    shutil.copy(source / "config.json", folder)
    return folder


def test_lfm2_as_its_trainer_saves_it(source, expected, tmp_path):
    options = {"base_model": source("lfm2")}
    write_trained_lfm2(source("lfm2"), tmp_path)
    audio, heard = sources.outputs(tmp_path, "lfm2", options=options)
    assert np.array_equal(audio, expected("lfm2")[0]) and heard == expected("lfm2")[1]
    (tmp_path / "config.json").unlink()  # A checkpoint on the way has none.
    assert tmp_path / WEIGHTS in registry.load_model(tmp_path / WEIGHTS, options).origin.paths
    with pytest.raises(sonant.ModelError, match="base_model must be lfm2-audio"):
        registry.load_model(tmp_path, {"base_model": "tiny"})


@pytest.mark.accept
def test_fine_tunes_fetch_only_what_they_lack_from_their_published_base(source, base, tmp_path):
    trained = write_trained_lfm2(source("lfm2"), tmp_path / "final")
    recorded = r"C:\cache\Qwen\Qwen3-TTS-12Hz-1___7B-Base"
    write_adapter(tmp_path / "lora", base, base_model_name_or_path=recorded)
    write_tensors(tmp_path / "lora/speaker_embedding.safetensors", {"speaker_embedding": VECTOR})
    with StandInHub(tmp_path / "hf") as hub:
        hub.add_folder("LiquidAI/LFM2.5-Audio-1.5B", source("lfm2"))
        del hub.files["LiquidAI/LFM2.5-Audio-1.5B", WEIGHTS]
        hub.add_folder("Qwen/Qwen3-TTS-12Hz-1.7B-Base", base)
        hub.add_folder("someone/lora", tmp_path / "lora")
        hub.add_folder("someone/base", base)
        for name in "someone/base", "runs/base":
            write_adapter(tmp_path / name, base, base_model_name_or_path=name)
        output = "-o", tmp_path / "a.wav", "--max-frames", 2, "--device", "cpu"
        on_the_hub = hub.sonant("say", "Hi.", *output, "-m", tmp_path / "someone/base", "-v", CLIP)
        assert on_the_hub.returncode == 0, on_the_hub.stderr
        unknown = hub.sonant("say", "Hi.", *output, "-m", tmp_path / "runs/base")
        assert "say where it is with the option base_model" in unknown.stderr
        for model in [trained], ["someone/lora", "--set", "lora_scale=0.3"]:
            run = hub.sonant("say", "Hi.", *output, "-m", *model)
            assert run.returncode == 0, run.stderr


def test_pocket_as_transformers_saves_it_gives_transformers_audio(tmp_path):
    folder, recorded = transformers_files.write(tmp_path), np.load(transformers_files.RECORDED)
    cache = {name: recorded[name] for name in recorded if name.startswith("layers.")}
    write_tensors(folder / "voices/ann.safetensors", cache)
    with sources.load(folder) as engine:
        for voice in transformers_files.VOICE, "ann":
            audio = sources.speech(engine, "pocket", voice=voice, temperature=0)
            assert decibels(audio[::THINNING], recorded["audio"]) > 80


def test_pocket_from_transformers_keeps_its_settings_and_asks_for_its_codec(tmp_path):
    folder = transformers_files.write(tmp_path)
    (folder / "generation_config.json").write_text('{"temperature": 0.7, "eos_threshold": -2}')
    rules = '{%- set remove_semicolons = true -%}\n{%- set replace_characters = {"¿": ""} -%}\n'
    (folder / "chat_template.jinja").write_text(rules, "utf-8")
    with sources.load(folder) as engine:
        same = {"max_frames": 2, "seed": 0, "raw": True, "voice": transformers_files.VOICE}
        assert np.array_equal(*(engine.generate(t, **same).audio for t in ("¿Ya; no", "Ya, no")))
    model = registry.load_model(folder, {})
    assert (model.sampling.temperature, model.settings.eos_threshold) == (0.7, -2)
    (tmp_path / "codec").rename(tmp_path / "moved")
    with pytest.raises(sonant.ModelError, match="/elsewhere/codec is missing"):
        registry.load_model(folder, {})
    (tmp_path / "moved").rename(folder / "audio_tokenizer")
    assert registry.load_model(folder, {}).name == str(folder)
