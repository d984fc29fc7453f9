"""Several models on one port. "French" is `tiny` with another language, one voice and styles."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sonant import voices
from sonant.errors import DownloadError
from sonant.models import registry
from sonant.server.config import read_config
from tests.models.lfm.checkpoints import write_lfm2
from tests.server.servers import CLIP, SHORT, serving, wait_until


@pytest.fixture(scope="module", autouse=True)
def _french():
    def load_model(name, options, real=registry.load_model):
        if name != "french":
            return real(name, options)
        model = real("tiny", options)
        model.name, model.languages, model.clones = "french", ["fr"], False
        model.presets, model.default_voice = ["john"], "john"
        model.takes_instruction = True
        return model

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "load_model", load_model)
        yield


def configured(**config):
    usual = {"model": ["french", "tiny"], "device": "cpu", "threads": 1, "max_requests": 4}
    return serving(settings=read_config(usual | config).settings())


@pytest.fixture(scope="module")
def several(_french, tmp_path_factory):
    folder = str(write_lfm2(tmp_path_factory.mktemp("lfm")))
    profiles = {
        "Jean": {"model": "french", "speed": 2},
        "marin": {"voice": "john", "language": "fr"},
        "sage": {"description": "A calm voice."},
    }
    with configured(models={"ears": {"model": folder}}, voices=profiles, voice="lj") as server:
        yield server


def loaded(server):
    return [model["name"] for model in server.health()["models"] if model["loaded"]]


def listed(server, **query):
    found = server.http.get("/v1/audio/voices", params=query).json()["voices"]
    return {voice["name"]: voice["stored"] for voice in found}


@pytest.fixture
def routes(several, monkeypatch):
    """Where each request since has gone."""
    taken, route = [], several.service.catalog.route

    async def noting(*arguments):
        taken.append(await route(*arguments))
        return taken[-1]

    monkeypatch.setattr(several.service.catalog, "route", noting)
    return taken


@pytest.mark.parametrize(
    ("fields", "model", "voice"),
    [
        ({}, "tiny", "lj"),
        ({"model": "tts-1", "voice": "alloy"}, "tiny", "lj"),
        ({"model": 7}, "tiny", "lj"),
        ({"model": "FRENCH"}, "french", None),
        ({"language": "fr-CA"}, "french", None),
        ({"voice": "john"}, "tiny", "john"),
        ({"voice": "john", "language": "French"}, "french", "john"),
        ({"voice": "jean"}, "french", None),
        ({"voice": "marin", "language": "en"}, "french", "john"),
        ({"voice": "french"}, "french", None),
        ({"voice": "jean", "model": "tiny"}, "tiny", "lj"),
    ],
)
def test_a_request_picks_by_name_then_voice_then_language(several, routes, fields, model, voice):
    assert several.speak(**fields).is_success
    assert (routes[0].model.name, routes[0].options.get("voice")) == (model, voice)


def test_every_protocol_names_its_model(several, routes):
    several.http.post("/tts/bytes", json={"transcript": SHORT, "model_id": "french"})
    several.http.post("/v1/text-to-speech/john", json={"text": SHORT, "model_id": "french"})
    item = {"content": [{"text": SHORT}]}
    for path, message in {
        "/tts/websocket": {"transcript": SHORT, "model_id": "french"},
        "/v1/text-to-speech/john/stream-input?model_id=french": {"text": SHORT},
        "/v1/tts/stream": {"type": "speak", "context_id": "a", "text": SHORT, "model": "french"},
        "/v1/realtime?model=french": {"type": "response.create", "response": {"input": [item]}},
    }.items():
        before = len(routes)
        with several.socket(path) as socket:
            socket.send(**message)
            wait_until(lambda before=before: len(routes) > before)
    assert [route.model.name for route in routes] == ["french"] * 6


def test_a_profile_carries_a_speed_and_a_description(several, routes):
    plain, fast = (len(several.speak(seed=1, speed=1, voice=v).content) for v in ("french", "jean"))
    assert fast == pytest.approx(plain / 2, rel=0.1)
    assert several.speak(voice="sage", instructions="Slowly.", max_frames=2).is_success
    assert routes[-1].model.name == "french"
    assert routes[-1].options["instruction"] == "A calm voice. Slowly."


def test_a_speaker_and_a_transcriber_share_the_port(several):
    def transcribe(model):
        form = {"data": {"model": model}, "files": {"file": CLIP[:20044]}}
        return several.http.post("/v1/audio/transcriptions", **form)

    assert "only speaks" in transcribe("tiny").text
    assert "only speaks" not in transcribe("whisper-1").text
    names = [model["id"] for model in several.http.get("/v1/models").json()["data"]]
    assert names == ["tiny", "ears", "french"]
    with several.wyoming() as peer:
        peer.send("describe")
        info = peer.next()[1]
    languages = {voice["name"]: voice["languages"] for voice in info["tts"][0]["voices"]}
    assert [languages[name] for name in ("default", "french", "marin")] == [["en"], ["fr"], ["fr"]]
    assert [model["name"] for model in info["asr"][0]["models"]] == ["ears"]


def test_lists_hold_what_can_be_used_and_say_what_is_stored(several):
    voices.add("anna", CLIP)
    assert listed(several, model="french") == dict.fromkeys(
        ["john", "Jean", "marin", "sage"], False
    )
    assert "french can use" in several.speak(model="french", voice="anna").text
    assert "french can use" in several.speak(model="french", voice="lj").text
    voices.add("lj", CLIP)  # A stored voice hides a preset, here as in the engine.
    assert [name for name, stored in listed(several).items() if stored] == ["lj", "anna"]
    assert several.http.delete("/v1/audio/voices/lj").is_success
    assert several.add_voice("jean").status_code == several.add_voice("lj").status_code == 400


def test_a_deleted_default_or_alias_stops_no_other_voice():
    for name in ("anna", "bob"):
        voices.add(name, CLIP)
    config = {"voice": "anna", "alias": {"nova": "bob"}, "voices": {"boss": {"voice": "bob"}}}
    with configured(model="tiny", idle_unload=0.2, **config) as server:
        assert server.speak(voice="nova").is_success and "boss" in listed(server)
        assert server.http.delete("/v1/audio/voices/anna").is_success
        voices.remove("bob")
        wait_until(lambda: not loaded(server))
        assert server.speak(voice="john").is_success
        assert list(listed(server)) == ["john", "lj"]
        for voice in (None, "nova", "boss"):
            assert "is gone" in server.speak(voice=voice).json()["error"]["message"]
        assert server.add_voice("anna").is_success and server.speak().is_success


def test_models_take_turns_within_the_memory_budget():
    with configured(max_memory=20) as server:
        assert loaded(server) == ["tiny"]
        with server.busy():
            assert "no memory" in server.speak(model="french").json()["error"]["message"]
        wait_until(server.is_idle)
        with ThreadPoolExecutor() as pool:
            replies = pool.map(lambda _: server.speak(model="french"), range(4))
            assert all(reply.is_success for reply in replies)
        assert loaded(server) == ["french"]
        wait_until(server.is_idle)
        assert server.speak().is_success and loaded(server) == ["tiny"]


def test_a_model_that_fails_to_load_stops_no_other_and_is_tried_again(monkeypatch):
    def fail(*_):
        raise DownloadError("/secret/path is unreachable", "no network")

    with configured() as server:
        with monkeypatch.context() as patch:
            patch.setattr(registry, "load_model", fail)
            failed = server.speak(model="french")
            assert failed.status_code == 503 and "secret" not in failed.text
            assert server.speak().is_success
        assert server.speak(model="french").is_success


def test_the_operators_voices_may_be_files_but_a_requests_may_not(tmp_path, monkeypatch):
    (clip := tmp_path / "me.wav").write_bytes(CLIP)
    monkeypatch.setattr("sonant.weights.hub.fetch", lambda _: clip)
    remote = "hf://someone/voices/me.wav"
    with configured(model="tiny", voice=str(clip), voices={"me": {"voice": remote}}) as server:
        assert server.speak(seed=1).content == server.speak(seed=1, voice="me").content
        assert "there is no voice" in server.speak(voice=remote).text
