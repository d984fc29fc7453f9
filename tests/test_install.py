import os
import subprocess
import sys
import wave
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.accept
def test_a_wheel_built_from_the_sdist_speaks_in_an_empty_environment(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        subprocess.run(list(map(str, command)), cwd=tmp_path, env=environment, check=True)

    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    run(sys.executable, "-m", "venv", "env")
    empty = set((tmp_path / "env").rglob("*"))
    run("env/bin/pip", "install", "--quiet", *tmp_path.glob("dist/*.whl"))
    installed = set((tmp_path / "env").rglob("*")) - empty
    assert not any("torch" in path.parts for path in installed)
    sizes = [path.lstat() for path in installed]
    assert sum(max(size.st_size, 512 * size.st_blocks) for size in sizes) < 350e6

    run("env/bin/sonant", "say", "-m", "tiny", "It is 5 o'clock.", "-o", "a.wav")
    with wave.open(str(tmp_path / "a.wav")) as file:
        assert 0.5 < file.getnframes() / file.getframerate() < 4
