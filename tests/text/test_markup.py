import textwrap

import pytest

from sonant.text import MAX_PAUSE_S
from tests.text.listening import in_fragments, pieces, said, texts

STORY = (
    "The keeper climbed the stairs at dusk, as he had done since the winter when Captain Marsh "
    "was lost off Gull Point. He trimmed the wick. It had cost $12 in 1906, and Mrs. Hale thought "
    'that too much. "Is it lit?" she called from the yard, and he said that it was.'
)


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        (
            "A **bold**, *slanted*, __firm__ and ~~gone~~ word.",
            "A bold, slanted, firm and gone word.",
        ),
        ('See [the page](https://a.org/x_(y) "Title") ![logo](a.png) now.', "See the page now."),
        ("See [the page][ref].\n\n[ref]: https://a.org", "See the page."),
        ("> This is quoted\n> and wrapped.", "This is quoted and wrapped."),
        ("- [x] Done\n+ Next\n• Last", "Done. Next. Last."),
        ("Use the `<div>` tag.", "Use the div tag."),
        ("Hi <b>you</b> &amp; me<!-- not this -->.", "Hi you and me."),
        ("<speak>Take <say-as interpret-as='cardinal'>2</say-as>.</speak>", "Take two."),
        ("Great 👍🏽 job 👨‍👩‍👧 team ❤️ :)", "Great job team."),
        ("It held[3, 4] well.[^a]", "It held well."),
        ("Take [1, 2] here.", "Take one, two here."),
        ("Fine [laughs] and [clears_throat] done.", "Fine [laughs] and [clears_throat] done."),
        ("42. That is the answer.", "Forty-two. That is the answer."),
        ("A well-\nknown lan-\r\ntern.", "A well-known lantern."),
        ("Cafe\u0301 \x1b[1mopen\x1b[0m\x00\ud800.", "Café open."),
        ("~~~\nx = 1\n```\n~~~\nAfter.", "After."),
    ],
)
def test_marks_are_not_read(written, spoken):
    assert said(written) == spoken


@pytest.mark.parametrize(
    ("tag", "seconds"),
    [
        ("[pause:2]", 2),
        ("[Pause: 0.5s]", 0.5),
        ("[pause 300ms]", 0.3),
        ("[pause]", 0.7),
        ("[pause:9999]", MAX_PAUSE_S),
        ("<break time='250ms' />", 0.25),
        ('<break strength="x-strong"/>', 1.5),
    ],
)
def test_a_pause_inside_a_sentence(tag, seconds):
    first, second = pieces(f"Wait {tag} for it.")
    assert (first.text, first.ending, second.text) == ("Wait", "word", "for it.")
    assert first.pause_s == pytest.approx(seconds)


def test_a_pause_with_nothing_before_it_stands_alone():
    read = pieces("[pause:1]Go.[pause:2][pause:3]")
    assert [(piece.text, piece.pause_s) for piece in read] == [("", 1), ("Go.", 2), ("", 3)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_hard_wrapped_text_reads_as_clean_text(newline):
    clean = texts(f"{STORY}\n\n{STORY}", limit=150)
    for width in range(30, 101):
        wrapped = newline.join(textwrap.wrap(STORY, width))
        assert texts(wrapped + 2 * newline + wrapped, limit=150) == clean, width


def test_an_indent_starts_a_paragraph():
    read = pieces("    The first one runs on\nand stops.\n    The second.")
    assert [piece.ending for piece in read] == ["paragraph", "paragraph"]


def test_with_normalising_off_the_text_is_only_split():
    written = "# Pay **$5** [pause:2] 🎉\n- e.g. 12\x07 km"
    read = texts(written, normalize=False, pronunciations={"Pay": "Give"})
    assert read == ["# Pay **$5** [pause:2] 🎉", "- e.g. 12 km"]


@pytest.mark.parametrize(
    ("entries", "written", "spoken"),
    [
        ({"sql": "sequel"}, "SQL, not sqlite.", "Sequel, not sqlite."),
        ({"US": "United States"}, "Tell us of the US.", "Tell us of the United States."),
        ({"New": "Noo", "New York": "the city"}, "In New  York.", "In the city."),
        ({"Nguyen": "NWIN"}, "Ask Nguyen's son.", "Ask NWIN's son."),
        ({"C#": "see hash", "R2": "are 2"}, "Use C# and R2.", "Use see hash and are two."),
        ({"Wu": "woo\x00\n\ud800"}, "Ask Wu now.", "Ask woo now."),
        ({"重庆": "虫庆"}, "Go 去重庆了.", "Go 去虫庆了."),
    ],
)
def test_pronunciations(entries, written, spoken):
    assert said(written, pronunciations=entries) == spoken


@pytest.mark.parametrize(("flag", "spoken"), [("yes", "Two."), (None, "# 2")])
def test_any_value_for_normalize_counts_by_its_truth(flag, spoken):
    assert said("# 2", normalize=flag) == spoken


@pytest.mark.parametrize(
    ("written", "voices"),
    [
        ("Hi. [voice:Ana] Yes. [Voice: default] No.", [None, "Ana", None]),
        ('He said <voice name="old man">go</voice> and left.', [None, "old man", None]),
        ("[voice:a]One.<voice name='b'>Two.<voice age='9'>Six.</voice></voice>Ten.", [*"abba"]),
        ("</voice>One.\n\n[voice:a]\n\nTwo.\n\nSix.", [None, "a", "a"]),
    ],
)
def test_a_voice_tag_ends_the_piece_and_names_the_next_ones_voice(written, voices):
    for read in pieces(written), in_fragments(written):
        assert [piece.voice for piece in read] == voices
        assert "voice" not in " ".join(piece.text for piece in read).lower()
