import http.client
import logging

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.server.servers import CLIP, serving, wait_until

SOCKETS = ["/v1/realtime", "/tts/websocket", "/v1/tts/stream"]


@pytest.fixture(scope="module")
def keyed():
    with serving(api_key="secret") as client:
        yield client


def socket_status(server, path, **options):
    try:
        with server.socket(path, **options):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def test_every_route_that_speaks_or_changes_anything_needs_the_key(keyed):
    paths = keyed.http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if method != "get"]
    assert len(routes) >= 7
    for method, path in routes:
        for headers in ({}, {"Authorization": "Bearer secre"}, {"X-API-Key": b"s\xe9cret"}):
            reply = keyed.http.request(method, f"{path}?api_key=secret", headers=headers)
            assert reply.status_code == 401, path


def test_the_key_is_taken_from_either_header_and_lists_need_none(keyed):
    assert keyed.speak(headers={"Authorization": "bearer secret", "Host": "a.example"}).is_success
    assert keyed.speak(headers={"X-API-Key": "secret"}).is_success
    assert keyed.http.get("/v1/audio/voices").is_success


@pytest.mark.parametrize("path", SOCKETS)
def test_sockets_need_the_key(keyed, path):
    assert socket_status(keyed, path) == socket_status(keyed, f"{path}?api_key=no") == 401
    assert socket_status(keyed, path, additional_headers={"X-API-Key": "secret"}) == 101
    assert socket_status(keyed, f"{path}?api_key=secret") == 101
    offered = ["realtime", "openai-insecure-api-key.secret"]
    assert socket_status(keyed, path, subprotocols=offered) == 101


@pytest.mark.parametrize(
    "host", ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "a@localhost"]
)
def test_a_keyless_server_refuses_other_names(server, host):
    assert server.speak(headers={"Host": host}).json()["error"]["code"] == "forbidden_host"
    assert server.http.get("/v1/audio/voices", headers={"Host": host}).status_code == 403


def test_a_keyless_server_answers_to_its_own_names(server):
    def status(client, host):
        return client.http.get("/health", headers={"Host": host}).status_code

    assert [status(server, h) for h in ("localhost:1", "[::1]:8000", "192.0.2.1")] == [
        200,
        200,
        403,
    ]
    # The setting alone decides: the test's socket is on loopback all the same.
    with serving(host="0.0.0.0", allow_hosts=("tts",)) as public:
        assert [status(public, h) for h in ("TTS:80", "192.0.2.1", "a.example")] == [200, 200, 403]


@pytest.mark.parametrize("origin", ["https://evil.example", "null", "http://127.0.0.1:1"])
def test_a_keyless_server_refuses_other_pages(server, origin):
    assert server.speak(headers={"Origin": origin}).json()["error"]["code"] == "forbidden_origin"
    assert {socket_status(server, path, origin=origin) for path in SOCKETS} == {403}


def test_its_own_page_and_allowed_ones_may_speak(server):
    assert server.speak(headers={"Origin": server.url}).is_success
    friend = {"Origin": "https://friend.example"}
    asking = friend | {"Access-Control-Request-Method": "POST"}
    for reply in server.speak(headers=friend), server.http.options("/tts/bytes", headers=asking):
        assert reply.is_success
        assert reply.headers["access-control-allow-origin"] == friend["Origin"]


def test_a_voice_is_never_a_path_or_a_url(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("clip", "clip.wav"):
        (tmp_path / name).write_bytes(CLIP)
    for voice in ("clip", "clip.wav", "./clip", str(tmp_path / "clip"), f"{server.url}/health"):
        assert "there is no voice" in server.speak(voice=voice[-128:]).json()["error"]["message"]
    assert server.http.get("/page/..%2Fapp.py").status_code == 404


@pytest.mark.parametrize("path", ["/v1/audio/speech", "/v1/audio/voices"])
def test_a_large_body_is_refused_before_it_is_sent(server, path):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    connection.request("POST", path, headers={"Content-Length": "40000000"})
    assert connection.getresponse().status == 413
    connection.close()


def test_sizes_that_are_not_declared_are_counted(server, monkeypatch):
    body = iter([b" " * 100_000] * 4)
    assert server.http.post("/v1/audio/speech", content=body).status_code == 413
    monkeypatch.setattr("sonant.server.fields.MAX_UPLOAD_BYTES", 1000)
    assert server.add_voice("anna").status_code == 413
    with server.socket("/tts/websocket") as socket, pytest.raises(ConnectionClosed, match="1009"):
        socket.send(transcript="a" * 400_000)
        socket.next()


def test_stalled_uploads_are_limited_and_cut_off(server, monkeypatch):
    monkeypatch.setattr("sonant.server.guard.STALL_S", 1)
    monkeypatch.setattr("sonant.server.service.MAX_UPLOADS", 1)
    stalled = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    stalled.request("POST", "/v1/voices", b"{", {"Content-Length": "100"})
    wait_until(lambda: server.service._uploads)
    assert server.add_voice("anna").status_code == 503
    assert stalled.getresponse().status == 408
    assert server.add_voice("anna").status_code == 200
    stalled.close()


def test_request_ids_are_echoed_only_if_plain(server):
    assert server.speak(headers={"X-Request-Id": "abc-1"}).headers["x-request-id"] == "abc-1"
    refused = server.speak("", headers={"X-Request-Id": "my own words"})
    assert refused.headers["x-request-id"].startswith("req_")


def test_logs_and_metrics_hold_no_user_text(server, caplog, monkeypatch, tmp_path):
    def fail(request, *_):
        raise KeyError(request.text)

    caplog.set_level(logging.INFO, "sonant")
    id = server.speak("Private matters.").headers["x-request-id"]
    server.speak(voice="private")
    server.http.delete("/v1/voices/private?private")
    server.http.get("/private")
    assert server.add_voice("private one", language="privatese").is_success
    (tmp_path / "voices" / "private two.voice").write_bytes(b"damaged")
    server.http.get("/v1/audio/voices")
    assert "[VoiceError]" in caplog.text
    monkeypatch.setattr("sonant.engine.frontend.prepare.generation_params", fail)
    failed = server.speak("Private matters.")
    assert failed.status_code == 500
    wait_until(lambda: " 500 in " in caplog.text)
    assert f"{id} POST /v1/audio/speech 200" in caplog.text
    assert "KeyError" in caplog.text
    assert "private" not in (caplog.text + failed.text + server.http.get("/metrics").text).lower()
