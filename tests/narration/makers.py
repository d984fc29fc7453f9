"""Makes books as publishers' tools do."""

import random
import textwrap
import zipfile
from urllib.parse import quote

from sonant.narration.books import read_book
from sonant.narration.units import split_units
from sonant.text import Reading

READING = Reading("en", lambda text: len(text.split()), 40)


def heard(path):
    """Each chapter's title, and all that is said in it."""
    return [
        (title, " ".join(unit.text for unit in split_units(text, READING) if unit.text))
        for title, text in read_book(path).chapters
    ]


def titles(path):
    return [chapter.title for chapter in read_book(path).chapters]


def xhtml(body):
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<!DOCTYPE html>\n'
        '<html xmlns="http://www.w3.org/1999/xhtml" xmlns:epub="http://www.idpf.org/2007/ops">'
        f'<head><title/><script src="reader.js"/></head><body>{body}</body></html>'
    )


def write_epub(path, documents, contents=(), version=3, extra=None, unread=()):
    """`documents` are in reading order, and are packed and listed in the opposite one."""
    ids = {name: f"d{index}" for index, name in enumerate(documents)}
    items = [
        f'<item id="{id}" href="Text/{quote(name)}" media-type="application/xhtml+xml"/>'
        for name, id in reversed(ids.items())
    ]
    spine = [
        f'<itemref idref="{id}" linear="{"no" if name in unread else "yes"}"/>'
        for name, id in ids.items()
    ]
    links = [(quote(href, safe="#"), title) for href, title in contents]
    if version == 3:
        items.append('<item id="nav" href="Nav/toc.xhtml" properties="nav"/>')
        spine.insert(0, '<itemref idref="nav"/>')
        entries = "".join(f'<li><a href="../Text/{a}">{b}</a></li>' for a, b in links)
        navigation = {"Nav/toc.xhtml": xhtml(f'<nav epub:type="toc"><ol>{entries}</ol></nav>')}
    else:
        items.append('<item id="ncx" href="toc.ncx" media-type="application/x-dtbncx+xml"/>')
        points = "".join(
            f'<navPoint><navLabel><text>{b}</text></navLabel><content src="Text/{a}"/></navPoint>'
            for a, b in links
        )
        navigation = {"toc.ncx": f"<ncx><navMap>{points}</navMap></ncx>"}
    package = (
        f'<package version="{version}.0"><metadata><dc:title>Salt &amp; Light</dc:title>'
        "<dc:creator>A. N. Author</dc:creator><dc:language>en-GB</dc:language></metadata>"
        f"<manifest>{''.join(items)}</manifest><spine>{''.join(spine)}</spine></package>"
    )
    members = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<container><rootfile full-path="OPS/book.opf"/></container>',
        "OPS/book.opf": package,
        **{f"OPS/{name}": text for name, text in navigation.items()},
        **{f"OPS/Text/{name}": xhtml(documents[name]) for name in reversed(documents)},
    } | (extra or {})
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            if data is not None:
                archive.writestr(name, data)
    return path


def text_at(x, y, text, size=11, mark=""):
    """One line of a page, with a raised `mark` after it."""
    raised = f"/F 7 Tf 4 Ts ({mark}) Tj 0 Ts" if mark else ""
    return f"BT /F {size} Tf {x} {y} Td ({text}) Tj {raised} ET"


def write_pdf(path, pages, outline=()):
    """`pages` are lists of lines, and `outline` holds titles with their pages' indices."""
    first_page, first_entry = 5, 5 + 2 * len(pages)
    last_entry = first_entry + len(outline) - 1
    kids = " ".join(f"{first_page + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R /Outlines 4 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 420 595] >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Times-Roman /Encoding /WinAnsiEncoding >>",
        f"<< /First {first_entry} 0 R /Last {last_entry} 0 R >>" if outline else "<< >>",
    ]
    for lines in pages:
        stream = "\n".join(lines)
        objects += [
            f"<< /Type /Page /Parent 2 0 R /Contents {len(objects) + 2} 0 R "
            "/Resources << /Font << /F 3 0 R >> >> >>",
            f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
        ]
    for number, (title, page) in enumerate(outline, first_entry):
        following = f"/Next {number + 1} 0 R" if number < last_entry else ""
        objects.append(
            f"<< /Title ({title}) /Dest [{first_page + 2 * page} 0 R /Fit] {following} >>"
        )
    text, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    size = len(objects) + 1
    text += f"xref\n0 {size}\n{table}trailer << /Size {size} /Root 1 0 R >>\nstartxref\n{len(text)}"
    path.write_bytes(f"{text}\n%%EOF\n".encode("cp1252"))
    return path


WORDS = "the old miller and his brother carried bread to a quiet town when rain fell on hills"


def prose(seed, paragraphs=8):
    draw = random.Random(seed)
    texts = (" ".join(draw.choices(WORDS.split(), k=70)) for _ in range(paragraphs))
    return "\n\n".join(textwrap.fill(f"{text.capitalize()}.") for text in texts)


def book(headings, before="", gap=2):
    chapters = (f"{heading}\n\n{prose(seed)}" for seed, heading in enumerate(headings))
    return before + ("\n" * gap).join(chapters)


def page(*parts):
    """A number stands for some paragraphs."""
    html = (f"<p>{prose(p).replace('.', '.<p>')}" if isinstance(p, int) else p for p in parts)
    return f"<html><body>{''.join(html)}"


def left_out(path):
    return [tuple(one) for one in read_book(path).omitted]


THREE = ["CHAPTER I", "CHAPTER II", "CHAPTER III"]
OFFERS = "Salt. A tale. 12mo, cloth, $1.50.\n\nIron. Another. Crown 8vo, 3s. 6d."
