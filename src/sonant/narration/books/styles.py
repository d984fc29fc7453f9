"""What a page's markup and style sheets say is not part of the text, and why."""

import re
from collections.abc import Iterable

from sonant.narration.books.structure import (
    BACK,
    CONTENTS,
    CREDITS,
    FRONT,
    LICENCE,
    LINE_NUMBER,
    NOTE,
    NOTE_MARK,
    PAGE_NUMBER,
)
from sonant.narration.books.tree import BLOCKS, Element
from sonant.text.traced import word_set

HIDDEN, SITE = "hidden text", "site navigation"
NOT_TEXT = word_set("""
    head title script style noscript template svg canvas iframe audio video select textarea rp
    annotation annotation-xml
""")


def _table(words: dict[str, str]) -> dict[str, str]:
    return {word: reason for reason, text in words.items() for word in text.split()}


_TAGS = _table({SITE: "nav button dialog", "ruby": "rt", "deleted text": "del"})
# Values of `role` (without "doc-"), of `epub:type`, and of an EPUB guide's `type`.
ROLES = _table(
    {
        SITE: "navigation banner contentinfo search complementary",
        NOTE_MARK: "noteref backlink",
        NOTE: "footnote footnotes endnote endnotes rearnote rearnotes notes",
        PAGE_NUMBER: "pagebreak",
        CONTENTS: "page-list pagelist toc landmarks loi lot",
        FRONT: "frontmatter cover titlepage title-page halftitlepage copyright-page imprint",
        BACK: "backmatter colophon index",
    }
)
_CLASSES = _table(
    {
        NOTE: "footnote footnotes endnote endnotes msofootnotetext msoendnotetext reflist",
        NOTE_MARK: "fnanchor noteref footnote-ref footnote-reference msofootnotereference "
        "msoendnotereference sdfootnoteanc",
        PAGE_NUMBER: "pagenum pageno",
        CONTENTS: "toc",
        SITE: "navbar navbox breadcrumb breadcrumbs headerlink totoc skip-link mw-editsection",
        HIDDEN: "sr-only visually-hidden",
        LICENCE: "pg-boilerplate",
        CREDITS: "transnote tnote transcribernote transcribers-note",
    }
)
_STORY = word_set("prologue epilogue chapter bodymatter")
_LINE_NUMBER_CLASS = re.compile(r"(?:l|line|verse?)[-_]?(?:n|no|nr|num|numb|number)s?")
_INVISIBLE = re.compile(
    r"(?i)display\s*:\s*none|visibility\s*:\s*hidden|speak\s*:\s*(?:none|never)"
)
_VISIBLE = re.compile(r"(?i)display\s*:(?!\s*none)|visibility\s*:\s*visible")
_IN_MARGIN = re.compile(r"(?i)float\s*:\s*(?:left|right)|position\s*:\s*absolute")
_SIMPLE_SELECTOR = re.compile(r"\w*[.#][\w-]+")


def roles(element: Element) -> list[str]:
    return f"{element.get('role')} {element.get('epub:type')}".replace("doc-", "").split()


class Styles:
    """Only selectors as simple as `.name` and `p#name` count. In doubt, text is read."""

    def __init__(self, sheets: Iterable[str] = ()) -> None:
        self._hidden, self._in_margin = set[str](), set[str]()
        shown = set[str]()
        for selectors, rule in (found for sheet in sheets for found in _rules(sheet)):
            for selector in map(str.strip, selectors.split(",")):
                if _SIMPLE_SELECTOR.fullmatch(selector):
                    self._hidden.update([selector] if _INVISIBLE.search(rule) else [])
                    self._in_margin.update([selector] if _IN_MARGIN.search(rule) else [])
                if selector and ":" not in selector and _VISIBLE.search(rule):
                    shown.update(re.findall(r"[.#][\w-]+", selector.split()[-1]))
        self._hidden = {one for one in self._hidden if re.sub(r"^\w+", "", one) not in shown}

    def why_silent(self, element: Element) -> str | None:
        if element.tag == "pre" and next(element.find_all("code"), None):
            return "code"
        if not element.attributes:
            return _TAGS.get(element.tag)
        found = [ROLES[role] for role in roles(element) if role in ROLES]
        if found and (element.tag not in BLOCKS or self._is_story(element)):
            found = [reason for reason in found if reason not in (FRONT, BACK)]
        if found or element.tag in ("html", "body"):
            return next(iter(found), None)
        classes = element.get("class").lower().split()
        if reason := next(filter(None, map(_CLASSES.get, classes)), _TAGS.get(element.tag)):
            return reason
        selectors = self._selectors(element)
        in_margin = any(map(_LINE_NUMBER_CLASS.fullmatch, classes)) or selectors & self._in_margin
        if in_margin and element.text().strip("[]() \n\xa0").isdigit():
            return LINE_NUMBER
        is_hidden = "hidden" in element.attributes or _INVISIBLE.search(element.get("style"))
        return HIDDEN if is_hidden or selectors & self._hidden else None

    def _is_story(self, element: Element) -> bool:
        """Some books file a prologue as front matter."""
        inner = [child for child in element.children if isinstance(child, Element)][:1]
        return any(_STORY.intersection(roles(one)) for one in (element, *inner))

    def _selectors(self, element: Element) -> set[str]:
        names = [*(f".{name}" for name in element.get("class").split()), f"#{element.get('id')}"]
        return {*names, *(element.tag + name for name in names)}


def _rules(sheet: str) -> Iterable[tuple[str, str]]:
    """Those outside any `@media`, which may be meant for print or for small screens."""
    depth, selectors = 0, ""
    sheet = "".join(part.rpartition("*/")[2] for part in sheet.split("/*"))
    for text, brace in re.findall(r"([^{}]*+)([{}]|\Z)", sheet):
        if brace == "{":
            selectors = selectors if depth else text.rpartition(";")[2].strip()
            depth += 1
        elif brace and depth:
            depth -= 1
            if not depth and not selectors.startswith("@"):
                yield selectors, text
