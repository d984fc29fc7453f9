"""Russian and Polish, where a number governs its noun, and dates are ordinals."""

from collections.abc import Callable, Iterable

from sonant.text.spoken.context import figure, saying, word_before
from sonant.text.spoken.grammar import Noun
from sonant.text.spoken.roman import ROMAN, RULERS, roman_value
from sonant.text.spoken.spellout import Spellout
from sonant.text.traced import Match, Rule, Traced, one_of, word_set


class _Slavic(Spellout):
    stems = ""  # Of the ordinals 1 to 19, 20 to 90, and 100 to 900.

    def form(self, noun: Noun, n: int | None) -> str:
        """A noun's forms are for one, a few, many, and if it differs from a few, a fraction."""
        if len(noun.forms) == 1:
            return noun.forms[0]
        if n is None:
            return noun.forms[3 if len(noun.forms) > 3 else 1]
        if self.is_singular(n):
            return noun.forms[0]
        return noun.forms[1 if n % 10 in (2, 3, 4) and n % 100 // 10 != 1 else 2]

    def is_singular(self, n: int) -> bool:
        return n == 1

    def part_of(self, top: int, bottom: int, unit: Noun) -> str:
        return f"{self.fraction(top, bottom)} {self.form(unit, None)}"

    def stem(self, n: int) -> str:
        """For a number that is a single word below 1,000."""
        return self.stems.split()[n - 1 if n < 20 else 17 + n // 10 if n < 100 else 26 + n // 100]


_GENITIVE_CUES = word_set("до от из около более менее без свыше больше меньше после для")
_YEAR_ENDINGS = {"год": "ый", "года": "ого", "году": "ом", "годом": "ым"}
_CENTURY_ENDINGS = {"": "ый", "е": "ом", "и": "ом", "у": "ому", "ю": "ому", "ом": "ым"}
_SUFFIXES = {
    "й": "ый",
    "я": "ая",
    "е": "ое",
    "го": "ого",
    "м": "ом",
    "му": "ому",
    "ю": "ую",
    "х": "ых",
    "ми": "ыми",
    **{ending: ending for ending in ("ый", "ая", "ое", "ые", "ого", "ому", "ом", "ую", "ых", "ым")},
    **dict.fromkeys(("ой", "ий"), "ый"),
}


class Russian(_Slavic):
    language = "ru"
    stems = """
        перв втор трет четвёрт пят шест седьм восьм девят десят одиннадцат двенадцат тринадцат
        четырнадцат пятнадцат шестнадцат семнадцат восемнадцат девятнадцат двадцат тридцат сороков
        пятидесят шестидесят семидесят восьмидесят девяност сот двухсот трёхсот четырёхсот пятисот
        шестисот семисот восьмисот девятисот
    """
    point = "запятая"
    signs = """
        − минус; – —; + плюс; = равно; & и; × умножить на; ÷ разделить на; % процентов; № номер;
        § параграф; ± плюс-минус; ≈ примерно; √ корень из; < меньше; > больше; ^ в степени
    """
    conjunction = "и"
    time_cues = "в"
    angle_units = "минута/минуты/минут:f секунда/секунды/секунд:f"
    counted = "глава том часть книга раздел акт"
    royal_titles = "царь король королева император императрица папа султан"
    marks = ". точка; / слэш; @ собака; - дефис"
    months = "января февраля марта апреля мая июня июля августа сентября октября ноября декабря"
    units = """
        % процент/процента/процентов; °|°C|°С градус/градуса/градусов; м метр/метра/метров;
        км километр/километра/километров; см сантиметр/сантиметра/сантиметров;
        мм миллиметр/миллиметра/миллиметров; км/ч километр в час/километра в час/километров в час;
        кг килограмм/килограмма/килограммов; г грамм/грамма/граммов; л литр/литра/литров;
        мл миллилитр/миллилитра/миллилитров; ч час/часа/часов; мин минута/минуты/минут:f
    """
    currencies = (
        "₽|руб.|руб|р. рубль/рубля/рублей; $ доллар/доллара/долларов; € евро; £ фунт/фунта/фунтов"
    )
    hundredths = "₽|руб.|руб|р. копейка/копейки/копеек:f; $|€ цент/цента/центов"
    scales = """
        тыс.|тыс тысяча/тысячи/тысяч:f; млн|млн. миллион/миллиона/миллионов;
        млрд|млрд. миллиард/миллиарда/миллиардов
    """
    abbreviations = """
        т._е.|т.е. то есть; т._д.|т.д. так далее; т._п.|т.п. тому подобное; т._к.|т.к. так как;
        ул. улица; напр. например; стр. страница; до_н._э.|до_н.э. до нашей эры;
        н._э.|н.э. нашей эры; проф. профессор; акад. академик; г-н господин; г-жа госпожа;
        и_др. и другие
    """
    code_cues = "PIN|[Кк]од|[Пп]ароль"

    def is_singular(self, n: int) -> bool:
        return n % 10 == 1 and n % 100 != 11

    def cardinal(self, n: int, gender: str = "") -> str:
        said = super().cardinal(n, gender)
        return said.removeprefix("одна ") if 1000 <= n < 2000 else said

    def number(self, written: str, gender: str = "") -> str:
        whole, decimals = self.split(written)
        if not 0 < len(decimals) < 4:
            return super().number(written, gender)
        part = ("десят", "сот", "тысячн")[len(decimals) - 1]
        wholes = self.count(whole, Noun("целая/целых/целых:f"))
        return f"{wholes} {self.count(str(int(decimals)), Noun(f'{part}ая/{part}ых/{part}ых:f'))}"

    def gender_of(self, word: str, n: int) -> str:
        endings = ("а", "я", "у") if n % 10 == 1 else ("ы", "и")
        return "f" if len(word) > 3 and word.endswith(endings) else ""

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{self._ordinal(day, 'ое' if cue in ('сегодня', 'на', 'по') else 'ого')} {month}"

    def dated_year(self, n: int) -> str:
        return self._ordinal(n, "ого")

    def time(self, hour: int, minute: int, cue: str) -> str:
        return f"{self.cardinal(hour)} {self.whole(f'{minute:02}')}"

    def bare(self, match: Match) -> str:
        is_count = match[0].isdecimal() and len(match[0]) < 7 and match[0][0] != "0"
        if is_count and word_before(match).lower() in _GENITIVE_CUES:
            return self.spell(int(match[0]), "cardinal-masculine-genitive")
        return super().bare(match)

    def own_rules(self) -> Iterable[Rule]:
        yield figure(r"(?<![\d.,])([12]\d{3}) (год(?:а|у|ом)?\b|г\.)", self._year)
        yield figure(rf"(?<![\d.,])([1-9]\d{{0,3}})-({one_of(_SUFFIXES)})\b", self._suffixed)
        yield figure(
            r"(?<![\d.,])([2-9]|[1-9]\d{1,2})-(?:ти\b|ух\b|ёх\b|([а-яё]{5,}))", self._combining
        )
        yield saying("IVX", rf"\b({ROMAN})(?= (?:(век|столети)(\w*)|в\.))", self._century)
        yield figure(
            r"(?<![\d.,])([1-9]\d{0,2}) (год(?:а|у)?\b|г\.)(?= (?:до )?н(?:\.|ашей))", self._year
        )
        yield saying("IVX", rf"\b(\w+?)(а|я|ом|ем|у|ю|е) (?P<it>{ROMAN})\b", self._declined_regnal)
        yield Rule("г", r"(?<=ого )г\.", "года")

    def ordinal(self, n: int, gender: str = "m") -> str:
        return self._ordinal(n, "ая" if gender == "f" else "ый")

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        parts = self._ordinal(bottom, "ая" if self.is_singular(top) else "ых")
        return f"{self.cardinal(top, 'f')} {parts}"

    def _declined_regnal(self, match: Match) -> str | None:
        if match[1].lower().replace("павл", "павел") not in RULERS:
            return None
        ending = {"а": "ого", "я": "ого", "у": "ому", "ю": "ому", "е": "ом"}.get(match[2], "ым")
        return self._ordinal(roman_value(match["it"]), ending)

    def _combining(self, match: Match) -> str:
        """The form in "5-ти" and "10-летний"."""
        return self.spell(int(match[1]), "cardinal-masculine-genitive") + (match[2] or "")

    def _century(self, match: Match) -> str:
        if match[2]:
            ending = _CENTURY_ENDINGS.get(match[3], "ого")
        else:
            ending = "ом" if word_before(match).lower() == "в" else "ого"
        return self._ordinal(roman_value(match[1]), ending)

    def _year(self, match: Match) -> str:
        noun = match[2]
        if noun == "г.":
            noun = "году" if word_before(match).lower() == "в" else "года"
        ending = "ому" if word_before(match).lower() == "к" else _YEAR_ENDINGS[noun]
        return f"{self._ordinal(int(match[1]), ending)} {noun}"

    def _suffixed(self, match: Match) -> str:
        n = int(match[1])
        return self._ordinal(n, "ые" if match[2] == "е" and n % 10 == 0 else _SUFFIXES[match[2]])

    def _ordinal(self, n: int, ending: str) -> str:
        """Only the last word of the number is an ordinal."""
        if n % 1000 == 0:
            thousands = self.spell(n // 1000, "cardinal-masculine-genitive") if n > 1000 else ""
            return f"{thousands}тысячн{ending}"
        last = n % 100 if 0 < n % 100 < 20 else n % 10 or n % 100 or n % 1000
        if last == 3:
            soft = {
                "ый": "ий",
                "ая": "ья",
                "ое": "ье",
                "ую": "ью",
            }
            ending = soft.get(ending, ("ьи" if ending[0] == "ы" else "ье") + ending[1:])
        elif ending == "ый" and last in (2, 6, 7, 8, 40):
            ending = "ой"
        return f"{self.cardinal(n - last) if n > last else ''} {self.stem(last)}{ending}".lstrip()


class Polish(_Slavic):
    language = "pl"
    stems = """
        pierwsz drug trzec czwart piąt szóst siódm ósm dziewiąt dziesiąt jedenast dwunast trzynast
        czternast piętnast szesnast siedemnast osiemnast dziewiętnast dwudziest trzydziest
        czterdziest pięćdziesiąt sześćdziesiąt siedemdziesiąt osiemdziesiąt dziewięćdziesiąt
    """
    point = "przecinek"
    signs = """
        − minus; – do; + plus; = równa się; & i; × razy; ÷ przez; % procent; § paragraf;
        < mniejsze niż; > większe niż
    """
    conjunction = "i"
    versus = "do"
    time_cues = "o godz. godzinie godzina"
    angle_units = "minuta/minuty/minut:f sekunda/sekundy/sekund:f"
    counted = "rozdział tom część akt księga"
    royal_titles = "król królowa cesarz papież car"
    marks = ". kropka; / ukośnik; @ małpa; - myślnik"
    months = """
        stycznia lutego marca kwietnia maja czerwca lipca sierpnia września października listopada
        grudnia
    """
    units = """
        % procent; °|°C stopień/stopnie/stopni/stopnia; m metr/metry/metrów/metra;
        km kilometr/kilometry/kilometrów/kilometra; cm centymetr/centymetry/centymetrów/centymetra;
        kg kilogram/kilogramy/kilogramów/kilograma; g gram/gramy/gramów/grama;
        l litr/litry/litrów/litra
    """
    currencies = "zł|PLN złoty/złote/złotych/złotego; € euro; $ dolar/dolary/dolarów/dolara"
    hundredths = "zł|PLN grosz/grosze/groszy; €|$ cent/centy/centów"
    scales = "tys. tysiąc/tysiące/tysięcy/tysiąca; mln milion/miliony/milionów/miliona"
    abbreviations = """
        np. na przykład; itd. i tak dalej; tzn. to znaczy; m.in. między innymi; n.e. naszej ery;
        p.n.e. przed naszą erą; prof. profesor; dr doktor; płk pułkownik; ul. ulica
    """
    code_cues = "PIN|[Kk]od"

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{self._ordinal(day, 'ego')} {month}"

    def dated_year(self, n: int) -> str:
        return self._ordinal(n, "ego")

    def time(self, hour: int, minute: int, cue: str) -> str:
        hours = self._ordinal(hour, "ej" if cue in ("o", "od", "do", "po", "godzinie") else "a")
        return f"{hours} {self.whole(f'{minute:02}')}" if minute else hours

    def own_rules(self) -> Iterable[Rule]:
        yield figure(r"(?<![\d.,])([12]\d{3}) (?:roku\b|r\.)", self._year)
        yield Rule("r", r"(?<=ego )r\.", "roku")
        yield saying("IVX", rf"\b({ROMAN})(?= (wieku\b|wiek\b|w\.))", self._century)
        yield figure(r"(?<![\d.,])([1-9]\d?)-[a-zżź]{0,3}?(ego|ych|ym|ej|[yiae])\b", self._suffixed)

    def gender_of(self, word: str, n: int) -> str:
        return (
            "f" if len(word) > 3 and word.endswith("a" if n == 1 else ("iny", "uty", "by")) else ""
        )

    def ordinal(self, n: int, gender: str = "m") -> str:
        return self._ordinal(n, "a" if gender == "f" else "y")

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        ending = self.form(Noun("a/e/ych"), top)
        part = {100: "setn", 1000: "tysięczn"}.get(bottom)
        return (
            f"{self.cardinal(top, 'f')} {part + ending if part else self._ordinal(bottom, ending)}"
        )

    def _suffixed(self, match: Match) -> str:
        return self._ordinal(int(match[1]), match[2].replace("i", "y"))

    def _century(self, match: Match) -> str:
        is_inside = word_before(match).lower() in ("w", "we")
        return self._ordinal(
            roman_value(match[1]), "y" if match[2] == "wiek" else "ym" if is_inside else "ego"
        )

    def _year(self, match: Match) -> str:
        ending = "ym" if word_before(match).lower() == "w" else "ego"
        return f"{self._ordinal(int(match[1]), ending)} roku"

    def _ordinal(self, n: int, ending: str) -> str:
        """The tens and the units are both ordinals."""
        low = n % 100
        if not low:
            return f"dwutysięczn{ending}" if n == 2000 else self.cardinal(n)
        words = [self.cardinal(n - low)] if n > low else []
        for part in filter(None, (low,) if low < 20 else (low - low % 10, low % 10)):
            soft = part == 3 or (part == 2 and ending != "a")
            words.append(self.stem(part) + ("i" + ending.removeprefix("y") if soft else ending))
        return " ".join(words)


def speaker(language: str) -> Callable[[Traced], Traced]:
    return (Russian() if language == "ru" else Polish()).say
