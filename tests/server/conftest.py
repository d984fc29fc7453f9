import pytest

from sonant.engine.frontend.stream import Pipeline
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
    """Whatever a test does, every lease and every slot of the engine must come back."""
    yield _shared_server
    wait_until(_shared_server.is_idle)


@pytest.fixture
def breaking(monkeypatch):
    """Every stream fails after its first chunk."""
    poll = Pipeline.poll

    def poll_once(pipeline):
        if pipeline._samples:
            raise GenerationError("the device failed")
        return poll(pipeline)

    monkeypatch.setattr(Pipeline, "poll", poll_once)
