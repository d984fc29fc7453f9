"""French, Spanish, Italian and Portuguese."""

from collections.abc import Callable, Iterable

from sonant.text.spoken.context import figure, saying
from sonant.text.spoken.grammar import Grammar, Noun
from sonant.text.spoken.roman import ROMAN, roman_value
from sonant.text.spoken.spellout import Spellout
from sonant.text.traced import Match, Rule, Traced, word_set

_NOT_NOUNS = word_set(
    "para pour dans avec entre sobre hasta desde como dalla della alla alle delle"
)
_MASCULINE = word_set("""
    día días dia dias problema problemas programa programas tema temas sistema sistemas mapa mapas
    idioma idiomas planeta planetas
""")


class _Romance(Spellout):
    feminine_endings: tuple[str, ...] = ()

    def gender_of(self, word: str, n: int) -> str:
        if len(word) < 4 or not word.islower() or word in _NOT_NOUNS:
            return "m" if word in ("día", "año", "mes", "an") else ""
        endings = self.feminine_endings
        is_feminine = word.endswith(endings) or word.removesuffix("s").endswith(endings)
        return "f" if is_feminine and word not in _MASCULINE else "m"

    def own_rules(self) -> Iterable[Rule]:
        yield figure(r"(?<![\d.,])([1-9]\d{0,2})\.?([ºª])(?![CF])", self._ordinal)

    def _ordinal(self, match: Match) -> str:
        return self.spell(
            int(match[1]), "ordinal-" + ("feminine" if match[2] == "ª" else "masculine")
        )


class French(_Romance):
    language = "fr"
    feminine_endings = (
        "tion",
        "sion",
        "té",
        "ée",
        "tte",
        "lle",
        "nne",
        "ure",
        "ine",
        "ute",
        "fois",
    )
    point = "virgule"
    names_change = False
    signs = "− moins; – à; + plus; = égale; & et; × fois; % pour cent; € euros"
    marks = ". point; / slash; @ arobase; - tiret; : deux-points"
    months = "janvier février mars avril mai juin juillet août septembre octobre novembre décembre"
    units = """
        % pour cent; °C degré Celsius/degrés Celsius; ° degré/degrés; km kilomètre/kilomètres;
        m mètre/mètres; cm centimètre/centimètres; mm millimètre/millimètres;
        km/h kilomètre-heure/kilomètres-heure; m² mètre carré/mètres carrés; kg kilo/kilos;
        g gramme/grammes; l|L litre/litres; cl centilitre/centilitres; ml millilitre/millilitres;
        h heure/heures:f; min minute/minutes:f; s seconde/secondes:f;
        kWh kilowattheure/kilowattheures; Mo mégaoctet/mégaoctets; Go gigaoctet/gigaoctets
    """
    currencies = "€ euro/euros; $ dollar/dollars; £ livre/livres:f; CHF franc/francs"
    hundredths = "€|CHF centime/centimes; $ cent/cents"
    scales = "M|million|millions million/millions; Md|Mds|milliard|milliards milliard/milliards"
    abbreviations = """
        M. Monsieur; MM. Messieurs; Mme Madame; Mlle Mademoiselle; Dr|Dr. Docteur; etc. et cetera;
        p._ex. par exemple; c.-à-d. c'est-à-dire; n°|N° numéro; av. avenue; env. environ;
        p. page
    """
    time_pattern = r"(?P<hour>[01]?\d|2[0-4])(?::| ?h ?)(?P<minute>[0-5]\d)"

    def spell(self, n: int, rules: str) -> str:
        return super().spell(n, rules).replace("-et-", " et ")

    def form(self, noun: Noun, n: int | None) -> str:
        return noun.forms[0 if n in (0, 1) else -1]

    def after_million(self, name: str) -> str:
        return f"d'{name}" if name[0] in "eh" else f"de {name}"

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{'premier' if day == 1 else self.cardinal(day)} {month}"

    def time(self, hour: int, minute: int, cue: str) -> str:
        hours = self.count(str(hour), Noun("heure/heures:f"))
        return f"{hours} {self.cardinal(minute, 'f')}" if minute else hours

    def phone_group(self, figures: str) -> str:
        return self.whole(figures) if len(figures) == 2 else self.digits(figures)

    def own_rules(self) -> Iterable[Rule]:
        yield figure(r"\b([1-9]\d{0,2})(er|re|ère|e|ème|eme|ᵉ)\b", self._ordinal)
        yield saying("IVX", rf"\b({ROMAN})(e|ème)(?= siècle| arrondissement)", self._ordinal)

    def _ordinal(self, match: Match) -> str:
        n = int(match[1]) if match[1].isdecimal() else roman_value(match[1])
        return self.spell(
            n, "ordinal-" + ("feminine" if match[2] in ("re", "ère") else "masculine")
        )


class Spanish(_Romance):
    language = "es"
    # Latin America also writes 1,250.50.
    number_pattern = (
        rf"(?:\d{{1,3}}(?:,\d{{3}})+\.\d++|\d{{1,3}}(?:,\d{{3}}){{2,}}|{Grammar.number_pattern})"
    )
    feminine_endings = (
        "a",
        "ión",
        "iones",
        "dad",
        "dades",
        "vez",
        "veces",
        "noche",
        "noches",
    )
    point = "coma"
    signs = "− menos; – a; + más; = igual a; & y; × por; % por ciento; € euros"
    marks = ". punto; / barra; @ arroba; - guion; : dos puntos"
    months = """
        enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
    """
    units = """
        % por ciento:n; °C|ºC grado Celsius/grados Celsius; ° grado/grados; km kilómetro/kilómetros;
        m metro/metros; cm centímetro/centímetros; mm milímetro/milímetros;
        km/h kilómetro por hora/kilómetros por hora; m² metro cuadrado/metros cuadrados;
        kg kilo/kilos; g gramo/gramos; l|L litro/litros; ml mililitro/mililitros; h hora/horas:f;
        min minuto/minutos; kWh kilovatio hora/kilovatios hora; GB gigabyte/gigabytes
    """
    currencies = "€ euro/euros; $ dólar/dólares; £ libra/libras:f; MXN peso/pesos"
    hundredths = "€ céntimo/céntimos; $|MXN centavo/centavos"
    scales = "M|millón|millones millón/millones"
    abbreviations = """
        Sr. señor; Sra. señora; Srta. señorita; Dr. doctor; Dra. doctora; Ud. usted; Uds. ustedes;
        etc. etcétera; p._ej. por ejemplo; pág. página; núm.|n.º|nº número; aprox. aproximadamente;
        Av.|Avda. avenida; EE._UU.|EE.UU. Estados Unidos
    """
    code_cues = "PIN|[Cc]ódigo|[Cc]lave"
    change_joiner = " con "
    of = "de"
    time_pattern = rf"{Grammar.time_pattern}(?: ?h\b)?"

    def split(self, written: str) -> tuple[str, str]:
        if written.count(",") > 1 or -1 < written.find(",") < written.find("."):
            whole, _, decimals = written.replace(",", "").partition(".")
            return whole, decimals
        return super().split(written)

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{self.cardinal(day)} de {month}"

    def dated_year(self, n: int) -> str:
        return f"de {self.year(n)}"

    def time(self, hour: int, minute: int, cue: str) -> str:
        return self.cardinal(hour, "f") + (f" y {self.cardinal(minute)}" if minute else "")

    def own_rules(self) -> Iterable[Rule]:
        yield from super().own_rules()
        yield figure(r"\b([13])\.?er\b", lambda match: "primer" if match[1] == "1" else "tercer")
        yield saying("IVX", rf"(?<=siglo ){ROMAN}\b", lambda m: self.cardinal(roman_value(m[0])))


class Italian(_Romance):
    language = "it"
    feminine_endings = ("a", "ione")
    point = "virgola"
    signs = "− meno; – a; + più; = uguale; & e; × per; % per cento; € euro"
    marks = ". punto; / barra; @ chiocciola; - trattino; : due punti"
    months = """
        gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre
        dicembre
    """
    units = """
        % per cento:n; °C grado Celsius/gradi Celsius; ° grado/gradi; km chilometro/chilometri;
        m metro/metri; cm centimetro/centimetri; mm millimetro/millimetri;
        km/h chilometro orario/chilometri orari; m²|mq metro quadrato/metri quadrati;
        kg chilo/chili; g grammo/grammi; l|L litro/litri; ml millilitro/millilitri; h ora/ore:f;
        min minuto/minuti; kWh chilowattora; GB gigabyte
    """
    currencies = "€|euro euro; $ dollaro/dollari; £ sterlina/sterline:f"
    hundredths = "€|euro|$ centesimo/centesimi"
    scales = "mln|milione|milioni milione/milioni; mld|miliardo|miliardi miliardo/miliardi"
    abbreviations = """
        Sig.|sig. signor; Sig.ra|sig.ra signora; Dott.|dott. dottor; Prof.|prof. professor;
        ecc. eccetera; ad_es. ad esempio; pag. pagina; tel. telefono
    """
    code_cues = "PIN|OTP|[Cc]odice"
    change_joiner = " e "
    of = "di"

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{'primo' if day == 1 else self.cardinal(day)} {month}"

    def time(self, hour: int, minute: int, cue: str) -> str:
        hours = "una" if hour == 1 else self.cardinal(hour)
        return f"{hours} e {self.cardinal(minute)}" if minute else hours

    def own_rules(self) -> Iterable[Rule]:
        yield from super().own_rules()
        yield figure(r"(?<![\d.,])([1-9]\d?)(°)(?= [a-z]{4})", self._ordinal)
        yield saying("IVX", rf"\b{ROMAN}(?= secolo)", self._century)

    def _century(self, match: Match) -> str:
        return self.spell(roman_value(match[0]), "ordinal-masculine")


class Portuguese(_Romance):
    language = "pt"
    feminine_endings = (
        "a",
        "ção",
        "ções",
        "dade",
        "dades",
        "vez",
        "vezes",
        "noite",
        "noites",
    )
    point = "vírgula"
    signs = "− menos; – a; + mais; = igual a; & e; × vezes; % por cento; € euros"
    marks = ". ponto; / barra; @ arroba; - hífen; : dois pontos"
    months = (
        "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro"
    )
    units = """
        % por cento; °C|ºC grau Celsius/graus Celsius; ° grau/graus; km quilômetro/quilômetros;
        m metro/metros; cm centímetro/centímetros; mm milímetro/milímetros;
        km/h quilômetro por hora/quilômetros por hora; m² metro quadrado/metros quadrados;
        kg quilo/quilos; g grama/gramas; l|L litro/litros; ml mililitro/mililitros; h hora/horas:f;
        min minuto/minutos; kWh quilowatt-hora/quilowatts-hora; GB gigabyte/gigabytes
    """
    currencies = "R$ real/reais; € euro/euros; $ dólar/dólares; £ libra/libras:f"
    hundredths = "R$|$ centavo/centavos; € cêntimo/cêntimos"
    scales = "mi|milhão|milhões milhão/milhões; bi|bilhão|bilhões bilhão/bilhões"
    abbreviations = """
        Sr. senhor; Sra. senhora; Dr. doutor; Dra. doutora; Prof. professor; etc. et cetera;
        p._ex. por exemplo; pág. página; n.º|nº número; Av. avenida
    """
    code_cues = "PIN|[Cc]ódigo|[Ss]enha"
    change_joiner = " e "
    of = "de"
    time_pattern = r"(?P<hour>[01]?\d|2[0-4])[:h](?P<minute>[0-5]\d)(?:h|min)?"

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{'primeiro' if day == 1 else self.cardinal(day)} de {month}"

    def dated_year(self, n: int) -> str:
        return f"de {self.year(n)}"

    def time(self, hour: int, minute: int, cue: str) -> str:
        if minute:
            return f"{self.cardinal(hour, 'f')} e {self.cardinal(minute)}"
        return self.count(str(hour), Noun("hora/horas:f"))


def speaker(language: str) -> Callable[[Traced], Traced]:
    grammars: dict[str, type[Grammar]] = {
        "fr": French,
        "es": Spanish,
        "it": Italian,
        "pt": Portuguese,
    }
    return grammars[language]().say
