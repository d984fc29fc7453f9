"""What a book leaves out, and how that is reported."""

import pytest

from sonant.narration.books import read_book
from sonant.narration.books.structure import BACK, FRONT, NOTE
from tests.narration.makers import (
    OFFERS,
    THREE,
    book,
    heard,
    left_out,
    text_at,
    titles,
    write_epub,
    write_pdf,
)
from tests.narration.running import CASES, report, run


def test_matter_and_notes_can_be_asked_for(saved):
    def said(path, *keep):
        return " ".join(chapter.text for chapter in read_book(path, keep=keep).chapters)

    path = CASES / "front-matter.epub"
    assert "ISBN" in said(path, FRONT) and "typeface" not in said(path, FRONT)
    assert "typeface" in said(path, BACK) and "ISBN" not in said(path, BACK)
    noted = saved("book.txt", "It rained.[1] It froze.\n\n[1] In May.\n\nIt thawed.")
    assert said(noted) == "It rained. It froze.\n\nIt thawed."
    assert "In May" in said(noted, NOTE)
    assert "typeface" in run(f"{path} --dry-run --keep back").stdout


def test_a_prologue_is_read_although_it_is_filed_as_front_matter(tmp_path):
    body = (
        '<div epub:type="frontmatter"><section epub:type="prologue"><p>Before.</p></section></div>'
    )
    assert heard(write_epub(tmp_path / "b.epub", {"a": body}))[0][1] == "Before."


def test_the_dry_run_lists_what_it_left_out_and_why(saved):
    saved(
        "page.html",
        "<style>.gone{display:none} .tab{display:none} .tab.on{display:block}"
        "@media print{.screen{display:none}}</style><nav>Home and away</nav>"
        '<p>It cost $4.<a href="#n"><sup>1</sup></a><span class=pagenum>17</span>'
        '<p class=gone>A secret.<p class="tab on">Shown.<p class=screen>Seen.<p id=n>1. Or five.',
    )
    result = run("page.html --dry-run --spoken")
    assert result.stdout.endswith("It cost four dollars.\n\nShown.\n\nSeen.\n")
    assert result.stderr.split("Left out as ")[1:] == [
        "site navigation:\n  Home and away\n",
        "note mark:\n  1\n",
        "page number:\n  17\n",
        "hidden text:\n  A secret.\n",
        "note; --keep notes reads it:\n  1. Or five.\n",
    ]


def test_what_the_texts_own_markup_hides_is_listed_too(saved):
    saved("reply.txt", "<think>Be brief.</think> Yes.")
    assert report("reply.txt --dry-run")["omitted"][0]["reason"] == "thought"
    assert "Left out: thought (2 words)" in run("reply.txt -o a.wav").stderr


def test_every_word_of_a_pdf_is_read_or_listed(tmp_path):
    body = [
        text_at(60, 480 - 14 * n, f"Line {'abc'[n]} of the text goes on", mark="1" * n)
        for n in (0, 1)
    ]
    pages = [[*body, text_at(60, 70, "1 A note.", 8), text_at(200, 30, "7")]]
    assert left_out(write_pdf(tmp_path / "a.pdf", pages)) == [
        ("page number", "7"),
        ("note", "1 A note."),
        ("note mark", "1"),
    ]


def test_advertisements_are_back_matter(saved):
    path = saved("book.txt", f"{book(THREE, gap=5)}\n\n\n\n\nNEW BOOKS\n\n{OFFERS}")
    assert titles(path) == THREE
    assert left_out(path) == [(BACK, " ".join(f"NEW BOOKS {OFFERS}".split()))]
    assert read_book(path, keep=[BACK]).chapters[-1].text.endswith(OFFERS)


@pytest.mark.parametrize(
    "last", [f"CHAPTER IV\n\n{OFFERS}", "PRICES\n\nBread is $1.50, salt $2.25 and oil $3.10."]
)
def test_a_chapter_about_prices_is_read(saved, last):
    assert left_out(saved("book.txt", f"{book(THREE, gap=5)}\n\n\n\n\n{last}")) == []


def test_an_old_gutenberg_header_ends_at_its_last_marker(saved):
    head = "*****These eBooks Were Prepared By Thousands of Volunteers!*****\n\nTitle: Salt\n\n"
    head += "*** START OF THE PROJECT GUTENBERG EBOOK, SALT ***\n\n"
    text = f"{head}It rained.\n\n[Ilustración: Un pozo]\n\n_Nota de transcripción_: sin cambios."
    assert heard(saved("book.txt", text)) == [("Salt", "It rained.")]


def test_french_notes_and_the_credit_for_a_cover_are_not_read(saved):
    text = "It rained[4].\n\n[Note 4: In May.]\n\n[Note the date.]\n\n"
    text += "The cover was made by the transcriber, and is in the public domain."
    assert read_book(saved("a.txt", text)).chapters[0].text == "It rained.\n\n[Note the date.]"


@pytest.mark.parametrize(
    "note, is_read",
    [
        ("Au lecteur\n\nCette version électronique garde les fautes.", False),
        ("NOTE DEL TRASCRITTORE:\n\nNulla è cambiato.", False),
        ("Au lecteur\n\nJ'ai écrit ce livre en hiver.", True),
    ],
)
def test_a_transcribers_note_in_french_or_italian_is_not_read(saved, note, is_read):
    found = read_book(saved("book.txt", book(THREE, f"{note}\n\n\n\n\n", gap=5)))
    assert (note in found.chapters[0].text) == is_read


def test_a_page_number_in_braces_is_not_read(saved):
    path = saved("book.txt", "It rained.\n\n{17} \n\nTake {2} of them.\n")
    assert read_book(path).chapters[0].text == "It rained.\n\nTake {2} of them."
    assert left_out(path) == [("page number", "{17}")]
