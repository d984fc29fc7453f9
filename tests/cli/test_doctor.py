import shutil
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from sonant import backends
from sonant.cli import doctor
from sonant.models.pocket.config import GATED_REPO
from tests.support.hub import StandInHub


def lines(output):
    """Each check's verdict and text."""
    rows = (line.split(maxsplit=2) for line in output.partition("\n\n")[0].splitlines())
    return {name: (verdict, text) for verdict, name, text in rows}


@pytest.fixture
def only(monkeypatch):
    """Runs one check in this process."""

    def run(name):
        monkeypatch.setattr(doctor, "_CHECKS", {name: doctor._CHECKS[name]})
        return lines(CliRunner().invoke(doctor.doctor).output)[name]

    return run


def test_a_sound_machine_passes_and_no_secret_is_shown(tmp_path):
    secrets = {"HF_TOKEN": "hf_secret", "SONANT_API_KEY": "secret"}
    with StandInHub(tmp_path / "hub") as hub:
        hub.files[GATED_REPO, "README.md"] = b""
        home = {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path)}
        result = hub.sonant("doctor", SONANT_HOME=str(tmp_path / "new"), **secrets, **home)
    report = lines(result.stdout)
    assert (result.returncode, list(report)) == (0, list(doctor._CHECKS))
    # The others depend on the machine that runs this test.
    assert {report[name][0] for name in ("system", "speech", "codecs", "hub")} == {"ok"}
    assert "thread" in report["cpu"][1]
    assert "pocket-tts is not downloaded" in report["hub"][1]
    assert "HF_TOKEN" in report["variables"][1]
    assert "secret" not in result.stdout
    assert str(tmp_path) not in result.stdout


def test_a_broken_machine_gets_every_line_with_its_fix(tmp_path):
    (tmp_path / "file").touch()
    program = (
        "import sys; sys.modules.update(av=None, sounddevice=None);"
        "sys.modules['sonant.backends.cpu._native'] = None; from sonant.cli import main; main()"
    )
    with StandInHub(tmp_path / "hub") as hub:
        hub.faults[""] = 429, {}
        result = hub.python("-c", program, "doctor", SONANT_HOME=str(tmp_path / "file"), PATH="")
    fixes = {
        name: text for name, (verdict, text) in lines(result.stdout).items() if verdict != "ok"
    }
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert all("install sonant again" in fixes[name] for name in ("cpu", "speech", "codecs"))
    assert all("set SONANT_HOME" in fixes[name] for name in ("weights", "voices"))
    assert "pip install sounddevice" in fixes["player"]
    assert "try again later" in fixes["hub"]


def test_working_offline_is_no_fault(only, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    verdict, text = only("hub")
    assert (verdict, "HF_HUB_OFFLINE is set" in text) == ("ok", True)


def test_slow_kernels(only, monkeypatch):
    monkeypatch.setenv("SONANT_ISA", "portable")
    verdict, text = only("cpu")
    assert (verdict, "unset SONANT_ISA" in text) == ("FIX", True)


def test_a_gpu_without_its_packages(only, monkeypatch):
    monkeypatch.setattr(backends, "_has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    verdict, text = only("gpu")
    assert (verdict, ".[cuda]" in text) == ("FIX", True)


def test_a_nearly_full_disk(only, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2e8))
    verdict, text = only("weights")
    assert (verdict, "0.2 GB free; free some space" in text) == ("FIX", True)
