import struct
import zipfile

import pytest

from sonant import InputError
from sonant.narration.books import read_book
from tests.narration.makers import heard, write_epub

NOTES = {
    3: (
        '<a epub:type="noteref" href="notes.xhtml#n1">1</a>',
        '<aside epub:type="footnote" id="n1"><p>It was late.</p></aside>',
    ),
    2: (
        '<a id="r1" href="notes.xhtml#n1"><span class="c9">1</span></a>',
        '<p><a id="n1" href="z%20caf%C3%A9.xhtml#r1">1</a> It was late.</p>',
    ),
}
CONTENTS = [("z café.xhtml", "Arrival"), ("a.xhtml#two", "The Storm"), ("a.xhtml#three", "Calm")]


def documents(version=3):
    mark, note = NOTES[version]
    return {
        "advert.xhtml": "<p>Buy more books.</p>",
        "z café.xhtml": f"<h1>One</h1><p><span>M</span>ara came.{mark} She sat.</p>",
        "split.xhtml": '<p>She <span epub:type="pagebreak" title="9">9</span>waited.</p>',
        "a.xhtml": '<h1 id="two">Two</h1><p>It blew.</p><a id="three"/><p>It fell.</p>',
        "notes.xhtml": f"<h1>Notes</h1>{note}",
    }


def encrypted(name):
    data = f'<EncryptedData><CipherData><enc:CipherReference URI="{name}"/></CipherData>'
    return {"META-INF/encryption.xml": f"<encryption>{data}</EncryptedData></encryption>"}


@pytest.mark.parametrize("version", [2, 3])
def test_chapters_follow_the_spine_and_the_contents(tmp_path, version):
    path = write_epub(
        tmp_path / "b.epub", documents(version), CONTENTS, version, unread=["advert.xhtml"]
    )
    assert heard(path) == [
        ("Arrival", "One. Mara came. She sat. She waited."),
        ("The Storm", "Two. It blew."),
        ("Calm", "It fell."),
    ]
    assert read_book(path).facts == {
        "title": "Salt & Light",
        "author": "A. N. Author",
        "lang": "en-GB",
    }


def test_without_contents_headings_or_else_documents_make_chapters(tmp_path):
    headed = write_epub(tmp_path / "a.epub", documents(), unread=["advert.xhtml"])
    assert [title for title, _ in heard(headed)] == ["One", "Two"]
    bare = write_epub(tmp_path / "b.epub", {"x.html": "<p>Here.</p>", "y.html": "<p>There.</p>"})
    assert heard(bare) == [("1", "Here."), ("2", "There.")]


def test_drm_is_refused_but_an_obfuscated_font_is_not(tmp_path):
    locked = write_epub(tmp_path / "a.epub", documents(), extra=encrypted("OPS/Text/a.xhtml"))
    with pytest.raises(InputError, match="DRM"):
        read_book(locked)
    assert heard(write_epub(tmp_path / "b.epub", documents(), extra=encrypted("OPS/font.otf")))


def test_a_missing_chapter_is_named(tmp_path):
    path = write_epub(tmp_path / "b.epub", documents(), extra={"OPS/Text/a.xhtml": None})
    with pytest.raises(InputError, match=r"lacks its 'OPS/Text/a\.xhtml'"):
        read_book(path)


def test_a_name_in_the_book_cannot_reach_a_file_outside_it(tmp_path):
    (tmp_path / "diary.html").write_text("<p>Private.</p>")
    path = write_epub(tmp_path / "b.epub", {"../../diary.html": ""})
    with pytest.raises(InputError, match="lacks its"):
        read_book(path)


def test_a_zip_bomb_is_refused_before_it_is_inflated(tmp_path, monkeypatch):
    path = write_epub(tmp_path / "b.epub", {"bomb.xhtml": "a " * 4_000_000})
    opened, open_member = [], zipfile.ZipFile.open
    monkeypatch.setattr(
        zipfile.ZipFile, "open", lambda z, m: opened.append(m.filename) or open_member(z, m)
    )
    with pytest.raises(InputError, match="unpacks to 7 MB"):
        read_book(path)
    assert "OPS/book.opf" in opened
    assert "OPS/Text/bomb.xhtml" not in opened


def test_a_bomb_that_understates_its_size_is_refused(tmp_path):
    path = write_epub(tmp_path / "b.epub", {"bomb.xhtml": "a " * 1_000_000})
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 1000)
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        read_book(path)


def test_entities_are_not_expanded(tmp_path):
    page = '<!DOCTYPE html [<!ENTITY big "Boom">]><html><body><p>Calm &big;</p></body></html>'
    path = write_epub(tmp_path / "b.epub", {"a.xhtml": ""}, extra={"OPS/Text/a.xhtml": page})
    (chapter,) = read_book(path).chapters
    assert chapter.text == "Calm &big;"


def test_a_download_cut_short_and_another_kind_of_zip_are_refused(tmp_path):
    path = write_epub(tmp_path / "b.epub", documents())
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="damaged"):
        read_book(path)
    other = write_epub(tmp_path / "c.zip", documents(), extra={"META-INF/container.xml": None})
    with pytest.raises(InputError, match="not an EPUB"):
        read_book(other)
