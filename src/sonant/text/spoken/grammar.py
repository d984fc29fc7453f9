"""The rules that most languages share. A language supplies its words and overrides what differs."""

from collections.abc import Iterable
from functools import cached_property

from sonant.text.characters import AS_CARDINAL, AS_ORDINAL
from sonant.text.spoken.addresses import address_rules
from sonant.text.spoken.context import (
    ANGLE,
    CURRENCY_SIGNS,
    DASHED_SCORE,
    DROP_SYMBOLS,
    MINUS,
    PLAIN_FIGURES,
    SCRIPTURE,
    VERSE,
    after,
    before,
    figure,
    is_range,
    saying,
    word_after,
    word_before,
)
from sonant.text.spoken.roman import NOT_NUMERALS, QUEENS, ROMAN, RULERS, roman_value
from sonant.text.traced import Match, Rule, Traced, apply, compiled, one_of, table

_MOST_DIGITS = 15
_CODES = {"EUR": "€", "USD": "$", "US$": "$", "GBP": "£", "INR": "₹", "Rs": "₹", "Rs.": "₹"}
_PHONE = (
    r"(?<![\w.,])(?:\+\d{1,3}(?:[ .-]?\(?\d{1,5}\)?){2,6}|"
    r"(?<!\d )\(?0\d{1,4}\)?(?:[ /-]\d{2,8}){1,4}"
    r"|\(\d{2,3}\) ?\d{3,5}[ -]\d{4}|\d{2,4}(?:-\d{2,4}){2,}|[6-9]\d{4}[ -]\d{5}"
    r"|\d{2,5}-\d{3,8})(?!\w|[.,]\d)"
)
STANDING_ROMAN = rf"(?<![\w'.-])(?P<roman>{ROMAN})(?![\w&+#']|-\w|\.\w)"
_FRACTION = (
    r"(?<![\d/.,:])(?:(?P<whole>[1-9]\d{0,2})[ -])?(?P<top>[1-9]\d?)/(?P<bottom>[1-9]\d?|1000?)"
    r"(?![\d/]|[.,]\d)"
)


class Noun:
    """Written as its forms, then any gender: `heure/heures:f`."""

    def __init__(self, entry: str) -> None:
        forms, _, gender = entry.partition(":")
        self.forms = forms.split("/")
        self.gender = gender or "m"


class Grammar:
    """Tables are in the form that `table` reads."""

    # Digits grouped in threes by dots or spaces, with a decimal comma.
    number_pattern = (
        r"(?:[1-9]\d{0,2}(?:(?:\.\d{3})+|(?: \d{3})+)(?!\d)(?:,\d++)?|\d++(?:[.,]\d++)?)"
    )
    decimal_mark = ","
    point = ""
    signs = ""  # Words for the minus sign, the en dash of a range, and any other symbols.
    marks = ""  # Words for the marks in an address.
    months = ""
    units = ""
    currencies = ""
    hundredths = ""  # For the currencies whose small change is named.
    scales = ""  # Words such as "million", which come between an amount and its currency.
    abbreviations = ""
    code_cues = "PIN|OTP|TAN|[Cc]ode"
    year_cues = ""  # Words that a year follows.
    time_pattern = r"(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::00)?"
    time_suffix = ""  # A pattern for the word that may follow a time, as in "14:05 Uhr".
    change_joiner = " "
    names_change = True  # Or "three euros fifty".
    of = ""  # Joins "million" to its noun.
    conjunction = ""  # Joins a whole number to its fraction, and minutes to their seconds.
    versus = ""  # Joins the two sides of a score or a ratio.
    time_cues = ""  # Words after which "6.30" is a time.
    angle_units = ""  # The minute and the second, as two nouns.
    compass = ""
    ordinal_suffixes = ""  # Each written ending, and the gender that it shows.
    counted = ""  # Words such as "chapter", after which even one letter is a Roman numeral.
    royal_titles = ""

    def cardinal(self, n: int, gender: str = "") -> str:
        """With a gender, the form used before a noun."""
        raise NotImplementedError

    def year(self, n: int) -> str:
        return self.cardinal(n)

    def ordinal(self, n: int, gender: str = "m") -> str:
        return self.cardinal(n)

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        """With a gender, the form used before a noun."""
        raise NotImplementedError

    def mixed_number(self, whole: int, top: int, bottom: int) -> str:
        return " ".join(
            filter(None, [self.cardinal(whole), self.conjunction, self.fraction(top, bottom)])
        )

    def regnal(self, n: int, gender: str, context: str) -> str:
        """A ruler's number. `context` is the text before it."""
        return self.ordinal(n, gender)

    def date(self, day: int, month: str, cue: str) -> str:
        """`cue` is the word before the date, in lower case."""
        return f"{self.cardinal(day)} {month}"

    def dated_year(self, n: int) -> str:
        return self.year(n)

    def time(self, hour: int, minute: int, cue: str) -> str:
        return (
            f"{self.cardinal(hour)} {self.whole(f'{minute:02}')}" if minute else self.cardinal(hour)
        )

    def form(self, noun: Noun, n: int | None) -> str:
        """The form of a noun after the number `n`, or after decimals if that is None."""
        return noun.forms[0 if n == 1 else -1]

    def gender_of(self, word: str, n: int) -> str:
        """A guess at the gender of the word after the number `n`, or "" if it is no noun."""
        return ""

    def own_rules(self) -> Iterable[Rule]:
        """Rules that run before the shared ones for figures."""
        return ()

    def say(self, text: Traced) -> Traced:
        return apply(self._rules, text)

    def digits(self, figures: str) -> str:
        return " ".join(self.cardinal(int(char)) for char in figures if char.isdecimal())

    def whole(self, figures: str, gender: str = "") -> str:
        if len(figures) > _MOST_DIGITS or (figures[0] == "0" and len(figures) > 1):
            return self.digits(figures)
        return self.cardinal(int(figures), gender)

    def decimals(self, figures: str) -> str:
        return self.whole(figures) if len(figures) < 3 else self.digits(figures)

    def split(self, written: str) -> tuple[str, str]:
        """The digits before and after the decimal mark."""
        whole, _, decimals = written.replace(" ", "").partition(self.decimal_mark)
        if decimals == "000" and self.decimal_mark == "," and whole[0] != "0":
            whole, decimals = whole + decimals, ""  # "$5,000", grouped as in English.
        if "." in whole and not compiled(r"[1-9]\d{0,2}(?:\.\d{3})+").fullmatch(whole):
            whole, _, decimals = whole.partition(".")
        return whole.replace(".", "").replace(",", ""), decimals

    def number(self, written: str, gender: str = "") -> str:
        whole, decimals = self.split(written)
        if decimals:
            return f"{self.whole(whole)} {self.point} {self.decimals(decimals)}"
        return self.whole(whole, gender)

    def count(self, written: str, noun: Noun) -> str:
        whole, decimals = self.split(written)
        n = None if decimals else int(whole[-_MOST_DIGITS:])
        name = self.form(noun, n)
        millions = n is not None and n > 0 and n % 10**6 == 0
        return (
            f"{self.number(written, noun.gender)} {self.after_million(name) if millions else name}"
        )

    def after_million(self, name: str) -> str:
        return f"{self.of} {name}".lstrip()

    def bare(self, match: Match) -> str:
        written = match[0]
        if not written.isdecimal():
            whole, _ = self.split(written)
            return self.number(written, self.gender_of(self.noun_after(match), int(whole[-3:])))
        if len(written) > 6 and not written.endswith("000"):
            return self.digits(written)
        if len(written) == 4 and 1100 <= int(written) < 2100 and self.is_year(match):
            return self.year(int(written))
        return self.whole(written, self.gender_of(self.noun_after(match), int(written[-3:])))

    def noun_after(self, match: Match) -> str:
        return word_after(match)

    def is_year(self, match: Match) -> bool:
        return word_before(match).lower() in self.year_cues.split() or not word_after(match)

    @cached_property
    def _words(self) -> dict[str, dict[str, str]]:
        names = "signs marks units currencies hundredths scales compass ordinal_suffixes"
        return {name: table(getattr(self, name)) for name in names.split()}

    @cached_property
    def _abbreviations(self) -> dict[str, str]:
        """Each may also start a sentence, and a title may be in capitals."""
        listed = table(self.abbreviations)
        forms = {}
        for short, full in listed.items():
            if len(short) > 3:
                forms[short[0].upper() + short[1:]] = full
            if short.istitle() and len(short) > 2:
                forms[short.upper()] = full
        return forms | listed

    @property
    def stopped_words(self) -> set[str]:
        """The words of its abbreviations that end in a full stop, without it."""
        return {
            word[:-1] for short in self._abbreviations for word in short.split() if word[-1] == "."
        }

    @cached_property
    def _rules(self) -> tuple[Rule, ...]:
        signs, short = self._words["signs"], self._abbreviations
        symbols = [sign for sign in signs if sign not in "−–<>"]
        return (
            *PLAIN_FIGURES,
            saying(AS_CARDINAL, rf"(\d{{1,15}}){AS_CARDINAL}", lambda m: self.cardinal(int(m[1]))),
            saying(AS_ORDINAL, rf"(\d{{1,15}}){AS_ORDINAL}", self._marked_ordinal),
            *address_rules(self._words["marks"], self.digits),
            saying(":", rf"{SCRIPTURE}(?P<it>{VERSE})", self._verse),
            *self._calendar_rules(),
            saying("°º", ANGLE, self._angle),
            *self._time_rules(),
            saying("IVXLC", rf"{STANDING_ROMAN}(?P<stop>\.(?=,| [^\W\d]))?", self._regnal),
            *self.own_rules(),
            saying("IVXLC", STANDING_ROMAN, self._roman),
            *self._suffix_rules(),
            saying(".", r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){2}\.\d\d?(?!\.?\d)", self._version),
            figure(_PHONE, self._phone),
            saying(
                "-",
                r"(?<![\w-])[01]-[89]00-(?=[A-Za-z])",
                lambda m: f"{self.cardinal(int(m[0][0]))}, {self.cardinal(int(m[0][2:5]))}, ",
            ),
            # An English plural, as in "B-29s" and "1980s", is not a count of seconds.
            Rule(
                "s",
                r"(?:(?<=[A-Z]-)\d{1,3}|\b(?:19|20)\d0|(?<=[lL]es )\d0)s\b",
                lambda m: m[0][:-1],
            ),
            figure(
                rf"(?:{self.code_cues})\D{{1,12}}(?P<it>\d{{4,8}})\b",
                lambda m: self.digits(m["it"]),
            ),
            DASHED_SCORE,
            saying("-–−", MINUS, "−"),
            saying(
                "-–~",
                rf"(?<=[\d%°€])(?!-\d/\d) ?[-–~] ?(?=[−{CURRENCY_SIGNS}]?\d)",
                f" {signs['–']} ",
            ),
            saying("−", "−", f"{signs['−']} "),
            figure(rf"(?<![\d:.,]){self.time_pattern}(?![\d:])", self._time),
            saying(
                "/",
                rf"{_FRACTION}(?: ?(?P<unit>{one_of(self._words['units'])})(?![\w']))?",
                self._fraction,
            ),
            *self._amount_rules(),
            saying(
                "".join(key[-1] for key in short),
                rf"(?<![\w.]){one_of(short)}(?:(?!\w)|(?<=\.)(?=\d|[A-Z][a-z]))",
                self._abbreviation,
            ),
            saying(".", r"(?<![\d.])\d++(?:\.\d{1,2}){2,}(?!\d)", self._version),
            saying("/:", r"(?<=\d)[/:](?=\d)", self._figure_joint),
            figure(self.number_pattern, self.bare),
            saying("".join(symbols), one_of(symbols), lambda match: f" {signs[match[0]]} "),
            saying("<>", r"(?<=[\w)] )[<>](?= [\w(])", lambda match: signs.get(match[0])),
            DROP_SYMBOLS,
        )

    def _time_rules(self) -> Iterable[Rule]:
        hour = r"(?<![\d:.,])(?P<hour>[01]?\d|2[0-4])"
        if self.time_cues:
            dotted = r"\d\d?\.[0-5]\d(?![.,]?\d)"
            yield Rule(
                ".",
                rf"(?<!\w)(?i:{one_of(self.time_cues.split())}) (?P<it>{dotted}"
                rf"(?:(?: ?[-–] ?| \w{{1,4}} ){dotted})?)"
                rf"(?! ?(?:[%€$°]|k?[mg]\b|[Ee]uro|[Mm]il|раз))",
                lambda match: match["it"].replace(".", ":"),
            )
        yield saying(
            ":",
            rf"{hour}:(?P<minute>[0-5]\d):(?P<second>[0-5]\d)(?![\d:]){self.time_suffix}",
            self._time_with_seconds,
        )

    def _suffix_rules(self) -> Iterable[Rule]:
        if suffixes := self._words["ordinal_suffixes"]:
            yield figure(
                rf"(?<![\w.,:])([1-9]\d{{0,2}}|1000)({one_of(suffixes)})(?!\w)",
                lambda match: self.ordinal(int(match[1]), suffixes[match[2]]),
            )

    def _calendar_rules(self) -> Iterable[Rule]:
        day, month, year = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>[12]\d{3})"
        yield figure(
            rf"(?<![\d./-]){year}(?P<mark>[-/.]){month}(?P=mark){day}(?![\d-])", self._date
        )
        short_year = r"(?P<year>[12]\d{3}|(?<=\d\d[./]\d\d[./])\d\d|(?<=/)\d\d)"
        yield figure(
            rf"(?<![\d./-]){day}(?P<mark>[./-]){month}(?P=mark){short_year}(?!\.?\d)", self._date
        )
        name = rf"(?i:(?P<month>{one_of(self.months.split())}))(?!\w)"
        yield figure(
            rf"(?<![\d.,]){day}(?:\.|er|º|°)? (?:de )?{name}(?:,? (?:del? )?{year}(?!\d))?",
            self._date,
        )

    def _amount_rules(self) -> Iterable[Rule]:
        known = self._words["currencies"]
        signs = [*known, *(code for code, sign in _CODES.items() if sign in known)]
        currency = f"(?P<currency>{one_of(signs)})"
        amount = rf"(?P<amount>{self.number_pattern})(?:[,.][-–]|/-)?"
        scale = rf"(?: ?(?P<scale>{one_of(self._words['scales'])})(?![\w'\u0900-\u0963]))?"
        yield figure(rf"(?<![\d.,]){amount}{scale} ?(?:de )?{currency}(?!\w| ?\d)", self._money)
        yield figure(rf"(?<!\w){currency} ?{amount}{scale}", self._money)
        unit = rf"(?P<unit>{one_of(self._words['units'])})(?![\w'])"
        yield figure(rf"(?<![\w.,])(?P<amount>{self.number_pattern}) ?{unit}", self._measure)
        yield figure(rf"(?<![\d.,]){amount}{scale.removesuffix('?')}", self._scaled)

    def _date(self, match: Match) -> str | None:
        months, day, month = self.months.split(), int(match["day"]), match["month"]
        if month.isdecimal() and int(month) > 12 >= day and "/" in match[0]:
            day, month = int(month), str(day)  # Written in the American order.
        if not 1 <= day <= 31 or (month.isdecimal() and not 1 <= int(month) <= 12):
            return None
        name = months[int(month) - 1] if month.isdecimal() else month
        said = self.date(day, name, word_before(match).lower())
        if not match["year"]:
            return said
        year = int(match["year"])
        century = 0 if year > 99 else 2000 if year <= 50 else 1900
        return f"{said} {self.dated_year(century + year)}"

    def _time(self, match: Match) -> str:
        return self.time(int(match["hour"]), int(match["minute"] or 0), word_before(match).lower())

    def _phone(self, match: Match) -> str | None:
        groups = compiled(r"\d+").findall(match[0])
        if sum(map(len, groups)) < 7 or (
            match[0].count("-") == len(groups) - 1 == 1 and is_range(*groups)
        ):
            return None
        plus = f"{self._words['signs']['+']} " if match[0][0] == "+" else ""
        return plus + ", ".join(map(self.phone_group, groups))

    def phone_group(self, figures: str) -> str:
        return self.digits(figures)

    def _version(self, match: Match) -> str:
        return f" {self._words['marks']['.']} ".join(map(self.whole, match[0].split(".")))

    def _figure_joint(self, match: Match) -> str:
        if match[0] == ":":
            return f" {self.versus} " if self.versus else " "
        is_one_name = compiled(r"\b(?:24|(?:19|20)\d\d)$").search(
            before(match)
        )  # "24/7", "2019/20"
        return " " if is_one_name else f" {self._words['marks']['/']} "

    def _marked_ordinal(self, match: Match) -> str:
        n = int(match[1])
        return self.ordinal(n) if 0 < n < 1000 else self.cardinal(n)

    def _verse(self, match: Match) -> str:
        return f"{self.cardinal(int(match['chapter']))}, {match['verse']}"

    def _abbreviation(self, match: Match) -> str | None:
        """One letter is an abbreviation only before what it needs: "p. 12", "M. Roy"."""
        if len(match[0]) == 2 and match[0][1] == "." and match[0].isascii():
            following = after(match).lstrip()[:1]
            is_initial = (
                word_before(match).istitle() and match.start() > len(word_before(match)) + 1
            )
            if not (
                following.isdigit()
                if match[0].islower()
                else following.isalpha() and not is_initial
            ):
                return None
        return self._abbreviations[match[0]]

    def _angle(self, match: Match) -> str:
        names = [self._words["units"]["°"], *self.angle_units.split()]
        parts = zip(match.group("degrees", "minutes", "seconds"), names, strict=True)
        said = [self.count(amount, Noun(name)) for amount, name in parts if amount]
        point = match["compass"] or ""
        return " ".join([*said, self._words["compass"].get(point, point)]).rstrip()

    def _time_with_seconds(self, match: Match) -> str:
        if match["second"] == "00":
            return self._time(match)
        seconds = self.count(match["second"].lstrip("0"), Noun(self.angle_units.split()[1]))
        return " ".join(filter(None, [self._time(match), self.conjunction, seconds]))

    def _fraction(self, match: Match) -> str | None:
        top, bottom = int(match["top"]), int(match["bottom"])
        if top >= bottom:
            return None
        unit = Noun(self._words["units"][match["unit"]]) if match["unit"] else None
        if match["whole"]:
            said = self.mixed_number(int(match["whole"]), top, bottom)
            return f"{said} {self.form(unit, None)}" if unit else said
        if unit:
            return self.part_of(top, bottom, unit)
        return self.fraction_before(top, bottom, match)

    def part_of(self, top: int, bottom: int, unit: Noun) -> str:
        of = f" {self.of} " if self.of and bottom > 2 else " "
        return self.fraction(top, bottom, unit.gender) + of + unit.forms[0]

    def fraction_before(self, top: int, bottom: int, match: Match) -> str:
        return self.fraction(top, bottom, self.gender_of(word_after(match), 1))

    def _regnal(self, match: Match) -> str | None:
        name, n, context = word_before(match), roman_value(match["roman"]), before(match)
        titled = any(word in self.royal_titles.split() for word in context.lower().split()[-3:-1])
        # "Juan V. Pérez" has an initial.
        is_initial = len(match["roman"]) == 1 and match["stop"] and after(match)[1:2].isupper()
        if not (name[:1].isupper() and (titled or name.lower() in RULERS)) or n > 39 or is_initial:
            return None
        return self.regnal(n, "f" if name.lower() in QUEENS else "m", context)

    def _roman(self, match: Match) -> str | None:
        written = match["roman"]
        is_counted = word_before(match).lower() in self.counted.split() and written not in "LC"
        if written == "I" and word_after(match).endswith("i"):
            return None  # The Italian article, as in "il libro I promessi sposi".
        is_plain = len(written) > 1 and (written == "XX" or written not in NOT_NUMERALS)
        is_shouted = written == "VI" and word_after(match).isupper()  # "We" in Swedish and Danish.
        return (
            self.cardinal(roman_value(written))
            if is_counted or (is_plain and not is_shouted)
            else None
        )

    def _measure(self, match: Match) -> str:
        return self.count(match["amount"], Noun(self._words["units"][match["unit"]]))

    def _scaled(self, match: Match) -> str:
        return self.count(match["amount"], Noun(self._words["scales"][match["scale"]]))

    def _money(self, match: Match) -> str:
        sign = _CODES.get(match["currency"], match["currency"])
        currency = Noun(self._words["currencies"][sign])
        if match["scale"]:
            return f"{self._scaled(match)} {self.after_million(self.form(currency, 10**6))}"
        whole, decimals = self.split(match["amount"])
        if len(decimals) > 2:
            return self.count(match["amount"], currency)
        main, cents = self.count(whole, currency), str(int(decimals.ljust(2, "0")))
        if cents == "0":
            return main
        if sign not in self._words["hundredths"]:
            return self.count(match["amount"], currency)
        change = self.count(cents, Noun(self._words["hundredths"][sign]))
        if not whole.strip("0"):
            return change
        return main + self.change_joiner + (change if self.names_change else self.whole(cents))
