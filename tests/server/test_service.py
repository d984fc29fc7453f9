import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from click.testing import CliRunner

from sonant.cli import commands
from sonant.errors import InputError
from sonant.server.ports import listen
from tests.server.servers import command, open_tiny, serving, wait_until


def test_the_server_is_unavailable_until_it_is_warm():
    may_load = threading.Event()
    with serving(lambda: may_load.wait() and open_tiny(), wait=False, max_requests=None) as server:
        for reply in server.http.get("/health"), server.speak(), server.http.get("/v1/models"):
            assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        may_load.set()
        wait_until(lambda: server.health()["ready"])
        assert server.health()["max_seats"] >= 1
        assert server.speak().is_success


def test_an_idle_model_is_unloaded_and_comes_back_once():
    loads = []
    with serving(lambda: loads.append(1) or open_tiny(), idle_unload=0.3) as server:
        wait_until(lambda: not server.health()["server"]["loaded"])
        assert server.http.get("/v1/audio/voices").is_success
        with ThreadPoolExecutor() as pool, server.busy():
            assert all(reply.is_success for reply in pool.map(server.speak, ["One.", "Two."]))
            assert len(loads) == 2
        wait_until(lambda: not server.metric("sonant_model_loaded"))


@pytest.mark.parametrize("processes", ["--engine-process", "--workers=2"])
def test_sigterm_finishes_streams_and_refuses_new_ones(tmp_path, processes):
    flags = "--max-requests", "4", "-v", "john", "--seed", "1", processes
    with command(tmp_path / "log", *flags, "--wyoming", "0") as server:
        idle = socket.create_connection(("127.0.0.1", server.wyoming_port))
        assert server.speak().content == server.speak(voice="john", seed=1).content
        with server.busy(), server.socket("/tts/websocket") as held:
            held.send(context_id="held", transcript="Hi.", flush=True, **{"continue": True})
            held.until("flush_done")
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: server.health()["status"] == "draining")
            assert server.speak().status_code == 503
            held.send(context_id="held", transcript="And that is all.")
            assert [message["type"] for message in held.until("done", "error")][-2:] == [
                "chunk",
                "done",
            ]
        assert server.process.wait(30) == 0
        idle.close()
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_a_stream_that_outlasts_the_drain_is_not_a_clean_end(tmp_path):
    with command(tmp_path / "log", "--max-requests", "4", "--drain", "0") as server:
        with server.stream("Go on and on. " * 1400) as reply:
            server.process.terminate()
            with pytest.raises(httpx2.RemoteProtocolError):
                reply.read()
        assert server.process.wait(30) == 0


@pytest.mark.parametrize("processes", ["--engine-process", "--workers=2"])
def test_a_server_that_cannot_load_stops_and_says_why(processes):
    arguments = ["serve", "-m", "tiny", "--port", "0", "--alias", "alloy=jon", processes]
    ran = subprocess.run(
        [sys.executable, "-m", "sonant", *arguments], capture_output=True, text=True, timeout=60
    )
    assert ran.returncode == 1
    assert ran.stderr.endswith("did you mean john?\n")


def test_a_taken_port_or_an_empty_key_is_refused_at_once():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = ["serve", "-m", "tiny", "--port", str(taken.getsockname()[1])]
        assert "already in use" in CliRunner().invoke(commands, arguments).output
        unset = CliRunner().invoke(commands, arguments, env={"SONANT_API_KEY": ""})
        assert "not empty" in unset.output


def test_a_port_in_the_host_points_to_its_own_flag():
    with pytest.raises(InputError, match="--port"):
        listen("127.0.0.1:8000", 0)
