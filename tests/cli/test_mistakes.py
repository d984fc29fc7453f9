"""What a new user gets wrong, and the surroundings that a command may meet."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from sonant.cli import commands

RECORDING = Path(__file__).parents[1] / "data/john.wav"
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
LONG = "a" * 300


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SONANT_HOME", str(tmp_path / "home"))
    shutil.copy(RECORDING, "memo.wav")
    Path("talk.vtt").write_text("WEBVTT\n\n00:00.000 --> 00:01.000\nHello.\n")
    Path("folder.srt").mkdir()


def run(line):
    return CliRunner().invoke(commands, line.split(), catch_exceptions=False)


def shell(line, **environment):
    return subprocess.run(
        ["sh", "-c", f'"$0" -m sonant {line}', sys.executable],
        env=os.environ | environment,
        capture_output=True,
    )


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("sya Hi", "did you mean say?"),
        ("speak Hi", "did you mean say?"),
        ("Greetings", 'sonant say "Hello there."'),
        ("-m tiny say Hi", "go after its name"),
        ("--verison", "--version"),
        ("say -5", "after --"),
        ("say Hi --vioce lj", "--voice"),
        ("serve tiny", "needs -m"),
        ("check tiny", "needs -m"),
        ("bench tiny", "needs -m"),
        ("narrate book.txt book.mp3", "needs -o"),
        ("voices rm anna", "did you mean remove?"),
        ("voices tiny", "sonant models MODEL"),
        ("voices add memo.wav anna", "name comes first: anna memo.wav"),
    ],
)
def test_a_nearly_right_line_gets_a_hint(line, hint):
    result = run(line)
    assert result.exit_code == 2 and hint in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("say Hi -v memo.wav -o ./memo.wav", "is the file being read"),
        ("say -f talk.vtt -o a.wav --subtitles talk.vtt", "is the file being read"),
        ("narrate talk.vtt -v memo.wav -o memo.wav", "is the file being read"),
        ("chat @memo.wav -o memo.wav", "is the file being read"),
        ("say Hi -o folder.srt", "it is a folder"),
        ("say Hi -o new/", "it is a folder"),
        ("say Hi -o a.wav --subtitles folder.srt", "it is a folder"),
        ("say Hi -o {LONG}.wav", "name too long"),
        ("say -f {LONG} -o a.wav", "name too long"),
        ("narrate gone.epub -o a.m4b", "cannot read 'gone.epub'"),
        ("chat Hi -o a.xyz", "audio format"),
        ("chat Hi -o nowhere/a.wav", "folder does not exist"),
        ("chat Hi @gone.wav", "does not exist"),
        ("chat Hi --temperature 55", "temperature"),
        ("transcribe folder.srt", "it is a folder"),
    ],
)
def test_files_are_checked_before_a_model_loads(line, message):
    result = run(f"{line.format(LONG=LONG)} -m none")
    assert result.exit_code == 1 and message in result.stderr
    assert Path("memo.wav").read_bytes() == RECORDING.read_bytes()


@pytest.mark.parametrize("line", ["say Hi -o memo.wav", "narrate talk.vtt -o memo.wav"])
def test_a_read_only_output_is_refused_before_a_model_loads(line, monkeypatch):
    # The superuser may write anywhere, so a real mode would prove nothing in a container.
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "memo.wav")
    assert "Permission denied" in run(f"{line} -m none").stderr


@pytest.mark.parametrize(
    ("line", "hint"),
    [("say talk.vtt", "put -f"), ("say Hi a.MP3", "put -o"), ("chat memo.wav", "put @")],
)
def test_a_file_name_that_is_taken_as_text_gets_a_notice(line, hint, caplog):
    run(f"{line} -m none")
    assert hint in caplog.text


def test_a_tilde_that_the_shell_left_and_a_format_in_capitals(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run("say -m tiny --device cpu --file=~/talk.vtt --output=~/lj --format FLAC")
    assert Path("lj").read_bytes().startswith(b"fLaC")
    # The preset is not the file of that name.
    assert "'none' is not a model" in run("say Hi -m none -v lj -o lj --format wav").stderr


def test_a_home_of_an_unknown_user_is_a_plain_name(monkeypatch):
    monkeypatch.setenv("SONANT_HOME", "~no-such-user")
    assert "No stored voices" in run("voices").stdout


@pytest.mark.parametrize("command", ["transcribe", "chat"])
def test_help_promises_no_default_model_where_there_is_none(command):
    assert "pocket-tts" not in run(f"{command} --help").stdout


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_behind_standard_output_is_one_line():
    result = shell("voices > /dev/full", PYTHONUNBUFFERED="")
    assert (result.returncode, result.stderr) == (1, b"Error: No space left on device\n")


def test_closed_standard_streams_count_as_empty():
    result = shell("say -m none <&- >&-")
    assert result.returncode == 1 and result.stderr.startswith(b"Error: 'none' is not a model")


def test_output_in_a_code_page_neither_fails_nor_damages_a_saved_book():
    Path("book.txt").write_text("Café 日本.", encoding="utf-8")
    preview = shell("narrate book.txt --dry-run", PYTHONIOENCODING="cp1252")
    assert "Café 日本." in preview.stdout.decode()
    run("voices add 日本 memo.wav")
    assert b"\\u65e5\\u672c" in shell("voices", PYTHONIOENCODING="cp1252").stdout


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere file names are always Unicode")
def test_names_that_the_locale_cannot_spell():
    program = (
        "from sonant import voices; from sonant.narration.outputs import Output\n"
        "name, folder = 'caf\\xe9', Output.parse('out/', None, needs_folder=True)\n"
        "print(voices.find(name), folder.file_for(name)[0])"
    )
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | ASCII)
    assert output == b"None out/caf_.wav\n"
