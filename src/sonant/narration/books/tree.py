"""Parses HTML and XML forgivingly. It expands no entities but HTML's own, and opens nothing.

The tokenizer is Python's. A library that also builds the tree would cost too much: lxml adds 12 MB
to the install and selectolax 8 MB, and justhtml takes 15 s for 28 kB of unclosed `<font>` tags.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from html.parser import HTMLParser

from sonant.errors import InputError
from sonant.text import decode_text
from sonant.text.traced import word_set

BLOCKS = word_set("""
    address article aside blockquote body caption center dd details div dl dt fieldset figcaption
    figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr li main nav ol p pre section summary
    table tr ul
""")
HEADINGS = {f"h{level}": level for level in range(1, 7)}

_VOID = word_set("area base br break col embed hr img input link meta param source track wbr")
# The open elements that each tag ends, since HTML lets their end tags be left out.
_ENDS = {
    "li": ("li", "p"),
    **dict.fromkeys(("dt", "dd"), ("dt", "dd")),
    **dict.fromkeys(("td", "th"), ("td", "th", "p")),
    **dict.fromkeys(("rt", "rp"), ("rt", "rp")),
    "tr": ("td", "th", "tr", "p"),
    "a": ("a",),
}
_DEEPEST = 120
_DECLARED = re.compile(rb"""(?i)<(?:\?xml|meta)\b[^<>]*?(?:encoding|charset)=["']?([\w-]+)""")
# Python's parser trips on declarations and marked sections, and is quadratic on unclosed tags.
_MARKED = re.compile(
    r"\A[^\[]{0,500}<!DOCTYPE[^<>\[]*\[[^\]]*\]\s*>|<!\[CDATA\[|\]\]>|<!\[[^<>]{0,200}>?"
)
_STRAY = re.compile(r"<(?!!--|[^<>]*+>)")
_OVERLONG_ENTITY = re.compile(r"&#[0-9]{100}")  # Python refuses to read thousands of digits.
_ELEMENTS = (
    BLOCKS
    | _VOID
    | word_set("""
    a abbr audio b big cite code del em font i iframe ins kbd mark q rp rt ruby s samp script small
    span strike strong style sub sup svg tbody td tfoot th thead tt u var video
    voice say-as speak prosody emphasis phoneme lang
""")
)
_PHRASE = re.compile(r"</?([A-Za-z][\w:-]*+)(\s+[^<>=]*+)?>")


class Element:
    __slots__ = ("attributes", "children", "tag")

    def __init__(self, tag: str, attributes: dict[str, str]) -> None:
        self.tag, self.attributes = tag, attributes
        self.children: list[Element | str] = []

    def get(self, name: str) -> str:
        return self.attributes.get(name, "")

    def find_all(self, tag: str) -> Iterator["Element"]:
        for child in self.children:
            if isinstance(child, Element):
                if child.tag == tag:
                    yield child
                yield from child.find_all(tag)

    def text(self) -> str:
        return "".join(child if isinstance(child, str) else child.text() for child in self.children)

    def text_of(self, tag: str) -> str:
        return next((found.text() for found in self.find_all(tag)), "")


class _Builder(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        tag = tag.rpartition(":")[2] if tag != "o:p" else "span"
        while self._is_ended_by(tag):
            self.open.pop()
        element = Element(tag, {name: value or "" for name, value in attrs})
        self.open[-1].children.append(element)
        # In an EPUB's package, `meta` holds text.
        is_void = tag in _VOID and not (tag == "meta" and self.open[-1].tag == "metadata")
        if not is_void and len(self.open) < _DEEPEST:
            self.open.append(element)

    def _is_ended_by(self, tag: str) -> bool:
        last = self.open[-1].tag
        if last == "head":
            return tag in BLOCKS
        ends_text = tag in BLOCKS and (last == "p" or last in HEADINGS)
        return ends_text or last in _ENDS.get(tag, ())

    def handle_endtag(self, tag: str) -> None:
        tag = tag.rpartition(":")[2] if tag != "o:p" else "span"
        for depth in range(len(self.open) - 1, 0, -1):
            if self.open[depth].tag == tag:
                del self.open[depth:]
                return

    def handle_data(self, data: str) -> None:
        self.open[-1].children.append(data)


def parse(text: str, name: str, known_tags_only: bool = False) -> Element:
    """With `known_tags_only`, `<Words like these>` are text, as a writer of Markdown means them."""
    if _OVERLONG_ENTITY.search(text):
        raise InputError(f"{name} has an entity (&#...;) of 100 digits or more; remove it")
    if known_tags_only:
        text = _PHRASE.sub(_tag_or_text, text)
    builder = _Builder()
    text = _STRAY.sub("&lt;", _MARKED.sub("", text))
    ended = text.rfind("-->") + 1
    builder.feed(text[:ended] + text[ended:].replace("<!--", ""))
    builder.close()
    return builder.open[0]


def _tag_or_text(match: re.Match[str]) -> str:
    words = (match[2] or "").strip(" /")
    is_tag = match[1].lower() in _ELEMENTS and words in ("", "open", "hidden", "controls")
    return match[0] if is_tag else f"“{match[0][1:-1]}”"


def parse_bytes(data: bytes, name: str, encoding: str | None = None) -> Element:
    """A declared encoding counts only if the file is not UTF-8: editors leave stale ones."""
    if not encoding and (declared := _DECLARED.search(data[:4096])) and not _is_utf8(data):
        with suppress(LookupError, InputError):
            codec = codecs.lookup(declared[1].decode()).name
            if not codec.startswith("utf"):
                codec = "cp1252" if codec in ("iso8859-1", "ascii") else codec
                return parse(decode_text(data, name, codec), name)
    return parse(decode_text(data, name, encoding), name)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
