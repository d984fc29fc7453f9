"""EPUB 2 and 3. Nothing is unpacked to disk, and only what is read is inflated."""

import logging
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from sonant.errors import InputError
from sonant.narration.books.html import Pages, Target, resolve
from sonant.narration.books.structure import Block, Book, make_book
from sonant.narration.books.tree import Element, parse_bytes
from sonant.text.files import MAX_TEXT_BYTES

MAX_RATIO = 100

_SMALL_BYTES = 2**20
_CONTAINER = "META-INF/container.xml"
_ENCRYPTION = "META-INF/encryption.xml"
_DEEPEST_ENTRY = 2  # Parts and their chapters, but not each chapter's sections.
_log = logging.getLogger("sonant")


class _Archive:
    def __init__(self, zipped: zipfile.ZipFile, name: str) -> None:
        self.name, self._zipped = name, zipped
        # Makers disagree with themselves about case and accents, and some zip the whole folder.
        self._members = {_folded(member.filename): member for member in zipped.infolist()}
        found = [name for name in self._members if name.endswith(_folded(_CONTAINER))]
        if not found:
            raise InputError(f"{name} is a zip archive, but not an EPUB; unpack it first")
        self._root = min(found, key=len).removesuffix(_folded(_CONTAINER))

    def __contains__(self, document: str) -> bool:
        return self._root + _folded(document) in self._members

    def check_sizes(self, documents: Sequence[str]) -> None:
        """By the stated sizes, which reading never goes past."""
        members = list(map(self._member, documents))
        size = sum(member.file_size for member in members)
        packed = sum(member.compress_size for member in members)
        if size > MAX_TEXT_BYTES or size > max(_SMALL_BYTES, MAX_RATIO * packed):
            raise InputError(
                f"{self.name} unpacks to {size >> 20} MB of text; the limit is "
                f"{MAX_TEXT_BYTES >> 20} MB, and {MAX_RATIO} times its packed size"
            )

    def parse(self, document: str) -> Element:
        self.check_sizes([document])
        member = self._member(document)
        if not member.file_size:
            _log.warning("%.80r in %s is empty", document, self.name)
        if member.flag_bits & 1:
            raise InputError(f"{self.name} needs a password; save a copy without one")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{self.name} is not packed as EPUB requires; export it again")
        with self._zipped.open(member) as file:
            return parse_bytes(file.read(member.file_size), f"{document!r:.80} in {self.name}")

    def _member(self, document: str) -> zipfile.ZipInfo:
        if document not in self:
            raise InputError(f"{self.name} lacks its {document!r:.80}; download or export it again")
        return self._members[self._root + _folded(document)]


def read_epub(path: Path) -> Book:
    try:
        with zipfile.ZipFile(path) as zipped:
            return _read(_Archive(zipped, path.name), path)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError):
        raise InputError(f"{path.name} is damaged or not an EPUB; download it again") from None


def _read(archive: _Archive, path: Path) -> Book:
    roots = [root.get("full-path") for root in archive.parse(_CONTAINER).find_all("rootfile")]
    package_path = resolve(roots[0], "")[0] if roots else "content.opf"
    package = archive.parse(package_path)
    items = {item.get("id"): item for item in package.find_all("item")}
    spine = _spine(package, items, package_path)
    _refuse_drm(archive, spine)
    archive.check_sizes(spine)
    pages = Pages(dict(reversed(list(_contents(archive, items, package_path)))))
    documents = [pages.read(archive.parse(document), document) for document in spine]
    blocks = [block for document in documents for block in document]
    if sum(bool(block.entry) for block in blocks) < 2:
        _list_unlisted(documents)
    authors = ", ".join(creator.text().strip() for creator in package.find_all("creator"))
    return make_book(blocks, path, package.text_of("title"), authors, package.text_of("language"))


def _spine(package: Element, items: dict[str, Element], package_path: str) -> list[str]:
    """The documents in reading order, without the contents page or what lies outside the story."""
    unread = {
        resolve(reference.get("href"), package_path)
        for reference in package.find_all("reference")
        if reference.get("type") in ("toc", "notes", "index")
    }
    documents = []
    for reference in package.find_all("itemref"):
        item = items.get(reference.get("idref"))
        if item and reference.get("linear") != "no" and "image/" not in item.get("media-type"):
            documents.append(resolve(item.get("href"), package_path)[0])
    documents = list(dict.fromkeys(documents))
    return [name for name in documents if (name, "") not in unread] or documents


def _refuse_drm(archive: _Archive, spine: Sequence[str]) -> None:
    """Books without DRM may still list their fonts as encrypted."""
    if _ENCRYPTION in archive:
        references = archive.parse(_ENCRYPTION).find_all("cipherreference")
        if {resolve(reference.get("uri"), "")[0] for reference in references} & set(spine):
            raise InputError(f"{archive.name} is locked with DRM; use a copy that is not")


def _contents(
    archive: _Archive, items: dict[str, Element], package_path: str
) -> Iterator[tuple[Target, str]]:
    """From EPUB 3's navigation document, or else from EPUB 2's NCX."""
    navs = [item for item in items.values() if "nav" in item.get("properties").split()]
    ncxs = [item for item in items.values() if "dtbncx" in item.get("media-type")]
    for item in [*navs[:1], *ncxs[:1]]:
        if (document := resolve(item.get("href"), package_path)[0]) not in archive:
            continue
        root = archive.parse(document)
        root = next((nav for nav in root.find_all("nav") if "toc" in nav.get("epub:type")), root)
        if entries := list(_entries(root, 0)):
            yield from ((resolve(href, document), title) for href, title in entries)
            return


def _entries(element: Element, depth: int) -> Iterator[tuple[str, str]]:
    for child in element.children:
        if not isinstance(child, Element) or depth > _DEEPEST_ENTRY:
            continue
        if child.tag == "a":
            yield child.get("href"), child.text().strip()
        elif child.tag == "content" and element.tag == "navpoint":
            yield child.get("src"), element.text_of("text").strip()
        else:
            yield from _entries(child, depth + (child.tag in ("li", "navpoint")))


def _list_unlisted(documents: Sequence[Sequence[Block]]) -> None:
    """With no usable contents, headings make the chapters, or failing those the documents do."""
    blocks = [block for document in documents for block in document]
    for block in blocks:
        block.entry = None
    if sum(block.level > 0 for block in blocks) < 2:
        for number, document in enumerate(filter(None, documents), 1):
            document[0].entry = str(number)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/")).casefold()
