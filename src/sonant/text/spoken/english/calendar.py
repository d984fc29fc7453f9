"""Dates and times of day. A date in figures is month first, unless that cannot be."""

from sonant.text.spoken.context import (
    SCRIPTURE,
    VERSE,
    after,
    before,
    figure,
    saying,
    word_after,
    word_before,
)
from sonant.text.spoken.english.numerals import cardinal, in_pairs, ordinal, short_year, two_digits
from sonant.text.spoken.english.units import UNIT
from sonant.text.traced import Match, Rule, compiled, word_set

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
_BY_PREFIX = {name[:3]: name for name in _MONTHS}
_MONTH = (
    rf"(?P<month>(?!ma[ry](?:ch)?\b(?!,? (?:\d\d?\w*,? )?[12]\d{{3}}))(?i:(?:{'|'.join(_MONTHS)})\b"
    r"|(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)\b\.?))"
)
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_SUFFIX = r"(?i:st|nd|rd|th|(?<=[23])d)?"
_DAYS = rf"(?P<day>{_DAY}){_SUFFIX}(?: ?[-–] ?(?P<last>{_DAY}){_SUFFIX})?"
_YEAR = r"(?:,?[ -](?P<year>[12]\d{3}|(?<=[A-Za-z]-)\d\d)\b(?![,.]\d))?"
_HALF = r"(?: ?(?P<half>[aApP])(?:\. ?[mM]\b\.?|[mM]\b))"
_BEFORE_DATES = word_set("on due until dated since")
_MAY_PRECEDE_TIMES = word_set("by from to before after around about between and the is was")
_TIME_WORDS = (
    r"(?i)\b(?:morning|afternoon|evening|night|tonight|tomorrow|o'clock|time|train|bus|flight|open"
    r"|clock|daily|sharp|meet|arriv|leav|start|lunch|dinner|breakfast|(?:mon|tues|wednes|thurs|fri"
    r"|satur|sun)day)"
)
_HALF_AHEAD = r" (?:to|and) \d[\d.:]* ?[ap]\.? ?m\b| (?:o'clock|GMT|UTC|BST|CET)\b"
_BEFORE_AMOUNTS = (
    r"(?i)\b(?:priced?|valued?|trad\w+|s[eo]l[ld]s?|rated?|stands?|stood|estimated|peak\w*|index"
    r"|shares?|stocks?|ratio|score[ds]?|measured|ph|steady|fixed)\b[^,;]*$"
)
_AFTER_AMOUNTS = word_set("percent per each a apiece million billion trillion feet")
_BEFORE_LENGTHS = word_set("in of took lasted lasts time")


def _date(month: int, day: int, year: str | None) -> str | None:
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    said = f"{_MONTHS[month - 1]} {ordinal(day)}"
    if year is None:
        return said
    return f"{said}, {_written_year(year)}"


def _written_year(year: str) -> str:
    return in_pairs(int(year)) if len(year) == 4 else short_year(int(year))


def _iso(match: Match) -> str | None:
    said = _date(int(match[3]), int(match[4]), match[1])
    return f"{said} at" if said and match[5] else said


def _in_figures(match: Match) -> str | None:
    first, second = int(match[1]), int(match[3])
    if match[2] != "/" and len(match[4]) < 4:
        return None
    month, day = (second, first) if first > 12 or match[2] == "." else (first, second)
    return _date(month, day, match[4]) or _date(day, month, match[4])


def _without_year(match: Match) -> str | None:
    if word_before(match).lower() not in _BEFORE_DATES or word_after(match) == "of":
        return None
    return None if match[0] == "9/11" else _date(int(match[1]), int(match[2]), None)


def _month(match: Match) -> str:
    return _BY_PREFIX[match["month"][:3].title()]


def _year(match: Match) -> str:
    return f", {_written_year(match['year'])}" if match["year"] else ""


def _month_first(match: Match) -> str:
    days = " to ".join(ordinal(int(day)) for day in match.group("day", "last") if day)
    return f"{_month(match)} {days}{_year(match)}"


def _day_first(match: Match) -> str:
    days = " to the ".join(ordinal(int(day)) for day in match.group("day", "last") if day)
    article = "" if word_before(match).lower() == "the" else "the "
    return f"{article}{days} of {_month(match)}{_year(match)}"


def _clock(match: Match) -> str:
    hour, minute = int(match["hour"]), int(match["minute"] or 0)
    half = f" {match['half'].upper()} M" if match["half"] else ""
    if minute:
        return f"{cardinal(hour)} {two_digits(minute)}{half}"
    if half:
        return cardinal(hour) + half
    if hour in (0, 24):
        return "midnight"
    if word_after(match) == "o'clock":
        return cardinal(hour)
    return f"{cardinal(hour)} " + ("o'clock" if hour <= 12 else "hundred")


def _with_seconds(match: Match) -> str:
    hour, minute, second = (int(match[name]) for name in ("hour", "minute", "second"))
    if word_before(match).lower() in _BEFORE_LENGTHS or hour == 0 or hour > 24:
        counts = zip((hour, minute, second), ("hour", "minute", "second"), strict=True)
        said = [f"{cardinal(n)} {unit}{'s' * (n != 1)}" for n, unit in counts if n]
        return " ".join(said) or "zero seconds"
    seconds = f" and {cardinal(second)} second{'s' * (second != 1)}" if second else ""
    clock, half = _clock(match), f" {match['half'].upper()} M" if match["half"] else ""
    return f"{clock.removesuffix(half)}{seconds}{half}{' U T C' * bool(match['utc'])}"


def _dotted_time(match: Match) -> str | None:
    """Tells "leaves at 7.45" from "priced at 7.45" and "at 7.45 percent"."""
    following = word_after(match).lower()
    is_plural = following.endswith("s") and not following.endswith(("days", "ings", "is", "as"))
    if is_plural or following in _AFTER_AMOUNTS or compiled(_BEFORE_AMOUNTS).search(before(match)):
        return None
    cue, near = word_before(match).lower(), before(match) + after(match)
    is_time = cue in ("at", "until", "till") or compiled(_HALF_AHEAD).match(after(match))
    if is_time or (cue in _MAY_PRECEDE_TIMES and compiled(_TIME_WORDS).search(near)):
        return f"{match['hour']}:{match['minute']}"
    return None


def _verse(match: Match) -> str:
    return f"{cardinal(int(match['chapter']))} {cardinal(int(match['verse']))}"


DATES = (
    figure(r"(?<![\w./-])([12]\d{3})([-/])(\d\d?)\2(\d\d?)(?:(T)(?=\d\d:)|(?![\w/-]))", _iso),
    figure(r"(?<![\w./-])(\d\d?)([-/.])(\d\d?)\2([12]\d{3}|\d\d)(?![\w/]|[.-]\d)", _in_figures),
    saying("/", r"(?<![\w./-])(\d\d?)/(\d\d?)(?![\w/])", _without_year),
    figure(rf"(?<![\w.,:$-]){_DAYS}(?: of |[ -]){_MONTH}(?! \d\d?\b){_YEAR}", _day_first),
    figure(rf"\b{_MONTH}[ -]{_DAYS}(?![\w%]|[.,:]\d| ?[ap]\.?m\b){_YEAR}", _month_first),
    figure(rf"\b{_MONTH} (?P<year>[12]\d{{3}})\b", lambda m: _month(m) + _year(m)[1:]),
)
VERSES = (
    saying(":", rf"\b(?P<it>[123]) (?={SCRIPTURE}\d+:)", lambda m: ordinal(int(m["it"])).title()),
    saying(":", rf"{SCRIPTURE}(?P<it>{VERSE})(?![-–]\d)", _verse),
    saying(":", rf"{SCRIPTURE}(?P<it>{VERSE}[-–])(?=\d)", lambda match: f"{_verse(match)} to "),
)
TIMES = (
    Rule(
        ".",
        r"(?<![\w.,$€£])(?P<hour>[1-9]|[01]\d|2[0-3])\."
        rf"(?P<minute>[0-5]\d)(?![\w%°]|\.\d| ?{UNIT}\b(?<! in))",
        _dotted_time,
    ),
    saying(
        ":",
        rf"(?<![\d:])(?P<hour>\d\d?):(?P<minute>[0-5]\d):(?P<second>[0-5]\d)(?![\d:])"
        rf"(?:\.\d+)?(?P<utc>Z\b)?{_HALF}?",
        _with_seconds,
    ),
    figure(rf"(?<![\w:.,])(?P<hour>1[0-2]|0?[1-9])(?:[:.](?P<minute>[0-5]\d))?{_HALF}", _clock),
    saying(":", rf"(?<![\d:])(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?!:?\d){_HALF}?", _clock),
)
