"""A book's printed contents decide its chapters."""

import pytest

from sonant.narration.books import alignment, read_book
from tests.narration.makers import OFFERS, THREE, book, left_out, page, prose, titles, write_epub

NAMES = ["THE OLD WELL", "A DRY SUMMER", "RAIN AT LAST", "SNOW"]
STANZA = "The tide comes in,\nThe tide goes out,\nThe gulls are thin,\nAnd wheel about."


def contents(entries):
    lines = (f"{entry}      {9 * n}" for n, entry in enumerate(entries, 1))
    return "CONTENTS\n\n" + "\n".join(lines) + "\n\n\n\n\n"


def item(name, href, inner=""):
    return f'<li><a href="../Text/{href}">{name}</a><ol>{inner}</ol></li>'


def chapters(*headings):
    return [part for seed, heading in enumerate(headings) for part in (heading, seed)]


def test_headings_that_the_contents_do_not_name_are_sections(saved):
    headings = [NAMES[0], "DUSK", NAMES[1], "DAWN", NAMES[2], NAMES[3], *THREE]
    assert titles(saved("book.txt", book(headings, contents(NAMES), gap=5))) == NAMES


@pytest.mark.parametrize(
    "entry, heading",
    [
        ("Le Maître", "LE MAITRE"),
        ("The Neighbor's Colors", "THE NEIGHBOUR'S COLOURS"),
        ("Envoi (Ars Longa)", "ENVOI"),
        ("Salt", "SALT, AND WHAT\nCAME OF IT"),
        (
            "How the Miller Came Home and\n  What He Found",
            "HOW THE MILLER CAME HOME AND WHAT HE FOUND",
        ),
    ],
)
def test_an_entry_may_be_spelled_unlike_its_heading(saved, entry, heading):
    text = book([*NAMES[:3], "DUSK", heading], contents([*NAMES[:3], entry]), gap=5)
    assert titles(saved("book.txt", text)) == [*NAMES[:3], heading.replace("\n", " ")]


def test_an_entry_in_other_words_is_found_by_its_place(saved):
    entries = [NAMES[0], "Drought", *NAMES[2:]]
    assert titles(saved("book.txt", book(NAMES, contents(entries), gap=5))) == NAMES


def test_a_title_is_matched_only_where_the_order_has_it(saved):
    names = ["SONG", "THE WELL", "SONG", "THE ROAD", "RAIN"]
    text = book([*names[:4], "THE WELL", "SONG", "RAIN"], contents(names), gap=5)
    assert titles(saved("book.txt", text)) == names


def test_a_list_that_the_markup_points_out_is_followed(saved):
    rows = "".join(f"<tr><td>{name}<td>{n}" for n, name in enumerate(NAMES, 1))
    front = f"<table class=toc><tr><th>Story<th>Page{rows}</table>"
    body = chapters(*(f"<h2>{name}</h2>" for name in [*NAMES[:2], "DUSK", *NAMES[2:]]))
    assert titles(saved("book.html", page(front, *body))) == NAMES


def test_a_list_in_a_table_may_have_headings_of_its_own(saved):
    rows = [f"<table><tr><td>{name}, by Jo Vane<td>{n}</table>" for n, name in enumerate(NAMES, 1)]
    front = f"<table><tr><td>Contents</table>{rows[0]}{rows[1]}<h3>Winter</h3>{rows[2]}{rows[3]}"
    body = chapters(*(f"<h2>{name}</h2>" for name in [*NAMES[:2], "DUSK", *NAMES[2:]]))
    path = saved("book.html", page(front, *body))
    assert titles(path) == NAMES
    assert "Vane" not in read_book(path).chapters[0].text


def test_poems_under_a_link_to_the_contents_are_read(saved):
    poems = "".join(f"<p>{name}<p>{STANZA.replace(chr(10), '<br>')}" for name in NAMES)
    listing = "<h2 id=c>Contents</h2><p>" + "<br>".join(NAMES)
    found = read_book(saved("a.html", page("<h3><a href='#c'>Contents</a></h3>", poems, listing)))
    assert "".join(chapter.text for chapter in found.chapters).count("gulls") == len(NAMES)


def test_one_line_may_list_several_chapters(saved):
    names = [f"CHAPTER {n}" for n in range(1, 10)]
    lines = (" ".join(names[start : start + 3]) for start in (0, 3, 6))
    assert titles(saved("book.txt", book(names, contents(lines), gap=5))) == names


def test_a_listed_title_may_stand_under_a_motto(saved):
    pairs = zip(THREE, NAMES, strict=False)
    headings = [f"{number}\n\nIt never rains but it pours.\n\n{name}" for number, name in pairs]
    assert titles(saved("book.txt", book(headings, contents(NAMES[:3]), gap=5))) == THREE


def test_contents_that_name_only_parts_leave_the_chapters_to_the_headings(saved):
    headings = ["PART I\n\nI", "II", "III", "PART II\n\nI", "II", "PART III\n\nI", "II"]
    text = book(headings, contents(["PART I", "PART II", "PART III"]), gap=5)
    assert titles(saved("book.txt", text))[2:4] == ["PART I - III", "PART II - I"]


def test_a_novel_that_is_one_entry_keeps_its_chapters(saved):
    numbers, entries = [f"{n}." for n in range(1, 10)], ["PREFACE", "SALT", "GLOSSARY"]
    text = book(["PREFACE", "SALT\n\n\n\n\n1.", *numbers[1:], "GLOSSARY"], contents(entries), gap=5)
    assert titles(saved("book.txt", text)) == ["PREFACE", *numbers, "GLOSSARY"]


def test_listed_sections_of_numbered_chapters_get_no_marks(saved):
    names = ["1. Salt", "2. Iron", "3. Wool"]
    entries = [one for name, inner in zip(names, NAMES, strict=False) for one in (name, inner)]
    front = "<h2>Contents</h2>" + "".join(f"<p>{entry}" for entry in entries)
    body = chapters(*(f"<h2>{e}</h2>" if e in names else f"<h3>{e}</h3>" for e in entries))
    assert titles(saved("book.html", page(front, *body))) == names


@pytest.mark.parametrize("first, second", [("I", "II"), ("PART I", "PART II")])
def test_the_first_poem_of_a_group_is_not_the_groups_title(saved, first, second):
    entries = [first, *NAMES[:2], second, *NAMES[2:]]
    text = "\n\n\n\n\n".join(f"{e}\n\n\n{STANZA}" if e in NAMES else e for e in entries)
    found = titles(saved("book.txt", contents(entries) + text))
    assert found == [f"{first if n < 2 else second} - {name}" for n, name in enumerate(NAMES)]


def test_a_cycle_names_only_its_own_poems(saved):
    entries = [NAMES[0], "THE SEA", "I. CALM", "II. STORM", "III. PORT", NAMES[1]]
    text = "\n\n\n\n\n".join(e if e == "THE SEA" else f"{e}\n\n{STANZA}" for e in entries)
    found = titles(saved("book.txt", contents(entries) + text))
    assert found == [NAMES[0], *(f"THE SEA - {name}" for name in entries[2:5]), NAMES[1]]


def test_a_first_line_in_the_contents_and_a_date_under_a_poem_are_no_titles(saved):
    lines = ["Dusk falls", "Dawn comes", "No rain", "White fields"]
    entries = [f"{name}\n  {line}" for name, line in zip(NAMES, lines, strict=True)]
    poems = [f"{name}\n\n{STANZA}\n\n{1901 + n}." for n, name in enumerate(NAMES)]
    poems[1] = poems[1].replace("\n\n", f"\n\n{lines[1].upper()}\n", 1)
    assert titles(saved("book.txt", contents(entries) + "\n\n\n\n\n".join(poems))) == NAMES


def test_the_captions_of_a_list_of_pictures_after_the_contents_are_not_entries(saved):
    captions = ["A Gold Medal", "The Mill in May", "Hills Under Snow"]
    front = contents(NAMES) + contents(captions).replace("CONTENTS", "ILLUSTRATIONS")
    text = book([*NAMES, *captions], front, gap=5).replace("\n\n\n\n\nA Gold", "\n\nA Gold")
    text = text.replace("\n\n\n\n\nThe Mill", "\n\nThe Mill").replace("\n\n\n\nHills", "\nHills")
    assert titles(saved("book.txt", text)) == NAMES


def test_an_epilogue_that_the_navigation_divides_has_a_mark_for_each_piece(tmp_path):
    inner = item("I", "a") + item("II", "b"), item("I", "c") + item("II", "d")
    entries = item("Part I", "p", inner[0]) + item("Epilogue", "e", inner[1])
    nav = {"OPS/Nav/toc.xhtml": f'<nav epub:type="toc"><ol>{entries}</ol></nav>'}
    documents = {
        name: "<h2>Part</h2>" if name in "pe" else f"<p>{prose(1)}</p>" for name in "pabecd"
    }
    found = titles(write_epub(tmp_path / "b.epub", documents, extra=nav))
    assert found == ["Part I - I", "Part I - II", "Epilogue - I", "Epilogue - II"]


def test_the_comparisons_grow_in_step_with_the_book(saved, monkeypatch):
    counts, likeness = [], alignment._likeness

    def counting(one, other):
        counts[-1] += 1
        return likeness(one, other)

    monkeypatch.setattr(alignment, "_likeness", counting)
    for size in (100, 400):
        counts.append(0)
        entries = "CONTENTS\n\n" + "".join(f"\nSong . . . . {n}" for n in range(1, size + 1))
        text = entries + f"\n\n\n\n\nSONG\n\n{STANZA}" * size
        assert len(titles(saved("book.txt", text))) == size
    assert 0 < counts[1] < 5 * counts[0]


def test_the_chapters_of_some_stories_in_a_collection_are_sections(saved):
    headings = [NAMES[0], f"{NAMES[1]}\n\nChapter 1", "Chapter 2", "Chapter 3"]
    headings += [f"{NAMES[2]}\n\nChapter 1", "Chapter 2", NAMES[3]]
    assert titles(saved("book.txt", book(headings, contents(NAMES), gap=5))) == NAMES


def test_an_advertised_set_of_volumes_does_not_name_a_storys_sections(saved):
    front = "<h2>Contents</h2>" + "".join(f"<p>{name}" for name in NAMES)
    headings = [f"<h2>{name}</h2>" for name in NAMES]
    headings[1:2] = [f"{headings[1]}<h3>1</h3>", "<h3>2</h3>", "<h3>3</h3>"]
    offers = "".join(
        f"<p>Volume {n}: Tales of the {w}" for n, w in enumerate(["Sea", "Hill", "Town"], 1)
    )
    assert titles(saved("book.html", page(front, *chapters(*headings), offers))) == NAMES


def test_what_an_omitted_half_title_held_is_not_part_of_the_preface(tmp_path):
    inner = item("Salt", "a") + item("Iron", "b")
    entries = item("Preface", "p") + item("Tales", "h", inner)
    nav = {"OPS/Nav/toc.xhtml": f'<nav epub:type="toc"><ol>{entries}</ol></nav>'}
    documents = {name: f"<p>{prose(1)}</p>" for name in "phab"}
    documents["h"] = '<section epub:type="halftitlepage"><p>Tales</p></section>'
    assert titles(write_epub(tmp_path / "b.epub", documents, extra=nav)) == [
        "Preface",
        "Salt",
        "Iron",
    ]


def test_numbered_notes_after_the_last_chapter_are_read(saved):
    notes = [
        "Chapter II. Salt. The figures were taken from the harbour's own books.",
        "Chapter III. Iron. My brother showed me the forge before it was pulled down.",
        "Chapter IV. Wool. The story of the lost flock is still told in those hills.",
    ]
    names = [*THREE, "CHAPTER IV"]
    parts = [*chapters(*(f"<p>{name}</p>" for name in names)), *(f"<p>{one}" for one in notes)]
    path = saved("book.html", page(*parts))
    assert titles(path) == names
    assert read_book(path).chapters[-1].text.endswith("\n\n".join(notes))


def test_a_dedication_after_the_contents_is_read(saved):
    dedication = "To Ann\n\nIn memory of the summer that we spent there.\n\nJO VANE"
    text = book(NAMES, f"{contents(NAMES)}{dedication}\n\n\n\n\n", gap=5) + "\n\nJO VANE"
    assert read_book(saved("book.txt", text)).chapters[0].text.startswith(dedication)


def test_an_authors_note_before_the_advertisements_is_read(saved):
    note = f"NOTE\n\n{prose(7, 1)}"
    text = "\n\n\n\n\n".join([book(THREE, gap=5), note, OFFERS])
    assert left_out(saved("book.txt", text)) == [("back matter", " ".join(OFFERS.split()))]


def linked_contents(entries, prefix, separator="<p>"):
    links = (f'<a href="#{prefix}{n}">{entry}</a>' for n, entry in enumerate(entries))
    return f"<h2>Contents</h2><p>{separator.join(links)}</p>"


@pytest.mark.parametrize("separator", ["<p>", "<br>", ", "])
@pytest.mark.parametrize("heading", ['<h2 id="c{}">{}</h2>', '<a name="c{}"></a><h2>{}</h2>'])
def test_links_are_followed_whatever_their_words(saved, separator, heading):
    front = linked_contents(["Water", "Dusk", "Storm", "Winter"], "c", separator)
    headings = [heading.format(n, name) for n, name in enumerate(NAMES)]
    headings[1:1] = ["<h2>DUSK</h2>"]
    assert titles(saved("book.html", page(front, *chapters(*headings)))) == NAMES


def test_a_link_to_a_page_does_not_name_the_heading_at_its_top(saved):
    headings = [f"<h2>{name}</h2>" for name in NAMES]
    headings[1:1] = ['<a id="Page_1"></a><h2>DUSK</h2>']
    html = page(linked_contents(NAMES, "Page_"), *chapters(*headings))
    assert titles(saved("book.html", html)) == NAMES


def test_a_group_with_no_number_ends_at_a_heading_like_its_own(saved):
    names = ["DAWN", "THE SEA", "EBB", "FLOOD", "THE HILLS", "GORSE", "HEATHER", "NIGHT", "SLEEP"]
    groups, inner = names[1:5:3], [*names[2:4], *names[5:7]]
    text, parts = contents(names), [linked_contents(names, "c")]
    for n, name in enumerate(names):
        level, gap = (3, 3) if name in inner else (2, 5)
        text += "\n" * gap + name + f"\n\n{prose(n)}" * (name not in groups)
        parts += [f'<h{level} id="c{n}">{name}</h{level}>', *[n] * (name not in groups)]
    held = [f"{groups[n // 2]} - {name}" for n, name in enumerate(inner)]
    for path in saved("book.txt", text), saved("book.html", page(*parts)):
        assert titles(path) == ["DAWN", *held, "NIGHT", "SLEEP"]


def test_a_group_whose_chapters_are_set_like_it_outlasts_one_with_less_space(saved):
    names = ["THE SEA", "EBB", "FLOOD", "FOAM", "SALT", "THE HILLS", "GORSE", "HEATHER"]
    text = contents(names)
    for n, name in enumerate(names):
        text += "\n" * (3 if name == "FOAM" else 5) + name + f"\n\n{prose(n)}" * bool(n % 5)
    held = [f"{names[n // 5 * 5]} - {name}" for n, name in enumerate(names) if n % 5]
    assert titles(saved("book.txt", text)) == held


def test_a_list_at_the_front_may_be_called_an_index(saved):
    entries = "\n\n".join([NAMES[0], "Drought", *NAMES[2:]])
    path = saved("book.txt", book(NAMES, f"INDEX\n\n{entries}\n\n\n\n\n", gap=5))
    assert titles(path) == NAMES
    assert [reason for reason, _ in left_out(path)] == ["contents"]


def test_a_table_of_contents_between_two_volumes_is_not_read(saved):
    rows = "".join(f"<tr><td>{name.title()}<td>{9 * n + 1}" for n, name in enumerate(NAMES))
    parts = chapters(*(f"<h2>CHAPTER {n}</h2>" for n in range(1, 9)))
    listed = page(*parts[:8], f"<p>TABLE DU TOME PREMIER</p><table>{rows}</table>", *parts[8:])
    found = read_book(saved("a.html", listed))
    assert found.chapters == read_book(saved("b.html", page(*parts))).chapters


def test_an_entry_may_end_in_a_range_of_pages(saved):
    summary = "A walk in the rain—A stranger at the door—" * 20
    rows = (f"<tr><td>{name}<tr><td>{summary}<td>{n}1-{n}9" for n, name in enumerate(THREE, 1))
    parts = chapters(*(f"<h2>{name}</h2>" for name in THREE))
    found = read_book(
        saved("a.html", page(f"<p>CONTENTS</p><table>{''.join(rows)}</table>", *parts))
    )
    assert found.chapters == read_book(saved("b.html", page(*parts))).chapters


def test_the_page_after_a_summary_is_no_entry_that_was_missed(saved):
    summary = "  A walk in the rain--A stranger at the door--A letter\n" * 2 + "  --Home again"
    front = "CONTENTS\n\n" + "".join(
        f"{name}\n{summary}    {n}9\n\n" for n, name in enumerate(NAMES)
    )
    headings = [*NAMES[:2], "DUSK", *NAMES[2:]]
    assert titles(saved("book.txt", book(headings, front + "\n\n\n", gap=5))) == NAMES


def test_the_numbered_sections_of_a_long_title_story_get_no_marks(saved):
    headings = [f"{NAMES[0]}\n\n\nI", "II", "III", "IV", "V", "VI", "VII", "VIII", *NAMES[1:]]
    assert titles(saved("book.txt", book(headings, contents(NAMES), gap=5))) == NAMES


@pytest.mark.parametrize("entry, page_number", [(str.upper, "   1"), (str.title, "")])
def test_an_entry_that_is_set_over_the_others_is_a_group_despite_its_motto(
    saved, entry, page_number
):
    names = ["THE SEA", "EBB", "FLOOD", "FOAM", "THE HILLS", "GORSE", "HEATHER"]
    lines = (f"{n.title()}   9" if i % 4 else entry(n) + page_number for i, n in enumerate(names))
    text = "".join(f"\n\n\n\n\n{name}\n\n{STANZA}" for name in names)
    held = [f"{names[n // 4 * 4]} - {name}" for n, name in enumerate(names) if n % 4]
    assert titles(saved("book.txt", "CONTENTS\n\n" + "\n".join(lines) + text)) == held


def test_a_poem_is_no_group_because_the_next_has_a_lesser_heading(saved):
    poem = f"<p>{STANZA.replace(chr(10), '<br>')}</p>"
    poems = (
        f"<h{2 + (n == 2)} id=c{n}>{name}</h{2 + (n == 2)}>{poem}" for n, name in enumerate(NAMES)
    )
    assert titles(saved("book.html", page(linked_contents(NAMES, "c"), *poems))) == NAMES


def test_poems_may_be_laid_out_as_tables(saved):
    texts = (f"{name}\n{prose(n, 1)}" for n, name in enumerate(NAMES))
    poems = ("<table><tr><td>" + text.replace("\n", "<tr><td>") for text in texts)
    front = "<h2>Contents</h2>" + "".join(f"<p>{name}   {n}</p>" for n, name in enumerate(NAMES, 1))
    html = page(front, "<h2>To Ann</h2>", *(f"{poem}</table>" for poem in poems))
    assert titles(saved("book.html", html)) == NAMES


def test_listed_notes_on_the_stories_get_no_marks(saved):
    names = [*NAMES, "NOTE ON THE OLD WELL", "NOTES TO THE LAST STORY"]
    assert titles(saved("book.txt", book(names, contents(names), gap=5))) == NAMES


def test_an_acts_only_listed_scene_has_a_mark(saved):
    names = ["ACT I", "ACT II", "ACT III", "THE SECOND SCENE"]
    headings = (f"<h{2 + n // 3} id=c{n}>{name}</h{2 + n // 3}>" for n, name in enumerate(names))
    html = page(linked_contents(names, "c"), *chapters(*headings))
    assert titles(saved("play.html", html)) == [*names[:3], "ACT III - THE SECOND SCENE"]


@pytest.mark.parametrize("inner", [("I", "II"), ("Part I", "Part II")])
def test_numbers_in_the_navigation_are_chapters_if_they_have_files_of_their_own(tmp_path, inner):
    text = f"<p>{prose(1)}</p>"
    entries = item("Salt", "a", item(inner[0], "a#x") + item(inner[1], "a#y"))
    entries += item("Iron", "b", item(inner[0], "c") + item(inner[1], "d"))
    nav = {"OPS/Nav/toc.xhtml": f'<nav epub:type="toc"><ol>{entries}</ol></nav>'}
    documents = {"a": f'<h2>Salt</h2><div id="x">{text}</div><div id="y">{text}</div>'}
    documents |= {"b": "<h2>Iron</h2>", "c": text, "d": text}
    found = titles(write_epub(tmp_path / "b.epub", documents, extra=nav))
    assert found == ["Salt", *(f"Iron - {name}" for name in inner)]
