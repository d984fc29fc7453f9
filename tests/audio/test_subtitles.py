import io
import random
import re

import av
import pytest

from sonant.audio.subtitles import TimedWord, subtitles
from sonant.errors import InputError


def timed(text, seconds_each=0.3, pattern=r"\S+", start_s=0):
    return [
        TimedWord(
            word[0], start_s + i * seconds_each, start_s + (i + 1) * seconds_each, *word.span()
        )
        for i, word in enumerate(re.finditer(pattern, text))
    ]


def cues(words, format="srt"):
    """Start, end and shown text, as FFmpeg reads them."""
    with av.open(io.BytesIO(subtitles(words, format).encode())) as container:
        return [
            (packet.pts, packet.pts + packet.duration, shown(packet))
            for packet in container.demux()
            if packet.size
        ]


def shown(packet):
    (cue,) = packet.decode()
    return cue.ass.decode().split(",", 8)[8].replace("\\N", "\n")


def texts(words):
    return [text for _, _, text in cues(words)]


def test_exact_layouts():
    words = timed("Hello there. Bye.", 0.6, start_s=3599)
    assert subtitles(words, "srt") == (
        "1\n00:59:59,000 --> 01:00:00,200\nHello there.\n\n"
        "2\n01:00:00,200 --> 01:00:01,200\nBye.\n\n"
    )
    assert subtitles(words[:1], "vtt") == "WEBVTT\n\n1\n00:59:59.000 --> 01:00:00.000\nHello\n\n"
    assert (subtitles([], "srt"), subtitles([], "vtt")) == ("", "WEBVTT\n\n")


def test_cues_end_at_sentences_and_clauses():
    text = (
        "Yes. We went to see Dr. Lee today. When the rain had stopped, and the streets were dry "
        "again, we walked all the way home along the old river."
    )
    assert texts(timed(text)) == [
        "Yes. We went to see Dr. Lee today.",
        "When the rain had stopped,\nand the streets were dry again,",
        "we walked all the way\nhome along the old river.",
    ]


def test_a_pause_ends_a_cue():
    words = [TimedWord("wait", 0, 1.5, 0, 4), TimedWord("now", 4, 5.5, 5, 8)]
    assert cues(words, "vtt") == [(0, 1500, "wait"), (4000, 5500, "now")]


@pytest.mark.parametrize("pattern", [r"\w\W?", r".+"], ids=["by character", "as one word"])
def test_a_script_without_spaces(pattern):
    text = "今天天气很好，我们一起去公园散步吧。" * 5
    words = timed(text, 0.2 if pattern != ".+" else 16, pattern)
    lines = "\n".join(texts(words)).splitlines()
    assert "".join(lines) == text
    assert all(5 < len(line) <= 21 and line[0] not in "，。" for line in lines)


def test_markup_stays_text():
    words = timed(r"<i>a</i> &lt; --> {\an8} b\Nc")
    assert r"&lt;i&gt;a&lt;/i&gt; &amp;lt; --&gt; {\an8} b\Nc" in subtitles(words, "vtt")
    (text,) = texts(words)
    assert text.replace("\N{WORD JOINER}", "") == r"<i>a</i> &lt; --> {\an8} b\Nc"
    assert "{\\" not in text


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_a_word_cannot_start_another_cue(format):
    word = TimedWord("a\n\n00:00:05,000 --> 00:00:06,000\0\nb", 0, 1, 0, 40)
    assert len(cues([word], format)) == 1
    assert subtitles([word], format).count("-->") == 1


@pytest.mark.parametrize("seed", range(10))
def test_cues_keep_every_word_in_order_and_within_limits(seed):
    chance = random.Random(seed)
    text = " ".join(
        chance.choice("aB") * chance.choice([1, 3, 5, 9, 30, 100])
        + chance.choice(["", "", ",", "."])
        for _ in range(100)
    )
    result = cues(timed(text, chance.choice([0, 0.1, 0.4, 2])))
    assert "".join("".join(cue[2] for cue in result).split()) == text.replace(" ", "")
    previous_end = 0
    for start, end, cue in result:
        assert previous_end <= start < end <= start + 7000
        assert len(cue.splitlines()) <= 2
        assert max(map(len, cue.splitlines())) <= 42
        previous_end = end


def test_an_unknown_format():
    with pytest.raises(InputError, match="srt or vtt"):
        subtitles([], "ass")
