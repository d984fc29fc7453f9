"""Abbreviations and initials."""

from sonant.text.spoken.context import after, before, saying, word_after, word_before
from sonant.text.traced import Match, compiled, table, word_set

# Read with or without a full stop.
_ALWAYS = table("""
    Mr Mister; Mrs Missus; Ms Miz; Jr Junior; Mt Mount; Blvd Boulevard; Rd Road; Mme Madame;
    Ltd Limited; Inc Incorporated; Corp Corporation; vs versus; etc et cetera; e.g|E.g for example;
    i.e|I.e that is; PhD|Ph.D P H D; aka|a.k.a also known as; approx|Approx approximately;
    Messrs Messieurs; YoY year over year; Pkwy Parkway; Hwy|hwy Highway; Expy Expressway;
    Mlle Mademoiselle
""")
_WITH_STOP = table("""
    Prof Professor; Sr Senior; Esq Esquire; Co Company; Bros Brothers; Dept|dept department;
    Univ University; Assn Association; govt government; misc miscellaneous; incl including;
    cf compare; viz namely; Ln Lane; Ct Court; Pl Place; Sq Square; Apt|apt Apartment;
    Feb February; Aug August; Sep|Sept September; Oct October;
    Nov November; Dec December; Apr April; Tue|Tues Tuesday; Thu|Thur|Thurs Thursday; Fri Friday;
    avg average; Tel|tel telephone
""")
_BEFORE_NAMES = table("""
    Rev Reverend; Hon Honorable; Gen General; Col Colonel; Capt Captain; Lt Lieutenant;
    Sgt Sergeant; Maj Major; Cpl Corporal; Adm Admiral; Gov Governor; Sen Senator; Fr Father;
    Rep Representative; Pres President; Ft Fort; v versus; Lieut Lieutenant; Brig Brigadier;
    Cmdr|Cdr Commander; Pvt|Pte Private; Cpt Captain; Sergt Sergeant; Ens Ensign; Det Detective;
    Insp Inspector; Supt Superintendent; Revd Reverend; Msgr|Mgr Monsignor; Atty Attorney;
    Amb Ambassador; Asst Assistant; Assoc Associate; Rt Right; Drs Doctors; Profs Professors;
    Wm William; Chas Charles; Thos Thomas; Geo George
""")
_BEFORE_NUMBERS = table("""
    no number; nos numbers; p page; pp pages; fig figure; figs figures; vol volume; vols volumes;
    ch|chap chapter; sec section; art article; eq equation; ext extension; ste suite; op opus;
    c|ca circa; est established; pop population; para paragraph;
    sc scene; max maximum; min minimum
""")
DAYS = table("""
    Mon Monday; Tue|Tues Tuesday; Wed Wednesday; Thu|Thur|Thurs Thursday; Fri Friday;
    Sat Saturday; Sun Sunday
""")
_DAY = f"({'|'.join(DAYS)})"
_DATE = r"(?:\d+(?:[/:.-]\d|st|nd|rd|th| ?[ap]\.?m\b| [A-Z]|(?! ?\w))|[A-Z][a-z]+\.? \d)"
_SLASHED = table("""
    w/ with; w/o without; and/or and or; N/A|n/a not applicable; c/o care of; b/c because
""")
_SCRIPTURES = table(
    "Gen Genesis; Ps Psalm; Matt Matthew; Rom Romans; Cor Corinthians; Rev Revelation"
)
_COMPASS = table("N North; S South; E East; W West")
_NOT_STREET_NAMES = word_set("""
    The In At On To From Near For And But When Ask Call See Visit Dear Hi Hello Thanks Meet Tell
    Yesterday Today Then Is Was Did Does If With By Of
""")


# The abbreviations that are read even with no full stop.
UNSTOPPED = frozenset((*_ALWAYS, "Dr", "St", "Ave", "Lt", "Col", "Sgt", "Capt", "Lieut", "Prof"))
STOPPED = frozenset((*_WITH_STOP, *_BEFORE_NAMES, "Vol", "vol", "Ch", "ch"))
_KNOWN = {*UNSTOPPED, *STOPPED, *_BEFORE_NUMBERS}
_WORD = (
    r"(?<![\w.'])(?=[A-Z]|[a-z]++\.|vs|etc|aka|approx|hwy)([A-Za-z]{1,6}+(?:\.[A-Za-z]){0,2})"
    r"(?:(\.)(?!\.|[a-z]|[A-Z]\b)|(?![\w.']|-[^A-Z]))"
)


def _listed(match: Match) -> str | None:
    word, stop = match[1], match[2]
    if stop and word.lower() in _BEFORE_NUMBERS:
        number = r" ?\d| [IVX]{2}| [IVX]\b(?! [a-z])| [ivx]+\b" if word.lower() != "no" else r" ?\d"
        is_unit = word in ("sec", "min", "p") and compiled(r"\d ?$").search(before(match))
        is_number = compiled(number).match(after(match)) and not is_unit and word not in ("P", "C")
        return _BEFORE_NUMBERS[word.lower()] if is_number else None
    if word not in _KNOWN and not (word := _from_capitals(match)):
        return None
    if word in _ALWAYS:
        return _ALWAYS[word]
    if word in ("Dr", "St", "Ave"):
        return _title_or_street(match, word)
    if word == "v" and not match.start():  # It numbers an item of a list.
        return None
    is_before_name = compiled(r"[ -][A-Z]").match(after(match))
    if word in _BEFORE_NAMES and is_before_name and (stop or word in UNSTOPPED):
        return _BEFORE_NAMES[word]
    if word == "apt" and not word_after(match)[:1].isdigit():
        return None
    return _WITH_STOP.get(word) if stop or (word == "Prof" and is_before_name) else None


def _from_capitals(match: Match) -> str:
    """The usual form of "MRS." or "LTD.", or "" where capitals may be initials, as in "has MS"."""
    written = match[1]
    if not written.isupper() or len(written) < 2:
        return ""
    word = next((form for form in (written.title(), written.lower()) if form in _KNOWN), "")
    following = word_after(match)
    if word == "vs":  # But not "VS Code".
        return word if match[2] or following.isupper() else ""
    if word in ("Mrs", "Messrs", "Ltd", "Blvd", "etc") or (len(word) > 3 and match[2]):
        return word
    if word in ("Mr", "Ms", "Dr", "St", "Mt", *_BEFORE_NAMES) and following[:1].isupper():
        is_shouted = following.isupper() and len(following) > 3 and word in ("Mr", "Dr", "St")
        return word if match[2] or is_shouted else ""
    follows_capitals = compiled(r"(?:[A-Z]{3}|&|\dTH) $").search(before(match))
    return word if follows_capitals and (match[2] or word in ("Inc", "Ave", "Rd", "Jr")) else ""


def _title_or_street(match: Match, word: str) -> str | None:
    previous, following = word_before(match), word_after(match)
    follows_name = previous[:1].isdigit() or (
        previous[:1].isupper() and previous.title() not in _NOT_STREET_NAMES
    )
    if word == "Ave":
        is_prayer = following.title() in ("Maria", "Marias", "Verum", "Regina", "Caesar")
        is_named = follows_name or len(following) == 1 or following == "of"
        return "Avenue" if is_named and not is_prayer else None
    if following[:1].isupper():
        numbered = compiled(r"\d\w* (?:[A-Z]\S* ){1,3}$|\d(?:st|nd|rd|th) $").search(before(match))
        is_street = bool(numbered) or (
            follows_name and following in ("NW", "NE", "SW", "SE", "Apt")
        )
    else:
        is_street = follows_name or word == "St"
    return {"Dr": ("Doctor", "Drive"), "St": ("Saint", "Street")}[word][is_street]


def _letters(match: Match) -> str | None:
    letters = match[0].replace(".", "").upper()
    if letters in ("AM", "PM") and compiled(r"\d ?$").search(before(match)):
        return None  # It is read with its time.
    return " ".join(letters)


def _day_range(match: Match) -> str:
    return f"{DAYS[match[1]]} to {DAYS[match[2]]}"


RULES = (
    saying("/", r"(?<![\w/])(?:w/o|and/or|N/A|n/a|c/o|b/c|w/)(?![\w/])", lambda m: _SLASHED[m[0]]),
    saying("-–", rf"\b{_DAY}\.? ?[-–] ?{_DAY}\b\.?", _day_range),
    saying("MTWFS", rf"(?<![Tt]he )\b{_DAY}\b\.?(?=,? {_DATE})", lambda m: DAYS[m[1]]),
    saying(".", r"\bet al\.", "and others"),
    saying(
        ".",
        r"(?<=\d )([NSEW])(?:\.(?= [A-Z\d])|(?= \w+ (?:St|Ave|Rd|Blvd|Road)))",
        lambda match: _COMPASS[match[1]],
    ),
    saying(":", r"\b(Gen|Ps|Matt|Rom|Cor|Rev)\.(?= \d+:\d)", lambda match: _SCRIPTURES[match[1]]),
    saying(" .", _WORD, _listed),
    saying(".", r"(?<![\w.'])(?:[A-Za-z]\.)+[A-Za-z](?:\.(?!\.)|\b)", _letters),
    saying(".", r"(?<![\w.'°])(?<!\d )[A-Z]\.(?= [A-Za-z])", _letters),
)
