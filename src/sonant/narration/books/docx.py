"""Word manuscripts, read as the HTML that Mammoth makes of them."""

from pathlib import Path

import mammoth

from sonant.errors import InputError
from sonant.narration.books.archive import open_archive
from sonant.narration.books.html import Pages
from sonant.narration.books.structure import Source
from sonant.narration.books.tree import Element, parse

_PROPERTIES = "docProps/core.xml"
_FACTS = {"title": "title", "author": "creator", "description": "description", "lang": "language"}
_STYLES = """
p[style-name='Title'] => h1.title:fresh
p[style-name^='toc '] => p.toc:fresh
p[style-name='TOC Heading'] => p.toc:fresh
p[style-name^='Chapter Title'] => h2:fresh
p[style-name^='Chapter Head'] => h2:fresh
"""


def read_docx(path: Path) -> Source:
    with open_archive(path, "a Word document", "[Content_Types].xml") as archive:
        # Mammoth has no limits of its own.
        archive.check_sizes(name for name in archive if name.endswith((".xml", ".rels")))
        core = archive.parse(_PROPERTIES) if _PROPERTIES in archive else Element("", {})
    try:
        with path.open("rb") as file:
            page = mammoth.convert_to_html(
                file,
                style_map=_STYLES,
                convert_image=lambda _: [],
                include_embedded_style_map=False,
            ).value
    except Exception as error:  # It lets through whatever its parsers raise.
        raise InputError(
            f"{path.name} is damaged or not a Word document ({error!s:.80}); save it again"
        ) from None
    root = parse(page, path.name)
    _note_plain_headings(root)
    _note_plain_headers(root)
    facts = {name: core.text_of(tag) for name, tag in _FACTS.items()}
    titles = (heading.text() for heading in root.find_all("h1") if heading.get("class"))
    facts["title"] = next(titles, facts["title"])
    return Source(Pages().read(root, path.name), facts)


def _note_plain_headings(root: Element) -> None:
    """Many writers make a heading by setting a short paragraph in bold."""
    for paragraph in root.children:
        match paragraph:
            case Element(tag="p", children=[Element(tag="strong")]) if len(paragraph.text()) < 80:
                paragraph.tag = "h6"


def _note_plain_headers(root: Element) -> None:
    """Few writers mark a table's header row as one. They set it in bold."""
    for table in root.find_all("table"):
        for row in list(table.find_all("tr"))[:1]:
            if "".join(bold.text() for bold in row.find_all("strong")) == row.text():
                for cell in row.find_all("td"):
                    cell.tag = "th"
