"""Addresses, paths, file names and identifiers."""

from sonant.text.spoken.addresses import address_rules, spell_address
from sonant.text.spoken.context import saying
from sonant.text.spoken.english.numerals import label
from sonant.text.traced import Match, table

_MARKS = table("""
    . dot; / slash; \\ backslash; @ at; - dash; : colon; + plus; ~ tilde; = equals; & and
""") | {"_": "underscore"}
_PATH = (
    r"(?<![^\s(\"'])(?:(?:~|\.\.?)?/[A-Za-z.][\w.-]*+(?:/[\w.-]++)*+/?|[A-Z]:(?:\\[\w.-]++)++"
    r"|[a-z][\w-]*+(?:/[\w-]++)++\.[a-z]{1,4}\b)"
)
_DOTTED_NAME = (
    r"(?<![\w.])(?:[A-Za-z][\w-]++|(?<!\S))(?:\.(?:[a-z][a-z\d_]++|[A-Z]{2,4}\b|[ch]\b))++"
)


def _named(match: Match) -> str:
    name = match[0].rstrip(".")
    return spell_address(name.rstrip("/").replace("_", " "), _MARKS, label) + match[0][len(name) :]


RULES = (
    *address_rules(_MARKS, label),
    saying("/\\", _PATH, _named),
    saying(".", _DOTTED_NAME, _named),
)
