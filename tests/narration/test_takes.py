"""Which takes are kept, reused and made again."""

import hashlib
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import sonant.models.pocket
from sonant.narration import fingerprints
from sonant.narration.takes import open_takes
from tests.narration.running import DATA, audio, counts, refusal, report, run

TINY = Path(sonant.models.pocket.__file__).with_name("tiny")
KEYS = ["70e9695c99abbb9d83fe13aaab8dc2a5", "b29d47658fd720b5b599f44602088b44"]


@pytest.fixture(autouse=True)
def _texts(saved):
    saved("line.txt", "Good morning.")
    saved("book.md", "# Dusk\n\nMara came home.\n\n# Dawn\n\nThe wind rose.\n")


def stored_keys(name):
    with open_takes(Path(name)) as takes:
        return [key.hex() for (key,) in takes._database.execute("SELECT key FROM takes")]


def test_keys_never_move():
    """If this fails, users lose their takes. The weights of `tiny` are part of the key."""
    report("line.txt -o a.wav")
    report(f"line.txt -o a.wav -v {DATA / 'lj.wav'} --speed 1.1 --seed 3")
    assert sorted(stored_keys("a.wav.takes")) == KEYS


def test_a_model_is_known_by_its_contents_and_every_config():
    shutil.copytree(TINY, "model")
    Path("model/codec").mkdir()
    Path("model/codec/config.json").write_text("{}")
    assert counts("line.txt -o a.wav -m model") == (1, 0)
    Path("model").rename("moved")
    Path("moved/model.safetensors").chmod(0o600)
    os.utime("moved/model.safetensors", (0, 0))
    assert counts(line := "line.txt -o a.wav -m moved") == (0, 1)
    for name in (
        "config.yaml",
        "codec/config.json",
        "model.safetensors",
        "embeddings/john.safetensors",
    ):
        data = bytearray(Path("moved", name).read_bytes())
        if name.endswith("safetensors"):
            data[-4 * (8 if "john" in name else 1)] ^= 1
        Path("moved", name).write_bytes(data + b"\n" * (not name.endswith("safetensors")))
        assert counts(line) == (1, 0), name


def test_a_large_file_is_hashed_once_until_it_is_touched(monkeypatch):
    monkeypatch.setattr(fingerprints, "_REMEMBERED_BYTES", 1)
    digest, calls = hashlib.file_digest, []
    monkeypatch.setattr(hashlib, "file_digest", lambda *given: calls.append(1) or digest(*given))
    first, again = (fingerprints.file_digest(Path("line.txt")) for _ in range(2))
    assert (first, len(calls)) == (again, 1)
    Path("line.txt").write_text("Good evening, all.")
    assert fingerprints.file_digest(Path("line.txt")) != first


def test_other_seeds_and_voices_keep_earlier_takes_until_they_are_pruned():
    lines = [f"line.txt -o a.wav {flags}" for flags in ("", "--seed 1", "-v john")]
    assert list(map(counts, lines * 2)) == [(1, 0)] * 3 + [(0, 1)] * 3
    assert "did not use (2); --prune" in run(lines[0]).stderr
    assert report(f"{lines[1]} --prune")["unused"] == 0
    assert list(map(counts, lines[1:])) == [(0, 1), (1, 0)]
    assert "whole run" in refusal("book.md -o a.wav --prune --chapters 1")


def test_a_take_is_redone_by_its_number_or_time_and_later_runs_remember():
    takes = report("book.md -o a.wav --list-takes")["takes"]
    assert [take["take"] for take in takes] == [1, 2, 3, 4]
    first, start = audio("a.wav"), round(takes[3]["start_s"] * 24000)
    shutil.copy("a.wav.takes", "b.wav.takes")
    assert counts("book.md -o a.wav --redo 4") == (1, 3)
    redone = audio("a.wav")
    assert np.array_equal(redone[:start], first[:start]) and not np.array_equal(redone, first)
    assert counts(f"book.md -o b.wav --redo 0:{int(takes[3]['start_s']):02}") == (1, 3)
    assert np.array_equal(audio("b.wav"), redone)
    Path("a.wav").unlink()
    assert counts("book.md -o a.wav --prune") == (0, 4)
    assert np.array_equal(audio("a.wav"), redone)
    assert counts("book.md -o a.wav --redo 4 --chapters 2") == (1, 1)
    assert not np.array_equal(audio("a.wav")[-60_000:-40_000], redone[-60_000:-40_000])


def test_a_time_in_a_folder_names_its_file(caplog):
    report("book.md -o out")
    assert counts("book.md -o out --redo 2@0:00") == (1, 3)
    assert "redoing take 3: Dawn." in caplog.text
    for take, cause in ("0:01", "3@12:30"), ("1@9:00", "is only 0:00:0"), ("5", "no take 5"):
        assert cause in refusal(f"book.md -o out --redo {take}")
    assert "times are unknown" in refusal("book.md -o out --redo 1@0:01 --seed 9")


def test_a_damaged_takes_file_gets_a_message_or_new_takes():
    report(line := "line.txt -o a.wav --subtitles srt")
    whole, draw, outcomes = Path("a.wav.takes").read_bytes(), random.Random(0), set()
    schema = whole.index(b"CREATE TABLE")
    for at in [schema + 3, *(draw.randrange(3600, 4096) for _ in range(5)), 8191, 12287, None]:
        data = whole[:at] + b"\xff" + whole[at + 1 :] if at else whole[:9000]
        Path("a.wav.takes").write_bytes(data)
        result = run(line)
        assert result.exit_code == 0 or "a.wav.takes is damaged; delete it" in result.stderr
        outcomes.add(result.exit_code)
    assert 1 in outcomes
