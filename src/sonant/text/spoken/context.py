"""What every language's rules share: looking around a match, and keeping words apart."""

import unicodedata

from sonant.text.characters import DIGITS, is_mark
from sonant.text.traced import Match, Replacement, Rule, compiled

VULGAR_FRACTIONS = "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
CURRENCY_SIGNS = "$€£¥₹₽₩₺"
# A hyphen is a minus sign only where no word or number comes just before it.
MINUS = (
    r"(?:(?:(?<![^\s(\[=:~≈\"<>≤≥×÷*/,])(?<!\d[,/])|(?<=[\d%°CF][–~…]))[-–]|−)"
    rf"(?=(?:[{CURRENCY_SIGNS}] ?|\.)?\d)"
)
# Degrees, minutes and any seconds of an angle, and any point of the compass.
ANGLE = (
    r"(?<![\d.,])(?P<degrees>\d{1,3}(?:[.,]\d{1,8})?) ?[°º] ?"
    r"(?:(?P<minutes>\d\d?(?:[.,]\d{1,6})?) ?[′'](?!')"
    r"(?: ?(?P<seconds>\d\d?(?:[.,]\d{1,6})?) ?(?:[″\"]|''|′′))?|(?=[NSEWO]\b))"
    r"(?: ?(?P<compass>[NSEWO])\b(?:\.(?= [a-z]|,))?)?"
)
# The books whose chapter and verse are written like a time, as several languages begin them.
SCRIPTURE = (
    r"\b(?:Psa?lm|Psaume|Salm|G[eéê]n[eè]s|[EÉÊ]xod|Levit|Numbers|Deuter|Joshua|Judges|Samuel|Kings"
    r"|Chronicles|Job|Proverb|Eccles|Isa[iíï]|Jesaja|Jerem|Ezek|Daniel|Hosea|Micah|Malachi|Matt"
    r"|Mate[ou]|Mar[ck]|Lu[ck]|John|Johan|Jean|Juan|João|Giovanni|Acts|R[oö]m[aei]|[CK]or[ií]nt"
    r"|Galat|Ephes|Philipp|Coloss|Thessal|Timot|Hebr|James|Peter|Revelation|Apo[ck]al|Sura|Qur'?an"
    r"|Koran|[Vv]erse|[Cc]hapter|Псал|Иоанн|Матф)[^\W\d]{0,9} "
)
VERSE = r"(?P<chapter>[1-9]\d{0,2}):(?P<verse>[1-9]\d{0,2})(?![\d:]| ?[apAP]\.? ?[mM]\b)"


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
    """The few words after a match, within its clause: a live clause is said before the next."""
    words = match.string[match.end() : match.end() + 40]
    clause = compiled(r".+?(?:[,;:](?= )|[—，；：、])").match(words)
    return clause[0] if clause else words


def word_before(match: Match) -> str:
    """The word just before a match, or "" if punctuation comes between."""
    word = before(match).rstrip().rpartition(" ")[2].lstrip("\"'(")
    return word if word and _is_letter(word[-1]) else ""


def word_after(match: Match) -> str:
    """The word just after a match, or "" if punctuation comes between."""
    word = compiled(r" ([^\W_][^\s,.;:!?)\"]*)").match(after(match))
    return word[1] if word else ""


def _score(match: Match) -> str | None:
    return ":" if match["first"] >= match["second"] else None


# "2-1" and "2-2" cannot be ranges, so they are read as "2:1" and "2:2" are. An address, a sum and
# opening hours are not scores.
DASHED_SCORE = Rule(
    "-–",
    r"(?<![\dA-Za-z.,:/=+−–目町-])(?P<first>\d)(?P<it>[-–])(?P<second>\d)"
    r"(?![\dA-Za-z:/–-]|[.,]\d| ?[=+]| (?:Uhr|uur|h)\b)",
    _score,
)


def is_range(first: str, last: str) -> bool:
    """Whether two long numbers joined by a dash are a range, and not a phone number or a code."""
    if "0" in (first[0], last[0]) or int(last) <= int(first):
        return False
    are_years = int(first) >= 1000 and int(last) < 2200
    return are_years or (first[-1] == "0" and last.endswith("00")) or int(last) - int(first) < 200


def with_ascii_digits(match: Match) -> str:
    return str(unicodedata.decimal(match[0]))


def _written_out(match: Match) -> str:
    whole = " " if match.string[match.start() - 1 : match.start()].isdigit() else ""
    return whole + unicodedata.normalize("NFKC", match[0]).replace("⁄", "/")


def _with_commas(match: Match) -> str | None:
    cue = (
        r"(?i)\b(?:call|dial|phone|tel|fax|code|pin|number|no|room|page|chapter|flight)(?: is)?\W*$"
    )
    return None if compiled(cue).search(before(match)) else match[0].replace(" ", ",")


# The zeros of the scripts whose digits are read.
_NATIVE_DIGITS = "".join(
    chr(zero + digit) for zero in (0x660, 0x6F0, *range(0x966, 0xD67, 0x80)) for digit in range(10)
)
PLAIN_FIGURES = (
    Rule(_NATIVE_DIGITS, r"(?![0-9])\d", with_ascii_digits),
    Rule(VULGAR_FRACTIONS, f"[{VULGAR_FRACTIONS}]", _written_out),
    Rule("-", r"(?<![\w-])-\d[\d.,]{0,20}(?P<it>-)(?=-\d)", "–"),  # "-5--2"
    # "$-20" is "-$20".
    Rule(
        "-−",
        rf"(?<![\d ]\d)(?<!\d )((?:\b[A-Z]{{1,2}})?[{CURRENCY_SIGNS}]) ?[-−](?=\d)",
        lambda m: f"−{m[1]}",
    ),
)
# For the languages that group digits with commas: "12 500" is "12,500".
SPACED_THOUSANDS = Rule(
    DIGITS,
    r"(?<![\d.,:/+#)])(?<!\d[ -])(?<![A-Za-z])"
    r"(?<![A-Za-z]-)[1-9]\d{0,2}(?: \d{3})++(?![ ,/:]?\d|-[A-Za-z])",
    _with_commas,
)
# Markup and code that no rule had a word for.
SILENT_SYMBOLS = "*_#^|\\{}[]<>~`="
DROP_SYMBOLS = Rule(SILENT_SYMBOLS, r"[*_#^|\\{}\[\]<>~`=]+", " ")
