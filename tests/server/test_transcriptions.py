import json
from functools import partial

import pytest

import sonant
from sonant.audio.encoding import encode
from tests.models.lfm.cases import tone
from tests.models.lfm.checkpoints import write_lfm2
from tests.server.servers import serving

CLIP = encode(*tone(0.5), "flac")


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """A narrow model with random weights, whose words mean nothing but are always the same."""
    folder = write_lfm2(tmp_path_factory.mktemp("lfm"))
    return partial(sonant.load, folder, device="cpu", threads=1, kv_memory_mb=64)


@pytest.fixture(scope="module")
def expected(load):
    with load() as engine:
        text = engine.transcribe(CLIP).text
    assert text
    return text


def transcribe(server, clip=CLIP, **fields):
    return server.http.post("/v1/audio/transcriptions", data=fields, files={"file": clip})


def test_each_format_holds_the_engines_transcript(load, expected, monkeypatch):
    with serving(load) as server:
        assert transcribe(server, model="whisper-1").json() == {"text": expected}
        assert transcribe(server, response_format="text").text == expected + "\n"
        (segment,) = transcribe(server, response_format="verbose_json").json()["segments"]
        assert (segment["text"], segment["end"]) == (expected, 0.5)
        last_event = transcribe(server, stream="true").text.rpartition("\n\ndata: ")[2]
        assert json.loads(last_event) == {"type": "transcript.text.done", "text": expected}

        assert transcribe(server, b"no audio").status_code == 400
        assert transcribe(server, language="Klingon").status_code == 400
        monkeypatch.setattr("sonant.server.protocols.openai.MAX_RECORDING_S", 0.2)
        assert "split it" in transcribe(server).json()["error"]["message"]


def test_an_engine_in_its_own_process_transcribes(load, expected):
    with serving(load, engine_process=True) as server:
        assert transcribe(server).json() == {"text": expected}
