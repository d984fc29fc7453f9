import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.accept
def test_a_clean_install_is_small_and_speaks_narrates_and_serves(tmp_path):
    """The source goes through the sdist, a git URL and a wheel, which takes one native build."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command, cwd=tmp_path):
        subprocess.run(list(map(str, command)), cwd=cwd, env=environment, check=True)

    run(sys.executable, "-m", "build", "--sdist", "--outdir", ".", ROOT)
    run("tar", "xf", *tmp_path.glob("*.tar.gz"))
    (source,) = tmp_path.glob("sonant-*/")
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for step in (["init"], ["add", "."], [*author, "commit", "--quiet", "-m", "The sdist"]):
        run("git", *step, cwd=source)
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "wheel", "--quiet", "--no-deps", f"git+{source.as_uri()}")

    empty = set((tmp_path / "env").rglob("*"))
    run("env/bin/pip", "install", "--quiet", *tmp_path.glob("*.whl"))
    installed = set((tmp_path / "env").rglob("*")) - empty
    assert not any("torch" in path.parts for path in installed)
    size = sum(max(each.st_size, 512 * each.st_blocks) for each in map(Path.lstat, installed))
    print(f"The install adds {size / 1e6:.1f} MB.")

    run("env/bin/sonant", "--version")
    run("env/bin/python", ROOT / ".github" / "smoke.py")
    assert size < 350e6
