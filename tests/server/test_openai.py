import base64
import io
import json
import wave

import httpx2
import numpy as np
import pytest

from sonant.audio.recordings import read_recording
from tests.server.servers import CLIP, SHORT, floats, wait_until


def events(text):
    return [json.loads(line.removeprefix("data: ")) for line in text.splitlines() if line]


def test_audio_equals_the_engines(server, tiny):
    reply = server.speak("It costs $5.", voice={"id": "john"}, seed=3, speed=1.5, model="tts-1")
    chunks = tiny.stream("It costs $5.", voice="john", seed=3, speed=1.5)
    np.testing.assert_allclose(floats(reply.content), np.concatenate(list(chunks)), atol=1e-4)
    assert reply.headers["transfer-encoding"] == "chunked"
    stated = [reply.headers[f"x-{name}"] for name in ("sample-rate", "encoding", "maya3-voice")]
    assert stated == ["24000", "pcm_s16le", "john"]


@pytest.mark.parametrize(
    ("format", "media_type"),
    [
        (None, "audio/mpeg"),
        ("opus", "audio/ogg"),
        ("aac", "audio/aac"),
        ("flac", "audio/flac"),
        ("wav", "audio/wav"),
    ],
)
def test_formats_decode_to_the_same_length_and_loudness(server, format, media_type):
    plain = floats(server.speak(seed=1).content)
    reply = server.speak(seed=1, response_format=format)
    heard = read_recording(reply.content, max_seconds=10)
    assert reply.headers["content-type"] == media_type
    assert heard.seconds == pytest.approx(len(plain) / 24000, abs=0.12)
    assert heard.audio.std() == pytest.approx(plain.std(), rel=0.15)


def test_a_whole_reply_states_its_true_length(server):
    reply = server.speak(response_format="wav", stream=False, sample_rate=16000)
    with wave.open(io.BytesIO(reply.content)) as file:
        assert file.getframerate() == 16000
        assert 44 + 2 * file.getnframes() == int(reply.headers["content-length"])


def test_a_whole_reply_is_bounded(server, monkeypatch):
    monkeypatch.setattr("sonant.server.speaking.MAX_BUFFERED_S", 5)
    assert server.speak("[pause 9s]", stream=False).json()["error"]["param"] == "stream"


def test_events_carry_the_same_audio(server):
    *deltas, done = events(server.speak(seed=1, stream_format="sse").text)
    audio = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert audio == server.speak(seed=1).content
    assert done["type"] == "speech.audio.done"
    assert done["usage"]["audio_s"] == pytest.approx(len(audio) / 48000)
    assert done["usage"]["input_tokens"] == len(SHORT)


@pytest.mark.parametrize("text", ["...", "🙂", " "])
def test_nothing_to_say_is_a_short_silence(server, text):
    audio = floats(server.speak(text).content)
    assert len(audio) > 2400
    assert not audio.any()


def test_foreign_names_and_fields_are_accepted(server):
    def audio(**fields):
        return server.speak(seed=1, **fields).raise_for_status().content

    assert audio(voice="Alloy", instructions="Be cheerful.", unheard_of=1) == audio()
    assert audio(voice="nova") == audio(voice="john") != audio(voice="lj")


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"input": ""}, "input"),
        ({"input": 5}, "input"),
        ({"input": "a" * 20_001}, "20,000"),
        ({"speed": True}, "speed"),
        ({"speed": 9}, "speed"),
        ({"seed": -1}, "seed"),
        ({"response_format": "midi"}, "response_format"),
        ({"response_format": "opus", "sample_rate": 44100}, "48000"),
        ({"sample_rate": 383_999}, "48000"),
        ({"voice": "nobody"}, "john"),
        ({"language": "French"}, "French"),
        ({"lang": "é\r\nX-Evil: 1"}, "language"),
        ({"top_k": 5}, "top_k"),
    ],
)
def test_bad_requests_name_their_fault(server, fields, named):
    reply = server.speak(**fields)
    assert reply.status_code == 400
    assert reply.json()["error"].keys() == {"message", "type", "param", "code"}
    assert named in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"{", b"\xff", b'{"input": "\\ud83d"}', b"[" * 99_999]
)
def test_bad_json_is_refused(server, body):
    assert server.http.post("/v1/audio/speech", content=body).status_code == 400


def test_json_needs_no_content_type_and_may_have_a_byte_order_mark(server):
    body = '{"input": "Hi."}'.encode("utf-8-sig")
    assert server.http.post("/v1/audio/speech", content=body).status_code == 200


@pytest.mark.parametrize("stream_format", ["audio", "sse"])
def test_a_failure_is_never_a_clean_end(server, breaking, stream_format):
    received = b""
    with pytest.raises(httpx2.RemoteProtocolError), server.stream(stream_format=stream_format) as r:
        for data in r.iter_bytes():
            received += data
    assert received
    assert stream_format == "audio" or events(received.decode())[-1]["type"] == "error"


def test_a_disconnect_cancels(server):
    sample = 'sonant_speeches_total{outcome="cancelled",protocol="openai"}'
    before = server.metric(sample)
    with server.stream() as reply:
        next(reply.iter_bytes())
    wait_until(lambda: server.metric(sample) == before + 1)


def test_a_disconnect_cancels_a_whole_reply(server):
    before, body = server.metric("sonant_audio_seconds_total"), {"input": "Go on. " * 2800}
    with pytest.raises(httpx2.ReadTimeout):
        server.http.post("/v1/audio/speech", json=body | {"stream": False}, timeout=0.2)
    wait_until(lambda: not server.service.leases)
    assert server.metric("sonant_audio_seconds_total") - before < 300


def test_pickers_find_the_model_and_the_voices(server):
    assert server.http.get("/v1/audio/models").json() == {"models": [{"id": "tiny"}]}
    assert server.http.get("/v1/models").json()["data"][0]["id"] == "tiny"
    assert [v["id"] for v in server.http.get("/v1/audio/voices").json()["voices"]] == ["john", "lj"]
    assert server.http.get("/v1/").json()["error"]["code"] == "not_found"


def test_a_voice_is_added_used_and_removed(server):
    assert server.add_voice("Zoë", consent="cons_1").json()["id"] == "Zoë"
    assert server.add_voice("ZOË").status_code == 409
    assert server.add_voice("Zoë", replace="true").status_code == 200
    assert server.http.get("/v1/audio/voices").json()["voices"][-1]["name"] == "Zoë"
    assert server.speak(voice="zoë", seed=1).content != server.speak(seed=1).content
    deleted = {"id": "Zoë", "object": "audio.voice.deleted", "deleted": True}
    assert server.http.delete("/v1/audio/voices/Zoë").json() == deleted
    assert server.http.delete("/v1/audio/voices/Zoë").status_code == 404
    assert server.speak(voice="zoë").status_code == 400


@pytest.mark.parametrize(
    ("name", "clip"), [("john", CLIP), ("../out", CLIP), ("", CLIP), ("ok", b""), ("ok", b"text")]
)
def test_an_unusable_voice_is_not_stored(server, tmp_path, name, clip):
    assert server.add_voice(name, clip).status_code == 400
    assert not list(tmp_path.rglob("*.voice"))


def test_a_model_that_only_speaks_does_not_transcribe(server):
    reply = server.http.post("/v1/audio/transcriptions", files={"file": CLIP})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "model")


def test_events_carry_the_times_of_words_on_request(server):
    lines = server.speak("It is 5.", stream_format="sse", word_timings=True).text.split("\n\n")
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line]
    words = [word for event in events for word in event.get("words", ())]
    assert [word["text"] for word in words] == ["It", "is", "5."]
    assert 0 < words[-1]["start_s"] < words[-1]["end_s"] <= events[-1]["usage"]["audio_s"]
    assert server.speak(word_timings=True).json()["error"]["param"] == "word_timings"


@pytest.mark.parametrize("name", ["tiny", "tts-1", "someone/model"])
def test_a_model_is_retrieved_by_any_name_that_reaches_it(server, name):
    assert server.http.get(f"/v1/models/{name}").json()["id"] == "tiny"
