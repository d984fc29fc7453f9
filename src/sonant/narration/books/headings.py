"""Recognises chapter headings by their words, where no markup points them out."""

import re

from sonant.text.spoken.roman import ROMAN, roman_value

_LONGEST = 100
_PARTS = "part|book|volume|partie|livre|teil|buch|parte|libro|livro|deel|часть"
_KINDS = (
    f"{_PARTS}|chapter|act|letter|stave|canto|chapitre|kapitel|capítulo|capitulo|capitolo"
    "|hoofdstuk|rozdział|глава|अध्याय"
)
_COUNTS = (
    "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]{3,5}teen(?:th)?"
    "|(?:twen|thir|for|fif|six|seven|eigh|nine)t(?:ieth|y(?:[- ][a-z]{3,7})?)"
    "|first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|eleventh|twelfth|last"
    "|premier|première|primero|primo"
)
_NAMES = (
    "prologue|epilogue|preface|foreword|afterword|introduction|conclusion|appendix|préface"
    "|épilogue|prolog|epilog|vorwort|nachwort|prólogo|epílogo|prologo|epilogo|пролог|эпилог"
)
_REST = r"(?:[.:]?$|[.:]\s+(?=\S)|\s*[-–—]+\s*(?=\S)|\s+(?=[^\sa-zß-ÿа-я]))"
_HEADING = re.compile(
    rf"(?i:(?P<kind>{_KINDS})\s+(?:the\s+)?(?P<count>\d{{1,4}}|{ROMAN}|{_COUNTS})\b){_REST}"
    rf"|(?P<name>(?i:{_NAMES}))(?:\.?$|\s*[:–—]\s*\S)"
    r"|(?P<ordinal>\d{1,3}\.|\w{3,16}tes)\s+(?i:kapitel)\b"
    r"|第(?P<han>[\d一二三四五六七八九十百千零〇两]{1,8})(?P<unit>[章回卷部話])(?:$|[\s:：])"
    rf"|(?P<bare>\d{{1,3}}|{ROMAN})\.?$"
    rf"|(?P<numeral>{ROMAN})\.\s+[^a-z]{{4,}}$"
)
_APPARATUS = re.compile(
    r"(?i)(?:(?:table of )?contents|(?:foot|end)?notes|inhalt(?:sverzeichnis)?|anmerkungen"
    r"|table des matières|sommaire|[íi]ndice|notas)[.:]?"
)


def chapter_label(line: str) -> tuple[str, str] | None:
    """The kind and the count of a heading, such as ("chapter", "iv")."""
    line = " ".join(line.split()) if len(line) < 2 * _LONGEST else ""
    match = _HEADING.match(line) if len(line) <= _LONGEST else None
    if not match or line[0].islower() or line[-1] in ",;":
        return None
    kind = match["kind"] or match["name"] or match["unit"] or ""
    count = match["count"] or match["ordinal"] or match["han"] or match["bare"] or match["numeral"]
    return kind.casefold(), (count or "").casefold()


def is_part(heading: str) -> bool:
    """Whether this heads a group of chapters."""
    label = chapter_label(heading)
    return label is not None and label[0] in _PARTS.split("|")


def is_number_only(heading: str) -> bool:
    """Whether this counts a chapter without naming it."""
    label = chapter_label(heading)
    ends_in_count = label and label[1] and heading.rstrip(".:").casefold().endswith(label[1])
    return bool(ends_in_count) and not is_part(heading)


def is_apparatus(heading: str) -> bool:
    """Whether this heads a table of contents or a list of notes."""
    return _APPARATUS.fullmatch(heading.strip()) is not None


def spoken_heading(heading: str) -> str:
    """Makes a leading number safe from being read as a list's marker, or as letters."""
    lines = heading.split("\n")
    if match := re.match(rf"(\d{{1,3}}|{ROMAN})(?:\.?$|[.):]\s+(?!\w\.))", lines[0]):
        number = match[1] if match[1].isdigit() else str(roman_value(match[1]))
        rest = lines[0][match.end() :]
        lines[0] = f"{number}: {rest}" if rest else number
    return "\n\n".join(lines)
