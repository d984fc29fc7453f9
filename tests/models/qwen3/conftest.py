from contextlib import ExitStack
from functools import cache

import pytest

import sonant
from tests.models.qwen3 import cases


@pytest.fixture(scope="package")
def folders(tmp_path_factory):
    """Each narrow checkpoint, written when first asked for."""
    parent = tmp_path_factory.mktemp("qwen3")
    return cache(lambda checkpoint: cases.write(parent, checkpoint))


@pytest.fixture(scope="package")
def engines(folders):
    with ExitStack() as stack:

        @cache
        def engine(checkpoint, device="cpu", precision="fp32"):
            loaded = sonant.load(
                folders(checkpoint), device=device, precision=precision, kv_memory_mb=100
            )
            return stack.enter_context(loaded)

        yield engine
