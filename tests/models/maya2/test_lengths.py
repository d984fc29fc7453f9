import numpy as np
import pytest

import sonant
from sonant.engine.introspection import prepare
from sonant.models.maya2.config import Settings
from sonant.models.maya2.model import depth_seed, piece_seed
from sonant.models.maya2.stopping import (
    LANGUAGES,
    PRIORS,
    exempt_windows,
    limits,
    split_like_upstream,
)

LAUGH = "I checked it, [laughs] and it is fine now."


def windows(text, language="en", **settings):
    found = exempt_windows(text, PRIORS[language], Settings(**settings))
    return [(window[0], window[-1]) for window in found]


def test_languages_are_in_the_order_of_their_tokens():
    assert " ".join(LANGUAGES) == "as bn en gu hi kn ml mr or pa ta te"


@pytest.mark.parametrize(
    ("language", "text", "expected", "exempt"),
    [
        ("en", "Hello there.", (4, 208, 117), []),
        ("hi", "नमस्ते, आप कैसे हैं?", (10, 241, 127), []),
        ("en", LAUGH, (15, 253, 154), [(31, 120)]),
    ],
)
def test_upstreams_limits(language, text, expected, exempt):
    assert limits(text, PRIORS[language], Settings()) == expected
    assert windows(text, language) == exempt


def test_limits_at_their_bounds_and_under_settings():
    english = PRIORS["en"]
    assert limits("x" * 2000, english, Settings())[1:] == (1500, 1500)
    # Symbols take no time, so the cap is the floor of eight frames past the minimum.
    assert limits("*" * 400, english, Settings()) == (148, 784, 156)
    assert limits("*", PRIORS["or"], Settings()).cap == int((2.2 * 0.35 + 1.2) / 0.08)
    assert limits(LAUGH, english, Settings(cap_guard=False, min_frames=0)) == (0, 253, 253)
    assert limits(LAUGH, english, Settings(cap_ratio=0, cap_margin_s=4.04)).cap == 50


def test_an_indic_digit_or_danda_is_a_letter_too():
    base, letter, _, pause, digit = PRIORS["hi"].weights
    assert PRIORS["hi"].seconds("५।") == pytest.approx(base + 2 * letter + pause + digit)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[clears throat] Yes.", [(0, 50)]),
        ("UMMM, yes.", [(0, 31)]),
        ("हम्म ठीक", [(0, 31)]),
        ("Hi. Ravi: yes.", [(27, 88)]),
        ("Hi\nRavi: yes.", [(23, 80)]),
        ("Ravi: an umbrella, a drum [Laughs] at 10:30 and Note: this.", []),
    ],
)
def test_what_exempts_a_stretch_from_the_loop_guard(text, expected):
    assert windows(text) == expected
    assert windows(text, tag_hold_s=None, filler_hold_s=None, speaker_hold_s=None) == []


@pytest.mark.parametrize(
    ("text", "lengths"),
    [
        ("word " * 200, [334, 334, 329]),
        ("word " * 87, [434]),  # Too long, but not by enough to be cut inside a sentence.
        ("x" * 900, [900]),
        (f" {'a' * 199};\n\n{'b' * 134}। {'c' * 9}. 3.14 ", [336, 15]),
    ],
)
def test_upstreams_splitting(text, lengths):
    pieces = split_like_upstream(text, PRIORS["en"], 250)
    assert list(map(len, pieces)) == lengths
    assert " ".join(pieces).split() == text.split()


def test_upstreams_seeds():
    assert [piece_seed(7, 0), piece_seed(7, 1)] == [7000021, 7007940]
    assert depth_seed(7000021) == 300629875


def test_raw_pieces_start_afresh_between_gaps_and_share_max_frames(maya):
    first, second = "*" * 330 + ".", "Then a second sentence."
    greedy = {"temperature": 0, "raw": True, "options": {"cap_ratio": 0, "loop_guard": "off"}}
    speech = maya.generate(f"{first} {second} {first}", max_frames=140, **greedy)
    pieces = [(piece.text, piece.frames, piece.reason) for piece in speech.stats.pieces]
    assert pieces == [(first, 131, "cap_guard"), (second, 9, "max_frames")]
    assert (speech.stats.frames, speech.stats.reason) == (140, "max_frames")
    gap, rest = np.split(speech.audio[131 * 1920 :], [3600])
    assert not gap.any()
    np.testing.assert_array_equal(rest, maya.generate(second, max_frames=9, **greedy).audio)


def test_ordinary_requests_are_packed_into_pieces_of_about_20_s(maya):
    pieces = prepare(maya, sonant.Request("Here are a few words. " * 40)).pieces()
    assert [len(piece.text) for piece in pieces] == [307, 307, 263]
