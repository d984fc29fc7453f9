"""Abbreviations and initials."""

from sonant.text.spoken.context import after, before, saying, word_after, word_before
from sonant.text.traced import Match, compiled, table, word_set

# Read with or without a full stop.
_ALWAYS = table("""
    Mr Mister; Mrs Missus; Ms Miz; Jr Junior; Mt Mount; Ave Avenue; Blvd Boulevard; Rd Road;
    Ltd Limited; Inc Incorporated; Corp Corporation; vs versus; etc et cetera; e.g|E.g for example;
    i.e|I.e that is; PhD|Ph.D P H D; aka|a.k.a also known as; approx|Approx approximately;
    Messrs Messieurs; YoY year over year; Pkwy Parkway; Hwy Highway
""")
_WITH_STOP = table("""
    Prof Professor; Sr Senior; Esq Esquire; Co Company; Bros Brothers; Dept|dept department;
    Univ University; Assn Association; govt government; misc miscellaneous; incl including;
    cf compare; viz namely; Ln Lane; Ct Court; Pl Place; Sq Square; Apt|apt Apartment;
    Mme Madame; Mlle Mademoiselle; Feb February; Aug August; Sep|Sept September; Oct October;
    Nov November; Dec December; Apr April; Tue|Tues Tuesday; Thu|Thur|Thurs Thursday; Fri Friday;
    avg average; Tel|tel telephone
""")
_BEFORE_NAMES = table("""
    Rev Reverend; Hon Honorable; Gen General; Col Colonel; Capt Captain; Lt Lieutenant;
    Sgt Sergeant; Maj Major; Cpl Corporal; Adm Admiral; Gov Governor; Sen Senator; Fr Father;
    Rep Representative; Pres President; Ft Fort; v versus
""")
_BEFORE_NUMBERS = table("""
    no number; nos numbers; p page; pp pages; fig figure; figs figures; vol volume; vols volumes;
    ch|chap chapter; sec section; art article; eq equation; ext extension; ste suite; op opus;
    c|ca circa; est established; max maximum; min minimum
""")
_DAYS = table("""
    Mon Monday; Tue|Tues Tuesday; Wed Wednesday; Thu|Thur|Thurs Thursday; Fri Friday;
    Sat Saturday; Sun Sunday
""")
_DAY = f"({'|'.join(_DAYS)})"
_SLASHED = table("""
    w/ with; w/o without; and/or and or; N/A|n/a not applicable; c/o care of; b/c because
""")
_COMPASS = table("N North; S South; E East; W West")
_NOT_STREET_NAMES = word_set("""
    The In At On To From Near For And But When Ask Call See Visit Dear Hi Hello Thanks Meet Tell
    Yesterday Today Then Is Was Did Does If With By Of
""")


def _listed(match: Match) -> str | None:
    word, stop = match[1], match[2]
    if word in _ALWAYS:
        return _ALWAYS[word]
    if word in ("Dr", "St"):
        return _title_or_street(match)
    if not stop:
        return None
    if word.lower() in _BEFORE_NUMBERS and compiled(r" ?\d").match(after(match)):
        is_unit = word in ("sec", "min", "p") and compiled(r"\d ?$").search(before(match))
        return None if is_unit or word in ("P", "C") else _BEFORE_NUMBERS[word.lower()]
    if word in _BEFORE_NAMES and word_after(match)[:1].isupper():
        return _BEFORE_NAMES[word]
    return None if word == "apt" and not word_after(match)[:1].isdigit() else _WITH_STOP.get(word)


def _title_or_street(match: Match) -> str:
    previous, following = word_before(match), word_after(match)
    follows_name = previous[:1].isdigit() or (
        previous[:1].isupper() and previous not in _NOT_STREET_NAMES
    )
    if following[:1].isupper():
        numbered = compiled(r"\d\w* (?:[A-Z]\S* ){1,3}$|\d(?:st|nd|rd|th) $").search(before(match))
        is_street = bool(numbered) or (
            follows_name and following in ("NW", "NE", "SW", "SE", "Apt")
        )
    else:
        is_street = follows_name or match[1] == "St"
    return {"Dr": ("Doctor", "Drive"), "St": ("Saint", "Street")}[match[1]][is_street]


def _letters(match: Match) -> str | None:
    letters = match[0].replace(".", "").upper()
    if letters in ("AM", "PM") and compiled(r"\d ?$").search(before(match)):
        return None  # It is read with its time.
    return " ".join(letters)


def _day_range(match: Match) -> str:
    return f"{_DAYS[match[1]]} to {_DAYS[match[2]]}"


RULES = (
    saying("/", r"(?<![\w/])(?:w/o|and/or|N/A|n/a|c/o|b/c|w/)(?![\w/])", lambda m: _SLASHED[m[0]]),
    saying("-–", rf"\b{_DAY}\.? ?[-–] ?{_DAY}\b\.?", _day_range),
    saying("MTWFS", rf"\b{_DAY}\b\.?(?=,? (?:\d|[A-Z][a-z]+\.? \d))", lambda m: _DAYS[m[1]]),
    saying(".", r"\bet al\.", "and others"),
    saying(".", r"(?<=\d )([NSEW])\.(?= [A-Z\d])", lambda match: _COMPASS[match[1]]),
    saying(
        " .",
        r"(?<![\w.'])([A-Za-z]{1,6}(?:\.[A-Za-z]){0,2})(?:(\.)(?!\.|[a-z]|[A-Z]\b)|(?![\w.'-]))",
        _listed,
    ),
    saying(".", r"(?<![\w.'])(?:[A-Za-z]\.)+[A-Za-z](?:\.(?!\.)|\b)", _letters),
    saying(".", r"(?<![\w.'°])(?<!\d )[A-Z]\.(?= [A-Za-z])", _letters),
)
