"""Everything written with digits. The most particular forms go first, and bare numbers last."""

import unicodedata

from sonant.text.characters import AS_CARDINAL, AS_ORDINAL
from sonant.text.phrases import LEADING_WORDS
from sonant.text.spoken.context import (
    MINUS,
    PLAIN_FIGURES,
    SPACED_THOUSANDS,
    after,
    before,
    figure,
    saying,
    word_after,
    word_before,
)
from sonant.text.spoken.english import calendar, codes, money, units
from sonant.text.spoken.english.numerals import (
    FRACTION,
    NUMBER,
    cardinal,
    digits,
    in_pairs,
    number,
    ordinal,
    plural,
    short_year,
    two_digits,
)
from sonant.text.traced import Match, Rule, compiled, word_set

_BEFORE_YEARS = word_set("""
    in since until till by from to of year circa early late mid spring summer fall autumn winter
    before after between and during born died copyright ad
""")
_COUNTED = word_set("people men women children feet staff sheep fish percent times")
_NOT_PLURAL = word_set("was is has his its as this does thus us always perhaps saw")
_SCORED = word_set("scored score rated rating rate got gave give page step")
_SCALES = {"k": "thousand", "K": "thousand", "M": "million", "B": "billion", "bn": "billion"}
_SUPERSCRIPTS, _SUBSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹", "₀₁₂₃₄₅₆₇₈₉"


def _range_dash(match: Match) -> str:
    if compiled(r"[^,;]*=").match(after(match)) or ("=" in before(match) and " " in match[0]):
        return " minus "
    return " and " if compiled(r"(?i)between \S+$").search(before(match)) else " to "


def _year_range(match: Match) -> str | None:
    first, last = int(match[1]), int(match[2])
    if match[2] == "00" and first % 100 > 89:
        last = first // 100 * 100 + 100
    if last <= (first if last > 99 else first % 100):
        return None
    joiner = "and" if word_before(match).lower() == "between" else "to"
    return f"{in_pairs(first)} {joiner} {in_pairs(last) if last > 99 else two_digits(last)}"


def _slash(match: Match) -> str | None:
    top, bottom = int(match[1]), int(match[2])
    if (top, bottom) in ((24, 7), (9, 11), (50, 50), (20, 20)):
        return f"{cardinal(top)} {cardinal(bottom)}"
    scored = word_before(match).lower() in _SCORED or word_after(match) == "stars"
    if top <= bottom and (scored or top == bottom or (bottom > 9 and bottom not in (16, 32, 64))):
        is_part = word_after(match) == "of" and top < bottom and not scored
        return None if is_part else f"{cardinal(top)} out of {cardinal(bottom)}"
    return f"{cardinal(top)} over {cardinal(bottom)}" if top > 99 or bottom > 999 else None


def _power(exponent: str) -> str:
    exponent = unicodedata.normalize("NFKC", exponent).replace("−", "-").lstrip("+")
    general = f"to the power of {'minus ' * (exponent[0] == '-')}{number(exponent.lstrip('-'))}"
    return {"2": "squared", "3": "cubed"}.get(exponent, general)


def _times(match: Match) -> str:
    is_sum = compiled(r"[^,]*=|10[\^⁻²³⁴-⁹]| ?[\d.]+ is\b").match(after(match))
    return " times " if is_sum else " by "


def _resolution(match: Match) -> str:
    return f"{in_pairs(int(match[1]))} by {in_pairs(int(match[2]))}"


def _plural(match: Match) -> str:
    n = int(match[1])
    if match[1] in ("00", "000"):
        return "two thousands" if match[1] == "00" else "thousands"
    return plural(in_pairs(n).removeprefix("one ") if n in (100, 1000) else in_pairs(n))


def _old_ordinal(match: Match) -> str | None:
    """Older books write "the 2d of May" and "the 3d Regiment"."""
    is_counted = compiled(r" (?:of|day|inst|ed|century|edition|time|[A-Z])|[,.;]|$").match(
        after(match)
    )
    return (
        ordinal(int(match[1]))
        if is_counted and word_before(match).lower() in ("the", "his", "her")
        else None
    )


def _scaled(match: Match) -> str | None:
    counts = word_after(match).endswith("s") or word_after(match) in _COUNTED
    if match[2] in "KMB" and not (counts or "." in match[1]):
        return None
    if match[2] == "K" and match[1] in ("4", "8"):
        return None
    return f"{number(match[1])} {_SCALES[match[2]]}"


def _is_year(match: Match) -> bool:
    if len(match[0]) != 4 or not match[0].isdecimal() or not 1010 <= int(match[0]) < 2100:
        return False
    following = word_after(match)
    counts = following in _COUNTED or (
        following.islower() and following.endswith("s") and following not in _NOT_PLURAL
    )
    cue = word_before(match).lower()
    if counts and following not in LEADING_WORDS:
        return cue in ("in", "the", "since", "year")
    return int(match[0]) >= 1500 or cue in _BEFORE_YEARS or following in ("AD", "BC", "CE")


def _bare(match: Match) -> str:
    written = match[0]
    if _is_year(match):
        return in_pairs(int(written))
    is_long = len(written) > 6 and not written.endswith("000")
    if written.isdecimal() and (is_long or (written[0] == "0" and len(written) > 1)):
        return digits(written)
    return number(written)


RULES = (
    *PLAIN_FIGURES,
    Rule(_SUBSCRIPTS, f"[{_SUBSCRIPTS}]+", lambda match: unicodedata.normalize("NFKC", match[0])),
    saying(AS_CARDINAL, rf"(?<!\d)(\d++){AS_CARDINAL}", lambda match: number(match[1])),
    Rule("ᵗᵈ", f"{AS_ORDINAL}|ˢᵗ|ⁿᵈ|ʳᵈ", "th"),
    *calendar.VERSES,
    *calendar.DATES,
    SPACED_THOUSANDS,
    money.OLD_MONEY,
    *codes.NUMBERS,
    saying("-–", r"(?<![\d$€£.,-])(1\d{3}|20\d\d)[-–](\d{4}|\d\d)(?![\d-]|[.,]\d)", _year_range),
    saying("/", r"\b(19\d\d|20\d\d)/(\d{4}|\d\d)(?![\d/])", _year_range),
    saying(
        "eE",
        rf"\b({NUMBER})[eE]([-+]?\d{{1,3}})\b",
        lambda match: f"{number(match[1])} times ten {_power(match[2])}",
    ),
    saying("-–−", MINUS, "minus "),
    saying(
        "-–~",
        r"(?:(?<=[\d%°])|(?<=\d[apAP][mM])|(?<=\d [apAP][mM])|"
        r"(?<=°[CF])|(?<=\ds)|(?<=\d(?:st|nd|rd|th)))"
        r"(?! ?-\d\d?/\d)(?: ?[-–] ?|~)(?=[$€£¥₹']?\d|minus )",
        _range_dash,
    ),
    *calendar.TIMES,
    *money.RULES,
    saying("x×", r"\b(\d{3,4}) ?[x×] ?(\d{3,4})\b(?! ?=)", _resolution),
    saying("x×", r"(?<=\d)(?<!\b0) ?[x×] ?(?=\d)", _times),
    *units.RULES,
    saying("/", r"(?<=\d\.\d)/(?=(?:5|10)\b)", "out of"),
    saying("/", r"(?<![\d/.])(?<!\d[ -])(\d{1,4})/(\d{1,4})(?![\d/]|\.\d)", _slash),
    saying(
        "/",
        rf"(?<![\d/.,]){FRACTION}(?i:(?:st|nd|rd|th)s?\b)?",
        lambda match: number(match[0].lower().rstrip("stndrh")),
    ),
    saying("*", r"(?<=[\d)])\*\*(?=\d)", "^"),
    saying("^", r"(?<=[\w)])\^([-−]?\d{1,4}(?:\.\d+)?)", lambda match: " " + _power(match[1])),
    saying(_SUPERSCRIPTS, f"⁻?[{_SUPERSCRIPTS}]+", lambda match: _power(match[0])),
    figure(
        r"(?i)\b(\d{1,3}(?:,\d{3}){1,4}|\d{1,12})(?:st|nd|rd|th)\b",
        lambda match: ordinal(int(match[1].replace(",", ""))),
    ),
    saying("d", r"(?<![\w.,])(\d?[23])d\b", _old_ordinal),
    figure(r"(?<![\w.])'?(\d{1,4})'?s\b", _plural),
    figure(rf"(?<![\w.,])({NUMBER})(k|K|M|B|bn)\b", _scaled),
    saying(
        "x×", rf"(?<![\w.,])({NUMBER})[x×](?!\w| ?[-+=])", lambda match: f"{number(match[1])} times"
    ),
    *codes.NAMES,
    saying(":", r"(?<=\d):(?=\d)", "to"),
    saying("/", r"(?<=\d)/(?=\d)", "slash"),
    saying("'", r"(?<!\w)'(\d\d)\b(?!')", lambda match: short_year(int(match[1]))),
    figure(NUMBER, _bare),
    Rule(",", r"(?<=[a-z]),(?=[a-z])", ", "),
)
