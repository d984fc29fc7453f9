import io
import json
import os
import select
import signal
import subprocess
import sys
import wave

import numpy as np
import pytest
from click.testing import CliRunner

from sonant.cli import commands

SAY = "say", "-m", "tiny", "--device", "cpu", "--seed", "1"


def run(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)


def start(*arguments, **streams):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    return subprocess.Popen([sys.executable, "-m", "sonant", *map(str, arguments)], **pipes)


def samples(wav):
    with wave.open(io.BytesIO(wav)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768


def test_say_writes_what_the_api_makes(tiny, tmp_path):
    result = run(*SAY, "Hello", "there.", "-o", tmp_path / "a.wav", "--json")
    expected, stats = tiny.generate("Hello there.", seed=1), json.loads(result.stdout)
    assert np.abs(samples((tmp_path / "a.wav").read_bytes()) - expected.audio).max() < 1e-4
    assert (stats["reason"], stats["frames"], stats["seed"]) == ("end", expected.stats.frames, 1)


def test_a_file_and_standard_input_in_any_encoding_say_the_same(tmp_path):
    text, path = "Café time.\r\n", tmp_path / "in.txt"
    run(*SAY, text, "-o", tmp_path / "expected.wav")
    path.write_bytes(text.encode("utf-16"))
    run(*SAY, "-f", path, "-o", tmp_path / "0.wav")
    with path.open("rb") as file:
        start(*SAY, "-o", tmp_path / "1.wav", stdin=file).communicate()
    start(*SAY, "-o", tmp_path / "2.wav").communicate(text.encode("cp1252"))
    assert len({file.read_bytes() for file in tmp_path.glob("*.wav")}) == 1
    assert len(list(tmp_path.glob("*.wav"))) == 4


def test_a_pipe_hears_a_sentence_before_the_input_ends_and_may_close_early():
    with start(*SAY, "--format", "pcm") as process:
        process.stdin.write(b"The first sentence. " * 20)
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 60)[0]
        assert len(process.stdout.read(4000)) == 4000
        process.stdout.close()
        process.wait(60)
        assert process.stderr.read() == b""


def test_subtitles_and_other_formats(tmp_path):
    run(*SAY, "Pay $5.", "-o", tmp_path / "a.flac", "--subtitles", tmp_path / "a.srt")
    assert (tmp_path / "a.flac").read_bytes().startswith(b"fLaC")
    assert "Pay $5." in (tmp_path / "a.srt").read_text()


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges there")
def test_subtitles_are_written_through_a_link(tmp_path):
    (link := tmp_path / "link.srt").symlink_to("real.srt")
    run(*SAY, "Hi.", "-o", tmp_path / "a.wav", "--subtitles", link)
    assert link.is_symlink() and "Hi." in (tmp_path / "real.srt").read_text()


def test_an_argument_in_another_encoding_gets_a_warning(caplog):
    run("say", "--dry-run", "Café")
    assert not caplog.text
    run("say", "--dry-run", b"Caf\xe9".decode(errors="surrogateescape"))
    assert "locale's encoding" in caplog.text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_the_old_file(number, tmp_path):
    (output := tmp_path / "a.wav").write_bytes(b"old")
    with start(*SAY, "-o", output, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as process:
        while len(list(tmp_path.iterdir())) < 2:
            assert process.poll() is None
            os.sched_yield()
        process.send_signal(number)
        assert process.wait(60) == 128 + number
        assert process.stderr.read() == b""
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_sigterm_does_not_wait_for_a_device_that_is_stuck(tmp_path):
    script = (
        "import threading, sonant.cli; from sonant.engine.core.runner import Runner;"
        "Runner.step = lambda *_: (print(flush=True), threading.Event().wait());"
        "sonant.cli._UNWINDING_S = 1; sonant.cli.main()"
    )
    command = [sys.executable, "-c", script, *SAY, "Hello.", "-o", tmp_path / "a.wav"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Hi", "-o", "a.xyz"], ".wav"),
        (["Hi", "-o", "nowhere/a.wav"], "folder does not exist"),
        (["Hi", "-o", "-", "--json"], "cannot share"),
        (["Hi", "-f", "x.txt", "-o", "a.wav"], "not both"),
        (["-f", "gone.txt", "-o", "a.wav"], "gone.txt"),
        (["Hi", "-o", "a.wav", "--speed", "0"], "speed"),
        (["Hi", "-o", "a.wav", "--set", "x"], "KEY=VALUE"),
        (["Hi", "-o", "a.wav", "--subtitles", "a.txt"], ".srt"),
    ],
)
def test_mistakes_are_caught_before_a_model_loads(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("say", "-m", "no such model", *arguments)
    assert result.exit_code and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_models_lists_variants_voices_and_licences():
    listed = {entry["name"]: entry for entry in json.loads(run("models", "--json").stdout)}
    assert sum(name.startswith("pocket-tts:") for name in listed) == 27
    assert (listed["tiny"]["cached"], listed["tiny"]["voices"]) == (True, ["john", "lj"])
    assert "CC-BY-4.0" in run("models").stdout
    assert "estelle" in run("models", "pocket-tts:french").stdout


@pytest.mark.parametrize(("precision", "ceiling"), [("fp32", 1e-5), ("bf16", 0.03), ("int8", 0.05)])
def test_check_holds_each_part_to_its_limit(precision, ceiling):
    result = run("check", "-m", "tiny", "--device", "cpu", "--precision", precision, "--json")
    parts = {part["part"]: part for part in json.loads(result.stdout)["parts"]}
    assert result.exit_code == 0 and list(parts) == ["backbone", "head", "codec"]
    assert (precision == "fp32") == (parts["backbone"]["error"] == 0)
    assert parts["backbone"]["error"] < ceiling and parts["head"]["error"] < ceiling
    assert parts["codec"]["decibels"] > 35


def test_check_shows_the_hiss_of_an_8_bit_codec_in_quiet_frames():
    def noise(codec):
        result = run("check", "-m", "tiny", "--device", "cpu", "--precision", f"codec={codec}")
        return float(result.stdout.partition("quietest frames:")[2].split()[0])

    assert noise("int16") < -85 < noise("int8")


def test_check_fails_when_a_part_is_over_its_limit(monkeypatch):
    monkeypatch.setattr("sonant.diagnostics.accuracy._LIMITS", {"bf16": 1e-6, "int8": 1e-6})
    result = run("check", "-m", "tiny", "--device", "cpu", "--frames", 2)
    assert result.exit_code == 1 and "TOO HIGH" in result.stdout


@pytest.mark.parametrize("streams", [1, 3])
def test_bench_reports_every_figure(streams):
    arguments = "-m", "tiny", "--device", "cpu", "--random-weights", "--streams", streams
    report = json.loads(run("bench", *arguments, "--seconds", 0.1, "--json").stdout)
    figures = "ms_per_frame", "first_audio_ms", "audio_s_per_s", "peak_mb", "floor_ms_per_frame"
    assert all(report[name] > 0 for name in figures)
    assert list(report["stage_ms_per_frame"]) == ["prefill", "backbone", "head", "codec"]
    assert report["requests"] >= streams


def test_help_and_speaking_import_nothing_heavy(tmp_path):
    program = (
        "import sys; from sonant.cli import commands\n"
        "commands(['--help'], standalone_mode=False); print('numpy' in sys.modules)\n"
        f"commands([*{SAY}, 'Hi.', '-o', {str(tmp_path / 'a.wav')!r}], standalone_mode=False)\n"
        "print(sorted({'torch', 'av', 'asyncio', 'fastapi', 'httpx'} & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.splitlines()[-2:] == ["False", "[]"]


def test_a_dry_run_prints_the_words_and_what_is_left_out_with_no_model():
    arguments = "say", "-m", "no-such-model", "--dry-run", "<think>Hm.</think>Pay $5.\n\nGo."
    result = run(*arguments)
    assert result.stdout == "Pay five dollars.\n\nGo.\n"
    assert result.stderr == "left out (thought): '<think>Hm.</think>'\n"
    omitted = json.loads(run(*arguments, "--json").stdout)["omitted"]
    assert omitted == [{"kind": "thought", "start": 0, "end": 18}]


def test_say_reports_what_it_left_out(tmp_path, caplog):
    result = run(*SAY, "<think>Hm.</think>Go.", "-o", tmp_path / "a.wav", "--json")
    assert json.loads(result.stdout)["omitted"] == [{"kind": "thought", "start": 0, "end": 18}]
    assert "left out: thought (1)" in caplog.text + result.stderr


def test_a_pipe_that_ends_on_a_letter_of_a_code_page_keeps_it():
    spoken, _ = start("say", "--dry-run", "--json").communicate("Un café".encode("cp1252"))
    assert json.loads(spoken)["text"] == "Un café."
