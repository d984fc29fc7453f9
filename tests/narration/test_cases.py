"""Each file in `cases/` stands for a kind of fault that real books showed."""

import av
import numpy as np
import pytest

from sonant.narration.books import read_book
from sonant.narration.units import split_units
from tests.narration.makers import READING, heard, titles
from tests.narration.running import CASES, audio, report, run

BOOKS = sorted(path.name for path in CASES.iterdir() if path.suffix != ".srt")
CHAPTERS = {
    "roman-title-case.txt": ["I. The Well", "II. The Long Dry Summer", "III. Rain"],
    "numbered-titles.txt": ["1. The Well", "2. The Long Dry Summer", "3. Rain"],
    "titles-only.txt": ["THE WELL", "THE DRY SUMMER", "RAIN AT LAST"],
    "french-headings.txt": ["Chapitre premier", "Chapitre deux", "Chapitre troisième"],
    "contents-with-pages.txt": ["CHAPTER I", "CHAPTER II", "CHAPTER III"],
    "contents-page.pdf": ["Chapter 1", "Chapter 2", "Chapter 3"],
    "french-parts.txt": ["PREMIÈRE PARTIE - I", "PREMIÈRE PARTIE - II", "DEUXIÈME PARTIE - I"],
    "chinese-headings.txt": ["楔子", "第一章 出发", "第二章归来", "尾声"],
    "gutenberg-old.html": ["Chapter 1", "Chapter 2"],
    "three-levels.epub": [
        f"Book One - Part {part} - Chapter {number}"
        for number, part in enumerate(["One", "One", "Two", "Two"], 1)
    ],
    "front-matter.epub": ["I", "II"],
    "manuscript.docx": ["Chapter 1"],
}
# What must be said, and what must not.
WORDS = {
    "roman-title-case.txt": (["One: The Well", "Three: Rain"], []),
    "numbered-titles.txt": (["Two: The Long Dry Summer"], []),
    "contents-with-pages.txt": ([], ["old well", "fourteen", "contents"]),
    "french-parts.txt": (["partie"], ["Produced", "example"]),
    "aozora.txt": (["山路を歩くと、古い井戸があった。水は冷たい。"], ["やまみち", "字下げ"]),
    "gutenberg-old.html": (["The carts left"], ["licence", "gutenberg", "encoding"]),
    "front-matter.epub": (["The carts left early"], ["rights", "nine", "typeface"]),
    "css-hidden.epub": (["harbour wall"], ["ten"]),
    "line-numbers.html": (["harbour wall"], ["ten"]),
    "small-caps.html": (["The inn stood", "Mister Vane"], []),
    "angle-speech.html": (
        ["I can hear your thoughts", "A storm is coming", "Time to go", "to twelve that", "three"],
        [],
    ),
    "table.html": (["Oats: forty", "two and a half", "seven and three quarters"], ["Wheat: forty"]),
    "readme-style.md": (
        [
            "Warning",
            "One: Open the lid",
            "Two: Press",
            "See the guide",
            "Keep it dry",
            "pi r squared",
        ],
        [":::", "X Done", "Other Page", "[", "smile"],
    ),
    "hyphens.pdf": (["extraordinary letter", "intention"], []),
    "small-type-letter.pdf": (["The well is dry", "Do not come home"], []),
    "manuscript.docx": (["The carts left early"], []),
}


def units(name):
    (chapter,) = read_book(CASES / name).chapters
    return list(split_units(chapter.text, READING))


@pytest.mark.parametrize("name", CHAPTERS)
def test_chapters(name):
    assert titles(CASES / name) == CHAPTERS[name]


@pytest.mark.parametrize("name", WORDS)
def test_words(name):
    said, (wanted, unwanted) = " ".join(t for _, t in heard(CASES / name)).lower(), WORDS[name]
    assert [words for words in wanted if words.lower() not in said] == []
    assert [words for words in unwanted if words.lower() in said] == []


@pytest.mark.parametrize("name", BOOKS)
def test_the_dry_run_reads_as_its_source_does(saved, name):
    book = read_book(CASES / name)
    again = read_book(saved("script.md", run(f"{CASES / name} --dry-run").stdout))
    assert (again.facts, again.chapters, again.cover) == (book.facts, book.chapters, book.cover)


def test_the_dry_run_narrates_to_the_same_bytes(saved):
    saved("script.md", run(f"{CASES / 'hyphens.pdf'} --dry-run").stdout)
    report(f"{CASES / 'hyphens.pdf'} -o a.m4b")
    report("script.md -o b.m4b")
    assert np.array_equal(audio("a.m4b"), audio("b.m4b"))


def test_an_old_gutenberg_page_has_its_author():
    facts = read_book(CASES / "gutenberg-old.html").facts
    assert (facts["title"], facts["author"]) == ("The Well", "Test Author")


def test_a_speaker_is_set_apart_from_the_line():
    said = [unit.text for unit in units("play.epub")]
    assert said == ["Act one.", "Nora.", "Where is the key?", "Felix.", "Coldly.", "I sold it."]


def test_each_line_of_verse_ends_with_a_pause():
    lines = units("verse.html")[1:]
    assert [line.text.split()[-1].strip(",.") for line in lines] == [
        *("evening", "town", "spoke", "to", "the", "door")
    ]
    assert all(line.pause_s or line.ending == "paragraph" for line in lines)


def test_the_cover_and_the_tags_reach_the_m4b():
    report(f"{CASES / 'cover-and-tags.epub'} -o a.m4b --chapters 2")
    with av.open("a.m4b") as container:
        cover = bytes(next(container.demux(container.streams.video[0])))
        tags = container.metadata
    assert cover.startswith(b"\x89PNG")
    names = "title", "artist", "date", "publisher", "description", "series", "media_type"
    assert [tags[name] for name in names] == [
        *("The Salt Road", "Test Author", "2021-04-01", "Test Press", "A short trip.", "Roads", "2")
    ]


def test_cues_are_spoken_at_their_times():
    found = report(f"{CASES / 'dub.srt'} -o a.wav --list-takes")
    assert [take["text"] for take in found["takes"]] == ["The carts are leaving.", "Wait for me!"]
    loud = np.flatnonzero(np.abs(audio("a.wav")) > 0.01) / 24000
    assert [loud[0], loud[loud > 4][0]] == pytest.approx([1.06, 8.06], abs=0.08)
    assert (found["audio_s"], found["overruns"]) == (10, [])
