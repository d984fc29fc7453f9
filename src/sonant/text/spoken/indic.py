"""Eleven languages of India: lakh and crore, rupees, and day-first dates."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from sonant.text.spoken.context import SPACED_THOUSANDS, figure
from sonant.text.spoken.grammar import Grammar
from sonant.text.spoken.indic_words import PARTS, WORDS
from sonant.text.traced import Match, Rule, Traced, compiled

_CRORE = 10**7
_LIBRARY_LIMIT = 10**9
_RUPEE_SIGNS = "₹|रु.|रु|रू.|৳|ரூ.|రూ.|ರೂ.|રૂ.|ਰੁ."
# "One" has its own form before a noun.
_ONE = {"ta": "ஒரு", "te": "ఒక", "ml": "ഒരു"}
_TAMIL_VOWEL_SIGNS = {"ஒ": "ொ", "இ": "ி", "ஐ": "ை", "ஆ": "ா", "ஏ": "ே", "எ": "ெ"}
_HINDI_ORDINALS = {"1": "पहल", "2": "दूसर", "3": "तीसर", "4": "चौथ", "6": "छठ"}


def _table(keys: str, words: Iterable[str]) -> str:
    return ";".join(f"{key} {word}" for key, word in zip(keys.split(), words, strict=True))


class Indic(Grammar):
    number_pattern = r"(?:\d{1,3}(?:,\d{2,3})*,\d{3}(?!\d)|\d++)(?:\.\d++)?"
    decimal_mark = "."
    code_cues = "OTP|PIN|ओटीपी|पिन|कोड"

    def __init__(self, language: str) -> None:
        words = WORDS[language]
        rupee, paisa, *foreign = words.money.split()
        percent, degree, celsius, *measures = words.units.split()
        self._language, self._hundred = language, words.hundred
        self._half, self._over, self.angle_units = PARTS[language].split(maxsplit=2)
        self._crore = words.scales.split()[-1]
        self.point, self.months, self.abbreviations = words.point, words.months, words.titles
        self.signs = _table("− – + =", words.signs.split())
        self.marks = _table(". / @ -", words.marks.split())
        self.currencies = _table(f"{_RUPEE_SIGNS} $ € £", [rupee, *foreign])
        self.hundredths = f"{_RUPEE_SIGNS} {paisa}"
        self.scales = _table(words.scales, words.scales.split())
        self.units = _table(
            "% ° °C km|किमी m kg|किग्रा g l|L", [percent, degree, f"{degree} {celsius}", *measures]
        )

    def cardinal(self, n: int, gender: str = "") -> str:
        if n == 1 and gender and self._language in _ONE:
            return _ONE[self._language]
        if n < _LIBRARY_LIMIT:
            return _spell(n, self._language)
        rest = f" {self.cardinal(n % _CRORE)}" if n % _CRORE else ""
        return f"{self.cardinal(n // _CRORE)} {self._crore}{rest}"

    def year(self, n: int) -> str:
        if not self._hundred or not 1100 <= n < 2000:
            return self.cardinal(n)
        rest = f" {self.cardinal(n % 100)}" if n % 100 else ""
        return f"{self.cardinal(n // 100)}{self._hundred}{rest}"

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        return (
            self._half
            if bottom == 2
            else f"{self.cardinal(top)} {self._over} {self.cardinal(bottom)}"
        )

    def own_rules(self) -> Iterable[Rule]:
        yield SPACED_THOUSANDS

    def is_year(self, match: Match) -> bool:
        return True  # Counting in hundreds is also natural for an amount.

    def decimals(self, figures: str) -> str:
        return self.digits(figures)

    def bare(self, match: Match) -> str:
        # An amount this large is written with commas, so this is a PIN code or a password.
        is_code = len(match[0]) == 6 and match[0].isdecimal() and not match[0].endswith("00")
        return self.digits(match[0]) if is_code else super().bare(match)


class Hindi(Indic):
    time_pattern = rf"{Grammar.time_pattern}(?: बजे)?"
    time_suffix = "(?: बजे)?"

    def time(self, hour: int, minute: int, cue: str) -> str:
        if not minute:
            return f"{self.cardinal(hour)} बजे"
        return f"{self.cardinal(hour)} बजकर {self.cardinal(minute)} मिनट"

    def own_rules(self) -> Iterable[Rule]:
        yield from super().own_rules()
        yield figure(r"(?<![\d.,])(\d{1,4})(वाँ|वां|वीं|वें|[लरथठ][ाीे])(?![ऀ-ॣ])", self._ordinal)

    def ordinal(self, n: int, gender: str = "m") -> str:
        stem = _HINDI_ORDINALS.get(str(n))
        return f"{stem}ा" if stem else f"{self.cardinal(n)}वाँ"

    def mixed_number(self, whole: int, top: int, bottom: int) -> str:
        if bottom == 2:
            return {1: "डेढ़", 2: "ढाई"}.get(whole, f"साढ़े {self.cardinal(whole)}")
        return f"{self.cardinal(whole)} सही {self.fraction(top, bottom)}"

    def _ordinal(self, match: Match) -> str:
        if match[1] in _HINDI_ORDINALS:
            return _HINDI_ORDINALS[match[1]] + match[2][1]
        return self.cardinal(int(match[1])) + match[2]


@lru_cache(maxsize=4096)
def _spell(n: int, language: str) -> str:
    """The library's words, with its known slips put right."""
    from indic_numtowords import num2words

    words = " ".join(num2words(n, lang=language).replace("\u200c", "").split())
    if language == "mr":
        return words.replace("हज़ार", "हजार")
    if language == "kn":  # "Thousand" and "lakh" take their linking form only when more follows.
        return compiled("(?:(?<=ಸಾವಿರ)|(?<=ಲಕ್ಷ))ದ$").sub("", words)
    if language == "ta":  # Tens join a unit that starts with a vowel.
        return compiled("(?<=பத்த)ு ([ஒஇஐஆஏஎ])").sub(lambda m: _TAMIL_VOWEL_SIGNS[m[1]], words)
    return words


def speaker(language: str) -> Callable[[Traced], Traced]:
    return (Hindi if language == "hi" else Indic)(language).say
