"""Plays, verse, tables and manuscripts keep their shape."""

import zipfile

import pytest

from sonant import InputError
from sonant.narration.books import read_book
from tests.narration.makers import heard, page, prose
from tests.narration.running import CASES


def test_an_ornamental_letter_in_a_box_of_its_own_joins_its_word(saved):
    html = page("<h2>Dusk</h2><div><img alt=T></div><p>HE ROAD was long.", "<p>A long road.")
    assert heard(saved("a.html", html)) == [("Dusk", "Dusk. The road was long. A long road.")]


@pytest.mark.parametrize(
    "speech",
    ["{}. {}", "{}: {}", "_{}._ {}", "{}.\n{}", "  {}:\n  {}"],
)
@pytest.mark.parametrize("case", [str.upper, str])
def test_a_play_in_plain_text_has_its_speakers_set_apart(saved, speech, case):
    turns = [("Nora", "Who is it?"), ("Mrs. Linde", "[Coldly.] Only me."), ("Nora", "Come in.")]
    turns.append(("Mrs. Linde", "I will."))
    text = "\n\n".join(speech.format(case(name), words) for name, words in turns) + "\n\n[Exeunt.]"
    assert read_book(saved("play.txt", text)).chapters[0].text.split("\n\n") == [
        *("**Nora.**", "Who is it?", "**Mrs. Linde.**", "*Coldly.*", "Only me."),
        *("**Nora.**", "Come in.", "**Mrs. Linde.**", "I will.", "*Exeunt.*"),
    ]


def test_prose_is_taken_for_neither_a_play_nor_verse(saved):
    talk = '\n\nMr. Vane sat.\n\n"Yes."\n\nNo. It was late.\n\nMr. Vane rose.\n\nNo. Not yet.'
    text = prose(0) + talk * 3 + "\n\n" + prose(1)
    assert read_book(saved("book.txt", text)).chapters[0].text == text


@pytest.mark.parametrize("indent, case", [("", str.capitalize), ("    ", str)])
def test_verse_in_plain_text_pauses_and_loses_its_line_numbers(saved, indent, case):
    lines = [case(f"the tide comes in on day {'abcdefghijklmno'[n]}") for n in range(15)]
    numbered = (f"{indent}{line}{f' {n}' * (not n % 5)}" for n, line in enumerate(lines, 1))
    found = read_book(saved("poem.txt", prose(0) + "\n\n" + "\n".join(numbered)))
    assert found.chapters[0].text.endswith(" [pause:0.4]\n".join(lines))
    assert [one.text for one in found.omitted] == ["5", "10", "15"]


@pytest.mark.parametrize(
    "name, table",
    [
        ("a.md", "| Farm | Rye | Oats |\n|-|-|-|\n| Hill | | 4 |\n| Hill | 2 | 3 |"),
        (
            "a.html",
            "<table><tr><td>Farm<td>Rye<td>Oats<tr><td rowspan=2><p>Hill<td>&nbsp;<td>4"
            "<tr><td>2<td>3</table>",
        ),
    ],
)
def test_a_tables_values_stay_with_their_columns(saved, name, table):
    said = "Farm: Hill; Oats: four. Farm: Hill; Rye: two; Oats: three."
    assert heard(saved(name, table)) == [("a", said)]


def write_docx(path, body):
    with zipfile.ZipFile(CASES / "manuscript.docx") as source, zipfile.ZipFile(path, "w") as out:
        for name in source.namelist():
            start, found, _ = source.read(name).decode().partition("<w:body>")
            out.writestr(name, f"{start}{found}{body}</w:body></w:document>" if found else start)
    return path


def test_a_manuscript_with_bold_titles_and_tracked_changes(tmp_path):
    def bold(text):
        return f"<w:p><w:r><w:rPr><w:b/></w:rPr><w:t>{text}</w:t></w:r></w:p>"

    edited = (
        "<w:p><w:r><w:t>It was </w:t></w:r><w:del><w:r><w:delText>wet</w:delText></w:r></w:del>"
        "<w:ins><w:r><w:t>dry.</w:t></w:r></w:ins></w:p>"
    )
    path = write_docx(tmp_path / "a.docx", bold("The Well") + edited + bold("Rain") + edited)
    assert heard(path) == [("The Well", "The Well. It was dry."), ("Rain", "Rain. It was dry.")]
    with pytest.raises(InputError, match="damaged or not a Word document"):
        read_book(write_docx(tmp_path / "b.docx", "<w:p>"))


@pytest.mark.parametrize("name", ["a.html", "a.md"])
def test_an_entity_of_thousands_of_digits_gets_a_message(saved, name):
    with pytest.raises(InputError, match="entity"):
        read_book(saved(name, f"<p>So &#{'9' * 5000}; it is.</p>"))


def test_a_bold_first_row_heads_a_manuscripts_table(tmp_path):
    def row(style, *texts):
        cells = (f"<w:tc><w:p><w:r>{style}<w:t>{text}</w:t></w:r></w:p></w:tc>" for text in texts)
        return f"<w:tr>{''.join(cells)}</w:tr>"

    rows = row("<w:rPr><w:b/></w:rPr>", "Farm", "Crop") + row("", "Hill", "rye")
    path = write_docx(tmp_path / "a.docx", f"<w:tbl>{rows}</w:tbl>")
    assert heard(path)[0][1] == "Farm: Hill; Crop: rye."
