import base64

import pytest

from sonant.server.sockets import Session
from tests.server.servers import CLIP, LONG, SHORT


@pytest.fixture
def socket(server):
    with server.socket("/v1/tts/stream") as socket:
        metadata = socket.next()
        assert (metadata["type"], metadata["sample_rate"]) == ("metadata", 24000)
        yield socket


def test_text_and_binary_frames_carry_the_same_audio(server, socket):
    expected = server.speak(seed=1).content
    socket.send(type="speak", context_id="a", text=SHORT, seed=1, voice="plain", lang="auto")
    *chunks, end = socket.until("end")
    assert b"".join(base64.b64decode(chunk["audio"]) for chunk in chunks) == expected
    assert (end["reason"], end["audio_s"]) == ("end", len(expected) / 48000)
    socket.send(type="speak", context_id="é", text=SHORT, seed=1, binary=True)
    *frames, _ = socket.until("end")
    assert {frame[:6] for frame in frames} == {b"\2\0\0\0" + "é".encode()}
    assert b"".join(frame[6:] for frame in frames) == expected


def test_each_speak_ends_exactly_once(socket, monkeypatch):
    monkeypatch.setattr(Session, "max_contexts", 1)
    for id, code in ("a", None), ("a", "invalid_request"), ("b", "too_many_contexts"):
        socket.send(type="speak", context_id=id, text=LONG)
        assert code is None or socket.until("error")[-1]["code"] == code
    socket.send(type="cancel", context_id="a")
    assert socket.until("end")[-1]["reason"] == "cancelled"
    socket.send(type="cancel", context_id="a")
    socket.send(type="ping")
    assert socket.next() == {"type": "pong"}


def test_errors_have_mayas_codes(socket, breaking):
    socket.send(type="sing")
    assert socket.next()["context_id"] is None
    socket.send(type="speak", context_id="a", text=SHORT, max_frames=True)
    assert socket.next()["code"] == "invalid_request"
    socket.send(type="speak", context_id="a", text=SHORT)
    assert socket.until("end", "error")[-1]["code"] == "internal"


def test_voices_are_registered_as_json_or_as_a_form(server):
    fields = {"voice_id": "anna.v2", "ref_text": "Some words.", "lang": "en"}
    as_json = fields | {"ref_audio_b64": base64.b64encode(CLIP).decode()}
    created = server.http.post("/v1/voices", json=as_json)
    assert (created.status_code, created.json()["id"]) == (201, "anna.v2")
    again = server.http.post("/v1/voices", data=fields, files={"ref_audio": CLIP})
    assert again.json()["error"]["code"] == "voice_exists"
    fields["replace"] = "true"
    assert server.http.post("/v1/voices", data=fields, files={"ref_audio": CLIP}).status_code == 201
    listed = server.http.get("/v1/voices")
    assert [voice["ref_lang"] for voice in listed.json()["voices"]] == [None, None, None, "en"]
    assert "Some words" not in listed.text
    assert server.speak(voice="anna.v2").is_success
    assert server.http.delete("/v1/voices/anna.v2").json() == {"id": "anna.v2", "deleted": True}
    assert server.http.delete("/v1/voices/anna.v2").json()["error"]["code"] == "voice_not_found"
    assert server.http.delete("/v1/voices/plain").status_code == 400


@pytest.mark.parametrize("audio", ["a", "é", ""])
def test_bad_base64_is_refused(server, audio):
    reply = server.http.post("/v1/voices", json={"voice_id": "a", "ref_audio_b64": audio})
    assert reply.status_code == 400
