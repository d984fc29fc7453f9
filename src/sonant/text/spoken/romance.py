"""French, Spanish, Italian and Portuguese."""

from collections.abc import Callable, Iterable

from sonant.text.spoken.context import after, figure, saying, word_after
from sonant.text.spoken.grammar import STANDING_ROMAN, Grammar, Noun
from sonant.text.spoken.roman import NOT_NUMERALS, ROMAN, roman_value
from sonant.text.spoken.spellout import Spellout
from sonant.text.traced import Match, Rule, Traced, compiled, one_of, table, word_set

_NOT_NOUNS = word_set("""
    para pour dans avec entre sobre hasta desde como dalla della alla alle delle agora ahora ancora
""")
_MASCULINE = word_set("""
    día días dia dias problema problemas programa programas tema temas sistema sistemas mapa mapas
    mila
    idioma idiomas planeta planetas
""")
# People type a degree sign for the ordinal's raised "o".
_DEGREE_AS_ORDINAL = (
    r"(?<![\d.,−-])([1-9]\d?)\.?°(?= (?!cel|cent|fahr|bajo|sobre|nort"
    r"|lati|long|para|dura|sotto)[a-zA-Z]{3}[a-z])"
)


class _Romance(Spellout):
    feminine_endings = ""
    short_nouns = ""  # Those of under four letters, each with its gender.
    articles = ""  # Each with its gender.
    halves = ""  # Before a masculine noun, before a feminine one, and alone.

    def gender_of(self, word: str, n: int) -> str:
        if len(word) < 4 or not word.islower() or word in _NOT_NOUNS:
            return table(self.short_nouns).get(word, "")
        endings = tuple(self.feminine_endings.split())
        is_feminine = word.endswith(endings) or word.removesuffix("s").endswith(endings)
        return "f" if is_feminine and word not in _MASCULINE else "m"

    def noun_after(self, match: Match) -> str:
        """In "200 mil personas", the number agrees with the people."""
        noun = compiled(r" mil ([^\W\d]{4,})").match(after(match))
        agrees = noun and self.gender_of(noun[1], 2) and not match[0].endswith("1")
        return noun[1] if noun and agrees else word_after(match)

    def ordinal(self, n: int, gender: str = "m") -> str:
        """A gender of "ms" or "fs" is a plural."""
        said = self.spell(n, "ordinal-" + ("feminine" if gender[0] == "f" else "masculine"))
        return said + gender[1:]

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        if bottom == 2:
            return self.halves.split("/")[{"m": 0, "f": 1}.get(gender, 2)]
        return f"{self.cardinal(top, 'm')} {self.parts(bottom, top > 1)}"

    def mixed_number(self, whole: int, top: int, bottom: int) -> str:
        return f"{self.cardinal(whole)} {self.conjunction} {self.fraction(top, bottom, 'm')}"

    def parts(self, bottom: int, many: bool) -> str:
        """The name of a fraction's parts."""
        return self.ordinal(bottom) + "s" * many

    def regnal(self, n: int, gender: str, context: str) -> str:
        return self.ordinal(n, gender) if n <= 10 else self.cardinal(n)

    def own_rules(self) -> Iterable[Rule]:
        articles = table(self.articles)
        # "La II Guerra Mundial"
        yield saying(
            "IVXL",
            rf"\b(?i:(?P<article>{one_of(articles)})) (?P<it>(?=\w\w"
            rf"|[IVX]){STANDING_ROMAN})(?= [A-Z][a-zà-ÿ])",
            lambda match: (
                None
                if match["it"] in NOT_NUMERALS - {"XX"}
                else self.ordinal(roman_value(match["it"]), articles[match["article"].lower()])
            ),
        )


class French(_Romance):
    language = "fr"
    feminine_endings = "tion sion té ée tte lle nne ure ine ute fois"
    point = "virgule"
    names_change = False
    signs = """
        − moins; – à; + plus; = égale; & et; × fois; ÷ divisé par; % pour cent; ‰ pour mille;
        € euros; $ dollars; £ livres; § paragraphe; ± plus ou moins; ≈ environ; √ racine de;
        < inférieur à; > supérieur à; ≤ inférieur ou égal à; ≥ supérieur ou égal à; ° degrés;
        ^2|² au carré; ^ puissance
    """
    conjunction = "et"
    versus = "à"
    angle_units = "minute/minutes:f seconde/secondes:f"
    compass = "N nord; S sud; E est; O|W ouest"
    short_nouns = "an m"
    articles = "le|du|au m; la f"
    halves = "un demi/une demi/un demi"
    ordinal_suffixes = "er|e|è|ème|eme|ième|ᵉ|ᵉʳ|º m; re|ère|ere|ʳᵉ f; ers|es|èmes ms; res|ères fs"
    counted = "chapitre tome acte scène livre partie volume titre article an"
    royal_titles = "roi reine pape empereur impératrice tsar sultan pharaon"
    time_suffix = r"(?: ?h\b)?"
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
    currencies = "€ euro/euros; $ dollar/dollars; £ livre/livres:f; CHF franc/francs; ¥ yen/yens"
    hundredths = "€|CHF centime/centimes; $ cent/cents"
    scales = "M|million|millions million/millions; Md|Mds|milliard|milliards milliard/milliards"
    abbreviations = """
        M. Monsieur; MM. Messieurs; Mme Madame; Mlle Mademoiselle; Dr|Dr. Docteur; etc. et cetera;
        p._ex. par exemple; c.-à-d. c'est-à-dire; n°|N° numéro; av. avenue; env. environ;
        p. page; av._J.-C.|av._J.C.|av._J-C|av._JC|avant_J.-C. avant Jésus-Christ;
        apr._J.-C.|ap._J.-C.|apr._J.C.|apr._J-C|après_J.-C. après Jésus-Christ;
        av._n._è.|av._notre_ère avant notre ère; Mmes Mesdames; Mgr|Mgr. Monseigneur;
        Pr|Pr. Professeur; St|St. Saint; Ste|Ste. Sainte; Cie Compagnie; bd|bd. boulevard;
        cf. voir; chap. chapitre; tél. téléphone; Gal. Général; Lt|Lt. Lieutenant; Cdt Commandant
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

    def parts(self, bottom: int, many: bool) -> str:
        return (
            "tiers"
            if bottom == 3
            else ("quart" if bottom == 4 else self.ordinal(bottom)) + "s" * many
        )

    def mixed_number(self, whole: int, top: int, bottom: int) -> str:
        return super().mixed_number(whole, top, bottom).replace("et un demi", "et demi")

    def part_of(self, top: int, bottom: int, unit: Noun) -> str:
        name = unit.forms[0] if bottom == 2 else self.after_million(unit.forms[0])
        return f"{self.fraction(top, bottom, unit.gender)} {name}"

    def gender_of(self, word: str, n: int) -> str:
        return "m" if word == "mille" else super().gender_of(word, n)

    def regnal(self, n: int, gender: str, context: str) -> str:
        return self.ordinal(n, gender) if n == 1 else self.cardinal(n)

    def own_rules(self) -> Iterable[Rule]:
        yield from super().own_rules()
        yield figure(r"\b2(?:nd|d)(e?s?)\b", lambda match: f"second{match[1]}")
        # With one letter, "Le", "Ce" and "Ver" are words.
        yield saying(
            "IVXL",
            rf"\b(?=[IVXL]{{2}}|I(?:er|re|ère)\b|[VX](?:e|ème"
            rf"|ᵉ)\b)({ROMAN})(er|re|ère|e|è| ?ème|ᵉ)\b",
            lambda match: self.ordinal(
                roman_value(match[1]), "f" if match[2].endswith("re") else "m"
            ),
        )
        yield saying(
            "IVX",
            rf"{STANDING_ROMAN}°?(?= siècle)",
            lambda m: self.ordinal(roman_value(m["roman"])),
        )


class Spanish(_Romance):
    language = "es"
    # Latin America also writes 1,250.50.
    number_pattern = (
        rf"(?:\d{{1,3}}(?:,\d{{3}})+\.\d++|\d{{1,3}}(?:,\d{{3}}){{2,}}|{Grammar.number_pattern})"
    )
    feminine_endings = "a ión iones dad dades vez veces noche noches"
    point = "coma"
    signs = """
        − menos; – a; + más; = igual a; & y; × por; ÷ entre; % por ciento; ‰ por mil; € euros;
        $ dólares; £ libras; § sección; ± más o menos; ≈ aproximadamente; √ raíz de; < menor que;
        > mayor que; ≤ menor o igual que; ≥ mayor o igual que; ° grados; ^2|² al cuadrado;
        ^ elevado a
    """
    conjunction = "y"
    versus = "a"
    time_cues = "las"
    time_suffix = r"(?: ?h\b| horas\b)?"
    angle_units = "minuto/minutos segundo/segundos"
    compass = "N norte; S sur; E este; O|W oeste"
    short_nouns = "día|año|mes|mil|par|pan|pie m; vez|ley|luz f"
    articles = "el|del|al m; la f"
    halves = "medio/media/un medio"
    ordinal_suffixes = """
        º|.º|o|ro|ero|do|to|mo|vo|no m; ª|.ª|a|ra|era|da|ta|ma|va|na f; ros|dos|tos ms;
        ras|das|tas fs
    """
    counted = "siglo siglos capítulo tomo acto escena libro parte volumen título artículo"
    royal_titles = "rey reina papa emperador emperatriz zar sultán faraón"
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
    currencies = "€ euro/euros; $ dólar/dólares; £ libra/libras:f; MXN peso/pesos; ¥ yen/yenes"
    hundredths = "€ céntimo/céntimos; $|MXN centavo/centavos"
    scales = "M|millón|millones millón/millones"
    abbreviations = """
        Sr. señor; Sra. señora; Srta. señorita; Dr. doctor; Dra. doctora; Ud. usted; Uds. ustedes;
        etc. etcétera; p._ej. por ejemplo; pág. página; núm.|n.º|nº número; aprox. aproximadamente;
        Av.|Avda. avenida; EE._UU.|EE.UU. Estados Unidos; a._C.|a.C.|a._de_C. antes de Cristo;
        d._C.|d.C.|d._de_C. después de Cristo; Sres. señores; Prof. profesor; Lic. licenciado;
        Ing. ingeniero; Gral. general; Tte. teniente; Cnel. coronel; Dña.|Dª doña; Sta. santa;
        Sto. santo; Cía. compañía; págs. páginas; tel. teléfono; a._m.|a.m. a eme; p._m.|p.m. pe eme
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
        yield figure(r"\b(\d?[13])\.?(?:er|ᵉʳ)\b", lambda m: self._before_noun(int(m[1])))
        yield figure(
            r"(?<![\w.,])(\d?[13])\.?º(?= [a-z]{3})(?! del?\b)",
            lambda m: self._before_noun(int(m[1])),
        )
        yield figure(_DEGREE_AS_ORDINAL, lambda match: self._before_noun(int(match[1])))

    def _before_noun(self, n: int) -> str:
        return self.ordinal(n).replace("primero", "primer").replace("tercero", "tercer")

    def parts(self, bottom: int, many: bool) -> str:
        if bottom == 3 or 10 < bottom < 100:
            stem = self.cardinal(bottom).replace(" y ", "i").translate(str.maketrans("éó", "eo"))
            return (
                "tercio" if bottom == 3 else stem.removesuffix("a").replace("uno", "un") + "avo"
            ) + "s" * many
        return super().parts(bottom, many)


class Italian(_Romance):
    language = "it"
    feminine_endings = "a ione"
    point = "virgola"
    signs = """
        − meno; – a; + più; = uguale; & e; × per; ÷ diviso; % per cento; ‰ per mille; € euro;
        $ dollari; £ sterline; § paragrafo; ± più o meno; ≈ circa; √ radice di; < minore di;
        > maggiore di; ≤ minore o uguale a; ≥ maggiore o uguale a; ° gradi; ^2|² al quadrato;
        ^ elevato a
    """
    conjunction = "e"
    versus = "a"
    time_cues = "alle dalle ore le delle"
    angle_units = "minuto/minuti secondo/secondi"
    compass = "N nord; S sud; E est; O|W ovest"
    short_nouns = "ora f"
    articles = "il|del|al|nel|dal m; la|della|alla|nella|dalla f"
    halves = "mezzo/mezza/un mezzo"
    ordinal_suffixes = "º|.º|o|esimo m; ª|.ª|a|esima f"
    counted = "capitolo tomo atto scena libro parte volume titolo articolo canto"
    royal_titles = "re regina papa imperatore imperatrice zar sultano faraone"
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
    currencies = "€|euro euro; $ dollaro/dollari; £ sterlina/sterline:f; ¥ yen"
    hundredths = "€|euro|$ centesimo/centesimi"
    scales = "mln|milione|milioni milione/milioni; mld|miliardo|miliardi miliardo/miliardi"
    abbreviations = """
        Sig.|sig. signor; Sig.ra|sig.ra signora; Sig.na|sig.na signorina;
        Dott.|dott. dottor; Prof.|prof. professor;
        ecc. eccetera; ad_es. ad esempio; pag. pagina; tel. telefono; a.C.|a._C. avanti Cristo;
        d.C.|d._C. dopo Cristo; Dott.ssa|dott.ssa dottoressa; Prof.ssa|prof.ssa professoressa;
        Avv.|avv. avvocato; Ing.|ing. ingegner; On. onorevole; Mons. monsignor; Ten. tenente;
        Dr. dottor; n.|n° numero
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
        yield figure(_DEGREE_AS_ORDINAL, lambda match: self.ordinal(int(match[1])))
        century = (
            rf"(?<!\w){ROMAN}°?(?= (?:e (?:il )?[IVX]+ )?(?:secol[oi]|sec\.))"
            rf"|(?<=secolo ){ROMAN}\b(?! [a-z]{{4}})"
        )
        yield saying("IVX", century, lambda match: self.ordinal(roman_value(match[0].rstrip("°"))))
        yield saying("'", r"(?<!\w)'(?=\d{2,3}\b)", "")

    def parts(self, bottom: int, many: bool) -> str:
        return self.ordinal(bottom)[:-1] + ("i" if many else "o")

    def regnal(self, n: int, gender: str, context: str) -> str:
        return self.ordinal(n, gender)


class Portuguese(_Romance):
    language = "pt"
    feminine_endings = "a ção ções dade dades vez vezes noite noites"
    point = "vírgula"
    signs = """
        − menos; – a; + mais; = igual a; & e; × vezes; ÷ dividido por; % por cento; ‰ por mil;
        € euros; $ dólares; £ libras; § parágrafo; ± mais ou menos; ≈ aproximadamente; √ raiz de;
        < menor que; > maior que; ≤ menor ou igual a; ≥ maior ou igual a; ° graus;
        ^2|² ao quadrado; ^ elevado a
    """
    conjunction = "e"
    versus = "a"
    time_cues = "às das"
    time_suffix = r"(?: ?h\b| horas\b)?"
    angle_units = "minuto/minutos segundo/segundos"
    compass = "N norte; S sul; E leste; O|W oeste"
    short_nouns = "vez|lei|mão|luz f"
    articles = "o|do|no|ao m; a|da|na f"
    halves = "meio/meia/um meio"
    ordinal_suffixes = "º|.º|o m; ª|.ª|a f; ºs ms; ªs fs"
    counted = "capítulo tomo ato cena livro parte volume título artigo"
    royal_titles = "rei rainha papa imperador imperatriz czar sultão faraó dom d."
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
    currencies = "R$ real/reais; € euro/euros; $ dólar/dólares; £ libra/libras:f; ¥ iene/ienes"
    hundredths = "R$|$ centavo/centavos; € cêntimo/cêntimos"
    scales = "mi|milhão|milhões milhão/milhões; bi|bilhão|bilhões bilhão/bilhões"
    abbreviations = """
        Sr. senhor; Sra. senhora; Dr. doutor; Dra. doutora; Prof. professor; etc. et cetera;
        p._ex. por exemplo; pág. página; n.º|nº número; Av. avenida; a.C.|a._C. antes de Cristo;
        d.C.|d._C. depois de Cristo; Srta. senhorita; Profa. professora; Eng. engenheiro;
        Gen. general; Ten. tenente; Cel. coronel; Sta. santa; Sto. santo; Ltda. limitada;
        séc. século; tel. telefone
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

    def parts(self, bottom: int, many: bool) -> str:
        if bottom > 10 and bottom % 10:
            return f"{self.cardinal(bottom)} avos"
        return "terço" + "s" * many if bottom == 3 else super().parts(bottom, many)

    def own_rules(self) -> Iterable[Rule]:
        yield from super().own_rules()
        yield figure(_DEGREE_AS_ORDINAL, lambda match: self.ordinal(int(match[1])))
        yield saying(
            "IVX",
            rf"(?i:séculos?|séc\.) (?P<it>{ROMAN})\b",
            lambda match: self.regnal(roman_value(match["it"]), "m", ""),
        )


def speaker(language: str) -> Callable[[Traced], Traced]:
    grammars: dict[str, type[Grammar]] = {
        "fr": French,
        "es": Spanish,
        "it": Italian,
        "pt": Portuguese,
    }
    return grammars[language]().say
