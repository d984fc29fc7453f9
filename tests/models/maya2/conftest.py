import os
import shutil

import pytest

import sonant
from sonant.models.maya2.stopping import MayaStopRule
from tests.models.maya2.cases import write_model


@pytest.fixture(scope="session")
def maya_folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("maya"))


@pytest.fixture
def copy(maya_folder, tmp_path):
    """Made of links: replace its files, and never write into them."""
    return shutil.copytree(maya_folder, tmp_path / "copy", copy_function=os.symlink)


@pytest.fixture(scope="session")
def maya(maya_folder):
    with sonant.load(maya_folder, device="cpu", precision="fp32") as engine:
        yield engine


@pytest.fixture
def observed(monkeypatch):
    """Each frame that reaches the stop rule, as (codes, signals)."""
    seen, check = [], MayaStopRule.check

    def spy(rule, slots, steps, limits, outputs):
        seen.extend(zip(outputs["frame"], outputs["signals"], strict=True))
        return check(rule, slots, steps, limits, outputs)

    monkeypatch.setattr(MayaStopRule, "check", spy)
    return seen
