import pytest

from sonant.engine.frontend.stream import Pipeline
from sonant.errors import GenerationError
from tests.models.lfm.checkpoints import write_lfm3
from tests.server.servers import serving, wait_until
from tests.server.talking import serving_lfm
from tests.support.actor import Actor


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


@pytest.fixture(scope="package")
def lfm3_folder(tmp_path_factory):
    return write_lfm3(tmp_path_factory.mktemp("lfm3"))


@pytest.fixture(scope="package")
def _shared_listener(lfm3_folder):
    with serving_lfm(lfm3_folder, max_requests=1) as client:
        yield client


@pytest.fixture
def listener(_shared_listener):
    """LFM3 with room for one stream, which must come back whatever a test does."""
    yield _shared_listener
    wait_until(_shared_listener.is_idle)


@pytest.fixture
def actor():
    with Actor() as actor:
        yield actor


@pytest.fixture(scope="package")
def question(tiny):
    return tiny.generate("Where is the last train?", seed=1).audio
