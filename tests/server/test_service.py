import asyncio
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
from sonant.server.errors import HTTPError
from sonant.server.running import listen
from sonant.server.seats import Seats, seats_at
from sonant.server.settings import Settings
from tests.server.servers import command, open_tiny, serving, wait_until


def test_the_server_is_unavailable_until_it_is_warm():
    may_load = threading.Event()
    with serving(lambda: may_load.wait() and open_tiny(), wait=False, max_requests=None) as server:
        for reply in server.http.get("/health"), server.speak(), server.http.get("/v1/models"):
            assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        may_load.set()
        wait_until(lambda: server.health()["ready"])
        assert server.service.seats.rate > 0
        assert server.speak().is_success


def test_overload_waits_briefly_or_is_refused():
    with serving(max_requests=1, max_queue=1, max_wait=20) as server, ThreadPoolExecutor() as pool:
        with server.occupying_a_seat():
            waiting = pool.submit(server.speak)
            wait_until(lambda: server.health()["pending"] == 1)
            refused = server.speak()
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert server.speak(voice="nobody").status_code == 400
            assert server.metric("sonant_active_streams") == 1
        assert waiting.result().is_success
        assert server.metric('sonant_speeches_total{outcome="overloaded",protocol="openai"}') == 1


def test_seats_follow_the_measured_rate_and_the_speed_asked_for():
    async def scenario():
        seats = Seats(Settings(max_wait=0))
        seats.most, seats.rate = 64, 6.0
        seats.learn(1.0)  # An idle device says nothing about a busy one.
        assert seats.limit == seats_at(6) == 4
        held = [await seats.take(weight) for weight in (2, 1)]
        with pytest.raises(HTTPError):
            await seats.take(2)
        held.append(await seats.take(1))
        for _ in range(50):
            seats.learn(1.0)
        assert (seats.limit, seats.queued) == (1, 0)
        for seat in held:
            seat.release()
        await seats.take(4)  # Alone, anything may run.

    asyncio.run(scenario())


@pytest.mark.parametrize("granted_first", [False, True])
def test_a_waiter_that_leaves_keeps_no_seat(granted_first):
    async def scenario():
        seats = Seats(Settings(max_requests=1, max_wait=20))
        held, waiter = await seats.take(), asyncio.create_task(seats.take())
        await asyncio.sleep(0)
        if granted_first:
            held.release()
        waiter.cancel()
        await asyncio.wait([waiter])
        held.release()
        assert (seats.active, seats.queued) == (0, 0)

    asyncio.run(scenario())


def test_an_idle_model_is_unloaded_and_comes_back_once():
    loads = []
    with serving(lambda: loads.append(1) or open_tiny(), idle_unload=0.3) as server:
        wait_until(lambda: not server.health()["server"]["loaded"])
        assert server.http.get("/v1/audio/voices").is_success
        with ThreadPoolExecutor() as pool, server.occupying_a_seat():
            assert all(reply.is_success for reply in pool.map(server.speak, ["One.", "Two."]))
            assert len(loads) == 2
        wait_until(lambda: not server.metric("sonant_model_loaded"))


def test_sigterm_finishes_streams_and_refuses_new_ones(tmp_path):
    flags = "--max-requests", "4", "-v", "john", "--seed", "1", "--engine-process"
    with command(tmp_path / "log", *flags, "--wyoming", "0") as server:
        idle = socket.create_connection(("127.0.0.1", server.wyoming_port))
        assert server.speak().content == server.speak(voice="john", seed=1).content
        with server.occupying_a_seat() as held:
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


def test_a_server_that_cannot_load_stops_and_says_why():
    arguments = ["serve", "-m", "tiny", "--port", "0", "--alias", "alloy=jon", "--engine-process"]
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
