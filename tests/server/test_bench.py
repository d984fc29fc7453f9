import json

import pytest
from click.testing import CliRunner

from sonant.cli import commands
from tests.server.servers import serving


def bench(url, *flags):
    return CliRunner().invoke(commands, ["bench", "--url", url, "--json", *flags])


@pytest.fixture(autouse=True)
def _short_requests(monkeypatch):
    for module in ("remote", "load"):
        request = "[pause 2s] Hello.", 12
        monkeypatch.setattr(f"sonant.diagnostics.{module}.typical_request", lambda _, r=request: r)


def test_leading_silence_counts_towards_first_audio(server):
    report = json.loads(bench(f"{server.url}/v1", "--rate", "10", "--seconds", "0.3").output)
    assert report["completed"] == report["requests"] > 1
    assert report["audible_first_audio_ms"]["p50"] >= report["first_byte_ms"]["p50"] + 1990
    assert report["audible_first_audio_ms"].keys() == {"p50", "p95", "p99"}


def test_refusals_are_counted():
    with serving(max_requests=1, max_queue=0) as server, server.busy():
        report = json.loads(bench(server.url, "--streams", "2", "--seconds", "0.1").output)
    assert (report["refused"], report["completed"], report["first_byte_ms"]) == (2, 0, None)


def test_a_broken_reply_is_a_failure(server, breaking):
    report = json.loads(bench(server.url, "--seconds", "0.1").output)
    assert (report["failed"], report["completed"]) == (1, 0)


def test_a_wrong_address_or_voice_is_explained(server):
    assert "is not a URL" in bench("ftp://127.0.0.1").output
    assert "no voice 'nobody'" in bench(server.url, "--rate", "5", "-v", "nobody").output.replace(
        "\\", ""
    )
    with serving() as stopped:
        pass
    assert "cannot reach" in bench(stopped.url).output
