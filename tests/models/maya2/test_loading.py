import json
import shutil

import numpy as np
import pytest

import sonant
from sonant.errors import InputError, ModelError, VoiceError
from sonant.models import registry
from sonant.models.base import GenerationParams, SequenceSpec
from sonant.models.maya2 import family
from sonant.models.maya2.config import ECAPA, MIMI, RELEASE
from sonant.weights.tensors import open_tensors
from tests.models.maya2.cases import CLIP, NARROW, agreement, tokenizer, write_json
from tests.support.checkpoints import write_tensors
from tests.support.hub import StandInHub

SHARD = "maya2-native/model-00002-of-00002.safetensors"


def load(folder, **arguments):
    return sonant.load(folder, device="cpu", precision="fp32", **arguments)


def rewrite(path, change):
    arrays = {name: tensor.read() for name, tensor in open_tensors(path).items()}
    change(arrays)
    path.unlink()
    write_tensors(path, arrays)


def replace_bytes(path, change):
    data = path.read_bytes()
    path.unlink()
    path.write_bytes(change(data))


def test_maya_model_dir_stands_in_for_the_hub(maya_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MAYA_MODEL_DIR", str(maya_folder))
    assert family.is_cached("native")
    with load("maya-research/maya2-native") as engine:
        assert (engine.name, agreement(engine, "plain") > 60) == ("maya2", True)
    monkeypatch.setenv("MAYA_MODEL_DIR", str(tmp_path))
    with pytest.raises(ModelError, match=r"MAYA_MODEL_DIR is .* no maya2-native folder"):
        load("maya2")


def test_a_release_folder_finds_the_components_beside_it(maya_folder, monkeypatch):
    monkeypatch.chdir(maya_folder / "maya2-native")
    with load(".") as engine:
        assert agreement(engine, "plain") > 60


def test_one_file_of_weights_with_an_alias_and_no_voices(copy):
    release = copy / "maya2-native"
    tensors = open_tensors(release / "model.safetensors.index.json")
    arrays = {name: tensor.read() for name, tensor in tensors.items() if "cross.1.q" not in name}
    for path in [*release.glob("model*"), release / "voices/voices.json"]:
        path.unlink()
    write_tensors(release / "model.safetensors", arrays, bf16=True)
    aliases = {"depth.cross.1.q.weight": "depth.cross.0.q.weight"}
    write_json(release / "maya3_config.json", {"aliases": aliases})
    replace_bytes(release / "backbone/config.json", lambda data: data.decode().encode("utf-8-sig"))
    with load(copy) as engine:
        assert (engine.voices, agreement(engine, "plain") > 60) == (("plain",), True)


def test_other_folders_are_left_to_other_families(tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "qwen3"})
    assert family.load_path(tmp_path, {}) is None
    assert family.load_path(tmp_path / "config.json", {}) is None


def test_the_hub_and_then_its_cache_give_all_three_components(maya_folder, tmp_path):
    clip = "--voice", CLIP, "--ref-text", "Some words."
    say = "say", "Hello.", "-m", "maya2", "--device", "cpu", "--seed", 1, "--max-frames", 2, *clip
    with StandInHub(tmp_path / "hub") as hub:
        for component in RELEASE, MIMI, ECAPA:
            hub.add_folder(component.repo.id, maya_folder / component.folder)
        online = hub.sonant(*say, "-o", tmp_path / "online.wav")
        assert online.returncode == 0, online.stderr
        for component in RELEASE, MIMI, ECAPA:
            pinned = f"/{component.repo.id}/resolve/{component.repo.revision}/"
            assert any(path.startswith(pinned) for _, path in hub.requests)
        hub.requests.clear()
        assert hub.sonant(*say, "-o", tmp_path / "cached.wav").returncode == 0
        assert json.loads(hub.sonant("models", "maya2", "--json").stdout)["cached"]
        assert not hub.requests
    assert (tmp_path / "online.wav").read_bytes() == (tmp_path / "cached.wav").read_bytes()
    shutil.rmtree(tmp_path / "hub")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (SHARD, None, "00002.safetensors is missing"),
        (SHARD, lambda data: data[:-9], "00002.safetensors is truncated"),
        (SHARD, lambda _: b"version https://git-lfs", "git lfs pull"),
        ("mimi/model.safetensors", None, "copy it from kyutai/mimi"),
        ("mimi/model.safetensors", lambda data: data[:99], "truncated"),
        ("mimi/config.json", lambda _: b'{"num_quantizers": 8}', "needs 32 codebooks"),
        ("mimi/config.json", lambda _: b"{}", "use the config that belongs"),
        ("maya2-native/maya3_config.json", None, "maya3_config.json is missing"),
        ("maya2-native/maya3_config.json", lambda _: b'{"format_version": 2}', "format_version"),
        ("maya2-native/backbone/config.json", lambda _: b"[]", "must hold keys and values"),
        ("maya2-native/backbone/config.json", lambda data: data[:-1], "config.json"),
        ("maya2-native/backbone/tokenizer.json", lambda _: b"{}", "cannot read the tokenizer"),
        ("maya2-native/voices/voices.json", lambda _: b"[{}]", r"voices\[0\].name"),
        ("maya2-native/voices/voices.json", lambda _: b"3", "must be a list"),
    ],
)
def test_a_damaged_file_is_named(copy, name, damage, message):
    replace_bytes(copy / name, damage) if damage else (copy / name).unlink()
    with pytest.raises(ModelError, match=message):
        load(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("depth.spk_proj_campp.weight"), "has no tensor depth.spk_proj_campp"),
        (lambda t: t.update(extra=np.ones(1, np.float32)), "1 tensors too many, such as extra"),
        (
            lambda t: t.update({"depth.null_mem": t["depth.null_mem"][..., 1:]}),
            "stores depth.null_mem",
        ),
    ],
)
def test_only_the_published_tensors_are_accepted(copy, change, message):
    rewrite(copy / SHARD, change)
    with pytest.raises(ModelError, match=message):
        load(copy)


def test_a_tokenizer_of_another_model_is_refused(copy):
    write_json(copy / "maya2-native/backbone/tokenizer.json", tokenizer(["<a>", "<b>"]))
    with pytest.raises(ModelError, match=f"but the model has {NARROW.vocabulary}"):
        load(copy)


def test_only_cloning_needs_the_speaker_encoder(copy):
    (copy / "ecapa/embedding_model.ckpt").unlink()
    with load(copy) as engine:
        assert agreement(engine, "named") > 60
        with pytest.raises(VoiceError, match=r"cloning needs .*embedding_model.ckpt is missing"):
            agreement(engine, "spk")


def test_options_that_shape_the_model_are_set_when_loading(maya_folder):
    with load(maya_folder, options={"piece_frames": 16, "gap_s": 0.5}) as engine:
        text, options = "One sentence here. And another one.", {"cap_ratio": 0, "min_frames": 99}
        speech = engine.generate(text, raw=True, max_frames=25, options=options)
        assert [piece.frames for piece in speech.stats.pieces] == [15, 10]
        assert len(speech.audio) == 25 * 1920 + 12000
        with pytest.raises(InputError, match="set it when loading"):
            engine.generate("Hi.", options={"penalty_window": 3})


def test_random_weights_at_the_published_size_never_end_a_piece():
    model = registry.load_random("maya2", {})
    spec = SequenceSpec("Hello there.", GenerationParams(model.sampling, model.settings), seed=0)
    sequence, rule = model.sequence(spec, model.voice("Ahana", None, raw=False)), model.stop_rule(1)
    assert sequence.prompt[0].inputs["rows"].shape[1] == 2048
    rule.start(0, sequence)
    outputs = {"frame": np.zeros((1, 32), np.int32), "signals": np.ones((1, 2), np.float32)}
    for steps in np.arange(sequence.limit)[:, None]:
        assert not list(rule.check(np.array([0]), steps, np.array([sequence.limit]), outputs))
    assert (sequence.limit, sequence.reason) == (117, "cap_guard")


def test_a_piece_must_fit_the_contexts_size(maya_folder):
    options = {"context_size": 64, "min_frames": 99}
    with sonant.load(maya_folder, device="cpu", options=options, warm_up=False) as engine:
        stats = engine.generate("Hello there.", raw=True).stats
        assert stats.reason == "cap" and 40 < stats.frames < 64
        with pytest.raises(InputError, match="room for 56"):
            engine.generate("word " * 30, raw=True)
