"""With its engine or its front ends in other processes, a server must behave as it does in one."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
import numpy as np
import pytest

from sonant import channel
from tests.server.servers import LONG, SHORT, Client, command, serving, wait_until

SPEECHES = 'sonant_speeches_total{outcome="completed",protocol="openai"}'
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture(scope="module")
def isolated():
    with serving(engine_process=True, max_requests=2) as client:
        yield client
        pid = client.service.host.engine_pid
    assert not Path(f"/proc/{pid}").exists()


def test_many_large_arrays_cross_the_channel_whole():
    arrays = [np.arange(size, dtype=np.float32) for size in [0, 3_000_000, *range(1500)]]
    one, other = socket.socketpair()
    with one, other:
        one.settimeout(30)  # Its writes are then cut short whenever the socket is full.
        threading.Thread(target=channel.write, args=(one, arrays)).start()
        assert all(map(np.array_equal, channel.read(other), arrays))


def test_audio_and_errors_are_the_same(isolated, server):
    server.add_voice("anna")
    server.add_voice("bob", ref_text="Other words.")
    for fields in [{"voice": v} for v in ("anna", "anna", "bob", "anna", "lj")] + [{"top_k": 1}]:
        ours, theirs = (client.speak("Hi.", seed=1, **fields) for client in (isolated, server))
        assert (ours.status_code, ours.content) == (theirs.status_code, theirs.content)
    fields = {"seed": 1, "stream_format": "sse", "word_timings": True}
    texts = [client.speak(f"{SHORT}\n\n{SHORT}", **fields).text for client in (isolated, server)]
    assert len({tuple(re.findall(r'"start_s":[^}]+|"usage":[^}]+', text)) for text in texts}) == 1


def test_cancelled_streams_give_back_what_they_held(isolated):
    with isolated.socket("/v1/tts/stream") as socket:
        for _ in range(10):
            for id in "ab":
                socket.send(type="speak", context_id=id, text=LONG)
            assert socket.until("audio", "error")[-1]["type"] == "audio"
            for id in "ab":
                socket.send(type="cancel", context_id=id)
                assert socket.until("end", "error")[-1]["type"] == "end"
    assert isolated.health()["active"] == 0


def test_a_dead_engine_breaks_its_streams_and_is_replaced(isolated):
    assert isolated.metric("sonant_engine_process_resident_memory_bytes") > 0
    with isolated.stream() as reply:
        os.kill(isolated.service.host.engine_pid, signal.SIGKILL)
        with pytest.raises(httpx2.RemoteProtocolError):
            reply.read()
    wait_until(lambda: not isolated.health()["server"]["loaded"])
    assert isolated.speak(SHORT).is_success


def children(server, module):
    pid = server.process.pid
    found = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(each) for each in found if module in Path(f"/proc/{each}/cmdline").read_text()]


def connections(server, count):
    """Each has a connection of its own, which any worker may get."""
    return [Client(server.port) for _ in range(count)]


@on_linux
class TestWorkers:
    @pytest.fixture(scope="class")
    @classmethod
    def workers(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("workers")
        (folder / "sonant.toml").write_text('[models.spare]\nmodel = "tiny"\nvoice = "john"')
        flags = "--workers", "2", "--max-requests", "1", "--max-queue", "0", "--seed", "1"
        with command(folder / "log", *flags, "--config", folder / "sonant.toml") as server:
            yield server
            pids = children(server, "sonant")
        assert len(pids) == 3 and not any(Path(f"/proc/{pid}").exists() for pid in pids)
        assert server.process.returncode == 0 and "Traceback" not in (folder / "log").read_text()

    def test_they_share_admission_metrics_and_models_on_demand(self, workers):
        clients = connections(workers, 12)
        with workers.busy():
            assert {client.speak().status_code for client in clients} == {503}
        wait_until(lambda: not workers.health()["active"])
        assert not workers.health()["models"][1]["loaded"]
        takes = {wait_until(lambda c=c: spoken(c, model="spare")) for c in clients}
        assert takes == {wait_until(lambda: spoken(workers, voice="john"))}
        wait_until(lambda: {client.metric(SPEECHES) for client in clients} == {13})

    def test_another_server_cannot_join_their_port(self, workers):
        line = [sys.executable, "-m", "sonant", "serve", "--workers=2", f"--port={workers.port}"]
        ran = subprocess.run(line, capture_output=True, text=True, timeout=60)
        assert "already in use" in ran.stderr

    def test_dead_ones_are_replaced_and_free_what_they_held(self, workers):
        before = workers.metric(SPEECHES)
        with workers.busy():
            for pid in children(workers, "server.workers"):
                os.kill(pid, signal.SIGKILL)
            assert wait_until(lambda: spoken(Client(workers.port)))
        wait_until(lambda: Client(workers.port).metric(SPEECHES) == before + 1)


def spoken(client, **fields):
    try:
        reply = client.speak(**fields)
    except httpx2.TransportError:
        return None
    return reply.content if reply.is_success else None
