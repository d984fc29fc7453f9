"""Parts, chapters and contents, found from the evidence of a whole book."""

import pytest

from sonant.narration.books import read_book
from tests.narration.makers import (
    THREE,
    WORDS,
    book,
    heard,
    left_out,
    page,
    prose,
    titles,
    write_epub,
)


@pytest.mark.parametrize(
    "headings",
    [
        ["Erstes Kapitel", "Zweites Kapitel", "Drittes Kapitel"],
        ["Sechstes Kapitel", "Siebentes Kapitel", "Achtes Kapitel"],
        ["Capítulo vigésimo", "Capítulo vigésimo primero", "Capítulo XXII"],
        ["Глава первая", "Глава вторая", "Глава третья"],
        ["Night the First", "Night the Second", "Night the Third"],
        ["Day 1", "Day 2", "Day 4", "Day 5"],
        ["ONE", "TWO", "THREE"],
        ["一", "二", "三"],
        ["TALE I. SALT", "TALE II. IRON", "III. WOOL", "IV. CORN", "V. WINE"],
        ["1 The Well", "2 The Road", "3 The Town"],
    ],
)
def test_any_rising_series_makes_chapters(saved, headings):
    assert titles(saved("book.txt", book(headings))) == headings


def test_numbers_that_are_not_chapters(saved):
    steps = "1. Open the lid.\n\n2. Press the switch.\n\n3. Wait for the light.\n\n"
    pages = "".join(f"{prose(n, 2)[:-1]}\n\n{n}\n\nand so on.\n\n" for n in range(1, 9))
    for text in (prose(0) + "\n\n" + steps + prose(1), pages):
        assert titles(saved("notes.txt", text)) == ["notes"]


def test_numbered_sections_in_one_story_are_not_chapters(saved):
    stories = [
        "THE WELL",
        f"THE ROAD\n\nI\n\n{prose(7)}\n\nII\n\n{prose(8)}\n\nIII",
        "THE TOWN",
        "RAIN",
    ]
    found = titles(saved("book.txt", book(stories, gap=5)))
    assert found == ["THE WELL", "THE ROAD", "THE TOWN", "RAIN"]


def test_parts_hold_chapters_at_any_depth(saved):
    headings = [
        "Preface",
        "VOLUME I\n\nAGE THE FIRST\n\nChapter 1",
        "Chapter 2",
        "AGE THE SECOND\n\nChapter 1",
        "VOLUME II\n\nAGE THE THIRD\n\nChapter 1",
        "Epilogue",
    ]
    chapters = read_book(saved("book.txt", book(headings))).chapters
    assert [chapter.title for chapter in chapters] == [
        "Preface",
        "VOLUME I - AGE THE FIRST - Chapter 1",
        "VOLUME I - AGE THE FIRST - Chapter 2",
        "VOLUME I - AGE THE SECOND - Chapter 1",
        "VOLUME II - AGE THE THIRD - Chapter 1",
        "Epilogue",
    ]
    assert chapters[4].text.startswith("VOLUME II\n\nAGE THE THIRD\n\nChapter 1\n\n")


@pytest.mark.parametrize(
    "contents",
    [
        "Contents\n\nChapter I\n\nChapter II\n\nChapter III\n\n",
        "Chapter I. Salt\nChapter II. Iron\nChapter III. Wool\n\n",
        "CONTENTS\n\n  Salt . . . . . . 1\n  Iron . . . . . . 9\n  Wool . . . . . . 20\n\n",
        "CONTENTS\n\n"
        + "".join(
            f"CHAPTER {n}\n\nDay {n}--{'A walk--A storm--A stranger--' * 6} 7\n\n"
            for n in ("I", "II", "III")
        ),
    ],
)
@pytest.mark.parametrize("is_last", [False, True])
def test_a_list_of_contents_is_never_chapters(saved, contents, is_last):
    text = book(["Chapter I", "Chapter II", "Chapter III"])
    found = read_book(saved("book.txt", f"{text}\n\n{contents}" if is_last else contents + text))
    assert found.chapters == read_book(saved("clean.txt", text)).chapters
    assert [one.reason for one in found.omitted] == ["contents"]


def test_lines_that_recur_in_the_story_are_not_contents(saved):
    verses = "\n\n".join(f"Song of the {word}" for word in ("sea", "hill", "road", "rain", "wind"))
    text = "\n\n".join(
        [prose(0, 12), verses, prose(1), '"Table"\n\nA\n\nB\n\nC', verses, prose(2, 12)]
    )
    assert left_out(saved("book.txt", text)) == []


def test_a_title_page_before_the_contents_is_read(saved):
    front = "SALT\n\nContents\n\nChapter I\nChapter II\nChapter III\n\nSALT\n\n"
    found = left_out(saved("book.txt", book(["Chapter I", "Chapter II", "Chapter III"], front)))
    assert found == [("contents", "Contents Chapter I Chapter II Chapter III")]


def test_the_contents_point_out_titles_that_nothing_else_does(saved):
    names = ["The Old Well", "A Dry Summer", "Rain at Last"]
    assert (
        titles(saved("book.txt", book(names, "Contents\n\n" + "\n".join(names) + "\n\n"))) == names
    )


def test_a_play_inside_a_chapter_and_advertisements_after_the_end_are_not_chapters(saved):
    headings = ["CHAPTER I", "CHAPTER II", "ACT I", "ACT II", "CHAPTER III", "CHAPTER IV"]
    text = book([*headings, "THE END\n\n\n\n\nNEW BOOKS FOR GIRLS"], gap=5)
    assert titles(saved("book.txt", text)) == [one for one in headings if "ACT" not in one]


def test_a_title_page_opens_the_first_chapter(saved):
    front = "<h1>Salt</h1><h2>by Jo Vane</h2><h2>London</h2><p>1901</p>"
    html = page(
        front, "<h2>The Well</h2>", 1, "<h3>Dusk</h3>", 2, "<h2>Rain</h2>", 3, "<h2>END</h2>"
    )
    (first, last) = heard(saved("book.html", html))
    assert (first[0], last[0]) == ("The Well", "Rain")
    assert first[1].startswith("Salt. by Jo Vane. London.")


def test_sections_of_a_chapter_get_no_marks_but_a_part_with_no_page_names_its_chapters(tmp_path):
    def item(title, href, inner=""):
        link = f'<a href="../Text/{href}">{title}</a>' if href else f"<span>{title}</span>"
        return f"<li>{link}{inner and f'<ol>{inner}</ol>'}</li>"

    first = item("Chapter 1", "a", item("Dusk", "a#s")) + item("Chapter 2", "b")
    entries = item("Part I: Salt", "", first) + item("Part II", "c", item("Chapter 3", "c"))
    nav = {"OPS/Nav/toc.xhtml": f'<nav epub:type="toc"><ol>{entries}</ol></nav>'}
    documents = {"a": "<p>One.</p><p id='s'>More.</p>", "b": "<p>Two.</p>", "c": "<p>Three.</p>"}
    found = titles(write_epub(tmp_path / "b.epub", documents, extra=nav))
    assert found == ["Part I - Chapter 1", "Part I - Chapter 2", "Part II - Chapter 3"]


@pytest.mark.parametrize("name", ["PREFACE TO THE THIRD EDITION", "Introductory Note", "AL LECTOR"])
def test_a_preface_has_a_mark_although_the_contents_leave_it_out(saved, name):
    front = f"{name}\n\n{prose(9, 1)}\n\n\n\n\nDEDICATION\n\n{prose(8, 6)}\n\nContents\n\n"
    text = book(THREE, front + "\n".join(THREE) + "\n\n\n\n\n", gap=5)
    assert titles(saved("book.txt", text)) == [name, *THREE]


def test_a_list_of_other_works_or_of_characters_opens_the_first_chapter(saved):
    works = "".join(f"<p>Tales of the {word}, in paper</p>" for word in WORDS.split())
    html = page("<h2>Other Works</h2>", works, "<h2>Act I</h2>", 1, "<h2>Act II</h2>", 2)
    assert titles(saved("a.html", html)) == ["Act I", "Act II"]
    html = page("<h2>Characters</h2>", works, "<h2>Salt</h2>", 1, "<h2>By the Sea</h2>", 2)
    html += page("<h2>Characters</h2>", 3, "<h2>The End</h2>", 4)
    assert titles(saved("b.html", html)) == ["Salt", "By the Sea", "Characters", "The End"]


def test_a_story_after_a_novel_has_a_mark_but_a_review_has_none(saved):
    text = book(THREE, gap=5) + "\n\n\n\n\nTHE WELL\n\n"
    assert titles(saved("a.txt", text + prose(7, 9))) == [*THREE, "THE WELL"]
    assert titles(saved("b.txt", text + prose(7, 2))) == THREE


def test_a_title_over_a_motto_and_again_over_its_story_is_one_chapter(saved):
    names = ["THE WELL", "THE ROAD", "THE TOWN"]
    twice = [f"{name}\n\nA motto of some few words stands here.\n\n\n\n\n{name}" for name in names]
    assert titles(saved("book.txt", book(twice, gap=5))) == names


def test_a_preface_in_sections_and_numbered_notes_are_not_the_chapters(saved):
    front = f"PREFACE\n\nI\n\nA word.\n\nII\n\n{prose(9, 1)}\n\n\n\n\n"
    notes = "\n\n\n\n\nNOTES\n\nI\n\nSee above.\n\nII\n\nSee below.\n\nIII\n\nSee Vane."
    numbers = ["I", "II", "III", "IV", "V", "VI"]
    found = titles(saved("book.txt", book(numbers, front, gap=5) + notes))
    assert found == ["PREFACE", *numbers]


def test_a_misprinted_number_is_still_a_chapter(saved):
    numbers = ["I", "II", "III", "III", "V", "VI"]
    assert titles(saved("book.txt", book(numbers, gap=5))) == numbers


def test_a_second_volumes_title_page_and_the_first_ones_contents_cost_no_chapter(saved):
    first = [f"CHAPTER {n}" for n in range(1, 10)]
    contents = "CONTENTS\n\n" + "\n\n".join(first)
    text = book([*first, f"{contents}\n\n\n\n\nCHAPTER 10", "CHAPTER 11"], gap=5)
    assert titles(saved("a.txt", text)) == [*first, "CHAPTER 10", "CHAPTER 11"]
    again = "<h1>Salt</h1><p>Printed by Vane and Sons</p>"
    parts = [one for name in THREE for one in (f"<h2>{name}</h2>", 1, again)]
    assert titles(saved("b.html", page("<title>Salt</title>", again, *parts))) == THREE


def test_an_act_holds_no_chapters_but_scenes(saved):
    acts = ["ACT I", "ACT II", "ACT III"]
    cries = zip(acts, ["TABLEAU", "A KNOCK", "DARKNESS"], ["HELP!", "FIRE!", "A SHOT"], strict=True)
    text = book([f"{a}\n\n{prose(5)}\n\n{b}\n\n{prose(6)}\n\n{c}" for a, b, c in cries])
    assert titles(saved("play.txt", text)) == acts


def test_the_caption_of_a_listed_picture_is_not_a_chapter(saved):
    pictures = ["A Gold Medal", "The Old Mill", "Rain on the Hills"]
    front = "<h2>Illustrations</h2>" + "".join(f"<p>{name}</p>" for name in pictures)
    parts = [one for name in THREE for one in (f"<h2>{name}</h2>", 1)]
    parts += [one for name in pictures for one in (f"<h2>{name}</h2>", "<p>From a sketch by Vane.")]
    assert titles(saved("book.html", page(front, *parts))) == THREE


def test_the_title_story_may_fill_most_of_a_book(saved):
    names = ["The Old Well", "A Dry Summer", "Rain at Last", "Snow"]
    text = book(names, "Contents\n\n" + "\n".join(names) + "\n\n") + "\n\n" + prose(9, 40)
    assert titles(saved("book.txt", text)) == names


def test_contents_at_the_back_may_have_long_summaries(saved):
    entries = (f"{name}\n\n{prose(n, 3)}      {n + 1}" for n, name in enumerate(THREE))
    text = "\n\n\n\n\n".join(f"{name}\n\n{prose(n, 30)}" for n, name in enumerate(THREE))
    found = read_book(saved("a.txt", f"{text}\n\n\n\n\nINDICE\n\n" + "\n\n".join(entries)))
    assert found.chapters == read_book(saved("b.txt", text)).chapters


def test_the_sections_of_an_appendix_may_repeat_the_chapters_titles(saved):
    names = ["I. SALT", "II. IRON", "III. WOOL"]
    sections = "".join(f"\n\n\n{name}\n\n{prose(7, 2)}" for name in names)
    headings = [f"CHAPTER {name}" for name in names]
    text = book([*headings, "APPENDIX"], "Contents\n\n" + "\n".join(names) + "\n\n\n\n\n", gap=5)
    assert titles(saved("book.txt", text + sections)) == [*headings, "APPENDIX"]


def test_a_title_page_that_is_printed_twice_is_not_a_list_of_contents(saved):
    front = "JO VANE\n\nSALT\n\nA POEM\n\nWITH A PREFACE\n\nLONDON\n\n\n\n\n"
    assert left_out(saved("book.txt", book(THREE, 2 * front, gap=5))) == []


def test_the_years_under_two_titles_are_no_series(saved):
    stories = ["THE WELL\n\n1857.", "THE ROAD,", "THE TOWN\n\n1859.", "RAIN"]
    found = titles(saved("book.txt", book(stories, gap=5)))
    assert found == ["THE WELL", "THE ROAD,", "THE TOWN", "RAIN"]


def test_many_poems_may_share_a_title_but_a_running_head_is_none(saved):
    names = ["THE WELL", "SONG", "SONG", "THE ROAD", "SONG", "SONG", "RAIN"]
    assert titles(saved("a.txt", book(names, gap=5))) == names
    head = "\n\n\n\n\nSALT AND IRON\n\nand so on.\n\n\n\n\n"
    text = "".join(f"{name}\n\n{prose(n)[:-1]}{head}" for n, name in enumerate(names))
    assert titles(saved("b.txt", text)) == names


def test_one_of_two_stories_may_be_much_the_longer(saved):
    text = book(["THE WELL", "THE ROAD"], "TWO TALES\n\nLondon, 1901\n\n\n\n\n", gap=5)
    assert titles(saved("book.txt", f"{text}\n\n{prose(9, 20)}")) == ["THE WELL", "THE ROAD"]


def test_a_numbered_list_does_not_continue_the_chapters(saved):
    names = ["I. SALT", "II. IRON", "III. WOOL", "IV. CORN", "V. WINE", "VI. OIL", "VII. RYE"]
    items = "".join(f"\n\n{n}. A picture of the town in winter." for n in ("I", "II", "III"))
    text = book([name + items * name.endswith("WOOL") for name in names], gap=5)
    assert titles(saved("book.txt", text)) == names


def test_a_synopsis_and_a_title_pages_volume_open_the_first_act(saved):
    acts = ["ACT I", "ACT II", "ACT III"]
    front = "".join(f"{act}\n\nA room in the house, on day {n}.\n\n" for n, act in enumerate(acts))
    twice = [f"{act}\n\n\n\n\n{act}" for act in acts]
    assert titles(saved("a.txt", book(twice, f"{front}It is spring.\n\n\n\n\n", gap=5))) == acts
    text = book(THREE, "VOLUME IV\n\nParis, Vane and Sons\n\n\n\n\nVOLUME II\n\n", gap=5)
    assert titles(saved("b.txt", text)) == [f"VOLUME II - {name}" for name in THREE]


def test_the_last_of_the_numbered_chapters_may_be_half_of_the_book(saved):
    numbers = ["1.", "2.", "3.", "4.", "5."]
    text = book(numbers, "Erster Theil.\n\n\n\n\n", gap=5) + "\n\n" + prose(9, 28)
    assert titles(saved("book.txt", text)) == numbers


def test_the_contents_may_name_a_preface_that_comes_before_them(saved):
    names = ["Kant", "Fichte", "Hegel", "Schelling", "Sachregister"]
    entries = "\n".join(f"{name}   {n}" for n, name in enumerate(["Zum Geleit", *names], 1))
    front = f"Zum Geleit\n\n{prose(9, 2)}\n\n\n\n\nInhalt\n\n{entries}\n\n\n\n\n"
    assert titles(saved("book.txt", book(names, front, gap=5))) == ["Zum Geleit", *names[:-1]]


def test_the_parts_and_sections_of_a_listed_story_get_no_marks(saved):
    names = ["The Old Well", "A Dry Summer", "Rain at Last", "Snow"]
    front = "<h2>Contents</h2>" + "".join(f"<p>{name}</p>" for name in names)
    sections = [one for n in names for one in (f"<h2>{n}</h2><h3>Dusk</h3>", 1, "<h3>Dawn</h3>", 2)]
    assert titles(saved("a.html", page(front, *sections))) == names
    stories = [one for name in names for one in (f"<h2>{name}</h2>", 1)]
    stories[1:2] = ["<p>Part I</p>", 2, "<p>Part II</p>", 3]
    assert titles(saved("b.html", page(front, *stories))) == names


def test_a_page_before_the_preface_is_the_publishers_and_a_glossary_is_the_books(saved):
    names = [f"CHAPTER {n}" for n in range(1, 7)]
    front = f"THE TOWN LIBRARY\n\n{prose(8, 6)}\n\n\n\n\nPREFACE\n\n{prose(9)}\n\n\n\n\n"
    text = book(names, front, gap=5) + f"\n\n\n\n\nGLOSSARY\n\n{prose(7, 1)}"
    assert titles(saved("book.txt", text)) == ["PREFACE", *names, "GLOSSARY"]


def test_a_half_title_after_a_preface_is_not_named_in_the_chapters_titles(tmp_path):
    documents = {"p": "<p>Before.</p>", "h": "<p>Here.</p>", "a": "<p>One.</p>", "b": "<p>Two.</p>"}
    title = read_book(write_epub(tmp_path / "a.epub", documents)).title

    def item(name, href, inner=""):
        return f'<li><a href="../Text/{href}">{name}</a><ol>{inner}</ol></li>'

    entries = item("Preface", "p") + item(
        title, "h", item("Chapter 1", "a") + item("Chapter 2", "b")
    )
    nav = {"OPS/Nav/toc.xhtml": f'<nav epub:type="toc"><ol>{entries}</ol></nav>'}
    found = titles(write_epub(tmp_path / "b.epub", documents, extra=nav))
    assert found == ["Preface", "Chapter 1", "Chapter 2"]


def test_one_heading_may_hold_the_books_title_and_its_first_chapter(saved):
    parts = [one for name in THREE for one in (f"<h2>{name}</h2>", 1)]
    parts[0] = f"<h2>SALT<br>{THREE[0]}</h2>"
    assert titles(saved("book.html", page(*parts))) == THREE


def test_numbered_tableaux_before_an_act_are_not_its_parts(saved):
    def act(n):
        tableaux = (f"{i}. {WORDS.split()[3 * n + i].upper()}\n\n{prose(i, 1)}" for i in (1, 2))
        return "\n\n".join([f"ACT {n}", "SCENE I", prose(7), "SCENE II", prose(8), *tableaux])

    text = "\n\n\n".join(map(act, (1, 2, 3)))
    scenes = [f"ACT {n} - SCENE {scene}" for n in (1, 2, 3) for scene in ("I", "II")]
    assert titles(saved("play.txt", text)) == scenes


def test_titles_in_capitals_count_if_only_the_title_page_has_headings(saved):
    names = ["THE WELL", "THE ROAD", "THE TOWN", "RAIN"]
    parts = [one for name in names for one in (f"<p>{name}</p>", 1)]
    assert titles(saved("book.html", page("<h1>Salt</h1><h2>by Jo Vane</h2>", *parts))) == names


def test_a_preface_with_a_title_of_its_own_has_a_mark_beside_long_chapters(saved):
    text = "".join(f"\n\n\n\n\n{name}\n\n{prose(1, 60)}" for name in THREE)
    found = titles(saved("book.txt", f"FIRST OF ALL\n\n{prose(2, 6)}{text}"))
    assert found == ["FIRST OF ALL", *THREE]


def test_a_link_to_a_preface_is_not_its_heading(saved):
    parts = [one for name in THREE for one in (f"<p>{name}</p>", 1)]
    html = page('<p><a href="#end">Au lecteur</a></p>', f"<p>{prose(2, 1)}</p>", *parts)
    assert titles(saved("book.html", html)) == THREE


def test_two_numbers_with_a_gap_are_no_series(saved):
    assert titles(saved("book.txt", book(["Day 1", "Day 3"]))) == ["book"]
