"""The limit on a stall is shortened here, and listeners play much faster to match."""

import http.client
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosed

from sonant.server import connections
from tests.server.listeners import PROTOCOLS, listening
from tests.server.servers import PATIENCE_S, command, wait_until

FIVE_MINUTES = "[pause 30s] " * 10
CUT_SHORT = OSError, ValueError, ConnectionClosed, http.client.HTTPException


def play(seconds_read, speed):
    total = 0
    for seconds in seconds_read:
        time.sleep(seconds / speed)
        total += seconds
    return total


def test_a_steady_listener_gets_all_of_a_long_reply(server, monkeypatch):
    def listen(protocol):
        with listening(server, protocol, FIVE_MINUTES) as reply:
            return play(reply, speed=100)

    monkeypatch.setattr(connections, "STALL_S", 1.5)
    with ThreadPoolExecutor(len(PROTOCOLS)) as pool:
        assert list(pool.map(listen, PROTOCOLS)) == pytest.approx([300] * len(PROTOCOLS), abs=1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_stalled_listener_loses_its_socket_and_its_reply(server, protocol, monkeypatch, caplog):
    monkeypatch.setattr(connections, "STALL_S", 0.2)
    caplog.set_level("INFO", "sonant.server")
    with listening(server, protocol, FIVE_MINUTES) as reply:
        wait_until(lambda: "read nothing" in caplog.text and not server.service.leases)
        with pytest.raises(CUT_SHORT):
            sum(reply)


def test_a_listeners_own_ping_does_not_wait_behind_the_reply(server):
    with server.socket("/v1/tts/stream", max_queue=1, close_timeout=0) as socket:
        socket.next()
        socket.connection.ping().wait(PATIENCE_S)
        socket.send(type="speak", context_id="a", text=FIVE_MINUTES)
        time.sleep(0.3)  # The server sends all that it will.
        answered, messages = socket.connection.ping(), 0
        while not answered.wait(0.05):
            messages += bool(socket.next())
        assert messages < 15  # which is under 5 s of audio


@pytest.mark.parametrize(
    "sent", [b"", b"GET /hea", b"GET /health HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n"]
)
def test_headers_that_never_finish_end_the_connection(server, monkeypatch, sent):
    monkeypatch.setattr(connections, "STALL_S", 0.2)
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as connection:
        connection.sendall(sent)
        assert connection.makefile("rb").read().count(b"HTTP/1.1 200") == sent.count(b"/health")


def test_headers_that_keep_coming_end_it_too(server):
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nCookie: ")
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                connection.sendall(b"a" * 65536)


def test_a_drain_waits_for_downloads(tmp_path):
    with (
        command(tmp_path / "log", "--max-requests", "4") as server,
        listening(server, "whole", FIVE_MINUTES) as download,
        listening(server, "cartesia", "[pause 10s]") as messages,
    ):
        heard = next(messages)
        server.process.terminate()
        time.sleep(3)  # Longer than uvicorn would wait.
        assert sum(download) == pytest.approx(300, abs=1)
        assert heard + sum(messages) == pytest.approx(10, abs=1)
        assert server.process.wait(PATIENCE_S) == 0
