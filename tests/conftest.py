import os
import random
from types import SimpleNamespace

import pytest

import sonant

# Spinning threads make Whisper five times slower on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session", autouse=True)
def _private_home(tmp_path_factory):
    """Keeps caches and stored voices out of the developer's own folders."""
    os.environ["SONANT_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def _repeatable_seeds(monkeypatch):
    """A request with no seed gets the same one on every run of a test."""
    seeded = SimpleNamespace(randbits=random.Random(0).getrandbits)
    monkeypatch.setattr("sonant.engine.frontend.prepare.secrets", seeded)


@pytest.fixture(scope="session")
def tiny(_private_home):
    """The built-in model, as users get it on a CPU."""
    with sonant.load("tiny", device="cpu") as engine:
        yield engine
