import json
import socket

import pytest

from tests.server.servers import LONG, SHORT


class Peer:
    def __init__(self, file):
        self.file = file

    def send(self, kind, **data):
        self.write(json.dumps({"type": kind, "data": data}).encode() + b"\n")

    def write(self, data):
        self.file.write(data)
        self.file.flush()

    def next(self):
        header = json.loads(self.file.readline())
        data = json.loads(self.file.read(header["data_length"]))
        return header["type"], data, self.file.read(header["payload_length"])

    def until(self, kind):
        """The types of the events, without repeats, and their audio."""
        events = [self.next()]
        while events[-1][0] != kind:
            events.append(self.next())
        return list(dict.fromkeys(event[0] for event in events)), b"".join(e[2] for e in events)


@pytest.fixture
def peer(server):
    address = "127.0.0.1", server.wyoming_port
    with socket.create_connection(address, 30) as connection, connection.makefile("rwb") as file:
        yield Peer(file)


def test_info_lists_the_voices_and_unknown_events_are_ignored(peer):
    peer.write(b'{"type": "audio-chunk", "payload_length": 3}\nabc')
    peer.send("describe")
    (program,) = peer.next()[1]["tts"]
    assert program["supports_synthesize_streaming"]
    assert [voice["name"] for voice in program["voices"]] == ["default", "john", "lj"]


def test_a_whole_text_has_one_start_and_one_stop(peer):
    for _ in range(2):
        peer.send("synthesize", text=f"{SHORT}\n\n{SHORT}", voice={"name": "john"})
    for _ in range(2):
        kinds, audio = peer.until("audio-stop")
        assert kinds == ["audio-start", "audio-chunk", "audio-stop"]
        assert any(audio)


def test_ssml_is_not_read_out_by_a_server_that_does_not_normalise(server, peer, monkeypatch):
    monkeypatch.setitem(server.service.settings.defaults, "normalize", False)
    peer.send("synthesize", text='<speak><break time="9s"/></speak>', text_format="ssml")
    audio = peer.until("audio-stop")[1]
    assert len(audio) >= 9 * 48000 and not any(audio)


def test_a_stream_speaks_early_and_ignores_the_repeated_text(peer):
    peer.send("synthesize-start")
    peer.send("synthesize-chunk", text=SHORT)
    assert peer.until("audio-chunk")[0] == ["audio-start", "audio-chunk"]
    peer.send("synthesize", text=LONG)
    peer.send("synthesize-stop")
    kinds, audio = peer.until("synthesize-stopped")
    assert kinds[-2:] == ["audio-stop", "synthesize-stopped"]
    assert len(audio) < 4 * 48000


@pytest.mark.parametrize(
    ("voice", "text", "ending"),
    [("nobody", SHORT, "error"), ("lj", "a" * 20_001, "error"), ("lj", "", "audio-stop")],
    ids=["voice", "long", "empty"],
)
def test_a_stream_is_always_stopped(peer, voice, text, ending):
    peer.send("synthesize-start", voice={"name": voice})
    peer.send("synthesize-chunk", text=text)
    peer.send("synthesize-stop")
    assert peer.until("synthesize-stopped")[0][-2] == ending


def test_a_failure_has_no_audio_stop(peer, breaking):
    peer.send("synthesize", text=SHORT)
    assert peer.until("error")[0] == ["audio-start", "audio-chunk", "error"]
    peer.send("ping")
    assert peer.next()[0] == "pong"


def test_what_a_web_page_could_send_ends_the_connection(peer):
    peer.write(b'POST / HTTP/1.1\r\n\r\n{"type": "describe"}\n')
    assert peer.file.read() == b""


def test_a_large_event_is_refused_before_it_is_sent(peer):
    peer.write(b'{"type": "synthesize", "data_length": 1000000000}\n')
    assert peer.next()[1]["code"] == "too_large"


def test_leaving_frees_the_seat(peer):
    peer.send("synthesize-start")
    assert peer.next()[0] == "audio-start"
