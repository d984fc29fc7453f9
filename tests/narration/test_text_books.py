import random
from pathlib import Path

import pytest

from sonant import InputError
from sonant.narration.books import read_book, structure
from tests.narration.makers import heard

LANTERN = Path(__file__).with_name("lantern.txt").read_text(encoding="utf-8")
LANTERN_HEARD = [
    (
        "CHAPTER I. The Harbour",
        "The lantern keeper. "
        "Chapter one. The Harbour. Mara reached the harbour at dusk. The café was shut, and the "
        'man at the gate said that the ferry cost four pounds, "take it or leave it". She had read '
        "in chapter three of the guide that nobody ever paid so much, and she said so to him "
        "twice. Nobody came.",
    ),
    (
        "CHAPTER II. The Storm",
        "Chapter two. The Storm. By midnight the wind had risen, and it tore at the shutters of "
        "the inn until the grey of the morning. Then it fell.",
    ),
    ("CHAPTER III. Morning", "Chapter three. Morning. The sea was flat."),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_gutenberg_book_sounds_the_same_however_it_was_saved(saved, encoding, newline):
    path = saved("book.TXT", LANTERN.replace("\n", newline), encoding)
    assert heard(path) == LANTERN_HEARD
    assert read_book(path).facts["author"] == "A. N. Author"


@pytest.mark.parametrize(
    "first, second",
    [
        ("Chapter 1", "Chapter 2"),
        ("CHAPTER TWENTY-ONE", "Chapter the Last"),
        ("Prologue", "Chapter 1: A Start"),
        ("I.", "II."),
        ("1", "2"),
        ("Kapitel 1", "2. Kapitel"),
        ("第一章 出发", "第二章"),
    ],
)
def test_headings_in_plain_text_start_chapters(saved, first, second):
    path = saved("book.txt", f"{first}\n\nIt began.\n\n{second}\n\nIt ended.\n")
    assert [chapter.title for chapter in read_book(path).chapters] == [first, second]


def test_a_book_with_a_paragraph_on_each_line_has_chapters(saved):
    path = saved("book.txt", "Chapter 1\nIt began.\nIt went on.\nChapter 2\nIt ended.\n")
    assert heard(path) == [
        ("Chapter 1", "Chapter one. It began. It went on."),
        ("Chapter 2", "Chapter two. It ended."),
    ]


def test_sentences_about_chapters_are_not_headings(saved):
    text = (
        "Chapter 3 was the hardest.\n\nPart one of the plan failed.\n\n"
        "She turned the pages slowly, and in the end she came once more to the place in\n"
        "Chapter 4. There the king dies.\n\nHe counted to\n12\nand stopped.\n"
    )
    assert [chapter.title for chapter in read_book(saved("plan.txt", text)).chapters] == ["plan"]


def test_numbered_headings_are_said_as_numbers(saved):
    path = saved("book.md", "# 1. Bread\n\nKnead.\n\n# IV\n\nBake.\n")
    assert heard(path) == [("1. Bread", "One: Bread. Knead."), ("IV", "Four. Bake.")]


def test_markdown_is_read_without_its_marks_code_or_notes(saved):
    text = (
        "---\ntitle: Salt\nauthor: [One, Two]\n---\n\n"
        "The Harbour\n===\n\nShe *waited*[^1] by the [wall](https://example.com).\n\n"
        "\tHe did not\n\tcome.\n\n## A Visitor\n\n```sh\n# not a heading\n```\n\n"
        '# The Storm {#storm}\n\nIt \x1b[31mblew\x1b[0m.<break time="3s"/> It fell.\n\n'
        "[^1]: For hours,\n    it is said.\n\n    Or for days.\n"
    )
    path = saved("book.md", text)
    assert heard(path) == [
        ("The Harbour", "The Harbour. She waited by the wall. He did not come. A Visitor."),
        ("The Storm", "The Storm. It blew. It fell."),
    ]
    book = read_book(path)
    assert (book.title, book.facts["author"]) == ("Salt", "One, Two")
    assert '<break time="3s"/>' in book.chapters[1].text


def test_parts_do_not_hide_their_chapters(saved):
    text = "# Part One\n## Salt\nA.\n## Chapter 2\n### Light\nB.\n# Part Two\n## Sea\n### Aside\nC."
    titles = [chapter.title for chapter in read_book(saved("book.md", text)).chapters]
    assert titles == ["Part One - Salt", "Part One - Chapter 2 Light", "Part Two - Sea"]


def test_chapter_comments_in_markdown_start_chapters(saved):
    text = "<!-- chapter: Dusk -->\n\nIt fell.\n\n<!-- chapter: Dawn -->\n\nIt *rose*."
    assert heard(saved("book.md", text)) == [("Dusk", "It fell."), ("Dawn", "It rose.")]


PAGE = """<!DOCTYPE html><html lang=en><head><meta charset="{charset}"><title>Salt</title>
<style>p {{ color: red }}</style><script>document.write("<p>No</p>")</script>
<body><nav><a href="/">Home</a></nav><div><a href=a.html>Shop</a></div><div><a href=b.html>Cart</a>
</div><div><a href=c.html>Help</a></div><h1>Salt</h1><![if !IE]>
<h2>The Caf&eacute;<a class=headerlink href="#c">¶</a></h2>
<p><img src=m.png alt=M>ara paid £4<span class=pagenum>[Pg 7]</span> for 40 m<sup>2</sup> on the
1<sup>st</sup> day.<sup>3</sup><p hidden>Secret<p>Was 3 < 4?<a href="#n1">[1]</a><!-- No -->
<h2>The End</h2><ul><li>Bread<li>Cheese</ul><aside>Buy now</aside>
<h2>Notes</h2><p id=n1>[1] It was.</p><footer>Copyright</footer>"""


@pytest.mark.parametrize(
    "encoding, charset", [("utf-8", "utf-8"), ("cp1252", "iso-8859-1"), ("utf-8", "windows-1252")]
)
def test_a_web_page_is_read_without_the_site_around_it(saved, encoding, charset):
    assert heard(saved("page.html", PAGE.format(charset=charset), encoding)) == [
        (
            "The Café",
            "Salt. The Café. Mara paid four pounds for forty square meters on the first day. "
            "Was three less than four?",
        ),
        ("The End", "The End. Bread. Cheese."),
    ]


def test_only_the_main_part_of_a_page_is_read(saved):
    page = "<html><header>Our site</header><main><p>The story.</p></main><div>More stories</div>"
    assert heard(saved("saved-page", page)) == [("saved-page", "The story.")]


def test_a_paragraph_that_is_only_referred_to_is_not_a_note(saved):
    page = '<p>See rule <a href="#b">2</a> and §<a href="#b">2</a>.<p id=b>Keep left.'
    assert "Keep left." in heard(saved("page.html", page))[0][1]


@pytest.mark.parametrize("suffix", ["txt", "md", "html"])
def test_jumbled_markup_never_crashes(saved, suffix):
    parts = (
        "<p>|</p>|<h1>|</h2>|<a href='#x' id=x>|</a>|<sup>|<![|<!--|-->|<|>|&#0;|&#xD800;|<td>|<br>"
        "|<pre>|<img>|# |```|[^1]|[^1]: |---|\n|\n\n|Chapter 1|IV.|1|[Footnote 1:|]| |Word|Notes"
    )
    draw = random.Random(0)
    for _ in range(150):
        text = "Start.\n\n" + "".join(draw.choices(parts.split("|"), k=40))
        assert heard(saved(f"book.{suffix}", text))[0][1].startswith("Start")


def test_deep_nesting_is_read(saved):
    assert heard(saved("deep.html", "<div><b>" * 5000 + "Down here.")) == [("deep", "Down here.")]


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("empty.txt", "\n* * *\n", "no text to read"),
        ("book.docx", "PK", "damaged or not a Word document"),
        ("book.mobi", "BOOKMOBI", "convert it to EPUB"),
        ("book.epub", "<html>Not found</html>", "damaged or not an EPUB"),
        ("long.txt", "word " * 300, "over the limit of 1,000 characters"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(saved, monkeypatch, name, text, cause):
    monkeypatch.setattr(structure, "MAX_CHARACTERS", 1000)
    with pytest.raises(InputError, match=cause):
        read_book(saved(name, text))
