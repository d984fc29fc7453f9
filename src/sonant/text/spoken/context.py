"""What every language's rules share: looking around a match, and keeping words apart."""

import unicodedata

from sonant.text.characters import DIGITS, is_mark
from sonant.text.traced import Match, Replacement, Rule, compiled

VULGAR_FRACTIONS = "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
# A hyphen is a minus sign only where no word or number comes just before it.
MINUS = r"(?:(?<![^\s(\[=:~≈\"])[-–]|−)(?=[$€£¥₹.]?\d)"


def saying(needs: str, pattern: str, replacement: Replacement) -> Rule:
    """A rule whose words are kept apart from any letters that touch the match."""

    def spaced(match: Match) -> str | None:
        words = replacement if isinstance(replacement, str) else replacement(match)
        if not words:
            return words
        start, end = match.span(match.re.groupindex.get("it", 0))
        left = start > 0 and _is_letter(match.string[start - 1]) and _is_letter(words[0])
        right = match.string[end : end + 1].isalnum() and _is_letter(words[-1])
        return " " * left + words + " " * right

    return Rule(needs, pattern, spaced)


def figure(pattern: str, replacement: Replacement) -> Rule:
    """A rule for something written with digits."""
    return saying(DIGITS, pattern, replacement)


def _is_letter(char: str) -> bool:
    return char.isalnum() or is_mark(char)


def before(match: Match) -> str:
    """The few words before a match."""
    return match.string[max(0, match.start() - 40) : match.start()]


def after(match: Match) -> str:
    """The few words after a match."""
    return match.string[match.end() : match.end() + 40]


def word_before(match: Match) -> str:
    """The word just before a match, or "" if punctuation comes between."""
    word = before(match).rstrip().rpartition(" ")[2].lstrip("\"'(")
    return word if word and _is_letter(word[-1]) else ""


def word_after(match: Match) -> str:
    """The word just after a match, or "" if punctuation comes between."""
    word = compiled(r" ([^\W_][^\s,.;:!?)\"]*)").match(after(match))
    return word[1] if word else ""


def with_ascii_digits(match: Match) -> str:
    return str(unicodedata.decimal(match[0]))


def _written_out(match: Match) -> str:
    whole = " " if match.string[match.start() - 1 : match.start()].isdigit() else ""
    return whole + unicodedata.normalize("NFKC", match[0]).replace("⁄", "/")


# The zeros of the scripts whose digits are read.
_NATIVE_DIGITS = "".join(
    chr(zero + digit) for zero in (0x660, 0x6F0, *range(0x966, 0xD67, 0x80)) for digit in range(10)
)
PLAIN_FIGURES = (
    Rule(_NATIVE_DIGITS, r"(?![0-9])\d", with_ascii_digits),
    Rule(VULGAR_FRACTIONS, f"[{VULGAR_FRACTIONS}]", _written_out),
)
# Markup and code that no rule had a word for.
SILENT_SYMBOLS = "*_#^|\\{}[]<>~`="
DROP_SYMBOLS = Rule(SILENT_SYMBOLS, r"[*_#^|\\{}\[\]<>~`=]+", " ")
