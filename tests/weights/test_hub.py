import json
import shutil

import pytest

from sonant.models.pocket.variants import GATED_REPO, OPEN_REPO
from sonant.weights.checkpoint import random_tensor
from sonant.weights.tensors import open_tensors
from tests.models.pocket.cases import CASES, CLIP, RECORDED
from tests.support.checkpoints import write_tensors
from tests.support.hub import StandInHub

VARIANT = "english_2m_2026-10"
PREFIX = f"languages/{VARIANT}/"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The files of the gated repository and of the open one, whose encoder is zeroed."""
    folder = CASES["english_2m"].write(tmp_path_factory.mktemp("published"))
    weights = folder / "model.safetensors"
    files = {(GATED_REPO, PREFIX + weights.name): weights.read_bytes()}
    tensors = open_tensors(weights)
    zeroed = {name: t.read() * (not name.startswith("mimi.encoder")) for name, t in tensors.items()}
    write_tensors(weights, zeroed, bf16=True)
    voice = {"audio_prompt": random_tensor("voice", (1, 9, 112))}
    write_tensors(folder / "embeddings/alba.safetensors", voice)
    for path in folder.rglob("*.*"):
        files[OPEN_REPO, PREFIX + path.relative_to(folder).as_posix()] = path.read_bytes()
    return files


@pytest.fixture
def hub(tmp_path):
    with StandInHub(tmp_path / "hf") as hub:
        yield hub


def say(hub, tmp_path, *arguments, **environment):
    usual = "Hello.", "-o", tmp_path / "a.wav", "--max-frames", 2, "--device", "cpu", "--json"
    return hub.sonant("say", *usual, *arguments, **environment)


def test_a_model_is_fetched_at_its_revision_and_cloning_waits_for_access(hub, published, tmp_path):
    hub.files, hub.gated, model = published, {GATED_REPO}, ("-m", f"pocket-tts:{VARIANT}")
    result = say(hub, tmp_path, *model)
    assert json.loads(result.stdout)["frames"] == 2
    pinned = f"/{OPEN_REPO}/resolve/a7056f505a4a8ca72d8b5fb1440071d6f1a35739/{PREFIX}"
    assert ("GET", f"{pinned}model.safetensors") in hub.requests

    hub.requests.clear()
    assert say(hub, tmp_path, *model).returncode == 0
    assert hub.requests == []
    assert json.loads(hub.sonant("models", model[1], "--json").stdout)["cached"]

    refused = say(hub, tmp_path, *model, "-v", CLIP)
    assert refused.returncode == 1 and len(refused.stderr.splitlines()) == 1
    assert "cannot clone" in refused.stderr and "hf auth login" in refused.stderr
    hub.gated.clear()
    assert say(hub, tmp_path, *model, "-v", CLIP).returncode == 0


@pytest.mark.parametrize("trouble", ["silent", "refusing", "offline"])
def test_with_no_model_named_tiny_speaks_after_one_line(trouble, hub, tmp_path):
    hub.silent = trouble == "silent"
    result = say(hub, tmp_path, HF_HUB_OFFLINE=str(int(trouble == "offline")))
    [line] = result.stderr.splitlines()
    assert "pocket-tts" in line and "'tiny'" in line
    assert json.loads(result.stdout)["frames"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-m", "pocket-tts"], "gated; accept its terms"),
        (["-v", "alba"], "tiny has no voice 'alba'"),
        (["-m", "nobody/nothing"], "the hub does not have it"),
    ],
)
def test_what_was_named_is_never_replaced(arguments, message, hub, tmp_path):
    hub.gated = {GATED_REPO, OPEN_REPO}
    result = say(hub, tmp_path, *arguments)
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]
    assert not (tmp_path / "a.wav").exists()


def test_a_community_repository_loads_by_its_id_and_then_offline(hub, tmp_path):
    folder = CASES["lsd"].write(tmp_path)
    shutil.copy(RECORDED / "voice.safetensors", folder)
    hub.add_folder("someone/voice", folder)
    for offline in "01":
        result = say(hub, tmp_path, "-m", "someone/voice", HF_HUB_OFFLINE=offline)
        assert json.loads(result.stdout)["frames"] == 2
