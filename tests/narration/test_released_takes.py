"""Takes stored by release 0.1.0 (commit 6a56659) must be reused by every later one.

That release wrote the files in `released/`, each with:

    sonant narrate line.txt -m tiny --device cpu [-v tests/data/lj.wav]

A clone's key held its encoder's output, whose bits depend on the instruction set, so there is a
file for each value of SONANT_ISA.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from sonant.backends.cpu import instruction_sets
from sonant.cli import commands

RELEASED = Path(__file__).with_name("released")
CLIP = Path(__file__).parents[1] / "data/lj.wav"


def assert_reused(name, folder, *flags):
    (folder / "line.txt").write_text("Good morning.")
    takes = shutil.copy(RELEASED / f"{name}.takes", folder / "a.pcm.takes")
    with closing(sqlite3.connect(takes)) as database:
        ((stored,),) = database.execute("SELECT pcm16le FROM takes")
    line = ["narrate", folder / "line.txt", "-o", folder / "a.pcm", "--json", *flags]
    line += ["-m", "tiny", "--device", "cpu", "--threads", "1"]
    for _ in range(2):
        result = CliRunner().invoke(commands, list(map(str, line)), catch_exceptions=False)
        report = json.loads(result.stdout)
        assert (report["spoken"], report["reused"]) == (0, 1)
        assert (folder / "a.pcm").read_bytes().startswith(stored)


def test_a_presets_takes_are_reused(tmp_path):
    assert_reused("preset", tmp_path, "--precision", "int8,codec=int16")


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])
def test_a_clones_takes_are_reused(tmp_path, monkeypatch, isa):
    if isa not in instruction_sets():
        pytest.skip(f"this CPU lacks {isa}")
    monkeypatch.setenv("SONANT_ISA", isa)
    assert_reused(f"clone-{isa}", tmp_path, "-v", CLIP)
