import os

import pytest

import sonant

# Spinning threads make Whisper five times slower on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session", autouse=True)
def _private_home(tmp_path_factory):
    """Keeps caches and stored voices out of the developer's own folders."""
    os.environ["SONANT_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def tiny(_private_home):
    """The built-in model, as users get it on a CPU."""
    with sonant.load("tiny", device="cpu") as engine:
        yield engine
