from functools import cache

import pytest

from tests.models.formats import sources
from tests.models.formats.gguf_files import write_gguf


@pytest.fixture(scope="package")
def source(tmp_path_factory):
    """A family's checkpoint in upstream's layout."""
    return cache(lambda family: sources.WRITERS[family](tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="package")
def expected(source):
    return cache(lambda family: sources.outputs(source(family), family))


@pytest.fixture(scope="package")
def converted(source, tmp_path_factory):
    """The main GGUF file of a family, in a folder with its companions."""

    @cache
    def convert(family, kind="Q8_0"):
        return write_gguf(family, source(family), tmp_path_factory.mktemp("gguf"), kind)

    return convert
