"""What holds for any text, however odd and however it arrives."""

import random
import re
import sys
import tracemalloc
from itertools import islice

import pytest

from sonant.text import Reading, last_word, read_pieces, reader
from sonant.text.plain import plain_sentences
from tests.text.listening import CASES, in_fragments, omitted, pieces
from tests.text.test_english import CALENDAR, CODES, MONEY, NUMBERS, UNITS
from tests.text.test_languages import SPOKEN
from tests.text.test_misreadings import EXAMPLES

LANGUAGES = [None, "ko", *["en"] * 12, *sorted(set(re.findall(r"(?m)^(\w\w) =>", SPOKEN)))]
_WRITTEN = " ".join([NUMBERS, MONEY, CALENDAR, UNITS, CODES, *(case["text"] for case in CASES)])
TOKENS = [
    *re.findall(r"\s|\w+|.", re.sub("=>.*", "", _WRITTEN)),
    *["\0", "\ud800", "\r\n", "\u200d", "0", "00", "9" * 30, "```", "İ", "\t", "\U0010ffff"] * 5,
]
_MARKUP = r"""
    <think> </think> ``` ```py ~~~ [ ] ( ) ](http://a.b) ![ < > <b> </b> <!-- --> $ $$ ` \( \) * **
    \frac{1}{2} _ 【 】 [1] [voice:a] </voice> [pause] # - 1. | [a]: :) 好 。
"""
MARKS = [
    *_MARKUP.split(),
    *["\n", "\n", "\n\n", "\r\n", "-\n", "[2, 3]", "<voice name='b'>", *"!?.,:;—", *" " * 25],
    *["Word", "word", "The", "I", "no.", "3"] * 3,
]
OBEYED = r"\[(?:voice|pause)[^\]]*\]|</?voice[^>]*>"


@pytest.mark.parametrize("seed", range(4))
def test_any_text_gives_sound_pieces(seed):
    rng = random.Random(seed)
    for _ in range(200):
        text = "".join(rng.choices(TOKENS, k=rng.randint(1, 40)))
        language, limit = rng.choice(LANGUAGES), rng.choice([1, 7, 60, 500])
        settings = {"language": language, "limit": limit, "normalize": rng.random() < 0.9}
        for read in pieces(text, **settings), in_fragments(text, rng=rng, **settings):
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


def _mixtures(seed):
    """Texts made of real words and of markup, both whole and broken."""
    rng = random.Random(seed)
    words = re.findall(r"\S+\s*", " ".join(written for _, written, _ in EXAMPLES))
    words = [word for word in words if not re.search("<(?:sub|say)|</|[a-z]=|>", word)]
    for _ in range(120):
        pool = rng.choice([MARKS, words, MARKS * 10 + words])
        text = "".join(rng.choices(pool, k=rng.choice([5, 15, 40, 120])))
        language = rng.choice(LANGUAGES[2:])
        fragments = in_fragments(text, language, rng=rng if rng.random() < 0.7 else None)
        yield text, pieces(text, language), fragments


@pytest.mark.parametrize("seed", range(2))
def test_fragments_are_read_as_the_whole_is_and_no_word_is_lost(seed):
    def letters(read):
        return [
            (char, piece.voice) for piece in read for char in piece.text.lower() if char.isalnum()
        ]

    for text, whole, fragments in _mixtures(seed):
        assert letters(fragments) == letters(whole), ascii(text)
        assert omitted(text, fragments) == omitted(text, whole), ascii(text)
        for read in whole, fragments:
            words = [word for piece in read for word in piece.words]
            spans = [word.bare or (word.start, word.end) for word in words]
            spans += [(one.start, one.end) for piece in read for one in piece.omitted]
            spans += [tag.span() for tag in re.finditer(OBEYED, text)]
            assert not re.search(r"[^\W_]", _outside(text, spans)), ascii(text)
            covered = [(word.start, word.end) for word in words]
            assert not _outside(text[: words[-1].end if words else 0], covered).strip(), ascii(text)


def _outside(text, spans):
    inside = {at for start, end in spans for at in range(start, end)}
    return "".join(char for at, char in enumerate(text) if at not in inside)


def test_the_short_cut_for_plain_english_changes_nothing(monkeypatch):
    rng, reading = random.Random(0), Reading("en", len, 40)
    words = re.findall(r"[A-Za-z]+", " ".join(written for _, written, _ in EXAMPLES))
    words += ["I", "A", "a", "the", "Act", "war", "Henry", "is"] * 20
    joints = [" "] * 6 + [". ", ", ", "-", "’", "? "]
    texts = [
        "So "
        + "".join(rng.choice(words) + rng.choice(joints) for _ in range(3))
        + rng.choice(words)
        + "."
        for _ in range(3000)
    ]
    plain = [text for text in texts if plain_sentences(text, reading)]
    quick = [list(read_pieces(text, reading)) for text in plain]
    monkeypatch.setattr(reader, "plain_sentences", lambda *_: None)
    assert len(plain) > 500 and quick == [list(read_pieces(text, reading)) for text in plain]


@pytest.mark.parametrize(
    "text",
    ["Plain prose. It ends here.", 'He said "go" — !', "It is $5.", "你好，世界。", "好 fine."],
)
def test_pieces_are_the_same_without_their_words(text):
    reading = Reading(None, len, 200)
    (whole,), (bare,) = read_pieces(text, reading), read_pieces(text, reading, words=False)
    assert (bare.text, bare.ending) == (whole.text, whole.ending)
    assert last_word(bare.text) == whole.words[-1].spoken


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


@pytest.mark.parametrize(
    "unit", ["1", "1,", ".", "a. ", "[", "<a ", "😀", "a", "中", "`a ", "a-\n", "$a"]
)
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
