import json
import subprocess
import sys
import wave

import numpy as np
import pytest
from click.testing import CliRunner

from sonant.audio import microphone
from sonant.audio.encoding import encode
from sonant.audio.resample import resample
from sonant.audio.samples import to_int16
from sonant.cli import commands
from sonant.errors import InputError
from tests.models.lfm.cases import tone
from tests.server.servers import wait_until

EXACT = ["--device", "cpu", "--precision", "fp32", "--threads", "1"]


@pytest.fixture
def clip(tmp_path):
    (path := tmp_path / "my clip.wav").write_bytes(encode(*tone(0.4), "wav"))
    return path


def run(*arguments, stdin=None):
    return CliRunner().invoke(commands, list(map(str, arguments)), stdin, catch_exceptions=False)


def test_transcribe_prints_a_line_for_each_file(engines, folder, clip):
    expected = engines(2).transcribe(clip).text
    result = run("transcribe", clip, "-", "-m", folder(2), *EXACT, stdin=clip.read_bytes())
    assert result.stdout.splitlines() == [" ".join(expected.splitlines())] * 2
    record = json.loads(run("transcribe", clip, "-m", folder(2), *EXACT, "--json").stdout)
    assert (record["file"], record["text"], record["audio_s"]) == (str(clip), expected, 0.4)


def test_transcribe_follows_a_pipe_of_samples(engines, folder):
    samples = to_int16(tone(1.1, 8000)[0])
    command = [sys.executable, "-m", "sonant", "transcribe", "--live", "-", "--sample-rate", "8000"]
    command += ["-m", folder(3), *EXACT]
    result = subprocess.run(command, input=samples.tobytes(), capture_output=True, check=True)
    assert result.stdout.decode() == "".join(engines(3).transcribe_live([samples], 8000)) + "\n"


def test_chat_takes_text_and_recordings_and_saves_the_replies(engines, folder, clip, tmp_path):
    chat, expected = engines(2).conversation(seed=1, max_steps=9), ""
    for turn in ({"text": "Hello."}, {"audio": clip}, {"text": "@home"}):
        list(reply := chat.send(**turn))
        expected += reply.text + "\n"
    options = ["-m", folder(2), *EXACT, "--seed", 1, "--max-steps", 9, "-o", tmp_path / "out.wav"]
    assert run("chat", "Hello.", f"@{clip}", "@@home", *options).stdout == expected
    lines = f"\ufeffHello.\r\n\r\n@'{clip}'\r\n@@home".encode()
    assert run("chat", *options, stdin=lines).stdout == expected
    with wave.open(str(tmp_path / "out.wav")) as saved:
        assert saved.getnframes() == 3 * 3 * 1920


def test_chat_goes_on_in_text_where_nothing_can_play(engines, folder, monkeypatch, caplog):
    def refuse(chunks, rate):
        raise InputError("cannot play audio here")

    monkeypatch.setattr("sonant.cli.chat.play", refuse)
    result = run("chat", "Hello.", "-m", folder(2), *EXACT, "--max-steps", 9)
    events = engines(2).conversation(max_steps=6).send("Hello.")
    assert (result.exit_code, result.stdout) == (0, "".join(events) + "\n")
    assert "cannot play audio here" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chat", "Hi."], "name a model that listens"),
        (["chat", "Hi.", "-m", "tiny"], "tiny only speaks"),
        (["chat", "--mode", "text", "-o", "x.wav"], "makes no audio"),
        (["transcribe", "missing.wav", "-m", "lfm2-audio"], "does not exist"),
        (["transcribe", "-", "--live", "--json"], "takes neither"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    result = run(*arguments)
    assert result.exit_code != 0
    assert message in result.stderr


@pytest.mark.parametrize("barge_in", [pytest.param(False, marks=pytest.mark.accept), True])
def test_chat_talks_hands_free(folder, tiny, actor, monkeypatch, barge_in):
    """The caller speaks again half a second into the first reply, which lasts for 4 s."""
    question = np.pad(resample(tiny.generate("Where is it?", seed=1).audio, 24000, 16000), 16000)
    played = []

    def record(rate):
        yield question
        wait_until(lambda: played and sum(played[0]) > 12000)
        yield question

    def play(chunks, rate):
        played.append([])
        for chunk in chunks:
            played[-1].append(len(chunk))

    monkeypatch.setattr("sonant.cli.chat.record", record)
    monkeypatch.setattr("sonant.cli.chat.play", play)
    actor.lines += ["It is over there, on the", "Sorry."]
    result = run("chat", "--mic", *["--barge-in"] * barge_in, "-m", folder(2), *EXACT)
    assert result.stdout.splitlines()[1:] == ["Sorry."] * barge_in
    assert (sum(played[0]) < 51 * 1920) == barge_in


def test_the_microphone_is_read_through_a_recorder(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "no recorder found" in run("chat", "--mic", "-m", "tiny").output
    for name, body in {"parec": "echo refused >&2; exit 1", "arecord": "printf abcd"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    assert b"".join(microphone.record(16000)) == b"abcd"
    (tmp_path / "arecord").unlink()
    with pytest.raises(InputError, match="parec: refused"):
        next(microphone.record(16000))
