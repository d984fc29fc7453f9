"""A local Ray cluster, with the server on two replicas."""

import os
import re
import signal
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import pytest
import yaml
from websockets.exceptions import InvalidStatus

from sonant import voices
from tests.server.servers import CLIP, SHORT, command, wait_until

pytestmark = [pytest.mark.accept, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
SLOW_S = 120
KEY = {"Authorization": "Bearer secret"}


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    """It stays on loopback and reports to nobody. Without a bootstrap file in its home, Ray asks
    the cloud providers' metadata services where it is, even with usage statistics off."""
    home = tmp_path_factory.mktemp("ray")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray

        context = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=2**27)
        patch.setenv("RAY_ADDRESS", context.address_info["gcs_address"])
        yield ray
        ray.shutdown()


@contextmanager
def deployed(log):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = "--ray", "auto", "--replicas", "2", "--port", str(port), "--max-requests", "8"
    (config := log.with_name("sonant.toml")).write_text('[models.spare]\nmodel = "tiny"\nspeed = 2')
    flags += "--config", config
    with command(log, *flags, "--api-key", "secret", "--drain", "1", seconds=SLOW_S) as server:
        server.http.headers.update(KEY)
        yield server
    assert server.process.returncode == 0


def replicas(log):
    """The process of each replica that has finished a speech, as Ray's relayed log names it."""
    found = re.findall(r"speech pid=(\d+).* speech completed", log.read_text())
    return list(dict.fromkeys(map(int, found)))


class TestServing:
    @pytest.fixture(scope="class")
    def log(self, tmp_path_factory):
        return tmp_path_factory.mktemp("serve") / "log"

    @pytest.fixture(scope="class")
    def cluster(self, ray, log):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_DEDUP_LOGS", "0")
            with deployed(log) as server:
                yield server

    def test_replicas_share_voices(self, cluster, log):
        def audio():
            return cluster.speak(voice="anna", seed=1).raise_for_status().content

        assert cluster.add_voice("anna").is_success
        assert "Traceback" not in cluster.add_voice("bob", b"text").json()["error"]["message"]
        takes = set()
        wait_until(lambda: takes.add(audio()) or len(replicas(log)) == 2, SLOW_S)
        assert len(takes) == 1
        assert cluster.http.delete("/v1/audio/voices/anna").is_success
        assert {cluster.speak(voice="anna").status_code for _ in range(8)} == {400}

    def test_replicas_load_the_configs_models(self, cluster):
        usual, fast = (len(cluster.speak(model=name, seed=1).content) for name in ("tiny", "spare"))
        assert fast == pytest.approx(usual / 2, rel=0.1)

    def test_sockets_work_and_need_the_key(self, cluster):
        with pytest.raises(InvalidStatus, match=r"40[13]"), cluster.socket("/tts/websocket"):
            pass
        with cluster.socket("/tts/websocket", additional_headers=KEY) as socket:
            socket.send(context_id="a", transcript=SHORT)
            assert [m["type"] for m in socket.until("done", "error")][-2:] == ["chunk", "done"]

    def test_a_disconnect_cancels(self, cluster, log):
        with cluster.stream() as reply:
            next(reply.iter_bytes())
        wait_until(lambda: "openai speech cancelled" in log.read_text())

    def test_a_replica_is_killed_under_load(self, cluster, log):
        wait_until(lambda: cluster.speak() and len(replicas(log)) == 2, SLOW_S)
        text, outcomes, over = "The rain fell on the roof all night. " * 3, Counter(), []
        expected = cluster.speak(text, seed=1).content

        def client():
            while not over:
                try:
                    reply = cluster.speak(text, seed=1)
                except httpx2.RemoteProtocolError:
                    outcomes["broken"] += 1
                else:
                    whole = "whole" if reply.content == expected else "truncated"
                    outcomes[whole if reply.is_success else "refused"] += 1

        with ThreadPoolExecutor(6) as pool, ExitStack() as stack:
            stack.callback(over.append, True)
            clients = [pool.submit(client) for _ in range(6)]
            wait_until(lambda: outcomes["whole"], SLOW_S)
            time.sleep(0.3)  # Into the next replies.
            os.kill(replicas(log)[0], signal.SIGKILL)
            before = outcomes["whole"]
            wait_until(lambda: outcomes["whole"] >= before + 6, SLOW_S)
        assert [client.result() for client in clients] == [None] * 6
        assert not outcomes["truncated"]
        assert 1 <= outcomes["broken"] + outcomes["refused"] <= 6
        wait_until(lambda: cluster.speak().raise_for_status() and len(replicas(log)) == 3, SLOW_S)


def test_a_config_files_arguments_are_checked(ray):
    from ray.serve.schema import ServeDeploySchema

    from sonant.server.cluster import application

    example = Path(__file__).parents[2] / "examples" / "ray_serve.yaml"
    (entry,) = ServeDeploySchema(**yaml.safe_load(example.read_text())).applications
    assert application(entry.args)._bound_deployment.num_replicas == 2
    with pytest.raises(ValueError, match=r"modle: .* did you mean model"):
        application({"modle": "tiny"})


def test_a_dataset_is_spoken_row_by_row(ray, tiny, monkeypatch):
    from sonant.server.cluster import speak_dataset

    monkeypatch.undo()  # The head node keeps voices in the usual place.
    voices.add("bulk", CLIP)
    rows = [{"id": id, "text": SHORT, "voice": v} for id, v in enumerate(["bulk", None, "nobody"])]
    dataset = ray.data.from_items([*rows, {"id": 3, "text": None, "voice": None}])
    spoken = speak_dataset(dataset, "tiny", workers=2, voice="john", seed=1).take_all()
    spoken.sort(key=lambda row: row["id"])
    for row, voice in zip(spoken, ["bulk", "john"], strict=False):
        expected = tiny.generate(SHORT, voice=voice, seed=1).encode()
        assert (row["audio"], row["error"]) == (expected, None)
    assert "nobody" in spoken[2]["error"]
    assert "text" in spoken[3]["error"]
    voices.remove("bulk")
