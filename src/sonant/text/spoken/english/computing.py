"""Addresses, paths, file names and identifiers."""

from sonant.text.spoken.addresses import address_rules, spell_address
from sonant.text.spoken.context import saying
from sonant.text.spoken.english.numerals import label
from sonant.text.traced import Match, table, word_set

_MARKS = table("""
    . dot; / slash; \\ backslash; @ at; - dash; : colon; + plus; ~ tilde; = equals; & and
""") | {"_": "underscore"}
_PATH = (
    r"(?<![^\s(\"'])(?:(?:~|\.\.?)?/[A-Za-z.][\w.-]*+(?:/[\w.-]++)*+/?|[A-Z]:(?:\\[\w.-]++)++"
    r"|[a-z][\w-]*+(?:/[\w-]++)++\.[a-z]{1,4}\b)"
)
_DOTTED_NAME = (
    r"(?<![\w.])(?<![\w]-)(?:[A-Za-z][\w-]++|\d[\d-]++(?=\.[a-z]{3}\b)|(?<!\S))"
    r"(?:\.(?:[a-z][a-z\d_]++|[A-Z]{2,4}\b|[ch]\b))++"
)
_SMALL_WORDS = word_set("and but so then the it he she we they you this that there what please")


def _dotted_name(match: Match) -> str:
    """A file or a name in code, unless a space is missing, as in "ended.then"."""
    first, _, last = match[0].partition(".")
    return f"{first}. {last}" if first and last in _SMALL_WORDS else _named(match)


def _named(match: Match) -> str:
    name = match[0].rstrip(".")
    return spell_address(name.rstrip("/").replace("_", " "), _MARKS, label) + match[0][len(name) :]


RULES = (
    *address_rules(_MARKS, label),
    saying("/\\", _PATH, _named),
    saying(".", _DOTTED_NAME, _dotted_name),
)
