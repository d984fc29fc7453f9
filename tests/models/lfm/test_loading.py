import json
import shutil

import numpy as np
import pytest

import sonant
from sonant.models import registry
from sonant.models.lfm import lfm2, lfm3
from sonant.weights.tensors import open_tensors
from tests.models.lfm.checkpoints import shapes
from tests.support.checkpoints import listing_digest, write_tensors
from tests.support.hub import StandInHub

# The count and the digest of the published main file, and of the codec's.
LISTINGS = {
    2: [(931, "8af402657dba6ee8"), (79, "2dd97ca0fa91881f")],
    3: [(539, "bd8e7cb7a5e72b8b"), (203, "03fcb16a1a4dc36f")],
}
FAMILIES = {2: lfm2.family, 3: lfm3.family}


@pytest.fixture
def copy(folder, generation, tmp_path):
    return shutil.copytree(folder(generation), tmp_path / "model")


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(change(config) or config))


def edit_tensors(folder, change):
    path = folder / "model.safetensors"
    write_tensors(path, change({name: t.read() for name, t in open_tensors(path).items()}))


def test_loaders_ask_for_exactly_the_published_tensors(generation):
    files = shapes(generation)
    assert [(len(file), listing_digest(file)) for file in files] == LISTINGS[generation]


@pytest.mark.parametrize("name", ["lfm2-audio:2.5-jp", "lfm2-audio:2", "LiquidAI/LFM3-Audio-2B"])
def test_random_weights_never_end_and_need_no_table_in_memory(name):
    dialogue = registry.load_random(name, {}).dialogue
    exchange = dialogue.transcription(np.zeros((3, 2048), np.float32), None)
    assert exchange.prompt.shape[1] == 2048
    assert (exchange.answer.sequence.inputs["end_bias"] < 0).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t | {"extra": np.ones(1, np.float32)}, "too many, such as extra"),
        (lambda t: {k: v for k, v in t.items() if k != "depth_linear.bias"}, "no tensor depth_l"),
        (lambda t: t | {"depth_linear.bias": np.ones(3, np.float32)}, r"as \[3\], not"),
    ],
)
@pytest.mark.parametrize("generation", [2])
def test_other_tensors_are_refused(copy, change, message):
    edit_tensors(copy, change)
    with pytest.raises(sonant.ModelError, match=message):
        registry.load_model(copy, {})


def test_damaged_folders_name_the_cause(copy, generation):
    original = (copy / "config.json").read_text()
    for change, message in [
        (lambda c: c.pop("lfm") and None, "lfm is missing"),
        (lambda c: c["lfm"].update(hidden_size="wide"), "lfm.hidden_size must be a whole number"),
        (lambda c: c["lfm"].update(layer_types=["mamba"]), "layer_types must be one of"),
        (lambda c: c["lfm"].update(sliding_window=10**6), "sliding_window must be from 1 to"),
        (lambda c: c["lfm"].update(layer_types=[]), "do not fit together"),
    ]:
        edit_config(copy, change)
        with pytest.raises(sonant.ModelError, match=message):
            registry.load_model(copy, {})
        (copy / "config.json").write_text(original)
    (copy / "config.json").write_text(original[:-9])
    with pytest.raises(sonant.ModelError, match=r"cannot use .*config\.json"):
        registry.load_model(copy, {})
    (copy / "config.json").write_text(original, encoding="utf-16")
    assert registry.load_model(copy / "config.json", {}).dialogue
    shutil.rmtree(next(copy.glob("audio_*")))
    with pytest.raises(sonant.ModelError, match=r"audio_(de)?tokenizer"):
        registry.load_model(copy, {})


def test_a_family_leaves_other_folders_alone(folder, generation, tmp_path):
    for path in (folder(5 - generation), tmp_path, folder(generation) / "tokenizer.json"):
        assert FAMILIES[generation].load_path(path, {}) is None


@pytest.mark.parametrize("generation", [2])
def test_the_japanese_model_is_known_by_its_blocks(copy):
    edit_config(copy, lambda config: config.update(interleaved_n_audio=9))
    model = registry.load_model(copy, {})
    assert (list(model.languages), list(model.presets)) == (["ja"], [])
    assert model.dialogue.speech_system("", None, None) == "Perform TTS in japanese."


@pytest.mark.parametrize("generation", [3])
def test_a_checkpoint_that_transformers_saved_again(copy, engine):
    keys = {"lfm": "text_config", "encoder": "audio_encoder_config", "depthformer": "depth_config"}
    prefixes = {
        "lfm.model.": "language_model.",
        "encoder.lfm.lfm.": "audio_encoder.lfm.",
        "encoder.": "audio_encoder.",
        "mlp.model.0.": "audio_projector.layer_norm.",
        "mlp.model.1.": "audio_projector.linear_1.",
        "mlp.model.3.": "audio_projector.linear_2.",
        "depthformer.": "depth_decoder.",
        "codebook_embedding": "codebook_embedding",
        "": "depth_decoder.",
    }

    def renamed(name):
        old = next(filter(name.startswith, prefixes))
        return f"model.{prefixes[old]}{name.removeprefix(old)}"

    edit_config(copy, lambda c: {keys.get(k, k): v for k, v in c.items()})
    edit_config(copy, lambda c: c.update(maskgit_schedule=[4, 4, 4], num_codebooks=12))
    edit_tensors(copy, lambda t: {renamed(k): v for k, v in t.items() if "to_logits" not in k})
    with sonant.load(copy, device="cpu", precision="fp32", threads=1) as resaved:
        audio = [e.generate("Hi.", seed=1, max_frames=3).audio for e in (resaved, engine)]
    assert np.array_equal(*audio)


def test_a_model_comes_from_the_hub_by_name(folder, generation, tmp_path):
    family = FAMILIES[generation]
    with StandInHub(tmp_path / "hub") as hub:
        hub.add_folder(next(iter(family.aliases)), folder(generation))
        output = ("-o", tmp_path / "out.wav", "--max-frames", 2, "--device", "cpu")
        said = hub.sonant("say", "Hello.", "-m", family.name, *output)
        assert said.returncode == 0, said.stderr
        listed = json.loads(hub.sonant("models", family.name, "--json").stdout)
    assert listed["cached"]
    assert "USD 10M" in listed["licence"]
