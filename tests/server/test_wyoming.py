import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from sonant.server.discovery import announced
from tests.server.servers import LONG, SHORT, wait_until


@pytest.fixture
def peer(server):
    with server.wyoming() as peer:
        yield peer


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
    monkeypatch.setitem(server.service.settings.models[0].defaults, "normalize", False)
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


@pytest.mark.parametrize("second", ["synthesize", "synthesize-start"])
def test_leaving_is_noticed_behind_a_second_request(server, second):
    def cancelled():
        return server.metric('sonant_speeches_total{outcome="cancelled",protocol="wyoming"}')

    before = cancelled()
    with server.wyoming() as peer:
        peer.send("synthesize", text=LONG * 3)
        peer.send(second, text=LONG)
        peer.send("ping")
        assert "audio-stop" not in peer.until("pong")[0]
        peer.until("audio-chunk")
    wait_until(lambda: cancelled() == before + 1)


def test_audio_for_a_model_that_only_speaks_is_refused_and_nothing_hangs(peer):
    peer.send("transcribe")
    peer.send("audio-start", rate=16000, width=2, channels=1)
    peer.send("audio-chunk", bytes(640))
    peer.send("audio-stop")
    assert "only speaks" in peer.next()[1]["text"]
    assert peer.file.read() == b""


def test_an_event_that_never_finishes_ends_the_connection(peer, monkeypatch):
    monkeypatch.setattr("sonant.server.protocols.wyoming.STALL_S", 0.1)
    peer.write(b'{"type": "descr')
    assert peer.file.read() == b""


def test_zeroconf_announces_the_addresses_that_others_can_reach(monkeypatch):
    ips = [SimpleNamespace(ip=ip, is_IPv4=True) for ip in ("127.0.0.1", "192.0.2.7")]
    zeroconf, adapters = MagicMock(), [SimpleNamespace(ips=ips)]
    monkeypatch.setitem(sys.modules, "zeroconf", zeroconf)
    monkeypatch.setitem(sys.modules, "ifaddr", SimpleNamespace(get_adapters=lambda: adapters))
    responder = zeroconf.Zeroconf.return_value
    with announced("0.0.0.0", 10200):
        responder.__enter__.return_value.register_service.assert_called_once()
        responder.__exit__.assert_not_called()
    (kind, name), details = zeroconf.ServiceInfo.call_args
    assert kind == "_wyoming._tcp.local." and name.endswith(f"-10200.{kind}")
    assert (details["port"], details["parsed_addresses"]) == (10200, ["192.0.2.7"])
    responder.__exit__.assert_called_once()
