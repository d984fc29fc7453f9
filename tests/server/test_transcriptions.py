import json
import socket
import threading
from functools import partial

import pytest

import sonant
from sonant.audio.encoding import encode
from sonant.audio.samples import to_int16
from sonant.models.lfm.decoding import LfmStopRule
from tests.models.lfm.cases import tone
from tests.models.lfm.checkpoints import write_lfm2
from tests.server.servers import PATIENCE_S, serving, wait_until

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
        verbose = transcribe(server, response_format="verbose_json").json()
        (segment,) = verbose["segments"]
        assert (segment["text"], segment["end"], verbose["language"]) == (expected, 0.5, "en")
        srt, vtt = (transcribe(server, response_format=f).text for f in ("srt", "vtt"))
        assert srt.startswith("1\n00:00:00,000 --> ") and vtt.startswith("WEBVTT\n\n1\n")
        assert expected.split()[0][:8] in srt
        last_event = transcribe(server, stream="true").text.rpartition("\n\ndata: ")[2]
        assert json.loads(last_event) == {"type": "transcript.text.done", "text": expected}

        assert transcribe(server, b"no audio").status_code == 400
        assert transcribe(server, language="Klingon").status_code == 400
        monkeypatch.setattr("sonant.server.protocols.openai.MAX_RECORDING_S", 0.2)
        assert "split it" in transcribe(server).json()["error"]["message"]


def test_a_client_that_leaves_cancels_its_transcription(load, expected, monkeypatch):
    steps, resume, check = [], threading.Event(), LfmStopRule.check

    def held(rule, slots, indices, *rest):
        steps.extend(indices)
        resume.wait(PATIENCE_S)
        return check(rule, slots, indices, *rest)

    with serving(load) as server:
        monkeypatch.setattr(LfmStopRule, "check", held)
        request = server.http.build_request("POST", "/", files={"file": CLIP})
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(f"POST /v1/audio/transcriptions HTTP/1.1\r\n{head}\r\n".encode())
            connection.sendall(request.read())
            wait_until(lambda: steps)
        wait_until(lambda: not server.service.leases, PATIENCE_S / 2)
        resume.set()
        wait_until(lambda: server.is_idle())
        assert steps == [0]
        assert transcribe(server).json() == {"text": expected}


def test_home_assistant_is_transcribed(load, expected):
    samples, rate = tone(0.5)
    stereo = to_int16(samples).repeat(2).tobytes()
    with serving(load) as server, server.wyoming() as peer:
        peer.send("describe")
        assert peer.next()[1]["asr"][0]["models"][0]["installed"]
        for pcm, text in (stereo, expected), (b"", ""):
            peer.send("transcribe", language="en")
            peer.send("audio-start", rate=rate, width=2, channels=2)
            for start in range(0, len(pcm), 1001):
                peer.send("audio-chunk", pcm[start : start + 1001])
            peer.send("audio-stop")
            assert peer.next()[:2] == ("transcript", {"text": text, "language": "en"})
        peer.send("transcribe", language="Klingon")
        peer.send("audio-start", rate=rate, width=2, channels=2)
        peer.send("audio-chunk", stereo)
        peer.send("audio-stop")
        assert (peer.next()[0], peer.file.read()) == ("error", b"")
        wait_until(lambda: not server.service._uploads)


def test_an_engine_in_its_own_process_transcribes(load, expected):
    with serving(load, engine_process=True) as server:
        assert transcribe(server).json() == {"text": expected}
