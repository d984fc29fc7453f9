"""The engine in a process of its own must behave as it does in the server's."""

import os
import signal
import socket
import threading
from pathlib import Path

import httpx2
import numpy as np
import pytest

from sonant.server.isolation import channel, worker
from tests.server.servers import LONG, SHORT, serving, wait_until


@pytest.fixture(scope="module")
def isolated():
    with serving(engine_process=True, max_requests=2) as client:
        yield client
        pid = client.service._engine.pid
    assert not Path(f"/proc/{pid}").exists()


def test_many_large_arrays_cross_the_channel_whole():
    arrays = [np.arange(size, dtype=np.float32) for size in [0, 3_000_000, *range(1500)]]
    one, other = socket.socketpair()
    with one, other:
        one.settimeout(30)  # Its writes are then cut short whenever the socket is full.
        threading.Thread(target=channel.write, args=(one, arrays)).start()
        assert all(map(np.array_equal, channel.read(other), arrays))


def test_audio_and_errors_are_the_same(isolated, server, monkeypatch):
    monkeypatch.setattr("sonant.server.isolation.front._KEPT_VOICES", 1)
    server.add_voice("anna")
    server.add_voice("bob", ref_text="Other words.")
    for fields in [{"voice": v} for v in ("anna", "anna", "bob", "anna", "lj")] + [{"top_k": 1}]:
        ours, theirs = (client.speak("Hi.", seed=1, **fields) for client in (isolated, server))
        assert (ours.status_code, ours.content) == (theirs.status_code, theirs.content)
    events = [client.speak(seed=1, stream_format="sse").text for client in (isolated, server)]
    assert events[0].split("data: ")[-1] == events[1].split("data: ")[-1]


def test_live_text_gives_its_words_before_it_ends(isolated):
    with isolated.socket("/tts/websocket") as socket:
        settings = {"max_buffer_delay_ms": 0, "add_timestamps": True, "continue": True}
        socket.send(context_id="a", transcript="Well then", **settings)
        assert socket.until("timestamps")[-1]["word_timestamps"]["words"] == ["Well", "then"]
        socket.send(context_id="a", transcript="Go.")
        assert socket.until("timestamps")[-1]["word_timestamps"]["words"] == ["Go."]
        assert socket.until("done", "error")[-1]["done"]


def test_cancelled_streams_give_back_the_engines_tickets(isolated):
    with isolated.socket("/v1/tts/stream") as socket:
        for _ in range(10):
            for id in "ab":
                socket.send(type="speak", context_id=id, text=LONG)
            assert socket.until("audio", "error")[-1]["type"] == "audio"
            for id in "ab":
                socket.send(type="cancel", context_id=id)
                assert socket.until("end", "error")[-1]["type"] == "end"


def test_a_slow_reader_pauses_its_stream_and_loses_nothing(isolated):
    with isolated.stream("[pause 30s] " * 20) as reply:
        assert isolated.speak().is_success  # Long enough for all the silence to have been made.
        (call,) = isolated.service._engine._calls.values()
        assert sum(map(len, call._audio)) <= 2 * worker.WINDOW
        assert len(reply.read()) == 600 * 48000


def test_a_dead_engine_breaks_its_streams_and_is_replaced(isolated):
    assert isolated.metric("sonant_engine_process_resident_memory_bytes") > 0
    with isolated.stream() as reply:
        os.kill(isolated.service._engine.pid, signal.SIGKILL)
        with pytest.raises(httpx2.RemoteProtocolError):
            reply.read()
    wait_until(lambda: not isolated.service.loaded)
    assert isolated.speak(SHORT).is_success
