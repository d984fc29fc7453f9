"""Community models, as upstream's README runs them: a config on the hub, and a voice or none."""

import json

import pytest
import yaml

from sonant.models.pocket.config import FALLBACK_CLIP, GATED_REPO, OPEN_REPO
from tests.models.pocket.cases import CASES, CLIP
from tests.support.hub import StandInHub

REPO, COMMIT = "someone/pocket-tts-czech", "7b" * 20
MODEL = f"hf://{REPO}/czech.yaml@{COMMIT}"
KYUTAIS = "languages/english/model.safetensors"
# For each pair of arguments, a model and a voice: the weights' repository, or the error.
SPEAK = """
import sys, sonant
from sonant.engine.introspection import model_of
from sonant.weights import hub
for model, voice in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        with sonant.load(model, device="cpu") as engine:
            assert engine.generate("Ahoj.", voice=voice or None, max_frames=2).stats.frames == 2
            print(*hub.source_of(model_of(engine).origin.paths[0])[:2])
    except sonant.SonantError as error:
        print(type(error).__name__, error)
"""


@pytest.fixture
def hub(tmp_path):
    folder = CASES["lsd"].write(tmp_path)
    with StandInHub(tmp_path / "hf") as hub:
        hub.add_folder(REPO, folder)
        hub.files[REPO, "voices/eleni.wav"] = hub.files[FALLBACK_CLIP[:2]] = CLIP.read_bytes()
        hub.files[OPEN_REPO, KYUTAIS] = hub.files[REPO, "model.safetensors"]
        yield hub


def publish(hub, name, weights, spare=None):
    config = CASES["lsd"].narrow_config()
    config |= {"weights_path": weights, "weights_path_without_voice_cloning": spare}
    hub.files[REPO, name] = yaml.safe_dump(config).encode()
    return f"hf://{REPO}/{name}@{COMMIT}"


def speak(hub, *pairs, **environment):
    run = hub.python("-c", SPEAK, *(word for pair in pairs for word in pair), **environment)
    assert run.returncode == 0, run.stderr
    return run.stdout.splitlines()


@pytest.mark.accept
def test_the_readmes_commands_speak_and_then_work_offline(hub, tmp_path):
    publish(hub, "czech.yaml", f"hf://{REPO}/model.safetensors@{COMMIT}")
    voice = f"hf://{REPO}/voices/eleni.wav@{COMMIT}"
    output = "-o", tmp_path / "a.wav", "--max-frames", 2, "--device", "cpu", "--json"
    run = hub.sonant("say", "Ahoj.", "-m", MODEL, "-v", voice, *output)
    assert json.loads(run.stdout)["frames"] == 2
    assert not any(FALLBACK_CLIP.path in path for _, path in hub.requests)

    [unreachable] = speak(hub, (MODEL, ""), HF_HUB_OFFLINE="1")
    assert unreachable.startswith("VoiceError") and "pass a recording" in unreachable
    assert hub.sonant("pull", MODEL, "--device", "cpu").stderr == ""
    url = f"https://huggingface.co/{REPO}/blob/{COMMIT}/voices/eleni.wav"
    pairs = (MODEL, ""), (MODEL, voice), (MODEL, url), (MODEL, f"hf://{REPO}/gone.wav")
    *spoken, missing = speak(hub, *pairs, HF_HUB_OFFLINE="1")
    assert spoken == [f"{REPO} model.safetensors"] * 3
    assert missing.startswith(f"VoiceError cannot download {REPO}/gone.wav")


def test_the_spare_weights_are_only_ever_the_same_models(hub):
    hub.gated, spare = {GATED_REPO}, f"hf://{OPEN_REPO}/{KYUTAIS}"
    weights = hub.files.pop((REPO, "model.safetensors"))
    hub.files[REPO, "own.safetensors"] = hub.files[REPO, "open.safetensors"] = weights
    own, gone = f"hf://{REPO}/own.safetensors", f"hf://{REPO}/gone.safetensors"
    configs = [
        (f"hf://{GATED_REPO}/{KYUTAIS}", spare),  # This leaves Kyutai's weights in the cache.
        (gone, f"hf://{REPO}/open.safetensors"),
        (own, f"hf://{REPO}/open.safetensors"),
        (own, spare),
        ("own.safetensors", spare),
        (gone, spare),
        (f"hf://{GATED_REPO}/languages/french/model.safetensors", spare),
    ]
    lines = speak(hub, *((publish(hub, f"{i}.yaml", *c), CLIP) for i, c in enumerate(configs)))
    assert lines[:2] == [f"{OPEN_REPO} {KYUTAIS}", f"{REPO} open.safetensors"]
    assert lines[2:5] == [f"{REPO} own.safetensors"] * 3
    assert lines[5].startswith(f"RefusedError cannot download {REPO}/gone.safetensors")
    assert "gated" in lines[6]
