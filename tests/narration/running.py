"""Runs `sonant narrate` with the built-in model, in the current folder."""

import json
import shlex
from pathlib import Path

from click.testing import CliRunner

from sonant.audio.recordings import read_recording
from sonant.cli import commands

MODEL = ["-m", "tiny", "--device", "cpu", "--threads", "1"]
DATA = Path(__file__).parents[1] / "data"
CASES = Path(__file__).with_name("cases")


def run(line):
    arguments = ["narrate", *MODEL, *shlex.split(line)]
    return CliRunner().invoke(commands, arguments, catch_exceptions=False)


def report(line):
    result = run(f"{line} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def counts(line):
    found = report(line)
    return found["spoken"], found["reused"]


def refusal(line):
    result = run(line)
    assert result.exit_code in (1, 2)
    return result.stderr


def audio(path):
    return read_recording(path, max_seconds=600).audio
