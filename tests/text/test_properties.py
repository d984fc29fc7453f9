"""What holds for any text, however odd and however it arrives."""

import random
import re
import sys
import tracemalloc
from itertools import islice

import pytest

from sonant.text import Reading, read_pieces
from tests.text.listening import CASES, live, pieces
from tests.text.test_english import CALENDAR, CODES, MONEY, NUMBERS, UNITS
from tests.text.test_languages import SPOKEN

LANGUAGES = [None, "ko", *["en"] * 12, *sorted(set(re.findall(r"(?m)^(\w\w) =>", SPOKEN)))]
_WRITTEN = " ".join([NUMBERS, MONEY, CALENDAR, UNITS, CODES, *(case["text"] for case in CASES)])
TOKENS = [
    *re.findall(r"\s|\w+|.", re.sub("=>.*", "", _WRITTEN)),
    *["\0", "\ud800", "\r\n", "\u200d", "0", "00", "9" * 30, "```", "İ", "\t", "\U0010ffff"] * 5,
]


def _in_fragments(text, reader, rng):
    read, done = [], 0
    while done < len(text):
        size = rng.randint(1, 7)
        read += reader.feed(text[done : done + size])
        done += size
    return read + reader.flush()


@pytest.mark.parametrize("seed", range(4))
def test_any_text_gives_sound_pieces(seed):
    rng = random.Random(seed)
    for _ in range(400):
        text = "".join(rng.choices(TOKENS, k=rng.randint(1, 40)))
        language, limit = rng.choice(LANGUAGES), rng.choice([1, 7, 60, 500])
        settings = {"language": language, "limit": limit, "normalize": rng.random() < 0.9}
        for read in pieces(text, **settings), _in_fragments(text, live(**settings), rng):
            assert all(len(piece.text) <= limit for piece in read), ascii(text)
            assert all(piece.text.replace("\u200d", "").isprintable() for piece in read)
            assert all(piece.words or piece.pause_s is not None for piece in read), ascii(text)
            words = [word for piece in read for word in piece.words]
            assert all(0 <= word.start <= word.end <= len(text) for word in words), ascii(text)
            assert [word.start for word in words] == sorted(word.start for word in words)


@pytest.mark.parametrize("language", sorted(set(LANGUAGES) - {None, "ko"}))
def test_no_digit_reaches_the_model(language):
    rng = random.Random(language)
    parts = [*"0123456789" * 2, *".,:/-%$€ ", " km", "000"]
    for _ in range(60):
        text = "".join(rng.choices(parts, k=rng.randint(1, 20)))
        assert not any(re.search(r"\d", piece.text) for piece in pieces(text, language)), text


def test_fragments_give_the_same_words_as_the_whole():
    rng = random.Random(0)

    def bare(read):
        return [re.sub(r"\W", "", word.spoken) for piece in read for word in piece.words]

    for _ in range(150):
        chosen = rng.sample([case["text"] for case in CASES if case["lang"] == "en"], 4)
        text = rng.choice(["\n\n", "\r\n\r\n", "\n"]).join(chosen)
        assert bare(_in_fragments(text, live(), rng)) == bare(pieces(text)), text


def _work(text):
    """Calls made, and characters handed to a pattern: a measure that needs no clock."""
    work = 0

    def count(frame, event, function):
        nonlocal work
        work += 1
        if event == "c_call" and isinstance(getattr(function, "__self__", None), re.Pattern):
            scanned = (frame.f_locals.get(name) for name in ("text", "self"))
            work += max(len(item) if hasattr(item, "__len__") else 0 for item in scanned)

    sys.setprofile(count)
    try:
        pieces(text, limit=200)
    finally:
        sys.setprofile(None)
    return work


@pytest.mark.parametrize("unit", ["1", "1,", ".", "a. ", "[", "<a ", "😀", "a", "中", "`a "])
def test_work_grows_in_step_with_the_text(unit):
    pieces(unit * 50)  # Rules compile on first use.
    short = "a" + unit * (5000 // len(unit))
    assert _work(short * 4) < 5.5 * _work(short)


@pytest.mark.parametrize(
    ("unit", "words"),
    [
        pytest.param("7", 1_000_000, marks=pytest.mark.accept),
        (".", 0),
        ("!?,;:-()[]<>*_", 0),
    ],
)
def test_a_megabyte_of_digits_or_punctuation(unit, words):
    read = read_pieces(unit * (1_000_000 // len(unit)), Reading("en", len, 200))
    assert sum(len(piece.words) for piece in read) == words


@pytest.mark.parametrize("unit", ["It cost $5 then. ", "on and on "])
def test_reading_is_lazy_and_its_memory_is_flat(unit):
    def peak(text, count):
        tracemalloc.start()
        for _ in islice(read_pieces(text, Reading("en", len, 200)), count):
            pass
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    pieces(unit)
    assert peak(unit * 1_000_000, 300) < 1.5 * peak(unit * 600, 300)
