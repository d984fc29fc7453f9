"""The notation in which a chapter's text keeps the shape of plays and verse.

It is text for `sonant.text`, in which a paragraph of `**Name.**` starts a speech, a paragraph of
`*Words.*` is a stage direction, `<!-- narrator -->` ends a speech, and a line of verse ends in a
pause tag.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sonant.text.characters import STOPS, has_speech

NARRATOR = "<!-- narrator -->"

_LINE_END = " [pause:0.4]\n"
_MARKED = re.compile(
    rf"(?<![^\n])(?<![^\n]\n)(?:(\*\*?)([^*\n]{{1,2100}})\1|{NARRATOR})(?=\n\n|\s*\Z)"
)
_LONGEST_SPEAKER = 60


class Passage(NamedTuple):
    """Text for one member of the cast, or for the narrator if `speaker` is None."""

    text: str
    speaker: str | None


def speaker(name: str) -> str:
    name = name.replace("*", "").rstrip(".:, ")
    return f"**{name.title() if name.isupper() else name}.**" if has_speech(name) else ""


def direction(text: str) -> str:
    text = text.replace("*", "").strip("[]() ")
    if not has_speech(text):
        return ""
    return f"*{text[0].upper()}{text[1:]}{'' if text[-1] in STOPS else '.'}*"


def verse(text: str) -> str:
    stanzas = (map(str.strip, stanza.strip().split("\n")) for stanza in text.split("\n\n"))
    return "\n\n".join(_LINE_END.join(filter(None, lines)) for lines in stanzas)


def role_key(name: str) -> str:
    """What "MRS. LINDE" and "Mrs Linde" have in common."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def speakers(text: str) -> Iterator[str]:
    return (m[2].rstrip(".") for m in _MARKED.finditer(text) if _is_speaker(m))


def _is_speaker(match: re.Match[str]) -> bool:
    return match[1] == "**" and len(match[2]) <= _LONGEST_SPEAKER


def passages(text: str, cast: Mapping[str, object], normalize: bool) -> Iterator[Passage]:
    """The narrator reads directions, and names only those speakers who are not in the cast.

    `cast` is keyed by `role_key`. Without `normalize`, the notation would be read aloud.
    """
    if not normalize:
        text = text.replace(_LINE_END, "\n\n")
    parts: list[tuple[str, str | None]] = []
    done, current = 0, None
    for match in _MARKED.finditer(text):
        parts.append((text[done : match.start()], current))
        done = match.end()
        if not match[1]:
            current = None
        elif _is_speaker(match) and role_key(match[2]) in cast:
            current = role_key(match[2])
        else:
            current = None if _is_speaker(match) else current
            parts.append((match[0] if normalize else match[2], None))
    parts.append((text[done:], current))
    # Joined again where the speaker stays the same, so that a voice tag keeps its reach.
    joined: list[tuple[list[str], str | None]] = []
    for part, name in parts:
        if not joined or (joined[-1][1] != name and part.strip()):
            joined.append(([], name))
        joined[-1][0].append(part)
    return (Passage("".join(texts), name) for texts, name in joined)
