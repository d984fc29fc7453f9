"""EPUB 2 and 3."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from sonant.audio.formats import picture_type
from sonant.errors import InputError
from sonant.narration.books.archive import Archive, open_archive
from sonant.narration.books.html import Pages, resolve
from sonant.narration.books.labels import first_line, is_heading
from sonant.narration.books.structure import BACK, FRONT, Block, Entry, Source, Target, live
from sonant.narration.books.styles import ROLES
from sonant.narration.books.tree import Element, parse

_CONTAINER = "META-INF/container.xml"
_ENCRYPTION = "META-INF/encryption.xml"
_LONGEST_MATTER = 6000  # Guides point at whole books too, so only a short document is believed.
_MOST_SHEETS = 8


def read_epub(path: Path) -> Source:
    with open_archive(path, "an EPUB", _CONTAINER) as archive:
        return _Package(archive).read()


def read_epub_cover(path: Path) -> bytes:
    with open_archive(path, "an EPUB", _CONTAINER) as archive:
        return _Package(archive).cover()


class _Package:
    def __init__(self, archive: Archive) -> None:
        roots = [root.get("full-path") for root in archive.parse(_CONTAINER).find_all("rootfile")]
        self._archive, self._path = archive, resolve(roots[0], "")[0] if roots else "content.opf"
        self._root = archive.parse(self._path)
        self._items = {item.get("id"): item for item in self._root.find_all("item")}
        self._metas = [*self._root.find_all("meta")]
        self._sheet = cache(lambda name: archive.read(name).decode(errors="replace"))

    def read(self) -> Source:
        spine = self._spine()
        self._refuse_drm(list(spine))
        self._archive.check_sizes(spine)
        contents = defaultdict[Target, list[Entry]](list)
        for target, entry in self._contents():
            contents[target].append(entry)
        pages, documents = Pages(contents), []
        for name, omit in spine.items():
            root = self._archive.parse(name)
            is_doubtful = omit == FRONT and len(root.text()) > _LONGEST_MATTER
            documents.append(
                pages.read(root, name, self._sheets(root, name), None if is_doubtful else omit)
            )
        _list_unlisted([live(document) for document in documents])
        return Source([b for document in documents for b in document], self._facts(), self.cover())

    def _place(self, element: Element) -> str:
        return resolve(element.get("href"), self._path)[0]

    def _spine(self) -> dict[str, str | None]:
        """The documents in reading order, each with the reason for leaving it out, if any."""
        guide = {
            resolve(reference.get("href"), self._path): ROLES.get(reference.get("type"))
            for reference in self._root.find_all("reference")
        }
        spine: dict[str, str | None] = {}
        for reference in self._root.find_all("itemref"):
            item = self._items.get(reference.get("idref"))
            if not item or "image/" in item.get("media-type"):
                continue
            omit = guide.get((name := self._place(item), ""))
            if reference.get("linear") == "no":
                omit = omit or (BACK if None in spine.values() else FRONT)
            if not omit or name in self._archive:
                spine.setdefault(name, omit)
        return spine if None in spine.values() else dict.fromkeys(spine)

    def _sheets(self, root: Element, document: str) -> list[str]:
        links = (link for link in root.find_all("link") if link.get("rel").lower() == "stylesheet")
        names = [resolve(link.get("href"), document)[0] for link in links][:_MOST_SHEETS]
        return [self._sheet(name) for name in names if name in self._archive]

    def _refuse_drm(self, spine: Sequence[str]) -> None:
        """Books without DRM may still list their fonts as encrypted."""
        if _ENCRYPTION in self._archive:
            references = self._archive.parse(_ENCRYPTION).find_all("cipherreference")
            if {resolve(reference.get("uri"), "")[0] for reference in references} & set(spine):
                raise InputError(f"{self._archive.name} is locked with DRM; use a copy that is not")

    def _contents(self) -> Iterator[tuple[Target, Entry]]:
        """From EPUB 3's navigation document, or else from EPUB 2's NCX."""
        items = self._items.values()
        navs = [item for item in items if "nav" in item.get("properties").split()]
        ncxs = [item for item in items if "dtbncx" in item.get("media-type")]
        for document in map(self._place, [*navs[:1], *ncxs[:1]]):
            if document not in self._archive:
                continue
            root = self._archive.parse(document)
            root = next((n for n in root.find_all("nav") if "toc" in n.get("epub:type")), root)
            if entries := list(_entries(root, -1)):
                yield from ((resolve(href, document), entry) for href, entry in entries)
                return

    def _facts(self) -> dict[str, str]:
        root = self._root
        named = {meta.get("name"): meta.get("content") for meta in self._metas}
        series = self._property("belongs-to-collection")
        dates = sorted(root.find_all("date"), key=lambda date: "modif" in date.get("opf:event"))
        creators = [one for one in root.find_all("creator") if self._role(one) in ("", "aut")]
        return {
            "title": root.text_of("title"),
            "author": ", ".join(one.text().strip() for one in creators) or root.text_of("creator"),
            "lang": root.text_of("language"),
            "date": dates[0].text().strip()[:10] if dates else "",
            "publisher": root.text_of("publisher"),
            "description": parse(
                root.text_of("description").replace("</p>", " "), self._path
            ).text(),
            "series": series.text() if series else named.get("calibre:series", ""),
            "series-part": self._refinement(series, "group-position")
            or named.get("calibre:series_index", "").removesuffix(".0"),
        }

    def _property(self, name: str, refines: str = "") -> Element | None:
        wanted = name, refines
        return next(
            (m for m in self._metas if (m.get("property"), m.get("refines")) == wanted), None
        )

    def _refinement(self, element: Element | None, name: str) -> str:
        found = element and self._property(name, f"#{element.get('id')}")
        return found.text().strip() if found else ""

    def _role(self, creator: Element) -> str:
        role = creator.get("opf:role") or self._refinement(creator, "role")
        return role if role in ("trl", "ill", "edt", "nrt") else ""

    def cover(self) -> bytes:
        ids = [meta.get("content") for meta in self._metas if meta.get("name") == "cover"]
        for name, item in self._items.items():
            is_cover = "cover-image" in item.get("properties").split() or name in ids
            if is_cover and self._place(item) in self._archive:
                return data if picture_type(data := self._archive.read(self._place(item))) else b""
        return b""


def _entries(element: Element, depth: int) -> Iterator[tuple[str, Entry]]:
    for child in element.children:
        if not isinstance(child, Element):
            continue
        if child.tag == "a":
            yield child.get("href"), Entry(" ".join(child.text().split()), depth)
        elif child.tag == "span" and element.tag == "li" and not next(child.find_all("a"), None):
            # A part with no page of its own starts at its first chapter.
            for link in list(element.find_all("a"))[:1]:
                yield link.get("href"), Entry(" ".join(child.text().split()), depth)
        elif child.tag == "content" and element.tag == "navpoint":
            yield child.get("src"), Entry(" ".join(element.text_of("text").split()), depth)
        else:
            yield from _entries(child, depth + (child.tag in ("li", "navpoint")))


def _list_unlisted(documents: Sequence[Sequence[Block]]) -> None:
    """With neither navigation nor headings, the documents make the chapters."""
    blocks = [block for document in documents for block in document]
    starts = [b for b in blocks if b.entries or b.level or is_heading(first_line(b.text))]
    if len(starts) < 2 and sum(map(bool, documents)) > 1:
        for number, document in enumerate(filter(None, documents), 1):
            document[0].entries = document[0].entries or [Entry(str(number), 0)]
