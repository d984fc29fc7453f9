"""Choosing a device. The GPU packages here are stand-ins that fail when imported."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import sonant
from sonant import backends
from sonant.backends import open_backend
from sonant.backends.cpu import CpuBackend
from sonant.errors import InputError, ModelError

CURRENT = {"torch": "2.11.0+cu130", "triton": "3.10.0", "mlx": "0.33.0"}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Gives this machine a GPU of one kind, and packages of the given versions."""

    def set_up(device, failure="AssertionError('imported')", **versions):
        for package, version in (CURRENT | versions).items():
            (tmp_path / f"{package}.py").write_text(f"raise {failure}")
            (info := tmp_path / f"{package}-{version}.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
        ours = "sonant.backends.cuda", "sonant.backends.mlx"
        for name in list(sys.modules):
            if name.partition(".")[0] in CURRENT or name.startswith(ours):
                monkeypatch.delitem(sys.modules, name)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(backends, "gpu_device", lambda: device)
        monkeypatch.setattr(backends, "_has_nvidia_gpu", lambda: device == "cuda")

    return set_up


@pytest.mark.parametrize(
    ("device", "advice"),
    [
        ("CPU", "did you mean cpu"),
        ("mps", "did you mean mlx"),
        ("cuda:1", "CUDA_VISIBLE_DEVICES"),
        (0, "choose from auto"),
    ],
)
def test_an_unknown_device_gets_advice(device, advice):
    with pytest.raises(InputError, match=advice):
        open_backend(device, 1)


@pytest.mark.parametrize(
    ("device", "package", "version"),
    [
        ("cuda", "triton", "3.3.1"),
        ("cuda", "triton", "3.4.0+git9d1f0c2"),
        ("cuda", "torch", "2.9.1+cu128"),
        ("cuda", "torch", "2.8.0a0+5228986c39.nv25.6"),
        ("mlx", "mlx", "0.32.4"),
        ("mlx", "mlx", "0.4.0"),
    ],
)
def test_an_old_package_is_named_and_never_imported(machine, caplog, device, package, version):
    machine(device, **{package: version})
    assert open_backend("auto", 1).name == "cpu"
    assert not backends.wants_cuda("auto")
    assert f"running on the CPU: the {device} device needs {package} " in caplog.text
    assert version in caplog.text
    with pytest.raises(InputError, match=rf"{package} .* or later.*\.\[{device}\]"):
        open_backend(device, 1)


@pytest.mark.parametrize("device", ["cuda", "mlx"])
@pytest.mark.parametrize(
    "failure",
    [
        "OSError('libcudnn.so.9: cannot open shared object file')",
        "RuntimeError('CUDA error: out of memory\\nFor debugging consider passing a flag.')",
    ],
)
def test_a_device_that_cannot_start_leaves_auto_on_the_cpu(machine, caplog, device, failure):
    machine(device, failure)
    assert open_backend("auto", 1).name == "cpu"
    assert backends.wants_cuda("auto") == (device == "cuda")
    assert failure.split("'")[1][:24] in caplog.text
    assert "debugging" not in caplog.text
    with pytest.raises(InputError, match="cannot start"):
        open_backend(device, 1)


@pytest.mark.parametrize("device", ["cuda", "mlx"])
def test_missing_packages_are_news_only_if_the_device_is_named(
    machine, monkeypatch, caplog, device
):
    machine(device)
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    assert open_backend("auto", 1).name == "cpu"
    assert not caplog.text
    with pytest.raises(InputError, match=rf'pip install "\.\[{device}\]"'):
        open_backend(device, 1)


@pytest.mark.parametrize(("system", "advice"), [("linux", "nvidia-smi"), ("win32", "WSL 2")])
def test_asking_for_cuda_without_a_gpu_says_what_to_check(machine, monkeypatch, system, advice):
    machine(None)
    monkeypatch.setattr(sys, "platform", system)
    with pytest.raises(InputError, match=advice):
        open_backend("cuda", 1)


@pytest.mark.parametrize(
    "failure",
    [
        ModelError("the model does not fit in the 0.2 GiB that are free"),
        subprocess.CalledProcessError(1, "gcc"),
    ],
)
def test_auto_speaks_on_the_cpu_if_the_gpu_cannot_load_the_model(monkeypatch, caplog, failure):
    class FailingGpu(CpuBackend):
        name, auto_precision = "cuda", "bf16"

        def load(self, *_):
            raise failure

    monkeypatch.setattr(backends, "gpu_device", lambda: "cuda")
    monkeypatch.setattr(backends, "_is_installed", lambda device: True)
    monkeypatch.setattr(backends, "_open_gpu", lambda device, **_: FailingGpu(1))
    with sonant.load("tiny", threads=1) as engine:
        assert "backbone=int8" in engine.precision
        assert engine.generate("Hello.", seed=0).audio.any()
    assert "running on the CPU" in caplog.text
    assert str(failure) in caplog.text
    with pytest.raises(type(failure)):
        sonant.load("tiny", device="cuda")


def test_the_oldest_releases_are_those_that_the_extras_install():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for device, packages in backends._PACKAGES.items():
        extra = [line.partition(";")[0] for line in project["optional-dependencies"][device]]
        assert {f"{package}>={oldest}" for package, oldest in packages.items()} <= set(extra)
