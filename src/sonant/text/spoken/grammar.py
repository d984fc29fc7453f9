"""The rules that most languages share. A language supplies its words and overrides what differs."""

from collections.abc import Iterable
from functools import cached_property

from sonant.text.spoken.addresses import address_rules
from sonant.text.spoken.context import (
    DROP_SYMBOLS,
    MINUS,
    PLAIN_FIGURES,
    figure,
    saying,
    word_after,
    word_before,
)
from sonant.text.traced import Match, Rule, Traced, apply, compiled, one_of, table

_MOST_DIGITS = 15
_CODES = {"EUR": "€", "USD": "$", "US$": "$", "GBP": "£", "INR": "₹", "Rs": "₹", "Rs.": "₹"}
_PHONE = (
    r"(?<![\w.,])(?:\+\d{1,3}(?:[ .-]?\(?\d{1,5}\)?){2,6}|\(?0\d{1,4}\)?(?:[ /-]\d{2,8}){1,4}"
    r"|\(\d{2,3}\) ?\d{3,5}[ -]\d{4}|\d{2,4}(?:-\d{2,4}){2,}|[6-9]\d{4}[ -]\d{5})(?!\w|[.,]\d)"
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
    change_joiner = " "
    names_change = True  # Or "three euros fifty".
    of = ""  # Joins "million" to its noun.

    def cardinal(self, n: int, gender: str = "") -> str:
        """With a gender, the form used before a noun."""
        raise NotImplementedError

    def year(self, n: int) -> str:
        return self.cardinal(n)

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
            return self.number(written)
        if len(written) > 6 and not written.endswith("000"):
            return self.digits(written)
        if len(written) == 4 and 1100 <= int(written) < 2100 and self.is_year(match):
            return self.year(int(written))
        return self.whole(written, self.gender_of(word_after(match), int(written[-3:])))

    def is_year(self, match: Match) -> bool:
        return word_before(match).lower() in self.year_cues.split() or not word_after(match)

    @cached_property
    def _words(self) -> dict[str, dict[str, str]]:
        names = ("signs", "marks", "units", "currencies", "hundredths", "scales", "abbreviations")
        return {name: table(getattr(self, name)) for name in names}

    @cached_property
    def _rules(self) -> tuple[Rule, ...]:
        signs, short = self._words["signs"], self._words["abbreviations"]
        symbols = [sign for sign in signs if sign not in "−–"]
        return (
            *PLAIN_FIGURES,
            *address_rules(self._words["marks"], self.digits),
            *self._calendar_rules(),
            *self.own_rules(),
            figure(_PHONE, self._phone),
            figure(
                rf"(?:{self.code_cues})\D{{1,12}}(?P<it>\d{{4,8}})\b",
                lambda m: self.digits(m["it"]),
            ),
            saying("-–−", MINUS, f"{signs['−']} "),
            saying("-–", r"(?<=[\d%]) ?[-–] ?(?=\d)", f" {signs['–']} "),
            figure(rf"(?<![\d:.,]){self.time_pattern}(?![\d:])", self._time),
            *self._amount_rules(),
            saying(".", rf"(?<![\w.]){one_of(short)}(?!\w)", lambda match: short[match[0]]),
            saying(".", r"(?<![\d.])\d++(?:\.\d{1,2}){2,}(?!\d)", self._version),
            saying("/:", r"(?<=\d)[/:](?=\d)", self._figure_joint),
            figure(self.number_pattern, self.bare),
            saying("".join(symbols), one_of(symbols), lambda match: f" {signs[match[0]]} "),
            DROP_SYMBOLS,
        )

    def _calendar_rules(self) -> Iterable[Rule]:
        day, month, year = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>[12]\d{3})"
        yield figure(rf"(?<![\d./-]){year}-{month}-{day}(?![\d-])", self._date)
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
        if sum(map(len, groups)) < 7:
            return None
        plus = f"{self._words['signs']['+']} " if match[0][0] == "+" else ""
        return plus + ", ".join(map(self.phone_group, groups))

    def phone_group(self, figures: str) -> str:
        return self.digits(figures)

    def _version(self, match: Match) -> str:
        return f" {self._words['marks']['.']} ".join(map(self.whole, match[0].split(".")))

    def _figure_joint(self, match: Match) -> str:
        return f" {self._words['signs']['–']} " if match[0] == ":" else " "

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
