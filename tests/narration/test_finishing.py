"""Choosing chapters and voices, and the files that come out."""

import re
from pathlib import Path

import av
import numpy as np
import pytest

from sonant import InputError
from sonant.audio.recordings import read_recording
from sonant.narration import planning
from sonant.narration.choices import read_cast
from sonant.narration.cues import read_cues
from tests.audio.clips import picture
from tests.narration.running import CASES, DATA, audio, counts, refusal, report, run

BOOK = "# Dusk\n\nShe paid $4 for it.\n\n# Night\n\nAll slept.\n\n# Dawn\n\nThe wind rose.\n"
PLAY = CASES / "play.epub"


@pytest.fixture(autouse=True)
def _book(saved):
    saved("book.md", BOOK)


def said(line):
    return [take["text"] for take in report(f"{line} --list-takes")["takes"]]


def decibels(samples):
    return 10 * np.log10(np.square(samples, dtype=float).mean())


def test_chosen_chapters_keep_their_numbers_and_their_takes():
    assert report("book.md -o out --chapters 3,-1")["files"] == [
        "out/01 Dusk.wav",
        "out/03 Dawn.wav",
    ]
    assert counts("book.md -o out --chapters 2-") == (2, 2)


def test_the_list_gives_lengths_near_the_real_ones_with_no_model():
    rows = report(f"{CASES / 'cover-and-tags.epub'} --list -m no-such-model")["chapters"]
    seconds = report(f"{CASES / 'cover-and-tags.epub'} -o a.wav")["audio_s"]
    assert [(row["number"], row["title"]) for row in rows] == [(1, "Chapter 1"), (2, "Chapter 2")]
    assert sum(row["seconds"] for row in rows) == pytest.approx(seconds, rel=0.2)
    assert re.search(
        r"(?s)1 +0:00:\d\d +\d+ +Act I.*Speakers: Nora \(1\), Felix", run(f"{PLAY} --list").stdout
    )


def test_a_preview_is_the_start_and_its_takes_are_reused(monkeypatch):
    monkeypatch.setattr(planning, "PREVIEW_S", 3)
    assert said("book.md -o a.wav --preview") == ["Dusk.", "She paid four dollars for it."]
    assert counts("book.md -o a.wav") == (4, 2)


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.txt", "Hello there. [voice:john] Who is it?"),
        ("a.md", 'Hello there. <voice name="john">Who is it?</voice>'),
        ("a.html", '<p>Hello there. <voice name="John">Who is it?</voice>'),
        ("a.html", "<p>Hello there. &lt;voice name='john'&gt;Who is it?&lt;/voice&gt;"),
        ("a.txt", "Hello there.\n\n[voice:The Stranger]Who is it?"),
    ],
)
def test_a_tag_changes_the_voice(saved, name, text):
    saved("p.csv", "text,voice\nHello there.,\nWho is it?,john\n")
    assert counts("p.csv -o all.wav --join") == (2, 0)
    assert counts(f"{saved(name, text)} -o all.wav --cast 'the stranger=john'") == (0, 2)


def test_a_tag_cannot_name_a_file(saved):
    saved("a.txt", f"[voice:{(saved('me.wav', '')).name}] Hello.")
    Path("me.wav").write_bytes((DATA / "lj.wav").read_bytes())
    assert "neither a preset of tiny nor a stored voice" in refusal("a.txt -o a.wav")


def test_the_cast_speak_their_own_lines_and_the_narrator_the_rest(saved, caplog):
    saved("cast.txt", "FELIX = john\nFelicks = lj\n")
    narrated = ["Act one.", "Nora.", "Where is the key?", "Felix.", "Coldly.", "I sold it."]
    assert said(f"{PLAY} -o a.wav") == narrated
    assert counts(line := f"{PLAY} -o a.wav --cast cast.txt") == (1, 4)
    assert said(line) == [text for text in narrated if text != "Felix."]
    assert "'felicks' is in the cast but never speaks; did you mean felix?" in caplog.text
    assert "[voice:john] I sold it." in run(f"{line} --spoken").stdout
    assert said(f"{PLAY} -o a.wav --no-normalize")[1:3] == narrated[1:3]


@pytest.mark.parametrize(
    "cast",
    [
        "Zoe\u0308 = john",
        "Cast,\n\nVoice,Character,Remarks\njohn,ZOË,young",
        '"name";"voice"\n"Zoë";"john"\n;',
    ],
)
def test_a_cast_may_be_a_table_or_spell_its_accents_apart(saved, caplog, cast):
    saved("cast.csv", cast)
    saved("play.txt", "ZOË. One.\n\nBO. Two.\n\nZOË. Three.\n\nBO. Four.")
    assert "[voice:john] Three." in run("play.txt --spoken --cast cast.csv").stdout
    assert "never speaks" not in caplog.text


@pytest.mark.parametrize("cast", ["", "name,voice\n"])
def test_an_empty_cast_is_refused(saved, cast):
    with pytest.raises(InputError, match="names no speakers"):
        read_cast([str(saved("cast.csv", cast))])


def test_a_speech_ends_at_a_heading(saved):
    turns = "AL. One.\n\nBO. Two.\n\nAL. Three.\n\nBO. Four.\n\n"
    saved("play.md", f"# Act I\n\n{turns}### Later\n\nA field.\n\n# Act II\n\n{turns}")
    assert "Four.\n\n[voice:default] Later." in run("play.md --spoken --cast bo=john").stdout


def test_tags_and_the_cover_can_be_overridden():
    Path("mine.jpg").write_bytes(picture("mjpeg"))
    tags = "--tag title=Mine --tag series= --tag narrator=Jo --tag kind=podcast --cover mine.jpg"
    report(f"{CASES / 'cover-and-tags.epub'} -o a.m4b --chapters 2 --bitrate 32k {tags}")
    with av.open("a.m4b") as container:
        found = [
            container.metadata.get(name) for name in ("title", "series", "composer", "media_type")
        ]
        assert found == ["Mine", None, "Jo", "21"]
        assert container.streams.audio[0].bit_rate < 36_000
        assert bytes(next(container.demux(container.streams.video[0]))) == picture("mjpeg")


def test_the_acx_preset_meets_its_limits(saved):
    saved("book.md", BOOK.replace("All slept.", "All slept. [pause:9]"))
    for file in report("book.md -o out --preset acx")["files"]:
        with av.open(file) as container:
            stream = container.streams.audio[0]
            sizes = {packet.size for packet in container.demux(stream)} - {0}
            assert (stream.rate, stream.bit_rate, sizes) == (44100, 192_000, {626, 627})
        samples = read_recording(file, max_seconds=60).audio
        loud = np.flatnonzero(np.abs(samples) > 10 ** (-50 / 20)) / 44100
        assert -23 < decibels(samples) < -18
        assert np.abs(samples).max() < 10 ** (-3 / 20)
        assert -90 < decibels(samples[:40_000]) < -60
        assert 1 <= loud[0] < 1.2 and 1 < len(samples) / 44100 - loud[-1] < 5


def test_subtitles_show_the_written_words_when_they_are_heard():
    report("book.md -o a.wav --subtitles a.srt")
    cues = read_cues(Path("a.srt")).cues
    texts = ["Dusk", "She paid $4 for it.", "Night", "All slept.", "Dawn", "The wind rose."]
    assert [cue.text for cue in cues] == texts
    loud = np.flatnonzero(np.abs(audio("a.wav")) > 0.01) / 24000
    onsets = loud[np.diff(loud, prepend=-1) > 0.55]
    assert [cue.start_s for cue in cues] == pytest.approx(onsets, abs=0.15)
    found = report("book.md -o out --subtitles vtt --chapters 3")["subtitles"]
    assert [cue.text for cue in read_cues(Path(*found)).cues] == texts[-2:]


def test_a_long_cue_is_sped_up_to_a_limit_and_then_listed(saved):
    text = "The old man walked down to the river."
    saved("a.txt", text)
    usual_s = report("a.txt -o a.wav")["audio_s"] - 2

    def dub(room_s, flags=""):
        end = f"00:0{1 + room_s:.3f}"
        saved("a.srt", f"00:01.000 --> {end}\n{text}\n\n{end} --> 00:09.000\nStop.")
        found = report(f"a.srt -o a.wav --list-takes {flags}")
        return found["takes"][1]["start_s"] - 1, found["overruns"]

    assert dub(usual_s / 1.2) == (pytest.approx(usual_s / 1.2, abs=0.01), [])
    spent_s, (first, second) = dub(usual_s / 2)
    assert spent_s == pytest.approx(usual_s / 1.3, abs=0.01)
    assert first["over_s"] == second["late_s"] == pytest.approx(spent_s - usual_s / 2, abs=0.01)
    assert dub(usual_s / 2, "--max-speedup 2.1")[1] == []


@pytest.mark.parametrize(
    "name, text",
    [
        (
            "a.srt",
            "1\n0:00:01,5 --> 0:00:02,0\n{\\an8}<i>It is\nlate.</i>\n"
            "2\n00:00:03.000 --> 00:00:04.000\n42",
        ),
        (
            "a.vtt",
            "WEBVTT\n\nNOTE Checked.\n\nfirst\n00:01.500 --> 00:02.000 align:start\n"
            "<v Jo>- It is <00:01.700><c>late.</c> [door slams]\n\nNOTE Again.\n\n"
            "second\n00:03.000 --> 00:04.000\n&#52;2\n\n00:05.000 --> 00:06.000\n♪ ♪\n",
        ),
    ],
)
def test_cues_as_editors_save_them(saved, name, text):
    found = read_cues(saved(name, text)).cues
    assert [cue[1:4] for cue in found] == [(1.5, 2, "It is late."), (3, 4, "42")]
    assert read_cues(saved("again.vtt", run(f"{name} --dry-run").stdout)).cues == found


@pytest.mark.parametrize(
    "line, cause",
    [
        ("book.md -o a.wav --chapters 2-9", "not among the chapters, 1-3"),
        ("book.md -o a.wav --chapters one", "like 1,3-5,9-"),
        ("book.md -o a.wav --redo soon", "number or a time"),
        ("book.md -o a.m4b --tag colour=red", "no tag 'colour'"),
        ("book.md -o a.m4b --tag date=May", "like 2021"),
        ("book.md -o a.m4b --cover book.md", "not a JPEG or PNG"),
        ("book.md -o a.mp3 --bitrate 50", "cannot have 50 kbit/s"),
        ("book.md -o a.m4b --preset acx", "ACX takes only mp3"),
        ("book.md -o a.wav --subtitles a.txt", "ends in .srt or .vtt"),
        ("book.md -o a.wav --cast Jo=", "needs a name and a voice"),
        ("bad.srt -o a.wav", "line 2: the cue ends before it starts"),
        ("dub.srt -o out", "makes one file"),
        ("dub.srt -o dub.wav --subtitles srt", "is the file being read"),
    ],
)
def test_a_mistake_is_reported_before_anything_is_written(saved, line, cause):
    saved("bad.srt", "1\n00:00:02,000 --> 00:00:01,000\nHello.")
    saved("dub.srt", "1\n00:00:01,000 --> 00:00:02,000\nHello.")
    before = set(Path().iterdir())
    assert cause in refusal(line)
    assert set(Path().iterdir()) == before
