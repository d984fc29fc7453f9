import pytest

from sonant.engine.playback import Playback
from sonant.errors import GenerationError
from tests.server.servers import serving, wait_until


@pytest.fixture(autouse=True)
def _own_voices(tmp_path, monkeypatch):
    monkeypatch.setattr("sonant.voices.voices_dir", lambda: tmp_path / "voices")


@pytest.fixture(scope="module")
def _shared_server():
    with serving(aliases={"nova": "john"}, allow_origins=("https://friend.example",)) as client:
        yield client


@pytest.fixture
def server(_shared_server):
    """Whatever a test does, every seat and every slot of the engine must come back."""
    yield _shared_server
    service = _shared_server.service
    wait_until(lambda: not service.seats.active and service._engine._thread.in_use() == (0, 0))


@pytest.fixture
def breaking(monkeypatch):
    """Every stream fails after its first chunk."""
    poll = Playback.poll

    def poll_once(playback):
        if playback._samples:
            raise GenerationError("the device failed")
        return poll(playback)

    monkeypatch.setattr(Playback, "poll", poll_once)
