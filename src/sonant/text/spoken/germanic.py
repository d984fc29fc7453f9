"""German, Dutch, Swedish and Danish."""

from collections.abc import Callable, Iterable

from sonant.text.spoken.context import figure, word_after, word_before
from sonant.text.spoken.grammar import Grammar
from sonant.text.spoken.spellout import Spellout
from sonant.text.traced import Match, Rule, Traced, word_set

_DATIVE = word_set(
    "am im vom zum zur beim dem den des seit ab bis einem einen seinem ihrem seinen ihren"
)
_PREPOSITIONS = word_set("in an auf mit von bei nach aus zu seit vor")


class German(Spellout):
    language = "de"
    year_rules = "numbering-year"
    year_cues = "jahr jahre jahres seit bis von ab anno ende anfang sommer winter herbst"
    point = "Komma"
    names_change = False
    signs = "− minus; – bis; + plus; = gleich; & und; × mal; % Prozent; € Euro; § Paragraf"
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
    currencies = "€|Euro Euro; $ Dollar; £ Pfund; CHF Franken"
    hundredths = "€|Euro|$ Cent; £ Penny/Pence; CHF Rappen"
    scales = """
        Mio.|Mio|Million|Millionen Million/Millionen:f; Mrd.|Mrd|Milliarde|Milliarden
        Milliarde/Milliarden:f
    """
    abbreviations = """
        z._B.|z.B. zum Beispiel; d._h.|d.h. das heißt; u._a.|u.a. unter anderem; usw. und so weiter;
        bzw. beziehungsweise; ca. circa; Dr. Doktor; Prof. Professor; Nr. Nummer; Str. Straße;
        inkl. inklusive; ggf. gegebenenfalls; evtl. eventuell; vgl. vergleiche; Hr. Herr;
        Tel. Telefon
    """
    time_pattern = (
        r"(?P<hour>[01]?\d|2[0-4])(?:(?::|\.(?=\d\d Uhr))(?P<minute>[0-5]\d)|(?= Uhr))(?: Uhr\b)?"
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
        yield figure(r"\b(1\d{3}|\d0)er\b", lambda match: f"{self.year(int(match[1]))}er")

    def _dotted(self, match: Match) -> str:
        words = match.string[: match.start()].lower().split()[-2:]
        governed = len(words) == 2 and words[0] in _PREPOSITIONS and words[1] == "der"
        return self._ordinal(int(match[1]), "dem" if governed else word_before(match).lower())

    def _ordinal(self, n: int, cue: str) -> str:
        ending = "n" if cue in _DATIVE else "" if cue in ("der", "die", "das", "eine") else "r"
        return self.spell(n, "ordinal") + ending


class Dutch(Spellout):
    language = "nl"
    masculine = feminine = "cardinal"
    year_rules = "numbering-year"
    year_cues = "in sinds van tot jaar uit"
    point = "komma"
    names_change = False
    signs = "− min; – tot; + plus; = is; & en; × keer; % procent; € euro"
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
        dhr.|Dhr. de heer; mevr.|Mevr. mevrouw; dr.|Dr. dokter; nr. nummer; ca. circa
    """
    time_pattern = r"(?P<hour>[01]?\d|2[0-4])(?::|\.(?=\d\d uur))(?P<minute>[0-5]\d)(?: uur\b)?"

    def cardinal(self, n: int, gender: str = "") -> str:
        return "één" if n == 1 else super().cardinal(n)

    def time(self, hour: int, minute: int, cue: str) -> str:
        return f"{self.cardinal(hour)} uur" + (f" {self.cardinal(minute)}" if minute else "")

    def own_rules(self) -> Iterable[Rule]:
        yield figure(r"\b(\d{1,3})(?:e|de|ste)\b", lambda m: self.spell(int(m[1]), "ordinal"))


class Swedish(Spellout):
    language = "sv"
    masculine = feminine = "cardinal-reale"
    year_rules = "numbering-year"
    year_cues = "år sedan från till"
    point = "komma"
    signs = "− minus; – till; + plus; = är lika med; & och; % procent"
    marks = ". punkt; / snedstreck; @ snabel-a; - bindestreck"
    months = "januari februari mars april maj juni juli augusti september oktober november december"
    units = """
        % procent; °C grad Celsius/grader Celsius; ° grad/grader; km kilometer; m meter;
        cm centimeter; km/h kilometer i timmen; kg kilo:n; g gram:n; l liter; dl deciliter
    """
    currencies = "kr|SEK krona/kronor; € euro; $ dollar"
    hundredths = "kr|SEK öre:n; €|$ cent"
    scales = "miljon|miljoner miljon/miljoner; miljard|miljarder miljard/miljarder"
    abbreviations = "t.ex. till exempel; bl.a. bland annat; dvs. det vill säga; kl. klockan"
    change_joiner = " och "

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{self.spell(day, 'ordinal-reale')} {month}"

    def own_rules(self) -> Iterable[Rule]:
        yield figure(r"\b(\d{1,3}):[ae]\b", lambda m: self.spell(int(m[1]), "ordinal-reale"))


class Danish(Spellout):
    language = "da"
    masculine = feminine = "cardinal-common"
    year_cues = "i år siden fra til"
    point = "komma"
    signs = "− minus; – til; + plus; = er lig med; & og; % procent"
    marks = ". punktum; / skråstreg; @ snabel-a; - bindestreg"
    months = "januar februar marts april maj juni juli august september oktober november december"
    units = """
        %|pct. procent; °C grad Celsius/grader Celsius; ° grad/grader; km kilometer; m meter;
        cm centimeter; km/t kilometer i timen; kg kilo:n; g gram:n; l liter; dl deciliter
    """
    currencies = "kr.|kr|DKK krone/kroner; € euro; $ dollar"
    hundredths = "kr.|kr|DKK øre; €|$ cent"
    scales = "mio.|million|millioner million/millioner; mia. milliard/milliarder"
    abbreviations = "f.eks. for eksempel; bl.a. blandt andet; dvs. det vil sige; kl. klokken"
    change_joiner = " og "

    def year(self, n: int) -> str:
        return self.spell(n, "numbering-year" if n < 2000 else "numbering")

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{self._ordinal(day)} {month}"

    def own_rules(self) -> Iterable[Rule]:
        yield figure(r"(?<![\d.,])(\d\d?)\.(?= [a-zæøå])", lambda m: self._ordinal(int(m[1])))

    def _ordinal(self, n: int) -> str:
        return self.spell(n, "ordinal-common").replace("etog", "enog")


def speaker(language: str) -> Callable[[Traced], Traced]:
    grammars: dict[str, type[Grammar]] = {"de": German, "nl": Dutch, "sv": Swedish, "da": Danish}
    return grammars[language]().say
