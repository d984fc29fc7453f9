import json
import os
import shutil
import termios
from importlib.util import find_spec

import pytest

from sonant.models.pocket.config import GATED_REPO, OPEN_REPO, PRESETS
from sonant.weights.checkpoint import random_tensor
from sonant.weights.hub import HubFile, cached
from sonant.weights.tensors import open_tensors
from tests.models.pocket.cases import CASES, CLIP, RECORDED
from tests.support.checkpoints import write_tensors
from tests.support.hub import StandInHub

VARIANT = "english_2m_2026-10"
PREFIX = f"languages/{VARIANT}/"
EVERY_VOICE = """
import sys, sonant
with sonant.load(sys.argv[1], device="cpu") as engine:
    for voice in (*engine.voices, sys.argv[2]):
        print(engine.generate("Hi.", voice=voice, max_frames=1).stats.frames)
"""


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


@pytest.mark.accept
def test_after_a_pull_every_preset_speaks_with_the_hub_gone(hub, published, tmp_path):
    alba = published[OPEN_REPO, f"{PREFIX}embeddings/alba.safetensors"]
    voices = {(OPEN_REPO, f"{PREFIX}embeddings/{name}.safetensors"): alba for name in PRESETS}
    hub.files, model = published | voices, f"pocket-tts:{VARIANT}"
    home = {"SONANT_HOME": str(tmp_path / "home")}
    pulled = hub.sonant("pull", model, "--device", "cpu", **home)
    assert "with 27 preset voices" in pulled.stdout, pulled.stderr
    packed = {path: path.stat().st_ino for path in tmp_path.glob("home/cache/weights/*")}

    hub.files, hub.requests = {}, []
    run = hub.python("-c", EVERY_VOICE, model, CLIP, **home)
    assert (run.stdout.split(), hub.requests) == (["1"] * 28, []), run.stderr
    assert packed == {path: path.stat().st_ino for path in tmp_path.glob("home/cache/weights/*")}

    [entry] = json.loads(hub.sonant("cache", "--json", **home).stdout)
    assert (entry["model"], entry["repositories"]) == (model, [GATED_REPO])
    assert entry["packed_bytes"] == sum(path.stat().st_size for path in packed)
    assert entry["downloaded_bytes"] == len(published[GATED_REPO, f"{PREFIX}model.safetensors"])
    assert f"hf cache rm model/{GATED_REPO}" in hub.sonant("cache", "remove", model, **home).stdout


def test_a_pull_never_settles_for_the_built_in_model(hub):
    run = hub.sonant("pull", "--device", "cpu")
    assert run.returncode == 1 and "cannot download" in run.stderr


@pytest.mark.parametrize("trouble", ["silent", "refusing", "offline"])
def test_with_no_model_named_tiny_speaks_after_one_line(trouble, hub, tmp_path):
    hub.silent = trouble == "silent"
    result = say(
        hub, tmp_path, HF_HUB_OFFLINE=str(int(trouble == "offline")), HF_HUB_ETAG_TIMEOUT="1"
    )
    [line] = result.stderr.splitlines()
    assert "pocket-tts" in line and "'tiny'" in line
    assert ("within 1 s" in line) == (trouble == "silent")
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


FETCH = """
import sys
from sonant.errors import DownloadError
from sonant.models.registry import locate
for name in sys.argv[1:]:
    try:
        print(locate(name))
    except DownloadError as error:
        print(error)
"""


def fetch(hub, *names, **environment):
    """The path or the error for each name."""
    return hub.python("-c", FETCH, *names, **environment).stdout.splitlines()


def test_each_failure_names_its_cause(hub):
    hub.files, hub.gated = {("a/gated", "x.json"): b"{}", ("a/b", "late.json"): b"{}"}, {"a/gated"}
    hub.faults = {
        "/revision/v9": (404, {"X-Error-Code": "RevisionNotFound"}),
        "/limited": (429, {}),
        "/disabled": (403, {"X-Error-Message": "Access to this resource is disabled."}),
        "/expired": (401, {"X-Error-Message": "Invalid credentials in Authorization header"}),
        "/late.json": (403, {}),
        "/portal": (200, {}),
    }
    causes = {
        "a/b@v9": "the repository has no such revision",
        "hf://a/b/limited": "limiting requests",
        "hf://a/b/disabled": "has disabled the repository",
        "hf://a/b/expired": "check your token",
        "a/b": "refused with status 403",
        "hf://a/b/portal": "something other than the hub answered",
        "a/b--c": "not a valid name",
        "a/gated": "the repository is gated",
    }
    for line, cause in zip(fetch(hub, *causes), causes.values(), strict=True):
        assert cause in line


@pytest.mark.accept
def test_a_slow_link_is_not_a_missing_one(hub):
    hub.files, hub.delay_s = {("a/b", "x.json"): b"{}"}, 2.1
    assert fetch(hub, "hf://a/b/x.json")[0].endswith("/x.json")


@pytest.mark.skipif(bool(find_spec("socksio")), reason="the client can use a SOCKS proxy")
def test_a_proxy_that_the_client_cannot_use_is_named(hub):
    port = hub._server.server_port
    for scheme, message in ("socks5", "pip install socksio"), ("socks", "unknown scheme"):
        proxy = f"{scheme}://ann:secret@127.0.0.1:{port}"
        [line] = fetch(hub, "hf://a/b/c", ALL_PROXY=proxy, all_proxy=proxy)
        assert message in line and "secret" not in line


def test_a_cache_that_cannot_be_read_holds_nothing(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "/" + "x" * 300)
    assert cached(HubFile("a/b", "c")) is None


def test_a_failed_connection_gives_the_systems_reason(hub):
    endpoint = f"https://127.0.0.1:{hub._server.server_port}"
    assert "no answer from the hub ([SSL" in fetch(hub, "hf://a/b/c", HF_ENDPOINT=endpoint)[0]


def test_a_token_opens_a_gated_file_and_a_branch_is_then_found_offline(hub):
    hub.files, hub.gated = {("a/b", "x.json"): b"{}", ("a/b", "y.json"): b"[]"}, {"a/b"}
    [path] = fetch(hub, "hf://a/b/x.json@abc", HF_TOKEN=hub.TOKEN)
    again, other = fetch(hub, "hf://a/b/x.json@abc", "hf://a/b/y.json", TRANSFORMERS_OFFLINE="1")
    assert again == path and os.path.isfile(path)  # noqa: PTH113 (an error is too long for Path)
    assert "TRANSFORMERS_OFFLINE is set" in other


def test_progress_is_shown_on_a_terminal_and_kept_out_of_logs(hub):
    hub.files = {(repo, "model.safetensors"): bytes(1000) for repo in ("a/b", "a/c", "a/d", "a/e")}
    assert hub.python("-c", FETCH, "hf://a/b/model.safetensors", "a/c").stderr == ""
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    fetch(hub, "hf://a/d/model.safetensors", "a/e", stderr=terminal)
    os.write(terminal, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(screen, 1 << 16)
    os.close(screen), os.close(terminal)
    assert b"model.safetensors: 100%" in shown and b"Fetching 1 files: 100%" in shown
