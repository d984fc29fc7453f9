"""Which names a voice may have, and the file that each stands for."""

import unicodedata

from sonant.storage import can_name_file

SUFFIX = ".voice"
MAX_LENGTH = 64

_MAX_KEY_BYTES = 240


def key(name: str) -> str:
    """Equal for any two names that some file system would confuse."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()).strip()


def file_name(name: str) -> str | None:
    """None unless `name` is valid. With no dot or slash, a name is never mistaken for a path."""
    if not isinstance(name, str) or len(name) > MAX_LENGTH or not name.isprintable():
        return None
    stem = key(name)
    allowed = all(unicodedata.category(char)[0] in "LMN" or char in " -_'’" for char in stem)
    fits = len(stem.encode()) <= _MAX_KEY_BYTES and can_name_file(stem)
    return stem + SUFFIX if allowed and fits and stem[:1].isalnum() else None
