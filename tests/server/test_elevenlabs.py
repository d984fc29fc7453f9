import base64
import json

import pytest
from websockets.exceptions import ConnectionClosed

from sonant.audio.recordings import read_recording
from tests.server.servers import CLIP, SHORT, serving

SPEECH = "/v1/text-to-speech/21m00Tcm4TlvDq8ikWAM"
MULTI, SINGLE = (f"{SPEECH}/{n}stream-input?output_format=pcm_16000" for n in ("multi-", ""))
TEXT = "  Pay $5,\nnow. Then rest. "


def post(server, path="", format="pcm_16000", **body):
    query = {"output_format": format}
    return server.http.post(SPEECH + path, params=query, json={"text": TEXT, "seed": 1} | body)


def until_final(socket):
    messages = [socket.next()]
    while not (messages[-1].get("isFinal") or messages[-1].get("error")):
        messages.append(socket.next())
    return messages


def audio(messages, key="audio"):
    return b"".join(base64.b64decode(message.get(key) or "") for message in messages)


def aligned(messages, key):
    return [item for m in messages if m.get("alignment") for item in m["alignment"][key]]


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.next()
    return closed.value.rcvd.code


@pytest.mark.parametrize("format", ["mp3_22050_32", "opus_48000_64", "wav_44100"])
def test_a_format_is_named_with_its_rate(server, format):
    for path in ("", "/stream"):
        reply = post(server, path, format, text=SHORT)
        assert reply.headers["content-type"].startswith("audio/")
        assert read_recording(reply.content, max_seconds=9).rate == int(format.split("_")[1])


def test_telephone_audio_speed_and_bad_formats(server):
    assert len(post(server, format="ulaw_8000", text="...").content) == 2000
    assert len(post(server, voice_settings={"speed": 2}).content) < 0.6 * len(post(server).content)
    for format in ("flac_24000", "pcm_1234", "pcm"):
        assert post(server, format=format).status_code == 400


def test_every_character_is_timed_in_order(server):
    whole = post(server, "/with-timestamps").json()
    lines = [json.loads(line) for line in post(server, "/stream/with-timestamps").iter_lines()]
    assert audio([whole], "audio_base64") == audio(lines, "audio_base64") == post(server).content
    assert "".join(aligned([whole], "characters")) == TEXT
    assert "".join(aligned(lines, "characters")) == TEXT + " "
    starts, ends = (aligned(lines, f"character_{side}_times_seconds") for side in ("start", "end"))
    times = [time for pair in zip(starts, ends, strict=True) for time in pair]
    assert times == sorted(times)
    assert ends[-1] == pytest.approx(len(audio(lines, "audio_base64")) / 32000, abs=0.002)


def test_times_count_from_each_message_unless_they_are_synced(server):
    def heard(query):
        with server.socket(f"{MULTI}&seed=1&auto_mode=true{query}") as socket:
            for text in (" ", "One two.", "", "Three"):
                socket.send(context_id="a", text=text)
            socket.send(context_id="a", close_context=True)
            return until_final(socket)

    relative, absolute, starts, origin = heard(""), heard("&sync_alignment=true"), [], 0
    for alignment in filter(None, (message.get("alignment") for message in relative)):
        starts += [origin + start for start in alignment["charStartTimesMs"]]
        origin = starts[-1] + alignment["charDurationsMs"][-1]
    assert starts == aligned(absolute, "charStartTimesMs")
    assert "".join(aligned(relative, "chars")).lstrip() == "One two. Three "
    assert relative[-1] == {"audio": None, "isFinal": True, "contextId": "a"}


def test_closing_the_socket_finishes_every_context(server):
    with server.socket(MULTI) as socket:
        socket.send(text="")
        socket.send(context_id="gone", close_context=True)
        for id in "ab":
            socket.send(context_id=id, text="And so")
        socket.send(close_socket=True)
        messages = until_final(socket) + until_final(socket)
        assert {message["contextId"] for message in messages if message["audio"]} == {"a", "b"}
        assert close_code(socket) == 1000


def test_compressed_audio_is_one_file_across_a_pause(server, monkeypatch):
    monkeypatch.setattr("sonant.server.contexts.PAUSE_S", 0)
    with server.socket(f"{SPEECH}/stream-input?output_format=opus_48000_32") as socket:
        socket.send(text="One. ")
        messages = [socket.next()]
        socket.send(text="Two. ")
        socket.send(text="")
        messages += until_final(socket)
        assert close_code(socket) == 1000
    assert audio(messages).count(b"OpusHead") == 1
    assert "".join(aligned(messages, "chars")).split() == ["One.", "Two."]


def test_a_context_that_failed_stays_failed(server):
    with server.socket(MULTI) as socket:
        socket.send(context_id="a", text="Please do not ", voice_settings={"speed": 9})
        socket.send(context_id="a", text="take the second dose.", flush=True)
        socket.send(context_id="a", close_context=True)
        assert [socket.next()["error"] for _ in range(2)] == ["invalid_request"] * 2


def test_a_failure_is_not_a_clean_close(server, breaking):
    with server.socket(SINGLE) as socket:
        socket.send(text=SHORT, flush=True)
        assert until_final(socket)[-1]["error"] == "internal"
        assert close_code(socket) == 1011


def test_the_key_may_come_in_the_first_message(monkeypatch):
    with serving(api_key="secret") as keyed:
        assert keyed.speak(headers={"xi-api-key": "secret"}).is_success
        for path in (SINGLE, MULTI):
            for offer in ({}, {"xi_api_key": "wrong"}, {"flush": 3}):
                with keyed.socket(path) as socket:
                    socket.send(text=SHORT, **offer)
                    assert socket.next()["error"] and close_code(socket) == 1008
            for offer in ({"xi_api_key": "secret"}, {"authorization": "Bearer secret"}):
                with keyed.socket(path) as socket:
                    socket.send(text=SHORT, flush=True, **offer)
                    assert socket.next()["audio"]
        monkeypatch.setattr("sonant.server.protocols.elevenlabs.sockets.STALL_S", 0.1)
        with keyed.socket(MULTI) as silent, pytest.raises(ConnectionClosed):
            silent.next()


def test_lists_take_its_shape_for_its_clients(server):
    def get(path):
        return server.http.get(path, headers={"xi-api-key": "any"}).json()

    added = server.http.post("/v1/voices/add", data={"name": "Anna"}, files={"files": CLIP})
    assert added.json()["voice_id"] == "Anna"
    listed = [(voice["voice_id"], voice["category"]) for voice in get("/v1/voices")["voices"]]
    assert listed == [("john", "premade"), ("lj", "premade"), ("Anna", "cloned")]
    assert get("/v2/voices?search=ann")["voices"] == [get("/v1/voices/Anna")]
    assert [model["model_id"] for model in get("/v1/models")] == ["tiny"]
