"""German, Dutch, Swedish and Danish."""

from collections.abc import Callable, Iterable

from sonant.text.spoken.context import figure, saying, word_after, word_before
from sonant.text.spoken.grammar import STANDING_ROMAN, Grammar, Noun
from sonant.text.spoken.roman import NOT_NUMERALS, roman_value
from sonant.text.spoken.spellout import Spellout
from sonant.text.traced import Match, Rule, Traced, table, word_set

_DATIVE = word_set(
    "am im vom zum zur beim dem den des seit ab bis einem einen seinem ihrem seinen ihren"
)
_PREPOSITIONS = word_set("in an auf mit von bei nach aus zu seit vor")
_NEUTER = ("gramm", "kilo", "pfund", "jahr", "glas", "prozent", "grad", "dutzend", "stück", "chen")
_AFTER_ARTICLES = table("""
    ein er; eine|der|die|das e; einen|einem|einer|eines|den|dem|des|im|am|zum|zur en
""")


class German(Spellout):
    language = "de"
    year_rules = "numbering-year"
    year_cues = "jahr jahre jahres seit bis von ab anno ende anfang sommer winter herbst"
    point = "Komma"
    names_change = False
    signs = """
        − minus; – bis; + plus; = gleich; & und; × mal; ÷ geteilt durch; % Prozent; ‰ Promille;
        € Euro; $ Dollar; £ Pfund; § Paragraf; §§ Paragrafen; ± plus minus; ≈ ungefähr;
        √ Wurzel aus; < kleiner als; > größer als; ≤ kleiner gleich; ≥ größer gleich; ° Grad;
        ^ hoch; ² hoch zwei
    """
    conjunction = "und"
    versus = "zu"
    time_cues = "um gegen"
    time_suffix = r"(?: Uhr\b)?"
    angle_units = "Minute/Minuten:f Sekunde/Sekunden:f"
    compass = "N Nord; S Süd; O|E Ost; W West"
    counted = "kapitel band teil akt szene buch artikel abschnitt"
    royal_titles = "könig königin kaiser kaiserin papst zar zarin sultan pharao herzog kurfürst"
    marks = ". Punkt; / Schrägstrich; @ at; - Bindestrich; : Doppelpunkt"
    months = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"
    units = """
        % Prozent; °C|°_C Grad Celsius; ° Grad; km Kilometer; m Meter; cm Zentimeter;
        mm Millimeter; km/h Kilometer pro Stunde; m²|qm Quadratmeter; km² Quadratkilometer;
        m³ Kubikmeter; kg Kilogramm; g Gramm; mg Milligramm; t Tonne/Tonnen:f; l|L Liter;
        ml Milliliter; h|Std. Stunde/Stunden:f; min|Min. Minute/Minuten:f; kW Kilowatt;
        s|Sek. Sekunde/Sekunden:f; kWh Kilowattstunde/Kilowattstunden:f; MB Megabyte; GB Gigabyte;
        EL Esslöffel; TL Teelöffel
    """
    currencies = "€|Euro Euro; $ Dollar; £ Pfund; CHF Franken; ¥ Yen"
    hundredths = "€|Euro|$ Cent; £ Penny/Pence; CHF Rappen"
    scales = """
        Mio.|Mio|Million|Millionen Million/Millionen:f; Mrd.|Mrd|Milliarde|Milliarden
        Milliarde/Milliarden:f
    """
    abbreviations = """
        z._B.|z.B. zum Beispiel; d._h.|d.h. das heißt; u._a.|u.a. unter anderem; usw. und so weiter;
        bzw. beziehungsweise; ca. circa; Dr. Doktor; Prof. Professor; Nr. Nummer; Str. Straße;
        inkl. inklusive; ggf. gegebenenfalls; evtl. eventuell; vgl. vergleiche; Hr. Herr;
        Tel. Telefon; v._Chr.|v.Chr. vor Christus; n._Chr.|n.Chr. nach Christus; St. Sankt;
        v._u._Z. vor unserer Zeitrechnung; Jh.|Jhd. Jahrhundert; Frl. Fräulein;
        Lt. Leutnant; Dipl.-Ing. Diplomingenieur; etc. et cetera; z._T. zum Teil;
        u._U. unter Umständen; v._a. vor allem; Abs. Absatz; Abb. Abbildung; Bd. Band;
        Kap. Kapitel; geb. geboren; gest. gestorben; zzgl. zuzüglich; bspw. beispielsweise
    """
    time_pattern = (
        r"(?P<hour>[01]?\d|2[0-4])(?:(?::|\.(?=\d\d(?: bis [\d.:]+)? Uhr))(?P<minute>[0-5]\d)"
        r"|(?= Uhr))(?: Uhr\b)?"
    )

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{self._ordinal(day, cue)} {month}"

    def time(self, hour: int, minute: int, cue: str) -> str:
        return f"{self.cardinal(hour, 'm')} Uhr" + (f" {self.cardinal(minute)}" if minute else "")

    def decimals(self, figures: str) -> str:
        return self.digits(figures)

    def gender_of(self, word: str, n: int) -> str:
        if not word.istitle():
            return ""
        return "f" if word.endswith(("e", "ung", "eit", "ion", "schaft", "Person")) else "m"

    def is_year(self, match: Match) -> bool:
        return super().is_year(match) or word_after(match).islower()

    def own_rules(self) -> Iterable[Rule]:
        yield figure(r"(?<![\d.,])(\d{1,3})\.(?= [^\W\d])", self._dotted)
        yield figure(r"(?<=\bam )(\d\d?)(?=\.$)", self._dotted)
        yield saying("IVXL", rf"{STANDING_ROMAN}\.(?= [^\W\d])", self._dotted_roman)
        yield figure(r"\b(\d{1,3})\.?s?te([mnrs]?)\b", lambda m: self.ordinal(int(m[1])) + m[2])
        yield figure(r"\b(10{1,3})stel\b", lambda match: self._part(int(match[1])))
        yield figure(
            r"(?<![\w.,])(\d{1,4})(?:'?(ern?\b)|-?(fach|mal\b|[A-Za-zäöü]{2,12}ig(?:e[mnrs]?)?\b))",
            self._compound,
        )

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        if bottom == 2:
            return {"m": "ein halber", "f": "eine halbe", "n": "ein halbes"}.get(gender, "einhalb")
        return f"{self.cardinal(top, 'm')} {self._part(bottom)}"

    def fraction_before(self, top: int, bottom: int, match: Match) -> str:
        """After an article, a half is an adjective that agrees with it."""
        ending = _AFTER_ARTICLES.get(word_before(match).lower())
        is_neuter = word_after(match).lower().endswith(_NEUTER)
        if ending is None or top > 1:
            return self.fraction(
                top, bottom, "n" if is_neuter else self.gender_of(word_after(match), 1)
            )
        ending = "es" if is_neuter and ending == "er" else ending
        return f"halb{ending}" if bottom == 2 else self._part(bottom)

    def part_of(self, top: int, bottom: int, unit: Noun) -> str:
        gender = "n" if unit.forms[0].lower().endswith(_NEUTER) else unit.gender
        return f"{self.fraction(top, bottom, gender)} {unit.forms[0]}"

    def mixed_number(self, whole: int, top: int, bottom: int) -> str:
        return self.cardinal(whole, "m") + " " * (bottom > 2) + self.fraction(top, bottom)

    def regnal(self, n: int, gender: str, context: str) -> str:
        is_dative = any(
            word in _PREPOSITIONS | {"unter"} for word in context.lower().split()[-3:-1]
        )
        article = (
            ("der" if gender == "f" else "dem") if is_dative else "die" if gender == "f" else "der"
        )
        return f"{article} {self.ordinal(n).capitalize()}{'n' * is_dative}"

    def _part(self, bottom: int) -> str:
        return (
            self.ordinal(bottom).removeprefix("ein") if bottom > 99 else self.ordinal(bottom)
        ).capitalize() + "l"

    def _compound(self, match: Match) -> str:
        """Such as "1980er", "3fach" and "20-jährig"."""
        n = int(match[1])
        return self.year(n) + match[2] if match[2] else self.cardinal(n, "m") + match[3].lower()

    def _dotted_roman(self, match: Match) -> str | None:
        is_initial = len(match["roman"]) == 1 and word_before(match).lower() not in _AFTER_ARTICLES
        if is_initial or match["roman"] in NOT_NUMERALS - {"XX"}:
            return None
        return self._dotted(match)

    def _dotted(self, match: Match) -> str:
        words = match.string[: match.start()].lower().split()[-2:]
        governed = len(words) == 2 and words[0] in _PREPOSITIONS and words[1] == "der"
        n = int(match[1]) if match[1].isdecimal() else roman_value(match[1])
        return self._ordinal(n, "dem" if governed else word_before(match).lower())

    def _ordinal(self, n: int, cue: str) -> str:
        ending = "n" if cue in _DATIVE else "" if cue in ("der", "die", "das", "eine") else "r"
        return self.ordinal(n) + ending


class Dutch(Spellout):
    language = "nl"
    masculine = feminine = "cardinal"
    year_rules = "numbering-year"
    year_cues = "in sinds van tot jaar uit"
    point = "komma"
    names_change = False
    signs = """
        − min; – tot; + plus; = is; & en; × keer; ÷ gedeeld door; % procent; € euro; § paragraaf;
        ± plusminus; ≈ ongeveer; √ wortel; < kleiner dan; > groter dan; ° graden; ^ tot de macht
    """
    conjunction = "en"
    versus = "tegen"
    time_cues = "om"
    time_suffix = r"(?: uur\b)?"
    angle_units = "minuut/minuten seconde/seconden"
    compass = "N noord; S zuid; O|E oost; W west"
    ordinal_suffixes = "e|de|ste m"
    counted = "hoofdstuk deel boek artikel"
    royal_titles = "koning koningin keizer paus tsaar sultan"
    marks = ". punt; / slash; @ apenstaartje; - streepje; : dubbele punt"
    months = (
        "januari februari maart april mei juni juli augustus september oktober november december"
    )
    units = """
        % procent; °C graad Celsius/graden Celsius; ° graad/graden; km kilometer; m meter;
        cm centimeter; mm millimeter; km/u|km/h kilometer per uur; m² vierkante meter; kg kilo;
        g gram; l|L liter; ml milliliter; min minuut/minuten; kWh kilowattuur; GB gigabyte
    """
    currencies = "€|euro euro; $ dollar; £ pond"
    hundredths = "€|euro|$ cent"
    scales = "mln|miljoen miljoen; mld|miljard miljard"
    abbreviations = """
        bijv.|bv. bijvoorbeeld; o.a. onder andere; d.w.z. dat wil zeggen; enz. enzovoort;
        dhr.|Dhr. de heer; mevr.|Mevr. mevrouw; dr.|Dr. dokter; nr. nummer; ca. circa;
        v.Chr.|v._Chr. voor Christus; n.Chr.|n._Chr. na Christus; prof.|Prof. professor; St. Sint;
        ir. ingenieur; drs. doctorandus; blz. bladzijde; m.a.w. met andere woorden
    """
    time_pattern = (
        r"(?P<hour>[01]?\d|2[0-4])(?::|\.(?=\d\d(?: tot [\d.:]+)? uur))"
        r"(?P<minute>[0-5]\d)(?: uur\b)?"
    )

    def cardinal(self, n: int, gender: str = "") -> str:
        return "één" if n == 1 else super().cardinal(n)

    def time(self, hour: int, minute: int, cue: str) -> str:
        return f"{self.cardinal(hour)} uur" + (f" {self.cardinal(minute)}" if minute else "")

    def own_rules(self) -> Iterable[Rule]:
        yield saying("'", r"(?<!\w)'(?=\d\d\b)", "")

    def gender_of(self, word: str, n: int) -> str:
        return "m" if len(word) > 3 else ""

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        if bottom == 2:
            return "een halve" if gender else "een half"
        parts = "kwart" if bottom == 4 else self.ordinal(bottom)
        return f"{'een' if top == 1 else self.cardinal(top)} {parts}"

    def fraction_before(self, top: int, bottom: int, match: Match) -> str:
        said = super().fraction_before(top, bottom, match)
        return said.removeprefix("een ") if word_before(match).lower() == "een" else said

    def regnal(self, n: int, gender: str, context: str) -> str:
        return f"de {self.ordinal(n).capitalize()}"


class Swedish(Spellout):
    language = "sv"
    masculine = feminine = "cardinal-reale"
    year_rules = "numbering-year"
    year_cues = "år sedan från till"
    point = "komma"
    ordinal_rules = "ordinal-reale"
    signs = """
        − minus; – till; + plus; = är lika med; & och; × gånger; ÷ delat med; % procent;
        § paragraf; < mindre än; > större än; ° grader
    """
    conjunction = "och"
    time_cues = "klockan kl. kl"
    angle_units = "minut/minuter sekund/sekunder"
    compass = "N nord; S syd; O|E ost; W väst"
    ordinal_suffixes = ":a|:e m"
    counted = "kapitel del akt"
    royal_titles = "kung drottning kejsar påve tsar"
    marks = ". punkt; / snedstreck; @ snabel-a; - bindestreck"
    months = "januari februari mars april maj juni juli augusti september oktober november december"
    units = """
        % procent; °C grad Celsius/grader Celsius; ° grad/grader; km kilometer; m meter;
        cm centimeter; km/h kilometer i timmen; kg kilo:n; g gram:n; l liter; dl deciliter
    """
    currencies = "kr|SEK krona/kronor; € euro; $ dollar; £ pund:n"
    hundredths = "kr|SEK öre:n; €|$ cent"
    scales = "miljon|miljoner miljon/miljoner; miljard|miljarder miljard/miljarder"
    abbreviations = """
        t.ex. till exempel; bl.a. bland annat; dvs. det vill säga; kl. klockan; f.Kr. före Kristus;
        e.Kr. efter Kristus; dr. doktor; prof. professor; S:t Sankt; osv. och så vidare; ca cirka
    """
    change_joiner = " och "

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{self.ordinal(day)} {month}"

    def own_rules(self) -> Iterable[Rule]:
        yield figure(r"\b(\d{1,3}0)-(tal\w*)", lambda match: self.year(int(match[1])) + match[2])

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        part = self.ordinal(bottom).removeprefix("ett" if bottom > 99 else " ").strip()
        name = "halv" if bottom == 2 else part.removesuffix("de" if bottom > 4 else " ") + "del"
        return f"{self.cardinal(top, 'm')} {name}{'ar' * (top > 1)}"

    def regnal(self, n: int, gender: str, context: str) -> str:
        said = self.ordinal(n)
        return f"den {said[:-1] + 'e' if gender == 'm' and said[-1] == 'a' else said}"


class Danish(Spellout):
    language = "da"
    masculine = feminine = "cardinal-common"
    year_cues = "i år siden fra til"
    point = "komma"
    signs = """
        − minus; – til; + plus; = er lig med; & og; × gange; ÷ divideret med; % procent;
        § paragraf; < mindre end; > større end; ° grader
    """
    conjunction = "og"
    time_cues = "klokken kl. kl"
    angle_units = "minut/minutter:n sekund/sekunder:n"
    compass = "N nord; S syd; E øst; W vest"
    counted = "kapitel del akt bind"
    royal_titles = "kong dronning kejser pave zar"
    marks = ". punktum; / skråstreg; @ snabel-a; - bindestreg"
    months = "januar februar marts april maj juni juli august september oktober november december"
    units = """
        %|pct. procent; °C grad Celsius/grader Celsius; ° grad/grader; km kilometer; m meter;
        cm centimeter; km/t kilometer i timen; kg kilo:n; g gram:n; l liter; dl deciliter
    """
    currencies = "kr.|kr|DKK krone/kroner; € euro; $ dollar; £ pund:n"
    hundredths = "kr.|kr|DKK øre; €|$ cent"
    scales = "mio.|million|millioner million/millioner; mia. milliard/milliarder"
    abbreviations = """
        f.eks. for eksempel; bl.a. blandt andet; dvs. det vil sige; kl. klokken; f.Kr. før Kristus;
        e.Kr. efter Kristus; dr. doktor; prof. professor; hr. herre; Skt. Sankt; osv. og så videre
    """
    change_joiner = " og "

    def year(self, n: int) -> str:
        return self.spell(n, "numbering-year" if n < 2000 else "numbering")

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{self.ordinal(day)} {month}"

    def own_rules(self) -> Iterable[Rule]:
        yield figure(r"(?<![\d.,])(\d\d?)\.(?= [a-zæøå])", lambda m: self.ordinal(int(m[1])))
        yield figure(
            r"\b(\d{1,3}0)'(er(?:ne)?)\b", lambda m: self.year(int(m[1])).removesuffix("e") + m[2]
        )

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        name = "halv" if bottom == 2 else f"{self.ordinal(bottom)}del{'e' * (top > 1)}"
        return f"{self.cardinal(top, 'm')} {name}"

    def regnal(self, n: int, gender: str, context: str) -> str:
        return f"den {self.ordinal(n)}"

    def ordinal(self, n: int, gender: str = "m") -> str:
        return self.spell(n, "ordinal-common").replace("etog", "enog")


def speaker(language: str) -> Callable[[Traced], Traced]:
    grammars: dict[str, type[Grammar]] = {"de": German, "nl": Dutch, "sv": Swedish, "da": Danish}
    return grammars[language]().say
