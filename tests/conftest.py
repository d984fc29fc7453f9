import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_home(tmp_path_factory):
    """Keeps caches and stored voices out of the developer's own folders."""
    os.environ["SONANT_HOME"] = str(tmp_path_factory.mktemp("home"))
