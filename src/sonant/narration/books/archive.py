"""A zipped book. Nothing is unpacked to disk, and only what is read is inflated."""

import logging
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sonant.errors import InputError
from sonant.narration.books.tree import Element, parse_bytes
from sonant.text.files import MAX_TEXT_BYTES

MAX_RATIO = 100

_SMALL_BYTES = 2**20
_log = logging.getLogger("sonant")


class Archive:
    """`landmark` is a member that every file of this `kind` has."""

    def __init__(self, zipped: zipfile.ZipFile, name: str, kind: str, landmark: str) -> None:
        self.name, self._zipped, self._kind = name, zipped, kind
        # Files disagree with themselves about case and accents, and some zip the whole folder.
        self._members = {_folded(member.filename): member for member in zipped.infolist()}
        found = [name for name in self._members if name.endswith(_folded(landmark))]
        if not found:
            raise InputError(f"{name} is a zip archive, but not {kind}; unpack it first")
        self._root = min(found, key=len).removesuffix(_folded(landmark))

    def __contains__(self, document: str) -> bool:
        return self._root + _folded(document) in self._members

    def __iter__(self) -> Iterator[str]:
        inside = (name for name in self._members if name.startswith(self._root))
        return (name.removeprefix(self._root) for name in inside)

    def check_sizes(self, documents: Iterable[str]) -> None:
        """By the stated sizes, which reading never goes past."""
        members = list(map(self._member, documents))
        size = sum(member.file_size for member in members)
        packed = sum(member.compress_size for member in members)
        if size > MAX_TEXT_BYTES or size > max(_SMALL_BYTES, MAX_RATIO * packed):
            raise InputError(
                f"{self.name} unpacks to {size >> 20} MB of text; the limit is "
                f"{MAX_TEXT_BYTES >> 20} MB, and {MAX_RATIO} times its packed size"
            )

    def read(self, document: str) -> bytes:
        self.check_sizes([document])
        member = self._member(document)
        if member.flag_bits & 1:
            raise InputError(f"{self.name} needs a password; save a copy without one")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{self.name} is not packed as {self._kind} must be; export it again")
        with self._zipped.open(member) as file:
            return file.read(member.file_size)

    def parse(self, document: str) -> Element:
        if not (data := self.read(document)):
            _log.warning("%.80r in %s is empty", document, self.name)
        return parse_bytes(data, f"{document!r:.80} in {self.name}")

    def _member(self, document: str) -> zipfile.ZipInfo:
        if document not in self:
            raise InputError(f"{self.name} lacks its {document!r:.80}; download or export it again")
        return self._members[self._root + _folded(document)]


@contextmanager
def open_archive(path: Path, kind: str, landmark: str) -> Iterator[Archive]:
    try:
        with zipfile.ZipFile(path) as zipped:
            yield Archive(zipped, path.name, kind, landmark)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError):
        raise InputError(f"{path.name} is damaged or not {kind}; download it again") from None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/")).casefold()
