import numpy as np
import pytest

from sonant.models.loops import LoopRule, has_two_equal_pairs
from tests.support.scripted import (
    Scripted,
    Watched,
    heard,
    is_idle,
    scripted_engine,
    talk,
    usual_frames,
)

TEXT = "This sentence should take something like four seconds to say out loud."
FAULTS = {
    "cap": talk(2000),
    "short": talk(2),
    "stall": np.concatenate([talk(5), talk(1).repeat(2000, 0)]),
    "loop": np.tile(talk(5), (400, 1)),
    "silence": np.concatenate([talk(20), talk(2000, loudness=0)]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_stream_stops_and_says_why(fault):
    results = []
    for lag in (0, 3):
        model = Scripted(lambda spec: FAULTS[fault])
        with scripted_engine(model, Watched(lag)) as engine:
            stream = engine.stream(TEXT)
            results.append(heard(stream))
        [piece] = stream.stats.pieces
        assert (stream.stats.reason, piece.reason, piece.doubtful) == (fault, fault, True)
        assert len(model.specs) == 1
        assert 1 < stream.stats.audio_s < (18 if fault == "cap" else 6)
    assert np.array_equal(*results)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_attempt_is_retried_with_the_next_seed(fault):
    good = talk(usual_frames(TEXT))
    model = Scripted(lambda spec: good if spec.seed == 12 else FAULTS[fault])
    with scripted_engine(model) as engine:
        speech = engine.generate(TEXT, seed=10)
        assert np.array_equal(speech.audio, engine.generate(TEXT, seed=12).audio)
    [piece] = speech.stats.pieces
    assert (piece.reason, piece.retried, piece.seed) == ("end", (fault, fault), 12)
    assert (piece.doubtful, speech.stats.seed, speech.stats.frames) == (False, 10, len(good))


def test_after_two_retries_the_likeliest_attempt_is_kept_and_flagged():
    faults = ["cap", "silence", "short"]
    model = Scripted(lambda spec: FAULTS[faults[spec.seed]])
    with scripted_engine(model) as engine:
        [piece] = engine.generate(TEXT, seed=0).stats.pieces
    assert (piece.reason, piece.retried, piece.doubtful) == ("silence", ("cap", "short"), True)


@pytest.mark.parametrize("options", [{"temperature": 0}, {"raw": True}, {"max_frames": 5000}])
def test_some_requests_are_never_retried(options):
    model = Scripted(lambda spec: FAULTS["cap"])
    with scripted_engine(model) as engine:
        assert engine.generate(TEXT, **options).stats.reason == "cap"
    assert len(model.specs) == 1


def test_the_cap_follows_the_text_in_unspaced_scripts_too():
    with scripted_engine(Scripted(lambda spec: FAULTS["cap"])) as engine:
        short, long = (engine.generate("天气很好" * n, temperature=0).stats for n in (1, 10))
    assert short.audio_s < 7
    assert 20 < long.audio_s < 40


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("limit", "pieces"), [(7, [7]), (10, [10]), (25, [10, 10, 5])])
def test_max_frames_counts_across_pieces(limit, pieces, streamed):
    with scripted_engine(Scripted(lambda spec: talk(10))) as engine:
        result = (engine.stream if streamed else engine.generate)("Hi.\n\n" * 99, max_frames=limit)
        assert len(heard(result) if streamed else result.audio) >= limit * 1920
        assert [piece.frames for piece in result.stats.pieces] == pieces
        assert (result.stats.reason, result.stats.frames) == ("max_frames", limit)
        assert is_idle(engine)


def test_the_quick_test_for_loops_misses_none():
    rule, chance, frames = LoopRule(), np.random.default_rng(0), []
    for period in range(2, 17):
        for broken in range(20):
            codes = np.arange(64) % period
            codes[64 - broken :] = 100 + np.arange(broken)
            frames += [codes, np.where(chance.random(64) < 0.1, 200 + np.arange(64), codes)]
    frames = np.int32(frames)[..., None]
    _, periodic = rule.find(frames, np.full(len(frames), 64))
    assert 100 < periodic.sum() < len(frames)
    assert has_two_equal_pairs(frames[periodic, -rule.screening_span :]).all()
    assert not has_two_equal_pairs(np.arange(64)[None, :, None])


def test_loops_of_codes_are_found_by_the_first_code():
    def find(first_codes):
        count = len(first_codes)
        frames = np.int32([[*first_codes[:1] * 64, *first_codes][-64:], range(64)]).T
        stalled, periodic = LoopRule().find(frames[None], np.array([count]))
        return "stall" if stalled[0] else "period" if periodic[0] else None

    assert find([1] + [7] * 31) is None
    assert find([1] + [7] * 32) == "stall"
    assert find([*range(16)] * 4) == "period"
    assert find([*range(17)] * 4) is None
    # At lag 2 there are 62 pairs, and 70% of them is 43.4.
    assert find([*range(10, 28)] + [1, 2] * 23) == "period"
    assert find([*range(10, 29)] + [1, 2] * 22 + [1]) is None
