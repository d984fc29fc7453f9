"""Measurements and percentages."""

from sonant.text.phrases import LEADING_WORDS
from sonant.text.spoken.context import ANGLE, after, before, figure, saying, word_after, word_before
from sonant.text.spoken.english.numerals import FRACTION, NUMBER, number
from sonant.text.traced import Match, compiled, one_of, table, word_set

# A star marks where the plural's "s" goes, and a slash gives an irregular plural.
_UNITS = table("""
    % percent; ‰ per mille; °C|°_C|ºC degree* Celsius; °F|°_F|ºF degree* Fahrenheit; °|º degree*;
    km|Km|KM|kms kilometer*; m meter*; cm centimeter*; mm millimeter*; µm|μm micrometer*;
    nm nanometer*; mi mile*; yd|yds yard*; ft foot/feet; in inch/inches; ha hectare*;
    kg|Kg|KG|kgs kilogram*; g gram*; mg milligram*; µg|μg|mcg microgram*; lb|lbs pound*; oz ounce*;
    L|l liter*; ml|mL milliliter*; dL|dl deciliter*; cl centiliter*; gal gallon*; qt quart*;
    fl_oz|fl._oz fluid ounce*; tsp teaspoon*; tbsp|Tbsp|tbs tablespoon*; pt|pts point*;
    h|hr|hrs hour*; min|mins minute*; s|sec|secs second*; ms millisecond*; µs|μs microsecond*;
    ns nanosecond*; yr|yrs year*; mo|mos month*; wk|wks week*;
    mph mile* per hour; kph|kmh kilometer* per hour; mpg mile* per gallon;
    rpm|RPM revolution* per minute; bpm|BPM beat* per minute; fps|FPS frame* per second;
    W watt*; kW kilowatt*; MW megawatt*; GW gigawatt*; Wh watt hour*; kWh kilowatt hour*;
    MWh megawatt hour*; GWh gigawatt hour*; TWh terawatt hour*; mAh milliamp hour*; V volt*;
    kV kilovolt*; mV millivolt*; mA milliamp*; Ω ohm*; kΩ kilohm*; hp horsepower; J joule*;
    kJ kilojoule*; cal calorie*; kcal kilocalorie*; Nm newton meter*; dB decibel*;
    Hz hertz; kHz kilohertz; MHz megahertz; GHz gigahertz; Pa pascal*; hPa hectopascal*;
    kPa kilopascal*; psi P S I; mmHg millimeter* of mercury; mol mole*; mmol millimole*;
    ppm part* per million; KB|kB|kb kilobyte*; MB|mb megabyte*; GB|gb gigabyte*; TB|tb terabyte*;
    PB petabyte*; KiB kibibyte*; MiB mebibyte*; GiB gibibyte*; kbps|Kbps kilobit* per second;
    Mbps|mbps megabit* per second; Gbps gigabit* per second; bp|bps basis point*; px pixel*;
    MP megapixel*; ′ foot/feet
""")
_COMPASS = table("N north; S south; E east; W west")
_PER_WORDS = word_set("second minute hour day night week month year user person seat share gallon")
UNIT = one_of(_UNITS)
_PER = one_of({*_UNITS, *_PER_WORDS} - {"in", "%", "°"})
_MEASURE = (
    rf"(?<![\w.,/])(?P<amount>{FRACTION}|{NUMBER})(?P<gap>[ -]?)(?P<area>(?:sq|cu)\.? ?)?"
    rf"(?P<unit>{UNIT})(?P<power>[²³]|(?<=[mt])[23])?(?:/(?P<per>{_PER})(?P<squared>[²2])?)?"
    r"(?![A-Za-z'²³]|\d(?!\d?[ms]|\d?in))(?P<dot>\.(?= [a-z(]|,))?"
)
_SHAPES = {
    "s": "square ",
    "²": "square ",
    "2": "square ",
    "c": "cubic ",
    "³": "cubic ",
    "3": "cubic ",
}
_BEFORE_SECONDS = (
    r"(?i)(?:\b(?:in|for|after|every|within|took|takes?|wait|waited|timeout|delay|last|first|next"
    r"|under|over|about|than|sleep|lasts|lasted|only|just|another"
    r"|an?)|\d(?:m|min)|[=:~])(?: \d+s to)? ?$"
)
_BEFORE_PLURALS = (
    r"(?:(?i:\b(?:the|his|her|their|my|your|our|mid|late|early|high|low|upper|all|both|some|many"
    r"|few|several|those|these|of|two|three|four|five|six|seven|eight|nine|ten|old|new))[ -]"
    r"|\S [A-Z]\w+ |[A-Za-z]-|\ds,? (?:and|or) |\d0s(?:,| to) |')$"
)
_NOT_NOUNS = word_set("per I you he she it we they each left spent")
_PEOPLE = ("people", "men", "women", "homes", "users", "views", "customers", "viewers", "copies")


def is_adjective(match: Match) -> bool:
    """Whether the amount describes a noun, as in "a 5 km run", and so takes no plural."""
    following = word_after(match)
    is_other = following in LEADING_WORDS or following in _NOT_NOUNS or following.endswith("ed")
    is_noun = following.isalpha() and not is_other
    return is_noun and word_before(match).lower() in ("a", "an", "the")


def _name(unit: str, many: bool) -> str:
    one, _, irregular = _UNITS.get(unit, unit).partition("/")
    return irregular if many and irregular else one.replace("*", "s" * many)


def _is_unit(match: Match) -> bool:
    unit, amount = match["unit"], match["amount"]
    if unit == "in":
        ends_phrase = compiled(r"[,)]| (?:by|wide|long|tall|thick|deep)\b").match(after(match))
        return bool(match["dot"] or match["area"] or not match["gap"] or ends_phrase)
    if unit == "s" and not match["gap"] and amount.isdecimal() and not match["per"]:
        return _is_seconds(match)
    return not (unit in ("W", "V", "J", "L") and word_after(match).istitle() and match["gap"])


def _is_seconds(match: Match) -> bool:
    """Tells "wait 30s" from the plurals in "the 1990s", "her 20s" and "two 747s"."""
    amount = match["amount"]
    if compiled(r"(?:1\d|20)\d0").fullmatch(amount) or (
        not amount.strip("10") and word_after(match) == "of"
    ):
        return False
    if compiled(_BEFORE_SECONDS).search(before(match)):
        return True
    is_listed = compiled(r",? (?:and|or) \d+s\b| (?:are|were)\b").match(after(match))
    is_model = len(amount) > 2 and amount[-1] != "0"
    return not (is_listed or is_model or compiled(_BEFORE_PLURALS).search(before(match)))


def _angle(match: Match) -> str:
    parts = zip(
        match.group("degrees", "minutes", "seconds"), ("degree", "minute", "second"), strict=True
    )
    said = [f"{number(n.replace(',', '.'))} {name}{'s' * (n != '1')}" for n, name in parts if n]
    return " ".join([*said, _COMPASS.get(match["compass"], match["compass"] or "")]).rstrip()


def _measure(match: Match) -> str | None:
    if not _is_unit(match):
        return None
    amount = match["amount"]
    if match["unit"] == "m" and not match["gap"] and word_after(match) in _PEOPLE:
        return f"{number(amount)} million"
    is_part = compiled(r"\d+/\d+").fullmatch(amount) is not None
    many = not (amount == "1" or is_part or match["gap"] == "-" or is_adjective(match))
    shape = _SHAPES.get((match["area"] or match["power"] or " ")[0], "")
    name = shape + _name(match["unit"], many)
    if match["per"]:
        name += f" per {_name(match['per'], False)}{' squared' * bool(match['squared'])}"
    if is_part:
        article = "an" if name.startswith(("in", "ou", "ho")) else "a"
        return (
            f"half {article} {name}" if amount == "1/2" else f"{number(amount)} of {article} {name}"
        )
    return f"{number(amount)} {name}"


def _height(match: Match) -> str:
    feet = "foot" if match[1] == "1" else "feet"
    return f"{number(match[1])} {feet} {number(match[2])} {_name('in', match[2] != '1')}"


def _inches(match: Match) -> str | None:
    if match.string.count('"', 0, match.start()) % 2 or not word_after(match):
        return None  # It closes a quotation.
    return f"{number(match[1])} {_name('in', match[1] != '1' and not is_adjective(match))}"


def _per(match: Match) -> str:
    return f"per {_name(match[1], False)}"


RULES = (
    saying("°º", ANGLE, _angle),
    saying("'′", r"(?<![\w.°])(\d)['′] ?(1[01]|\d)(?:\"|″|'')?(?!\w)", _height),
    saying('"″', rf"(?<![\w.,])({NUMBER})[\"″]", _inches),
    saying("h", r"(?<=\dh) ?(?P<it>\d\d?m)\b", lambda match: f"{match['it']}in"),
    figure(_MEASURE, _measure),
    saying("H", r"\bmmHg\b", _name("mmHg", many=True)),
    saying("/", rf"(?:(?<=dollar)|(?<=[rtde]s)|(?<=os)|(?<=\d))/({_PER})\b", _per),
)
