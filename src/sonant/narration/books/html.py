"""The text of a page, as blocks. What is not for reading is kept with the reason."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from sonant.narration.books.labels import first_line, is_heading, read_label
from sonant.narration.books.plain import plain_blocks
from sonant.narration.books.structure import (
    CONTENTS,
    KEEPABLE,
    LICENCE,
    NOTE,
    NOTE_MARK,
    SCENE_BREAK,
    Block,
    Entry,
    Role,
    Source,
    Target,
    raised,
)
from sonant.narration.books.styles import NOT_TEXT, SITE, Styles, roles
from sonant.narration.books.tables import label_cells
from sonant.narration.books.tree import BLOCKS, HEADINGS, Element, parse_bytes
from sonant.text.characters import has_speech
from sonant.text.files import MAX_TEXT_BYTES
from sonant.text.traced import word_set

_MARK = re.compile(r"[\[(]?(?:\d{1,4}|[*†‡§¶]{1,3}|[a-z]|[ivx]{1,5})[\])]?|\[[A-Z]\]")
_NOTE_START = re.compile(rf"(?:{_MARK.pattern})[.:]?\s")
_EXTERNAL = re.compile(r"(?i)[a-z][a-z0-9+.-]*:|//")
_PAGE_ID = re.compile(r"(?i)(?:page|pg|seite)[\W_]*[\divxlc]+")
_SPEAKERS = word_set("z3998:persona speaker charname character")
_DIRECTIONS = word_set("z3998:stage-direction stage stagedir stage-direction scenedesc")
_STANZAS = word_set("stanza lg linegroup")
_INITIALS = re.compile(r"(?i)drop-?cap|first-?letter|initial|lettrine")
_SSML = word_set("break voice say-as")
# These are read as blocks, so that they keep their shape if the user asks to hear them.
_SECTIONS = (*KEEPABLE.values(), LICENCE, CONTENTS)
_METAS = {
    "dc.title": "title",
    "author": "author",
    "dc.creator": "author",
    "description": "description",
    "dc.publisher": "publisher",
}


def read_html(path: Path, encoding: str | None) -> Source:
    with path.open("rb") as file:
        root = parse_bytes(file.read(MAX_TEXT_BYTES + 1), path.name, encoding)
    facts = {"title": root.text_of("title")}
    facts["lang"] = next((html.get("lang") for html in root.find_all("html")), "")
    for meta in root.find_all("meta"):
        if name := _METAS.get(meta.get("name").lower()):
            facts[name] = meta.get("content") or facts.get(name, "")
    _mark_site(root)
    return Source(Pages().read(root, path.name), facts)


def resolve(href: str, document: str) -> Target:
    file, _, fragment = href.strip().partition("#")
    joined = posixpath.join(posixpath.dirname(document), unquote(file).replace("\\", "/"))
    return posixpath.normpath(joined).lstrip("/") if file else document, unquote(fragment)


def _mark_site(root: Element) -> None:
    """Marks the site around a web page's content as navigation."""
    for tag in ("main", "article"):
        found = [one for one in root.find_all(tag) if not Styles().why_silent(one)]
        if len(found) == 1 and (tag == "main" or 2 * _length(found[0]) > _length(root)):
            _mark_around(root, found[0])
            return
    _mark_edges(root)


def _mark_around(element: Element, content: Element) -> bool:
    """Marks all that does not lead to `content`, and returns whether this element does."""
    if element is content:
        return True
    children = [child for child in element.children if isinstance(child, Element)]
    if not (inner := next((child for child in children if _mark_around(child, content)), None)):
        return False
    site = Element("div", {"role": "navigation"})
    site.children = [child for child in element.children if child is not inner]
    element.children = [inner, site]
    return True


def _mark_edges(element: Element) -> None:
    for child in element.children:
        if isinstance(child, Element) and child.tag not in ("article", "section", "blockquote"):
            if child.tag in ("footer", "aside") and not roles(child):
                child.attributes["role"] = "navigation"
            _mark_edges(child)


def _length(element: Element) -> int:
    return len(_visible_text(element)) - sum(len(nav.text()) for nav in element.find_all("nav"))


def _visible_text(element: Element) -> str:
    if element.tag in NOT_TEXT:
        return ""
    text = "".join(c if isinstance(c, str) else _visible_text(c) for c in element.children)
    return f" {text} " if element.tag in BLOCKS else text


class Pages:
    """Reads the documents of one book in order, since a note may lie in a later one."""

    def __init__(self, contents: Mapping[Target, Sequence[Entry]] | None = None) -> None:
        self._contents = dict(contents or {})
        self._notes = set[Target]()
        self._document, self._styles = "", Styles()
        self._blocks: list[Block] = []
        self._entries: list[Entry] = []  # Those that wait for the next block.
        self._anchors: list[Target] = []
        self._omit: str | None = None
        self._level = self._stanzas = self._rows = 0
        self._role: Role = "prose"
        self._is_note = False
        self._start_block()

    def _start_block(self) -> None:
        self._parts: list[str] = []
        self._asides: list[Block] = []
        self._links: list[Target] = []
        self._has_text = self._has_link = self._has_plain_words = self._has_initial = False

    def read(
        self, root: Element, document: str, sheets: Iterable[str] = (), omit: str | None = None
    ) -> list[Block]:
        """`sheets` are the style sheets that it links to. With `omit`, it is all left out."""
        self._document, self._blocks, self._omit = document, [], omit
        self._styles = Styles([*sheets, *(style.text() for style in root.find_all("style"))])
        self._entries = list(self._contents.pop((document, ""), ()))
        self._anchors = [(document, "")]
        self._walk(root, linked=False)
        self._end_block()
        return self._blocks

    def _walk(self, element: Element, linked: bool) -> None:
        _join_fractions(element)
        for child in element.children:
            if isinstance(child, str):
                self._add(re.sub(r"\s+", " ", child), linked)
            elif child.tag not in NOT_TEXT:
                self._enter(child, linked)

    def _enter(self, element: Element, linked: bool) -> None:
        tag, reason = element.tag, self._styles.why_silent(element)
        if tag in BLOCKS and (not reason or reason in _SECTIONS):
            self._block(element, linked, reason)
            return
        self._pass_anchor(element)
        if tag in ("a", "sup") and (reason == NOTE_MARK or self._is_mark(element)):
            links = [element, *element.find_all("a")]
            self._notes.update(resolve(link.get("href"), self._document) for link in links)
            reason = NOTE_MARK
        if reason:
            if reason != SITE:
                for anchor in element.find_all("a"):
                    self._pass_anchor(anchor)
            if tag in BLOCKS:
                self._end_block()
            self._asides.append(Block(_visible_text(element).strip(), omit=reason))
        else:
            self._inline(element, linked)

    def _block(self, element: Element, linked: bool, reason: str | None) -> None:
        tag, names = element.tag, _names(element)
        is_line = self._stanzas > 0 and tag in ("div", "p") and not reason
        self._end_line() if is_line else self._end_block()
        self._pass_anchor(element)
        outer = self._omit, self._level, self._role, self._stanzas, self._rows
        self._omit = self._omit if self._omit in _SECTIONS and reason != CONTENTS else reason
        self._level = HEADINGS.get(tag, self._level)
        self._has_initial |= not self._has_text and bool(_INITIALS.search(element.get("class")))
        self._stanzas += bool(_STANZAS & names)
        self._rows += tag == "tr"
        self._role = "direction" if _DIRECTIONS & names else self._role
        if tag == "hr":
            self._add(SCENE_BREAK, linked)
        elif tag == "pre":
            for block in plain_blocks(_preformatted(element)):
                self._emit(block)
        else:
            _PREPARE.get(tag, id)(element)
            self._walk(element, linked)
        self._end_line() if is_line else self._end_block()
        self._omit, self._level, self._role, self._stanzas, self._rows = outer
        self._is_note &= not reason

    def _inline(self, element: Element, linked: bool) -> None:
        tag, names = element.tag, _names(element)
        if tag == "sup":
            kept = raised(element.text(), "".join(self._parts[-3:]))
            self._add(kept, linked)
            self._asides += [] if kept else [Block(element.text(), omit=NOTE_MARK)]
        elif tag == "br":
            self._parts.append("\n")
        elif tag == "img":  # An ornamental first letter is often a picture.
            letter = element.get("alt").strip()
            if not self._has_text and len(letter) == 1 and letter.isupper():
                self._add(letter, linked)
                self._has_initial = True
        elif _SPEAKERS & names and not self._has_text and self._role != "direction":
            self._apart(element, "speaker") if self._may_speak(element) else self._walk(
                element, linked
            )
        elif _DIRECTIONS & names and self._role != "direction":
            self._apart(element, "direction")
        elif tag in _SSML or (tag == "sub" and element.get("alias")):
            settings = "".join(f' {name}="{value}"' for name, value in element.attributes.items())
            self._parts.append(f"<{tag}{settings}{'/' * (tag == 'break')}>")
            self._walk(element, linked)
            self._parts.append(f"</{tag}>" * (tag != "break"))
        else:
            if tag in ("td", "th") and self._has_text:
                self._parts.append(", ")
            self._has_initial |= not self._has_text and bool(_INITIALS.search(element.get("class")))
            href = element.get("href") if tag == "a" else ""
            if is_link := bool(href and not _EXTERNAL.match(href)):
                self._links.append(resolve(href, self._document))
            self._walk(element, linked or is_link)

    def _may_speak(self, element: Element) -> bool:
        """A name that opens a sentence of prose is marked in the same way as a speaker's."""
        return element.tag in ("td", "th") or "z3998:persona" not in roles(element)

    def _apart(self, element: Element, role: Role) -> None:
        self._end_block()
        outer, self._role = self._role, role
        self._walk(element, linked=False)
        self._end_block()
        # What follows a speaker's cell is a speech, and no row of values.
        self._role, self._rows = outer, 0

    def _pass_anchor(self, element: Element) -> None:
        for anchor in {element.get("id"), element.get("name")} - {""}:
            target = self._document, anchor
            self._entries += self._contents.pop(target, ())
            self._is_note |= target in self._notes and not self._has_text
            # A page may start with another heading than the one that is listed with its number.
            if (self._level or not self._has_text) and not _PAGE_ID.fullmatch(anchor):
                self._anchors.append(target)

    def _is_mark(self, element: Element) -> bool:
        """Tells a link to a note from a number that is part of the sentence."""
        links = [element] if element.tag == "a" else element.find_all("a")
        if not any("#" in link.get("href") for link in links):
            return False
        if not _MARK.fullmatch(text := element.text().strip()):
            return False
        is_raised = element.tag == "sup" or next(element.find_all("sup"), None) is not None
        is_attached = bool(self._parts) and self._parts[-1][-1:] not in " \n(–-"
        return self._has_text and (is_raised or is_attached or not text.isalnum())

    def _add(self, text: str, linked: bool) -> None:
        if text:
            self._parts.append(text)
        if has_speech(text):
            self._has_text = True
            self._has_link |= linked
            self._has_plain_words |= not linked and any(map(str.isalpha, text))

    def _end_line(self) -> None:
        if self._has_text and not "".join(self._parts[-2:]).rstrip(" ").endswith("\n"):
            self._parts.append("\n")

    def _end_block(self) -> None:
        lines = [" ".join(line.split()) for line in "".join(self._parts).split("\n")]
        text = re.sub(r"\n{3,}", "\n\n", re.sub(r" (?=[,;](?: |$))", "", "\n".join(lines))).strip()
        if self._level:
            text = text.replace("\n\n", "\n")
        # A note starts with its mark or links back. Anything else was only referred to.
        is_note = self._is_note and not self._level and (self._has_link or _NOTE_START.match(text))
        is_link = self._has_link and not self._has_plain_words and not self._level
        for at, part in enumerate(_headings(text) if self._level else _paragraphs(text, is_link)):
            role = self._role
            if role == "prose" and not self._level:
                role = "verse" if "\n" in part else "row" if self._rows else role
            block = Block(part, self._level, role=role, omit=NOTE if is_note else None)
            block.is_link, block.has_initial = is_link, self._has_initial and not at
            block.links = () if at else tuple(self._links)
            self._emit(block)
        self._blocks += [aside for aside in self._asides if aside.text and not self._omit]
        self._is_note &= not text
        self._start_block()

    def _emit(self, block: Block) -> None:
        block.omit = self._omit or block.omit
        if has_speech(block.text):
            block.entries, self._entries = self._entries, []
            block.anchors, self._anchors = tuple(self._anchors), []
        self._blocks.append(block)


def _headings(text: str) -> list[str]:
    """The book's or a part's title may share one heading with its first chapter."""
    title, _, rest = text.partition("\n")
    outer, inner = read_label(title), read_label(first_line(rest))
    if inner and inner.is_known and inner.number == 1 and (not outer or outer.is_part):
        return [title, rest]
    return [text] if text else []


def _paragraphs(text: str, is_whole: bool) -> list[str]:
    """Old pages part paragraphs with two line breaks, and set a heading off with one."""
    if is_whole or "\n" not in text:
        return [text] if text else []
    found = []
    for part in text.split("\n\n"):
        first, _, rest = part.partition("\n")
        found += [first, rest] if len(rest) > 200 and is_heading(first) else [part]
    return found


def _names(element: Element) -> set[str]:
    return {*element.get("class").lower().split(), *roles(element)} if element.attributes else set()


def _preformatted(element: Element) -> str:
    if element.tag == "br":
        return "\n"
    if element.tag != "pre" and Styles().why_silent(element):
        return ""
    return "".join(c if isinstance(c, str) else _preformatted(c) for c in element.children)


def _join_fractions(element: Element) -> None:
    """Turns `2<sup>1</sup>/<sub>2</sub>` into "2 1/2"."""
    children = element.children
    for at in range(len(children) - 2):
        match children[at : at + 3]:
            case [Element(tag="sup") as above, "/" | "⁄" | "∕", Element(tag="sub") as below]:
                children[at : at + 3] = [f" {above.text()}/{below.text()}", "", ""]


def _number_items(items: Element) -> None:
    start = items.get("start")
    number = int(start) if start.isdecimal() and len(start) < 6 else 1
    for item in items.children:
        if isinstance(item, Element) and item.tag == "li" and not Styles().why_silent(item):
            first = next((c for c in item.children if isinstance(c, Element) or c.strip()), "")
            inner = first if isinstance(first, Element) and first.tag == "p" else item
            if not (item.get("id") or (isinstance(first, Element) and first.tag in HEADINGS)):
                inner.children.insert(0, f"{number}: ")
            number += 1


def _join_heading(group: Element) -> None:
    """The paragraphs of an `hgroup` are lines of its heading."""
    children = [child for child in group.children if isinstance(child, Element)]
    if tag := next((child.tag for child in children if child.tag in HEADINGS), None):
        for child in children:
            child.tag = tag


_PREPARE = {"table": label_cells, "ol": _number_items, "hgroup": _join_heading}
