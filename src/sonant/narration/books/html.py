"""The readable text of a page: no scripts, navigation, page numbers, notes or their marks."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

from sonant.narration.books.headings import chapter_label, is_apparatus
from sonant.narration.books.structure import SCENE_BREAK, Block, Book, make_book, raised
from sonant.narration.books.tree import BLOCKS, HEADINGS, Element, parse_bytes
from sonant.text.characters import has_speech
from sonant.text.files import MAX_TEXT_BYTES
from sonant.text.traced import word_set

Target = tuple[str, str]  # a document, and an id in it or ""

_SILENT_TAGS = word_set("""
    head title script style noscript template nav svg canvas iframe audio video button select
    textarea dialog rt rp del annotation annotation-xml
""")
# Values of `role` (without "doc-") and of `epub:type`.
_SILENT_ROLES = word_set("""
    navigation banner contentinfo search complementary noteref backlink footnote footnotes endnote
    endnotes rearnote rearnotes pagebreak page-list pagelist toc landmarks loi lot index
""")
_SILENT_CLASSES = word_set("""
    footnote footnotes endnote endnotes fnanchor noteref footnote-ref footnote-reference
    msofootnotereference msofootnotetext msoendnotereference msoendnotetext sdfootnoteanc pagenum
    pageno linenum toc navbar navbox breadcrumb breadcrumbs headerlink sr-only visually-hidden
    skip-link mw-editsection reflist pg-boilerplate
""")
_INVISIBLE = re.compile(r"(?i)display\s*:\s*none|visibility\s*:\s*hidden")
_MARK = re.compile(r"[\[(]?(?:\d{1,4}|[*†‡§¶]{1,3}|[a-z]|[ivx]{1,5})[\])]?|\[[A-Z]\]")
_NOTE_START = re.compile(rf"(?:{_MARK.pattern})[.:]?\s")
_EXTERNAL = re.compile(r"(?i)[a-z][a-z0-9+.-]*:|//")
_FEWEST_MENU_LINKS = 3


def read_html(path: Path, encoding: str | None) -> Book:
    with path.open("rb") as file:
        root = parse_bytes(file.read(MAX_TEXT_BYTES + 1), path.name, encoding)
    metas = {meta.get("name").lower(): meta.get("content") for meta in root.find_all("meta")}
    author = metas.get("author") or metas.get("dc.creator", "")
    language = next((html.get("lang") for html in root.find_all("html")), "")
    blocks = Pages({}).read(_content(root), path.name)
    return make_book(blocks, path, root.text_of("title"), author, language)


def resolve(href: str, document: str) -> Target:
    file, _, fragment = href.strip().partition("#")
    joined = posixpath.join(posixpath.dirname(document), unquote(file).replace("\\", "/"))
    return posixpath.normpath(joined).lstrip("/") if file else document, unquote(fragment)


def _content(root: Element) -> Element:
    """The part of a web page that is not the site around it."""
    for tag in ("main", "article"):
        found = [element for element in root.find_all(tag) if not _is_silent(element)]
        if len(found) == 1 and (tag == "main" or 2 * len(found[0].text()) > _length(root)):
            return found[0]
    _hide_site(root)
    return root


def _hide_site(element: Element) -> None:
    for child in element.children:
        if isinstance(child, Element) and child.tag not in ("article", "section", "blockquote"):
            if child.tag in ("footer", "aside"):
                child.attributes["hidden"] = ""
            _hide_site(child)


def _length(element: Element) -> int:
    if _is_silent(element):
        return 0
    return sum(len(c) if isinstance(c, str) else _length(c) for c in element.children)


def _is_silent(element: Element) -> bool:
    if element.tag in _SILENT_TAGS:
        return True
    if element.tag == "pre" and next(element.find_all("code"), None):
        return True
    if not element.attributes:
        return False
    roles = f"{element.get('role')} {element.get('epub:type')}".replace("doc-", "").split()
    classes = element.get("class").lower().split() if element.tag not in ("html", "body") else ()
    return bool(
        _SILENT_ROLES.intersection(roles)
        or _SILENT_CLASSES.intersection(classes)
        or "hidden" in element.attributes
        or _INVISIBLE.search(element.get("style"))
    )


class Pages:
    """Reads the documents of one book in order, since a note may lie in a later one."""

    def __init__(self, contents: Mapping[Target, str]) -> None:
        self._contents = contents
        self._notes = set[Target]()
        self._document = ""
        self._found: list[tuple[Block, bool]] = []  # each with whether it is only a link
        self._entry: str | None = None
        self._parts: list[str] = []
        self._level = 0
        self._is_note = self._has_text = self._has_link = self._has_plain_words = False

    def read(self, root: Element, document: str) -> list[Block]:
        self._document, self._found = document, []
        self._entry = self._contents.get((document, ""))
        self._walk(root, linked=False, verbatim=False)
        self._end_block()
        return list(self._without_menus())

    def _without_menus(self) -> Iterator[Block]:
        for is_link, group in groupby(self._found, key=lambda found: found[1]):
            blocks = [block for block, _ in group]
            if not is_link or len(blocks) < _FEWEST_MENU_LINKS:
                yield from blocks

    def _walk(self, element: Element, linked: bool, verbatim: bool) -> None:
        for child in element.children:
            if isinstance(child, str):
                self._add(child if verbatim else re.sub(r"\s+", " ", child), linked)
            else:
                self._enter(child, linked, verbatim)

    def _enter(self, element: Element, linked: bool, verbatim: bool) -> None:
        tag = element.tag
        if tag in BLOCKS:
            self._end_block()
        self._pass_anchor(element)
        if tag in ("a", "sup") and self._is_mark(element):
            links = [element, *element.find_all("a")]
            self._notes.update(resolve(link.get("href"), self._document) for link in links)
        elif _is_silent(element):
            self._is_note &= tag not in BLOCKS
        elif tag == "sup":
            self._add(raised(element.text(), "".join(self._parts[-3:])), linked)
        elif tag in ("br", "hr", "break", "img"):
            self._add(_stand_in(element, opens=not self._has_text), linked)
        else:
            self._level = HEADINGS.get(tag, self._level)
            if tag in ("td", "th") and self._has_text:
                self._parts.append(", ")
            href = element.get("href") if tag == "a" else ""
            linked = linked or bool(href and not _EXTERNAL.match(href))
            self._walk(element, linked, verbatim or tag == "pre")
        if tag in BLOCKS:
            self._end_block()
            self._level = 0 if tag in HEADINGS else self._level

    def _pass_anchor(self, element: Element) -> None:
        if anchor := element.get("id") or element.get("name"):
            target = self._document, anchor
            self._entry = self._contents.get(target, self._entry)
            self._is_note |= target in self._notes and not self._has_text

    def _is_mark(self, element: Element) -> bool:
        """Tells a link to a note from a number that is part of the sentence."""
        links = [element] if element.tag == "a" else element.find_all("a")
        text = element.text().strip()
        if not any("#" in link.get("href") for link in links) or not _MARK.fullmatch(text):
            return False
        is_raised = element.tag == "sup" or next(element.find_all("sup"), None) is not None
        is_attached = bool(self._parts) and self._parts[-1][-1] not in " \n(–-"
        return self._has_text and (is_raised or is_attached or not text.isalnum())

    def _add(self, text: str, linked: bool) -> None:
        if text:
            self._parts.append(text)
        if has_speech(text):
            self._has_text = True
            self._has_link |= linked
            self._has_plain_words |= not linked and any(map(str.isalpha, text))

    def _end_block(self) -> None:
        lines = (" ".join(line.split()) for line in "".join(self._parts).split("\n"))
        text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines).replace(" ,", ",")).strip()
        # A note starts with its mark or links back. Anything else was only referred to.
        is_note = self._is_note and (self._has_link or _NOTE_START.match(text))
        if text and (self._level or not is_note):
            named = is_apparatus(text) or (chapter_label(text) or ("",))[0]
            level = self._level or (len(HEADINGS) if named and self._has_plain_words else 0)
            is_link = self._has_link and not self._has_plain_words and not self._level
            self._found.append((Block(text, level, self._entry), is_link))
            self._entry = None
        self._is_note &= not text
        self._parts = []
        self._has_text = self._has_link = self._has_plain_words = False


def _stand_in(element: Element, opens: bool) -> str:
    if element.tag == "img":  # An ornamental first letter is often a picture.
        letter = element.get("alt").strip()
        return letter if opens and len(letter) == 1 and letter.isupper() else ""
    if element.tag == "break":
        settings = "".join(f' {name}="{value}"' for name, value in element.attributes.items())
        return f"<break{settings}/>"
    return SCENE_BREAK if element.tag == "hr" else "\n"
