import json
import shutil

import numpy as np
import pytest

import sonant
from sonant.engine.introspection import model_of
from sonant.models import draws, registry
from sonant.weights.tensors import open_tensors
from tests.models.pocket.cases import CASES, CLIP, RECORDED
from tests.support.checkpoints import write_tensors


@pytest.fixture
def folder(tmp_path):
    return CASES["lsd"].write(tmp_path)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def change_weights(folder, change):
    path = folder / "model.safetensors"
    write_tensors(path, change({name: t.read() for name, t in open_tensors(path).items()}))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("hidden_scale: 2", "hidden_scale: 3", r"linear2.weight as \[64, 128\], not \[64, 192\]"),
        ("depth: 2", "depth: 3", "has no tensor flow_lm.flow_net.res_blocks.2"),
        ("depth: 2", "depth: 1", "tensors too many"),
        ("depth: 2", "deep: 2", "flow_lm.flow.depth is missing"),
        ("depth: 2", "depth: two", "flow_lm.flow.depth must be a whole number"),
        ("depth: 2", "depth: [", "not a usable Pocket TTS config"),
        ("num_heads: 2", "num_heads: 0", "num_heads must be from 1"),
        ("pad_mode: constant", "pad_mode: reflect", "constant, replicate"),
        ("context: 250", "context: 1000000", "context must be from 1 to 8192"),
        ("- 6", "- 7", "do not fit the frame rate"),
        ("n_bins: 4000", "n_bins: 400", "4000 tokens"),
        ("tokenizer.json", "config.yaml", "cannot read the tokenizer"),
        ("model.safetensors", "gone.safetensors", "gone.safetensors is missing"),
    ],
)
def test_a_wrong_config_is_explained(folder, old, new, message):
    edit(folder / "config.yaml", old, new)
    with pytest.raises(sonant.ModelError, match=message):
        sonant.load(folder, device="cpu")


def test_a_moved_folder_with_a_windows_config_loads_from_anywhere(folder, tmp_path, monkeypatch):
    edit(folder / "config.yaml", "model.safetensors", r"C:\elsewhere\model.safetensors")
    text = (folder / "config.yaml").read_text().replace("\n", "\r\n")
    (folder / "config.yaml").unlink()
    (folder / "mine.yml").write_bytes(text.encode("utf-16"))
    (folder / "embeddings").mkdir()
    shutil.copy(RECORDED / "voice.safetensors", folder / "embeddings/ann.safetensors")
    monkeypatch.chdir(tmp_path)
    with sonant.load(folder.name, device="cpu") as engine:
        monkeypatch.chdir("/")
        assert engine.voices == ("ann",)
        assert engine.generate("Hi.", max_frames=2).stats.frames == 2


def test_without_presets_or_an_encoder_the_message_says_so(folder):
    change_weights(folder, lambda old: {n: a * ("encoder" not in n) for n, a in old.items()})
    with sonant.load(folder, device="cpu") as engine:
        with pytest.raises(sonant.VoiceError, match="no preset voice"):
            engine.generate("Hi.")
        with pytest.raises(sonant.VoiceError, match="have no encoder"):
            engine.generate("Hi.", voice=CLIP)


def test_without_presets_a_model_warms_up_on_a_recording(folder):
    with sonant.load(folder, device="cpu") as engine:
        assert engine.generate("Hi.", max_frames=1, **model_of(engine).example()).stats.frames == 1


def test_a_token_whose_id_has_no_row_is_explained(folder):
    vocabulary = {"<unk>": 0, "Hi": 1, "stray": 10**6}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"}
    description = {"pre_tokenizer": {"type": "Whitespace"}, "model": model, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(description))
    with sonant.load(folder, device="cpu") as engine:
        with pytest.raises(sonant.ModelError, match=r"tokenizer\.json has the id 1000000"):
            engine.generate("Hi stray.", voice=CLIP)
        assert engine.generate("Hi.", voice=CLIP, max_frames=1).stats.frames == 1


def test_weights_that_hold_nan_are_refused(folder):
    change_weights(
        folder, lambda old: {n: a + np.nan if "linear1" in n else a for n, a in old.items()}
    )
    with pytest.raises(sonant.ModelError, match="NaN"):
        sonant.load(folder, device="cpu")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pocket", "did you mean pocket-tts"),
        ("pocket-tts:latin", "choose from english"),
        ("pocket-tts:frnch", r"did you mean french\?"),
        ("pocket-tts:fr", r"did you mean french\?"),
        ("French", r"did you mean pocket-tts:french\?"),
        ("~nobody_x/m", "not a model"),
        ("", "not a model"),
    ],
)
def test_an_unknown_name_is_explained(name, message):
    with pytest.raises(sonant.ModelError, match=message):
        sonant.load(name, device="cpu")


def test_the_built_in_models_name_ignores_case():
    assert registry.find_variant("TINY") == registry.find_variant("pocket-tts:tiny")


def test_an_empty_folder_is_explained(tmp_path):
    with pytest.raises(sonant.ModelError, match="holds no model"):
        sonant.load(tmp_path, device="cpu")


def test_clamped_noise_is_truncated_and_not_clipped():
    noise = next(draws.normal_blocks(1, 32, 0.5, 0.5, 1000))
    assert 0.499 < np.abs(noise).max() <= 0.5
    # A standard normal cut at one deviation keeps a deviation of 0.5396.
    assert noise.std() == pytest.approx(0.5 * 0.5396, rel=0.02)
    assert next(draws.normal_blocks(1, 32, 0.5, None, 1000)).std() == pytest.approx(0.5, rel=0.02)
    assert np.array_equal(next(draws.normal_blocks(1, 32, 0.5, 0.5, 10)), noise[:10])
