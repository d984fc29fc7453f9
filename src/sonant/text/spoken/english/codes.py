"""Digits that name rather than count: phone numbers, codes, versions, rooms and models."""

from sonant.text.spoken.context import after, before, figure, is_range, saying
from sonant.text.spoken.english.numerals import digits, label, plural
from sonant.text.traced import Match, compiled, table, word_set

_PHONE = (
    r"(?<![\w.,$€£-])(?:\+\d{1,3}(?:[ .-]?\(?\d{1,5}\)?){2,5}"
    r"|(?:1[ .-])?(?:\(\d{3}\)[ -]?|\d{3}[ .-])\d{3}[ .-]\d{4}"
    r"|\(?0\d{1,4}\)?(?:[ -]\d{3,8}){1,2}|\d{4}(?: \d{4}){2,3}|[6-9]\d{4} \d{5}"
    r"|\d++(?:-\d++){2,}|\d{3,5}-\d{4,8}|\d\d-\d{7})(?![\w/]|[.,-]\d)"
)
_CODE_CUE = (
    r"(?i)(?:\b(?:code|pin|otp|passcode|password|zip|postcode|id|ext|extension|account|acct|order"
    r"|reference|ref|ticket|invoice|confirmation|tracking|serial|policy|booking|cvv|call|dial"
    r"|phone|ending(?: in| with)?)(?: (?:number|no\.?|is|was))*[:.]? ?#?|#)$"
)
_LABEL_CUE = (
    r"(?i)\b(?:room|flight|suite|apartment|unit|route|highway|gate|box|error|status|http|port"
    r"|(?:status|error|area) code|boeing|rtx|gtx|form|model)(?: number)?:? #?$|\bI-$"
)
_STREET = (
    r" (?:[NSEW]\.? )?(?:[A-Z0-9]\w* ){1,3}"
    r"(?:Street|Avenue|Road|Boulevard|Drive|Lane|Way|Court|Place|Parkway|Terrace|Circle)\b"
)
_PRODUCTS = (
    "[Vv]ersion|[Rr]elease|Python|Ruby|PHP|Go|Rust|Java|Node|Ubuntu|macOS|iOS|Android|Linux|CUDA"
    "|[Ss]ection|Figure|Table|[Cc]hapter"
)
_CALIBRES = word_set("22 25 30 32 38 40 44 45 50 223 270 303 308 357 380 410")
_STATES = table("""
    AL Alabama; AK Alaska; AZ Arizona; AR Arkansas; CA California; CO Colorado; CT Connecticut;
    DE Delaware; FL Florida; GA Georgia; HI Hawaii; ID Idaho; IL Illinois; IN Indiana; IA Iowa;
    KS Kansas; KY Kentucky; LA Louisiana; ME Maine; MD Maryland; MA Massachusetts; MI Michigan;
    MN Minnesota; MS Mississippi; MO Missouri; MT Montana; NE Nebraska; NV Nevada;
    NH New Hampshire; NJ New Jersey; NM New Mexico; NY New York; NC North Carolina;
    ND North Dakota; OH Ohio; OK Oklahoma; OR Oregon; PA Pennsylvania; RI Rhode Island;
    SC South Carolina; SD South Dakota; TN Tennessee; TX Texas; UT Utah; VT Vermont; VA Virginia;
    WA Washington; WV West Virginia; WI Wisconsin; WY Wyoming
""")


def _phone(match: Match) -> str | None:
    groups = compiled(r"\d+").findall(match[0])
    if len(groups) == 2 and "-" in match[0] and is_range(*groups):
        return None
    if match[0][0] == "+" and sum(map(len, groups)) < 8:
        return None
    if len(groups) > 2 and all(len(group) == 4 and group[:2] in ("19", "20") for group in groups):
        return None
    return "plus " * (match[0][0] == "+") + ", ".join(map(_phone_group, groups))


def _phone_group(group: str) -> str:
    return "eight hundred" if group == "800" else digits(group) or group


def _lettered_phone(match: Match) -> str:
    """Such as "1-800-FLOWERS"."""
    return ", ".join(map(_phone_group, compiled(r"\d+|[A-Za-z]+").findall(match[0])))


def _calibre(match: Match) -> str | None:
    is_named = compiled(r"(?i)[ -](?:calib|cal\b|magnum|special|revolver|pistol|rifle|acp|colt)")
    is_owned = compiled(r"(?i)\b(?:an?|the|his|her|my|your|their|old|loaded|colt) $")
    measures = compiled(r" ?(?:%|per ?cent|inch|second|chance|probab|correl|level|mm|ounce|m?g\b)")
    is_usual = (
        match[1] in _CALIBRES
        and is_owned.search(before(match))
        and not measures.match(after(match))
    )
    return label(match[1]) if is_usual or is_named.match(after(match)) else None


def _state_and_zip(match: Match) -> str | None:
    is_state = match[1] in _STATES and compiled(r"[A-Z][a-z]+,? $").search(before(match))
    if not (is_state or match[1] == "DC") or (match[1] == "ID" and before(match)[-2:] != ", "):
        return None
    return ", ".join([_STATES.get(match[1], "D C"), *map(digits, match[2].split("-"))])


def _dotted(parts: str) -> str:
    numbers = parts.split(".")
    if len(numbers) == 4 and all(len(part) < 4 for part in numbers):
        return " dot ".join(map(digits, numbers))
    return " point ".join("X" if part == "x" else label(part) for part in numbers)


def _many_dots(match: Match) -> str:
    is_grouped = compiled(r"[1-9]\d{0,2}(?:\.\d{3})+\.000").fullmatch(match[0])
    return match[0].replace(".", ",") if is_grouped else _dotted(match[0])


def _port(match: Match) -> str:
    return f"port {label(match['it'][1:])}"


def _version(match: Match) -> str:
    named = before(match).lower().endswith("version ")
    return "version " * (not named) + _dotted(match[1])


def _cued(match: Match) -> str | None:
    """A number that the words around it show to be a name."""
    context = before(match)
    if compiled(_LABEL_CUE).search(context) or compiled(_STREET).match(match.string, match.end()):
        return label(match[0])
    cue = compiled(_CODE_CUE).search(context)
    counts = compiled(r" [a-z]+[^\Wsiu]s\b").match(match.string, match.end())
    if match[0] == "911" and not counts:
        return digits(match[0])
    if cue and not counts and (len(match[0]) > 3 or "#" not in cue[0]):
        return digits(match[0])
    return None


def _mixed(match: Match) -> str:
    """Letters and digits together: a short one is a name ("MP3"), a long one a code."""
    runs = compiled(r"\d+|\D+").findall(match[0])
    if len(runs) > 3:
        return " ".join(digits(char) or char.upper() for char in match[0])
    if runs[-1] == "s":
        return plural(" ".join(map(_run, runs[:-1])))
    return " ".join(map(_run, runs))


def _run(run: str) -> str:
    if run.isdecimal():
        return label(run)
    is_word = len(run) > 2 and any(vowel in run.lower() for vowel in "aeiouy")
    return run if is_word or run == "s" else " ".join(run.upper())


NUMBERS = (
    figure(r"\b([A-Z]{2}) (\d{5}(?:-\d{4})?)\b(?![.,]\d)", _state_and_zip),
    saying(
        "-",
        r"(?<![\w-])(?:1-[89]\d\d|8(?:00|88|77|66))(?:-[A-Z\d]++)*-\d*[A-Z][A-Za-z\d-]*",
        _lettered_phone,
    ),
    figure(_PHONE, _phone),
    saying(".", r"(?<![\w.])\.(\d{2,3})(?![\w.]\d|\w)", _calibre),
    saying("vV", r"(?:\bv|\bV(?=\d+\.\d))(\d+(?:\.(?:\d+|x))*)\b", _version),
    saying(":", r"(?:\.\d{1,3}\.\d{1,3}|localhost)(?P<it>:\d{2,5})\b", _port),
    saying(".", r"(?<![\d.,])\d++(?:\.(?:\d++|x\b)){2,}", _many_dots),
    saying(".", rf"\b(?:{_PRODUCTS}) (?P<it>\d+\.(?:\d+|x))\b", lambda match: _dotted(match["it"])),
    saying("(", r"\b(40[13])\(([kb])\)", lambda match: f"{label(match[1])} {match[2].upper()}"),
    saying("k", r"\b401k\b", "four oh one K"),
    saying("#", r"#(?=\d+\b)", lambda match: "" if "number" in before(match)[-8:] else "number"),
    figure(r"(?<![\w.,$€£₹¥])\d{3,}(?![\w%°]|[.,:/–-]\d)", _cued),
)
NAMES = (
    saying("-", r"(?<=[A-Za-z])-(?=\d)", " "),
    figure(r"(?a)(?<![\w.,])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]++(?![.,]\d)", _mixed),
)
