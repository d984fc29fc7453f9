"""What differs on Windows, imitated so that it runs on any system."""

import io
import os
import runpy
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from sonant import cli
from sonant.cli import console
from sonant.cli.files import expand_wildcards

ROOT = Path(__file__).parents[2]
WITHOUT_UNIX = """
import asyncio, functools, os, signal, socket, subprocess, sys

sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "uvloop"]))
socket.socketpair = functools.partial(socket.socketpair, socket.AF_UNIX)  # Windows emulates it.
for module, names in {
    os: "fork register_at_fork sched_getaffinity getuid killpg setsid sysconf pread",
    signal: "SIGHUP SIGKILL SIGPIPE SIGUSR1 pthread_sigmask",
    socket: "AF_UNIX SO_REUSEPORT TCP_NOTSENT_LOWAT",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
asyncio.SelectorEventLoop.add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler
"""


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")


@pytest.mark.parametrize(
    ("chosen", "written"), [("", "Zoë 你好".encode()), ("cp1252", b"Zo\xeb \\u4f60\\u597d")]
)
def test_redirected_text_is_utf8_unless_an_encoding_is_chosen(
    windows, monkeypatch, chosen, written
):
    monkeypatch.setenv("PYTHONIOENCODING", chosen)
    monkeypatch.setattr(console.logging.getLogger("sonant"), "handlers", [])
    for name, errors in (("stdout", "strict"), ("stderr", "backslashreplace")):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252", errors))
    console.set_up_console()
    for stream in (sys.stdout, sys.stderr):
        print("Zoë 你好", end="", file=stream, flush=True)
        assert stream.buffer.getvalue() == written


def test_a_text_is_not_expanded_as_a_path(tmp_path, monkeypatch, capsys):
    (tmp_path / "Whys").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRICE", "secret")
    monkeypatch.setattr(sys, "argv", ["sonant", "say", "--dry-run", "Why?", "$PRICE"])
    monkeypatch.setattr("click.core.os", type("os", (), {**vars(os), "name": "nt"}))
    monkeypatch.setattr(cli, "set_up_console", lambda: None)
    monkeypatch.setattr(cli.atexit, "register", lambda _: None)
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    said = capsys.readouterr().out
    assert said.startswith("Why?")
    assert "secret" not in said


def test_a_list_of_files_still_takes_wildcards(tmp_path, monkeypatch, windows):
    monkeypatch.chdir(tmp_path)
    for name in ("a1.wav", "a[1].wav", "b.mp3"):
        Path(name).touch()
    given = ["*.mp3", "a[1].wav", "-", "*.ogg"]
    assert expand_wildcards(given) == ["b.mp3", "a[1].wav", "-", "*.ogg"]


def test_the_requirements_bring_a_player_and_nothing_that_windows_lacks():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = map(Requirement, project["dependencies"] + extras["cuda"] + extras["mlx"])
    names = {r.name for r in wanted if not r.marker or r.marker.evaluate({"sys_platform": "win32"})}
    assert "sounddevice" in names
    assert not names & {"triton", "uvloop", "mlx"}


def test_the_server_runs_without_what_only_unix_has():
    smoke = runpy.run_path(str(ROOT / ".github" / "smoke.py"))
    sonant = [sys.executable, "-c", f"{WITHOUT_UNIX}from sonant.cli import main; main()"]
    smoke["check"]("serve", smoke["served"](sonant))
