"""When in doubt a text is read, and what is left out is reported."""

import pytest

from sonant.text.blocks import MAX_BLOCK
from tests.text.listening import in_fragments, omitted, pieces, said


@pytest.mark.parametrize(
    ("written", "spoken", "left_out"),
    [
        ("<think>Hm.\n\nSo.</think>Noon.", "Noon.", [("thought", "<think>Hm.\n\nSo.</think>")]),
        ("So[THINK]hm[/THINK]on.", "So on.", [("thought", "[THINK]hm[/THINK]")]),
        ("Done. <tool_call>{}</tool_call>", "Done.", [("tool", "<tool_call>{}</tool_call>")]),
        ("<function=f>{}</function>", "", [("tool", "<function=f>{}</function>")]),
        ("Run:\n```sh\nls```\nDone.", "Run: Done.", [("code", "```sh\nls```")]),
        ("Run: ```sh\nls\n``` now.", "Run: now.", [("code", "```sh\nls\n```")]),
        ("~~~\nf(x)\n~~~\nDone.", "Done.", [("code", "~~~\nf(x)\n~~~")]),
        ("A <!-- x\n\ny --> cat.", "A cat.", [("comment", "<!-- x\n\ny -->")]),
        ("Ants march [4, 5].", "Ants march.", [("citation", "[4, 5]")]),
        ("Ants march.² Go.", "Ants march. Go.", [("citation", "²")]),
        ("Due【4:0†source】.", "Due.", [("citation", "【4:0†source】")]),
        ("See [this](http://a.b).", "See this.", [("link", "(http://a.b)")]),
        ("See www.ab.org/?q=cat now.", "See W W W dot ab dot org now.", [("link", "?q=cat")]),
        ("Go.\n\n[a]: http://a.b", "Go.", [("link", "[a]: http://a.b")]),
        ("A ![cat](c.png) sat.", "A sat.", [("image", "![cat](c.png)")]),
        ("Say <<w|ɪ|n>> now.", "Say now.", [("phonemes", "<<w|ɪ|n>>")]),
        (
            "Go <mood is='glad'/>on :smile:",
            "Go on.",
            [("tag", "<mood is='glad'/>"), ("emoji", ":smile:")],
        ),
    ],
)
def test_what_is_left_out_is_reported(written, spoken, left_out):
    for read in pieces(written), in_fragments(written):
        assert " ".join(piece.text for piece in read).strip() == spoken
        assert omitted(written, read) == left_out


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("<I can hear you,> she sent.", "I can hear you, she sent."),
        ("<a small voice> said no.", "a small voice said no."),
        ("<break the glass> it said.", "break the glass it said."),
        ("<p is small> here.", "p is small here."),
        ("<Error code=5> it said.", "Error code equals five it said."),
        ("So x<y and y>z.", "So x less than y and y greater than z."),
        ("Ask <Mark> now.", "Ask Mark now."),
        ("Night.\n~~~\nDay came.\n~~~\nDusk.", "Night. Day came. Dusk."),
        ("Night.\n\n~~~ Two ~~~\n\nDay.\n\n~~~", "Night. Two. Day."),
        ("He [sic](and so on) left.", "He [sic], and so on, left."),
        ("Oh [sighs][laughs] no.", "Oh [sighs][laughs] no."),
        ("The list is [1, 2].", "The list is one, two."),
        ("[Note]: ...and so it ends.", "[Note]:...and so it ends."),
    ],
)
def test_what_only_looks_like_markup_is_read(written, spoken):
    read = pieces(written)
    assert " ".join(piece.text for piece in read if piece.text).lower() == spoken.lower()
    assert omitted(written, read) == []


@pytest.mark.parametrize(
    ("opener", "closer"), [("<think>", "</think>"), ("```\n", "\n```"), ("<!--", "-->")]
)
def test_no_opening_mark_swallows_unlimited_text(opener, closer):
    assert said(f"{opener}It is all read.").endswith("It is all read.")
    count = MAX_BLOCK // 100
    sentence = "It is " + "very " * 19 + "long. "
    assert said(opener + sentence * count + closer).count("long") == count


def test_a_fence_left_open_does_not_pair_with_the_next_block():
    assert said("```\nRead this.\n```py\nx = 1\n```\nAnd this.") == "Read this. And this."


def test_an_omission_goes_with_the_piece_that_follows_it():
    read = in_fragments("One.\n\n<think>a</think>Two.\n\n<think>b</think>")
    assert [(piece.text, len(piece.omitted), piece.pause_s) for piece in read] == [
        ("One.", 0, None),
        ("Two.", 1, None),
        ("", 1, 0),
    ]
