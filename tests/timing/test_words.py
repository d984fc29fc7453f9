import pickle
import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sonant
from sonant.audio.subtitles import subtitles
from sonant.backends.graph import Graph
from sonant.models.alignment import Alignment
from sonant.timing.attention import _letters_so_far, coverage_fault
from tests.support.scripted import Scripted, scripted_engine, talk
from tools import find_heads

STORY = (Path(__file__).parents[1] / "data/story.txt").read_text()
SENTENCES = re.split(r"(?<=\.)\s+", STORY.strip())
TEXT = "The old man walked down to the sea, and he looked at the boats for a long time."


@pytest.fixture(scope="module")
def headless():
    with sonant.load("tiny", device="cpu", options={"alignment_heads": None}) as engine:
        yield engine


@pytest.mark.parametrize("aligned", [True, False])
def test_each_word_comes_soon_after_its_audio(aligned, tiny, headless):
    stream = (tiny if aligned else headless).stream(TEXT, seed=1, word_timings=True)
    played, lags = 0.0, []
    for chunk in stream:
        played += len(chunk) / stream.sample_rate
        lags += [played - word.end_s for word in stream.words[len(lags) :]]
    assert [word.text for word in stream.words] == TEXT.split()
    assert {word.aligned for word in stream.words} == {aligned}
    assert min(lags) > -0.01 and max(lags) < 0.5


def test_a_stream_that_is_closed_early_has_the_words_that_were_said(tiny):
    whole = tiny.generate(TEXT, seed=1, word_timings=True).words
    with tiny.stream(TEXT, seed=1, word_timings=True) as stream:
        played = 0.0
        while played < 2.5:
            played += len(next(stream)) / stream.sample_rate
    assert len(stream.words) >= sum(word.end_s < played - 0.4 for word in whole) > 5
    starts = [[word.start_s for word in words] for words in (stream.words, whole)]
    np.testing.assert_allclose(starts[0], starts[1][: len(starts[0])], atol=0.09)
    cut = tiny.generate(TEXT, seed=1, word_timings=True, max_frames=25)
    assert len(cut.words) == pytest.approx(sum(w.start_s < cut.stats.audio_s for w in whole), abs=1)


def test_times_follow_the_speed(tiny):
    usual, fast = (tiny.generate(TEXT, seed=1, word_timings=True, speed=s).words for s in (1, 2))
    np.testing.assert_allclose([w.end_s for w in fast], [w.end_s / 2 for w in usual], atol=1e-3)


def test_a_head_that_does_not_follow_the_text_is_not_believed():
    with sonant.load("tiny", device="cpu", options={"alignment_heads": "L0H0"}) as engine:
        speech = engine.generate(TEXT, seed=1, word_timings=True)
    assert not any(word.aligned for word in speech.words)
    assert (speech.stats.reason, speech.stats.pieces[0].retried) == ("end", ())


@pytest.mark.parametrize("streamed", [False, True])
def test_an_estimate_pins_a_pause_to_its_comma(streamed):
    frames = np.concatenate([talk(17), talk(9, loudness=0), talk(14)])
    with scripted_engine(Scripted(lambda spec: frames)) as engine:
        result = (engine.stream if streamed else engine.generate)(
            "One two three four, five six seven eight.", word_timings=True
        )
        assert not streamed or list(result)
    four, five = result.words[3:5]
    assert (four.end_s, five.start_s) == pytest.approx((17 * 0.08, 26 * 0.08), abs=0.011)


def test_words_cover_the_text_and_subtitles_leave_its_markup_out(tiny):
    text = "See [the docs](https://example.com/a) **now**. Or [this](https://example.com/b). "
    text += "<think>Why?</think> It costs $5.\n\nBye."
    stream = tiny.stream(iter(text), seed=1, word_timings=True)
    list(stream)
    for words in (tiny.generate(text, seed=1, word_timings=True).words, stream.words):
        assert "".join(word.text for word in words).replace(" ", "") == "".join(text.split())
        said = subtitles(words, "srt")
        assert "docs" in said and not re.search(r"example|Why|\*", said)


@pytest.mark.parametrize("seed", range(8))
def test_any_text_gives_every_word_a_time_in_order(seed, tiny):
    chance = random.Random(seed)
    parts = [
        "we",
        "walked,",
        "$20",
        "(so)",
        "12:30.",
        "天气",
        "—",
        "...",
        "[pause 0.2]",
        "A",
        "e.g.",
    ]
    text = " ".join(chance.choices(parts, k=chance.randint(1, 14))) + " home"
    stream = tiny.stream(text, seed=seed, word_timings=True, speed=chance.choice([1, 1.5]))
    seconds = sum(map(len, stream)) / stream.sample_rate
    times = [0, *(time for word in stream.words for time in word[1:3]), seconds + 0.01]
    assert np.diff(times).min() > -1e-9
    assert "".join(word.text for word in stream.words).replace(" ", "") == text.replace(" ", "")


def test_a_timed_word_is_still_five_values_and_keeps_the_rest(tiny):
    [word] = tiny.generate("**Hello.**", seed=1, word_timings=True).words
    text, _, _, start, end = word
    assert (text, start, end) == ("**Hello.**", 0, 10)
    for copy in (pickle.loads(pickle.dumps(word)), word._replace(start_s=0)):
        assert (copy.aligned, copy.plain) == (True, "Hello.")


def test_coverage_is_judged_only_by_a_head_that_moves_steadily():
    steady = [token for token in range(20) for _ in range(2)]
    assert coverage_fault([*steady, 3, 0], 18, 20) is None
    assert coverage_fault(steady[:30], 18, 20) == "incomplete"
    assert coverage_fault(steady + [19, 4, 11] * 9, 18, 20) == "overrun"
    for wandering in ([0] * 40, random.Random(0).choices(range(17), k=40), [0, 0, 1, 1] * 10):
        assert coverage_fault(wandering, 18, 20) is None


def test_an_attempt_that_ends_before_its_last_word_is_doubted_and_retried(tiny):
    early = {"eos_threshold": -99, "frames_after_eos": 30}
    [piece] = tiny.generate(TEXT, seed=1, options=early).stats.pieces
    assert (piece.reason, piece.doubtful, piece.retried) == (
        "incomplete",
        True,
        (piece.reason,) * 2,
    )
    list(stream := tiny.stream(TEXT, seed=1, options=early))
    assert stream.stats.reason == "incomplete"
    assert tiny.generate(TEXT, seed=1).stats.pieces[0].retried == ()


class Reading(Scripted):
    """Its scores are columns of its frames, and it has a token for each word."""

    alignment = Alignment(12, lambda ids: "word " * len(ids))

    def __init__(self, plan):
        super().__init__(plan)
        head = Graph.after(self.programs["head"])
        scores = head.columns(self.programs["head"].inputs["frame"], 1, 12)
        self.programs["head"] = head.finish(**self.programs["head"].outputs, scores=scores)

    def sequence(self, spec, voice):
        return replace(super().sequence(spec, voice), text_tokens=tuple(range(12)))


def test_an_attempt_that_runs_on_after_its_last_word_is_retried():
    def plan(spec):
        frames = talk(50 if spec.seed else 99)
        frames[np.arange(48), 1 + np.arange(48) // 4] = 9
        return frames

    with scripted_engine(Reading(plan)) as engine:
        [piece] = engine.generate("word " * 12, seed=0).stats.pieces
    assert (piece.reason, piece.retried, piece.frames) == ("end", ("overrun",), 50)


@pytest.mark.accept
def test_word_starts_agree_with_a_forced_aligner(tiny):
    aligner, errors = find_heads.Aligner(), []
    for index, text in enumerate(SENTENCES[:30]):
        stream = tiny.stream(text, seed=index, voice=("lj", "john")[index % 2], word_timings=True)
        audio = np.concatenate(list(stream))
        starts = aligner.starts([word.text for word in stream.words], audio, stream.sample_rate)
        if starts is not None:
            errors += list(np.abs(starts - [word.start_s for word in stream.words]))
    median, p90 = 1e3 * np.percentile(errors, [50, 90])
    print(f"{len(errors)} word starts: {median:.0f} ms at the median, {p90:.0f} ms at p90")
    assert len(errors) > 250 and median <= 40 and p90 <= 100


@pytest.mark.accept
def test_the_tool_finds_tinys_head(tmp_path, capsys):
    (lines := tmp_path / "lines.txt").write_text("\n".join(SENTENCES[-8:]))
    find_heads.main([str(lines), "-m", "tiny", "--device", "cpu"])
    assert "alignment_heads=L8H1" in capsys.readouterr().out


def test_a_character_that_spans_tokens_is_one_letter():
    tokens = list("你好, é".encode())
    counts = _letters_so_far(tokens, lambda ids: bytes(ids).decode(errors="replace"))
    assert list(counts) == [0, 0, 1, 1, 1, 2, 2, 2, 2, 3]
