import random

import pytest

from sonant.narration.units import Unit, split_units
from tests.narration.makers import READING

WORDS = "the old miller and his brother carried bread to a quiet town when rain fell on hills"


def prose(draw, count, lengths, stop):
    return [
        " ".join(draw.choices(WORDS.split(), k=draw.choice(lengths))).capitalize() + stop
        for _ in range(count)
    ]


def texts(sentences):
    return [unit.text for unit in split_units(" ".join(sentences), READING)]


@pytest.mark.parametrize(
    "lengths, stop", [(range(2, 30), "."), ([9], "."), (range(4, 12), ","), (range(4, 12), "")]
)
def test_an_edit_in_an_endless_paragraph_changes_only_the_units_near_it(lengths, stop):
    draw = random.Random(0)
    sentences = prose(draw, 500, lengths, stop)
    before = texts(sentences)
    assert max(map(READING.length, before)) <= READING.limit
    assert " ".join(before).rstrip(".,") == " ".join(sentences).rstrip(".,")
    assert len(before) < 0.8 * len(sentences)
    for at in (0, 7, 100, 250):
        edited = [*sentences[:at], *prose(draw, 1, lengths, stop), *sentences[at:]]
        assert 1 <= len(set(texts(edited)) - set(before)) <= 4


def test_a_short_sentence_is_not_left_alone():
    long = " ".join(["word"] * 29).capitalize()
    for word in WORDS.split():
        assert "No." not in texts([f"{long} {word}.", "No.", f"{word.title()} {long}."])


def test_pauses_and_paragraphs_end_a_unit():
    text = "[pause:1] It is. It was. [pause:2] It will be.\n\nSo."
    assert [(unit.text, unit.pause_s) for unit in split_units(text, READING)] == [
        ("", 1.0),
        ("It is. It was.", 2.0),
        ("It will be.", None),
        ("So.", None),
    ]
    assert list(split_units("It costs $5.", READING)) == [
        Unit("It costs five dollars.", "paragraph", None)
    ]
