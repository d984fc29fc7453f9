import sys

import pytest

from sonant import InputError
from sonant.narration.books import read_book
from tests.narration.makers import heard, text_at, write_pdf


def page(number, lines, heading=None, note=None):
    """A line that starts with a tab is indented, and one that ends in ^ has a note's mark."""
    head = text_at(150, 560, f"{number}  THE LANTERN KEEPER", 9)
    drawn = [text_at(60, 520, heading, 18) if heading else head, text_at(205, 30, f"- {number} -")]
    for index, line in enumerate(lines):
        x, mark = 60 + 14 * line.startswith("\t"), "1" * line.endswith("^")
        drawn.append(text_at(x, 480 - 14 * index, line.strip("\t^"), mark=mark))
    return [*drawn, text_at(60, 70, note, 8)] if note else drawn


PAGES = [
    page(
        1,
        [
            "Mara reached the harbour at dusk, where a thoroughly uncom-",
            "municative clerk sold her a ticket for the old-fashioned ferry.^",
            "\tShe sat down by the wall and waited there for an hour or so,",
            "and while she waited she watched the lamps come on, one after",
        ],
        heading="The Harbour",
        note="1 It sank the next year.",
    ),
    page(2, ["another, along the quay. They were of a handsome and very old-", "fashioned kind."]),
    page(3, ["\tNobody came."]),
    page(4, ["By midnight the wind had risen, and it tore at all the shutters."], "The Storm"),
    page(5, ["\tThen it fell."]),
]


def test_running_heads_page_numbers_notes_and_hyphenation_are_not_heard(tmp_path):
    path = write_pdf(tmp_path / "book.pdf", PAGES)
    assert heard(path) == [
        (
            "The Harbour",
            "The Harbour. Mara reached the harbour at dusk, where a thoroughly uncommunicative "
            "clerk sold her a ticket for the old-fashioned ferry. She sat down by the wall and "
            "waited there for an hour or so, and while she waited she watched the lamps come on, "
            "one after another, along the quay. They were of a handsome and very old-fashioned "
            "kind. Nobody came.",
        ),
        (
            "The Storm",
            "The Storm. By midnight the wind had risen, and it tore at all the shutters. "
            "Then it fell.",
        ),
    ]
    paragraphs = read_book(path).chapters[0].text.split("\n\n")
    assert [text[:6] for text in paragraphs] == ["The Ha", "Mara r", "She sa", "Nobody"]


def test_the_outline_names_the_chapters(tmp_path):
    path = write_pdf(tmp_path / "book.pdf", PAGES, [("Dusk", 0), ("Waiting", 2), ("The Storm", 3)])
    starts = [(title, text[:11]) for title, text in heard(path)]
    assert starts == [
        ("Dusk", "The Harbour"),
        ("Waiting", "Nobody came"),
        ("The Storm", "The Storm. "),
    ]


def test_a_scan_and_a_damaged_file_are_refused(tmp_path):
    with pytest.raises(InputError, match="OCR"):
        read_book(write_pdf(tmp_path / "scan.pdf", [["0 0 400 500 re f"]]))
    (damaged := tmp_path / "damaged.pdf").write_bytes(b"%PDF-1.7\n1 0 obj")
    with pytest.raises(InputError, match="damaged"):
        read_book(damaged)


def test_the_extra_is_named_when_it_is_missing(tmp_path, monkeypatch):
    for name in ("pdf", "pdf_lines"):
        monkeypatch.delitem(sys.modules, f"sonant.narration.books.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(InputError, match=r"sonant\[pdf\]"):
        read_book(write_pdf(tmp_path / "book.pdf", PAGES))
