import json
import os
import time

import numpy as np
import pytest
from click.testing import CliRunner

from sonant.cli import commands
from sonant.weights.cache import cached_arrays, packed_files
from sonant.weights.checkpoint import Origin


def run(*arguments):
    return CliRunner().invoke(commands, ["cache", *map(str, arguments)])


def listed():
    return [entry["model"] for entry in json.loads(run("--json").stdout)]


@pytest.fixture
def pack(tmp_path, monkeypatch):
    monkeypatch.setenv("SONANT_HOME", str(tmp_path / "home"))

    def pack(model, array="a"):
        weights = tmp_path / f"{model.replace('/', '_').replace(':', '_')}.safetensors"
        if not weights.exists():
            weights.touch()
        files = Origin.of_files([weights])
        origin = Origin(files.name, files.version, files.paths, model=model)
        cached_arrays(origin, {array: lambda: np.zeros(1 << 20, np.uint8)})
        return weights

    return pack


def test_a_models_files_are_listed_together_and_removed_by_any_of_its_names(pack, tmp_path):
    assert "No weights are packed yet" in run().stdout
    models = [str(tmp_path / "gguf/m.gguf"), "maya2", "pocket-tts:english", "tiny"]
    for model in models:
        pack(model)
    pack("tiny", "another precision")
    assert listed() == models
    assert "2.1 MB" in run("list").stdout.splitlines()[-2]
    assert run("remove", "pocket-tts", "TINY", "maya2:native").stdout == "Freed 4.2 MB.\n"
    assert "has no packed weights" in run("remove", "tiny").stderr
    assert run("remove").exit_code == 2 and listed() == models[:1]
    run("remove", tmp_path / "gguf")
    assert listed() == []


def test_pruning_keeps_only_what_is_usable_and_was_used_lately(pack):
    pack("deleted").unlink()
    pack("edited").write_text("new weights")
    for model in "current", "idle", "resumed":
        pack(model)
    for file in packed_files():
        if file.model in ("idle", "resumed"):
            os.utime(file.path, (time.time() - 40 * 86400,) * 2)
    pack("resumed")
    file.path.with_name("older.packed").write_bytes(bytes(100))
    assert len(listed()) == 6
    run("prune", "--days", 50)
    assert listed() == ["current", "idle", "resumed"]
    run("prune")
    assert listed() == ["current", "resumed"]
    run("remove", "--all")
    assert run("prune").stdout == "Nothing to free.\n"
