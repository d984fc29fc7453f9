import os
import pty
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import av
import numpy as np
import pytest

import sonant.models.pocket
from benchmarks import book as long_book
from sonant import GenerationError
from sonant.audio.loudness import loudness
from sonant.audio.recordings import read_recording
from sonant.engine.frontend.prepare import PreparedRequest
from sonant.narration import narrator, progress
from sonant.narration.takes import open_takes
from tests.narration.makers import write_epub
from tests.narration.running import DATA, MODEL, audio, counts, refusal, report, run
from tests.support import whisper

BOOK = "# Dusk\n\nMara came home.\n\nShe paid $4.\n\n# Café <b>=;\n\nThe wind rose.\n"
TINY = Path(sonant.models.pocket.__file__).with_name("tiny")


@pytest.fixture(autouse=True)
def _texts(saved):
    saved("book.md", BOOK.replace("<b>", "&lt;b&gt;"))
    saved("line.txt", "Good morning.")


@pytest.mark.parametrize("suffix", ["m4b", "mp3", "opus"])
def test_a_book_has_its_chapters_where_they_are_heard(suffix):
    seconds = report(f"book.md -o book.{suffix}")["audio_s"]
    with av.open(f"book.{suffix}") as container:
        chapters = container.chapters()
        assert (container.metadata | container.streams.audio[0].metadata)["title"] == "book"
    assert [chapter["metadata"]["title"] for chapter in chapters] == ["Dusk", "Café <b>=;"]
    heard = read_recording(f"book.{suffix}", max_seconds=600)
    assert heard.seconds == pytest.approx(seconds, abs=0.1)
    start, rate = int(chapters[1]["start"] * chapters[1]["time_base"] * heard.rate), heard.rate
    assert np.abs(heard.audio[start - 3 * rate // 2 : start - rate // 10]).max() < 0.01
    assert np.abs(heard.audio[start : start + rate // 2]).max() > 0.1


@pytest.mark.accept
def test_whisper_hears_a_book_without_its_notes():
    body = (
        '<h1>Chapter I</h1><p>The old man walked to the river.<a href="#n"><sup>1</sup></a> He '
        'paid $4 for the boat.</p><p id="n">1. This note must never be read aloud by anyone.</p>'
    )
    last = "<h1>Chapter II</h1><p>In the morning the water was cold and still.</p>"
    write_epub(Path("b.epub"), {"z.xhtml": body, "a.xhtml": last})
    report("b.epub -o b.m4b")
    (heard,) = whisper.transcribe([audio("b.m4b")])
    expected = (
        "Chapter one. The old man walked to the river. He paid $4 for the boat. "
        "Chapter two. In the morning the water was cold and still."
    )
    assert whisper.word_error_rate(heard, expected) <= 15, heard


def test_a_folder_gets_a_file_for_each_chapter():
    contents = [("a.xhtml", "../../Dusk"), ("b.xhtml", "Dawn")]
    write_epub(
        Path("b.epub"), {"a.xhtml": "<p>Good night.</p>", "b.xhtml": "<p>Hello.</p>"}, contents
    )
    files = report("b.epub -o out --format mp3 --sample-rate 16000")["files"]
    assert files == ["out/01 .._.._Dusk.mp3", "out/02 Dawn.mp3"]
    with av.open(files[1]) as container:
        tags = [container.metadata[key] for key in ("title", "album", "artist", "track")]
        assert tags == ["Dawn", "Salt & Light", "A. N. Author", "2"]
        assert container.streams.audio[0].rate == 16000


def test_an_edit_redoes_only_what_changed_and_equals_a_fresh_run():
    assert counts("book.md -o a.wav") == (5, 0)
    written = Path("a.wav").stat().st_mtime_ns
    assert counts("book.md -o a.wav") == (0, 5)
    assert Path("a.wav").stat().st_mtime_ns == written
    edited = (
        Path("book.md").read_text(encoding="utf-8").replace("Mara came", "It rained.\n\nJo came")
    )
    Path("book.md").write_text(edited, encoding="utf-16")
    assert counts("book.md -o a.wav") == (2, 4)
    assert counts("book.md -o b.wav --threads 2") == (6, 0)
    assert Path("a.wav").read_bytes() == Path("b.wav").read_bytes()
    Path("words.txt").write_text("Jo = Joe\n")
    assert counts("book.md -o a.wav --pronunciations words.txt") == (1, 5)


@pytest.mark.parametrize(
    "change",
    [
        "--seed 1",
        "-v john",
        "--speed 1.2",
        "--temperature 0.1",
        "--precision fp32",
        "--set frames_after_eos=9",
    ],
)
def test_a_changed_setting_is_spoken_again(change):
    report("line.txt -o a.wav")
    before = Path("a.wav").read_bytes()
    assert counts(f"line.txt -o a.wav {change}") == (1, 0)
    assert Path("a.wav").read_bytes() != before


@pytest.mark.parametrize("pattern", [DATA / "{}.wav", TINY / "embeddings/{}.safetensors"])
def test_a_voice_is_known_by_its_contents(pattern):
    found = []
    for speaker, name in ("lj", "me"), ("lj", "renamed"), ("john", "renamed"):
        voice = shutil.copy(str(pattern).format(speaker), name + pattern.suffix)
        found.append(counts(f"line.txt -o a.wav -v {voice}"))
    assert found == [(1, 0), (0, 1), (1, 0)]


def test_prompts_get_a_file_each_at_one_loudness():
    Path("p.csv").write_text(
        "Menu;;\nid;text;voice\n../a;Please hold the line.;lj\nb.flac;Please hold the line.;john\n"
        "c;Please hold the line.;lj\nd;Wait. [pause:2] Now go.;\ne;...;\n"
    )
    assert counts("p.csv -o out") == (4, 0)
    names = sorted(path.name for path in Path("out").iterdir())
    assert names == ["a.wav", "b.flac", "c.wav", "d.wav", "e.wav", "sonant.takes"]
    for name in ("a.wav", "b.flac", "d.wav"):
        assert loudness(audio(f"out/{name}"), 24000) == pytest.approx(-20, abs=1)
    assert np.array_equal(audio("out/a.wav"), audio("out/c.wav"))
    assert not audio("out/e.wav").any()
    longest_quiet = np.diff(np.flatnonzero(np.abs(audio("out/d.wav")) > 0.01)).max()
    assert longest_quiet / 24000 == pytest.approx(2.15, abs=0.15)
    Path("out/a.wav").unlink()
    assert counts("p.csv -o out") == (0, 4)
    assert Path("out/a.wav").exists()


def test_doubtful_takes_are_listed_even_after_a_resume():
    line = "line.txt -o a.wav --set eos_threshold=1000"
    (doubt,) = report(line)["doubtful"]
    assert (doubt["file"], doubt["start_s"], doubt["text"]) == ("a.wav", 0, "Good morning.")
    assert f"a.wav at 0:00:00 (line; {doubt['reason']}): Good morning." in run(line).stderr


def test_a_failed_take_leaves_the_old_output_and_keeps_the_other_takes(monkeypatch):
    record = PreparedRequest.record

    def fail_on_money(prepared, *takes):
        if "dollars" in prepared.request.text:
            raise GenerationError("NaN")
        return record(prepared, *takes)

    Path("a.wav").write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(PreparedRequest, "record", fail_on_money)
        assert "'She paid four dollars.': NaN" in refusal("book.md -o a.wav")
    assert Path("a.wav").read_text() == "old"
    assert counts("book.md -o a.wav") == (1, 4)


def test_an_interruption_while_writing_leaves_the_old_output(monkeypatch):
    def interrupted(_, chunks):
        yield next(chunks)
        raise KeyboardInterrupt

    Path("a.m4b").write_text("old")
    monkeypatch.setattr(narrator.Narrator, "_counted", interrupted)
    assert run("line.txt -o a.m4b").exit_code == 130
    assert Path("a.m4b").read_text() == "old"
    assert not list(Path().glob(".*"))


def test_a_killed_book_resumes_to_the_same_bytes():
    books = [Path(name, "book.txt").absolute() for name in ("whole", "killed")]
    for book in books:
        long_book.write_book(book, 220)
    straight = report("whole/book.txt -o whole/book.m4b")
    Path("killed/.notes.0123abcd.partial").write_text("not ours")
    journal = Path("killed/book.m4b.takes-wal")
    moments = [
        lambda: journal.exists() and journal.stat().st_size > 1_000_000,
        lambda: any(Path("killed").glob(".book*.partial")),
    ]
    for moment in moments:
        assert "files" not in long_book.narrate(books[1], MODEL, moment)
        assert not Path("killed/book.m4b").exists()
    assert counts("killed/book.txt -o killed/book.m4b") == (0, straight["spoken"])
    assert Path("killed/book.m4b").read_bytes() == Path("whole/book.m4b").read_bytes()
    left = sorted(path.name for path in Path("killed").iterdir())
    assert left == [".notes.0123abcd.partial", "book.m4b", "book.m4b.takes", "book.txt"]


@pytest.mark.parametrize("resumed", [False, True])
def test_a_second_run_at_once_is_refused(resumed):
    if resumed:
        report("line.txt -o a.wav")
    with open_takes(Path("a.wav.takes")):
        assert "another run is using a.wav.takes" in refusal("line.txt -o a.wav")


def change_takes(statement):
    with closing(sqlite3.connect("a.wav.takes")) as database, database:
        database.execute(statement)


def test_a_damaged_take_is_spoken_again_and_a_newer_format_is_refused():
    report("line.txt -o a.wav")
    change_takes("UPDATE takes SET pcm16le = zeroblob(length(pcm16le))")
    assert counts("line.txt -o a.wav") == (1, 0)
    change_takes("PRAGMA user_version = 2")
    assert "newer sonant" in refusal("line.txt -o a.wav")


@pytest.mark.parametrize("text", ["x", "My notes on the takes.\n" * 50, None])
def test_a_file_that_is_not_ours_is_left_alone(text):
    path = Path("a.wav.takes")
    path.write_text(text) if text else change_takes("CREATE TABLE mine (x)")
    before = path.read_bytes()
    assert "not sonant's file" in refusal("line.txt -o a.wav")
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "line, rows, cause",
    [
        ("missing.txt -o a.wav", "", "'missing.txt': No such file"),
        ("book.md -o a.xyz", "", "cannot tell the audio format"),
        ("book.md -o no/a.wav", "", "folder does not exist"),
        ("book.md -o book.md --format wav", "", "is the file being read"),
        ("book.md -o -", "", "narrate writes files"),
        ("book.md -o a.opus --sample-rate 44100", "", "cannot hold a sample rate"),
        ("book.md -o a.wav -v nobody", "", "no voice 'nobody'"),
        ("p.csv -o a.wav", "a,Hi.,", "name a folder"),
        ("p.csv -o out", "a,Hi.,\nA,Bye.,", "line 3: A.wav is also the file of p.csv, line 2"),
        ("p.csv -o out", "a,Hi.,\nb,Bye.,nobody", "line 3: tiny has no voice"),
        ("p.csv -o .", "me,Hi.,me.wav", "is a voice being cloned"),
    ],
)
def test_a_mistake_is_reported_before_anything_is_written(line, rows, cause):
    Path("p.csv").write_text(f"id,text,voice\n{rows}\n")
    shutil.copy(DATA / "lj.wav", "me.wav")
    before = set(Path().iterdir())
    assert cause in refusal(line)
    assert set(Path().iterdir()) == before


def test_a_dry_run_needs_no_model():
    result = run("book.md --dry-run -m no-such-model")
    assert "<!-- chapter: Dusk -->\n\nDusk\n\nMara came home." in result.stdout


def test_a_terminal_shows_a_bar():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "sonant", "narrate", "line.txt", "-o", "a.wav", *MODEL]
    shown = b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert b"Writing 0% |" in shown


def test_a_notice_is_given_once_for_all_takes(caplog):
    Path("mixed.txt").write_text("Good 你好.\n\nBye 再见.\n\nNow 现在.", encoding="utf-8")
    assert counts("mixed.txt -o mixed.wav") == (3, 0)
    assert caplog.text.count("Chinese script") == 1


def test_an_interrupted_run_says_how_to_resume(monkeypatch, caplog):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(narrator.Narrator, "narrate", interrupt)
    assert run("line.txt -o line.wav").exit_code == 130
    assert "again to resume" in caplog.text


def test_off_a_terminal_progress_is_lines_of_a_log(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LOG_EVERY_S", 1e-9)
    with progress.Progress() as shown:
        shown.begin("Speaking", 1000, done=500)
        shown.advance(100)
    assert re.fullmatch(r"Speaking 60% 00:0\d left\n", capsys.readouterr().err)
