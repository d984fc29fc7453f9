import hashlib
import json
import shutil

import numpy as np
import pytest
import yaml

import sonant
from sonant.engine.introspection import client_of
from sonant.models.pocket.config import VARIANTS
from sonant.models.pocket.prompt import prepare, split_like_upstream
from sonant.models.tokenizing import JsonTokenizer, SentencePieceTokenizer
from sonant.weights.tensors import open_tensors
from tests.models.pocket.cases import (
    CASES,
    CLIP,
    RECORDED,
    SEED,
    TEMPERATURES,
    TEXTS,
    THINNING,
    tensors_of,
)
from tests.support.checkpoints import listing_digest, write_tensors
from tests.support.devices import DEVICES
from tests.support.measures import decibels

NAMES = [pytest.param(n, marks=[pytest.mark.accept] * case.slow) for n, case in CASES.items()]


def agreement(engine, name, temperature=0.3, voice=CLIP):
    case = CASES[name]
    speech = engine.generate(
        case.text, voice=voice, seed=SEED, temperature=temperature, max_frames=case.frames, raw=True
    )
    return decibels(speech.audio[::THINNING], np.load(RECORDED / f"{name}.npz")[str(temperature)])


def load(folder, name="lsd", device="cpu"):
    return sonant.load(folder, device=device, precision="fp32", options=CASES[name].settings)


def read_all(path):
    return {name: tensor.read() for name, tensor in open_tensors(path).items()}


@pytest.fixture
def narrow(tmp_path):
    return CASES["lsd"].write(tmp_path)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES)
def test_audio_matches_upstream(name, device, tmp_path, monkeypatch):
    monkeypatch.setenv("SONANT_HOME", str(tmp_path))
    with load(CASES[name].write(tmp_path), name, device) as engine:
        for temperature in TEMPERATURES:
            assert agreement(engine, name, temperature) > 60
    shutil.rmtree(tmp_path)


def test_the_reference_device_matches_too(narrow):
    with load(narrow, device="reference") as engine:
        assert agreement(engine, "lsd") > 60


@pytest.mark.parametrize("age", ["current", "with spare room", "current_end", "audio_prompt"])
def test_voice_files_of_every_age(age, narrow):
    stored = read_all(RECORDED / "voice.safetensors")
    with load(narrow) as engine:
        for name in [name for name in stored if name.endswith("/cache") and age != "current"]:
            count = stored[name].shape[2]
            room = [(0, 0), (0, 0), (0, 9), (0, 0), (0, 0)]
            stored[name] = np.pad(stored[name], room, constant_values=np.nan)
            if age == "current_end":
                del stored[name.replace("cache", "offset")], stored[name.replace("cache", "pad")]
                stored[name.replace("cache", "current_end")] = np.zeros(count, np.float32)
        if age == "audio_prompt":
            _, cloned = client_of(engine).voices.get(sonant.Request("", voice=CLIP, raw=True))
            stored = {"audio_prompt": cloned.prefix.segments()[0].inputs["rows"][None]}
        voice = write_tensors(narrow / "stored.safetensors", stored)
        voice = RECORDED / "voice.safetensors" if age == "current" else voice
        assert agreement(engine, "lsd", voice=voice) > 60


def test_a_split_training_export_with_legacy_names(narrow):
    lm, mimi = (
        {"num_ema_updates": np.ones(1, np.float32)},
        {"wavlm_proj.weight": np.ones(1, np.float32)},
    )
    legacy = {
        "conditioner.embed": "condition_provider.conditioners.transcript_in_segment.embed",
        "speaker_proj_weight": "condition_provider.conditioners.speaker_wavs.output_proj.weight",
        "bos_before_voice": "fuser.padding_value",
        "in_proj.weight": "in_proj_weight",
        ".conv.": ".conv.conv.",
        ".convtr.": ".convtr.convtr.",
    }
    for name, array in read_all(narrow / "model.safetensors").items():
        part, key = name.split(".", 1)
        for new, old in legacy.items():
            key = key.replace(new, old, 1)
        if part == "flow_lm":
            lm[key] = array
        elif key.startswith("decoder.") and key.endswith("weight"):
            mimi[f"{key}_g"] = np.sqrt(np.square(array).sum((1, 2), keepdims=True))
            mimi[f"{key}_v"] = 3 * array
        else:
            mimi[f"model.{key}"] = array
    config = CASES["lsd"].narrow_config() | {"weights_path": None}
    config["flow_lm"]["weights_path"] = write_tensors(narrow / "lm.safetensors", lm).name
    config["mimi"]["weights_path"] = str(write_tensors(narrow / "mimi.safetensors", mimi))
    (narrow / "config.yaml").write_text(yaml.safe_dump(config))
    (narrow / "model.safetensors").unlink()
    with load(narrow) as engine:
        assert agreement(engine, "lsd") > 60


def test_a_published_file_is_known_by_its_shapes(tmp_path):
    folder = CASES["english_2m"].write(tmp_path).rename(tmp_path / "downloads")
    with load(folder / "model.safetensors") as engine:
        assert agreement(engine, "english_2m") > 60


@pytest.mark.parametrize("tokenizer_format", ["model", "json"])
def test_text_is_prepared_and_split_as_upstreams_do(tokenizer_format, narrow):
    read = JsonTokenizer.read if tokenizer_format == "json" else SentencePieceTokenizer
    tokenizer = read(narrow / f"tokenizer.{tokenizer_format}")
    for variant, expected in json.loads((RECORDED / "pieces.json").read_bytes()).items():
        config = VARIANTS[variant].config
        pieces = [split_like_upstream(text, config, tokenizer) for text in TEXTS]
        assert [[prepare(piece, config) for piece in row] for row in pieces] == expected


@pytest.mark.parametrize(
    ("variant", "count", "digest"),
    [
        ("english", 214, "a001eb288a53bae4"),
        ("english_7m_2026-10", 304, "97ce7149fdb86ffb"),
        ("english_2026-01", 213, None),
        ("english_drifting_26-09", 202, None),
        ("german_24l", 358, None),
        ("english_18m_refl_2026-10", 303, None),
        ("english_2m_2026-10", 224, None),
    ],
)
def test_the_loader_reads_exactly_the_published_tensors(variant, count, digest):
    shapes = {name: tensor.shape for name, tensor in tensors_of(VARIANTS[variant].config).items()}
    assert len(shapes) == count
    assert digest in (None, listing_digest(shapes))


def test_the_table_holds_the_published_files_and_text_rules():
    rows = []
    for name, variant in sorted(VARIANTS.items()):
        config, tokenizer = variant.config, variant.config.flow_lm.lookup_table.tokenizer_path
        files = config.weights_path, config.weights_path_without_voice_cloning, tokenizer
        rules = config.remove_semicolons, config.pad_with_spaces_for_short_inputs
        rows.append([name, *(address.removeprefix("hf://") for address in files)])
        rows[-1] += [
            config.default_eos_threshold,
            *rules,
            sorted(config.replace_characters.items()),
        ]
    assert len(rows) == 27
    assert hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16] == "ef444ffe01b0608b"
