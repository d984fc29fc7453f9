import base64
from functools import partial

import pytest

import sonant
from sonant.audio.encoding import encode
from sonant.server.sockets import Session
from tests.models.lfm.cases import tone
from tests.models.maya2.cases import write_model
from tests.server.servers import CLIP, LONG, SHORT, serving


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


def test_a_voice_is_cloned_in_the_mode_it_was_registered_in(tmp_path):
    modes, said = ("icl", "icl_spk", "spk"), {"seed": 1, "max_frames": 3}
    load = partial(sonant.load, write_model(tmp_path), device="cpu", threads=1, kv_memory_mb=64)
    clip = encode(*tone(0.6), "wav")
    with serving(load) as server:

        def register(mode, text):
            fields = {"voice_id": mode, "mode": mode, "ref_text": text, "lang": "auto"}
            return server.http.post("/v1/voices", data=fields, files={"ref_audio": clip}).json()

        assert register("icl", " ")["error"]["param"] == "ref_text"
        assert tuple(register(mode, "Some words.")["mode"] for mode in modes) == modes
        listed = server.http.get("/v1/voices").json()["voices"][-3:]
        assert tuple(voice["mode"] for voice in listed) == modes
        heard = [server.speak(voice=mode, **said).content for mode in ("icl", "icl_spk")]
        ((engine, _),) = server.service._engines.values()
        meant = engine.generate(SHORT, voice="icl_spk", options={"clone": "icl"}, **said)
    assert heard[1] != heard[0] == meant.encode("pcm")


@pytest.mark.parametrize("audio", ["a", "é", ""])
def test_bad_base64_is_refused(server, audio):
    reply = server.http.post("/v1/voices", json={"voice_id": "a", "ref_audio_b64": audio})
    assert reply.status_code == 400


def test_words_are_timed_on_request(server):
    with server.socket("/v1/tts/stream") as socket:
        socket.send(type="speak", context_id="a", text="It is 5.", word_timings=True)
        words = [word for message in socket.until("end") for word in message.get("words", ())]
    assert [(word["text"], word["start"]) for word in words] == [("It", 0), ("is", 3), ("5.", 6)]
