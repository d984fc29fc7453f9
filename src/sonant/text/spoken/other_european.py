"""Finnish, Greek and Turkish. Numbers are said in their dictionary form."""

from collections.abc import Callable, Iterable

from sonant.text.spoken.context import figure, saying
from sonant.text.spoken.grammar import STANDING_ROMAN, Grammar, Noun
from sonant.text.spoken.roman import roman_value
from sonant.text.spoken.spellout import Spellout
from sonant.text.traced import Rule, Traced


class Finnish(Spellout):
    language = "fi"
    masculine = feminine = "numbering"
    point = "pilkku"
    signs = "− miinus; – viiva; + plus; = on; & ja; × kertaa; ÷ jaettuna; % prosenttia; § pykälä"
    conjunction = "ja"
    time_cues = "klo kello"
    angle_units = "minuutti/minuuttia sekunti/sekuntia"
    counted = "luku osa"
    royal_titles = "kuningas kuningatar keisari paavi"
    marks = ". piste; / kautta; @ ät; - viiva"
    months = """
        tammikuuta helmikuuta maaliskuuta huhtikuuta toukokuuta kesäkuuta heinäkuuta elokuuta
        syyskuuta lokakuuta marraskuuta joulukuuta
    """
    units = """
        % prosentti/prosenttia; °|°C aste/astetta; km kilometri/kilometriä; m metri/metriä;
        cm senttimetri/senttimetriä; kg kilo/kiloa; g gramma/grammaa; l litra/litraa
    """
    currencies = "€ euro/euroa; $ dollari/dollaria; £ punta/puntaa"
    hundredths = "€|$ sentti/senttiä"
    scales = "milj.|miljoonaa miljoona/miljoonaa; mrd. miljardi/miljardia"
    abbreviations = """
        esim. esimerkiksi; jne. ja niin edelleen; klo kello; eKr.|eaa. ennen ajanlaskun alkua;
        jKr. jälkeen ajanlaskun alun; prof. professori; tri tohtori
    """
    code_cues = "PIN|[Kk]oodi"

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{self.ordinal(day)} {month}"

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        part = {100: "sadas", 1000: "tuhannes"}.get(bottom) or self.ordinal(bottom)
        return "puoli" if bottom == 2 else f"{self.cardinal(top)} {part}osa{'a' * (top > 1)}"

    def part_of(self, top: int, bottom: int, unit: Noun) -> str:
        return f"{self.fraction(top, bottom)} {unit.forms[-1]}"

    def own_rules(self) -> Iterable[Rule]:
        yield figure(
            r"(?<![\d.,])(\d\d?)(?:\.(?= [a-zäö])|:s\b)", lambda m: self.ordinal(int(m[1]))
        )


class Greek(Spellout):
    language = "el"
    point = "κόμμα"
    signs = "− μείον; – έως; + συν; = ίσον; & και; × επί; ÷ διά; % τοις εκατό"
    conjunction = "και"
    versus = "προς"
    time_cues = "στις"
    angle_units = "λεπτό/λεπτά:n δευτερόλεπτο/δευτερόλεπτα:n"
    ordinal_suffixes = "ος m; η f; ο n"
    marks = ". τελεία; / κάθετος; @ παπάκι; - παύλα"
    months = """
        Ιανουαρίου Φεβρουαρίου Μαρτίου Απριλίου Μαΐου Ιουνίου Ιουλίου Αυγούστου Σεπτεμβρίου
        Οκτωβρίου Νοεμβρίου Δεκεμβρίου
    """
    units = """
        % τοις εκατό:n; °|°C βαθμός/βαθμοί; km|χλμ. χιλιόμετρο/χιλιόμετρα:n; m μέτρο/μέτρα:n;
        cm εκατοστό/εκατοστά:n; kg κιλό/κιλά:n; g γραμμάριο/γραμμάρια:n
    """
    currencies = "€ ευρώ:n; $ δολάριο/δολάρια:n"
    hundredths = "€ λεπτό/λεπτά:n; $ σεντ:n"
    scales = "εκατ. εκατομμύριο/εκατομμύρια:n; δισ. δισεκατομμύριο/δισεκατομμύρια:n"
    abbreviations = """
        π.χ. παραδείγματος χάριν; κ.λπ. και λοιπά; δηλ. δηλαδή; π.Χ. προ Χριστού;
        μ.Χ. μετά Χριστόν; Δρ. δόκτωρ
    """
    change_joiner = " και "

    def spell(self, n: int, rules: str) -> str:
        return super().spell(n, rules).replace("χίλιάδες", "χιλιάδες")  # A slip in the rules.

    def ordinal(self, n: int, gender: str = "m") -> str:
        return self.spell(
            n, "ordinal-" + {"m": "masculine", "f": "feminine", "n": "neuter"}[gender]
        )

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        part = self.ordinal(bottom, "n")
        many = part[:-1] + ("ά" if part[-1] == "ό" else "α")
        return "μισό" if bottom == 2 else f"{self.cardinal(top)} {many if top > 1 else part}"

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{'πρώτη' if day == 1 else self.cardinal(day, 'f')} {month}"

    def time(self, hour: int, minute: int, cue: str) -> str:
        return self.cardinal(hour, "f") + (f" και {self.cardinal(minute)}" if minute else "")


class Turkish(Spellout):
    language = "tr"
    masculine = feminine = "cardinal"
    point = "virgül"
    signs = "− eksi; – ila; + artı; = eşittir; & ve; × çarpı; ÷ bölü; % yüzde"
    time_cues = "saat"
    angle_units = "dakika saniye"
    counted = "bölüm cilt"
    marks = ". nokta; / bölü; @ et; - tire"
    months = "Ocak Şubat Mart Nisan Mayıs Haziran Temmuz Ağustos Eylül Ekim Kasım Aralık"
    units = "°|°C derece; km kilometre; m metre; cm santimetre; kg kilogram; g gram; l litre"
    currencies = "₺|TL lira; € avro; $ dolar; £ sterlin"
    hundredths = "₺|TL kuruş; €|$ sent"
    scales = "bin bin; milyon milyon; milyar milyar"
    abbreviations = """
        vb. ve benzeri; vs. vesaire; Dr. Doktor; Prof. Profesör; örn. örneğin; Doç. Doçent;
        M.Ö.|MÖ milattan önce; M.S. milattan sonra; Av. Avukat; yy. yüzyıl
    """
    code_cues = "PIN|[Kk]od|[Şş]ifre"

    def own_rules(self) -> Iterable[Rule]:
        ordinal = r"(?<![\d.,])(\d{1,3})(?:\.(?= [^\W\d])|'?[ıiuü]?nc[ıiuü])"
        yield figure(ordinal, lambda match: self.ordinal(int(match[1])))
        yield saying(
            "IVX", rf"{STANDING_ROMAN}\.(?= [^\W\d])", lambda m: self.ordinal(roman_value(m[1]))
        )
        yield figure(
            r"(?<![\d.,:/])([1-9]\d{0,3})'([^\W\d]+)", lambda m: self.cardinal(int(m[1])) + m[2]
        )

    def fraction(self, top: int, bottom: int, gender: str = "") -> str:
        return "yarım" if bottom == 2 else f"{self.cardinal(top)} bölü {self.cardinal(bottom)}"

    def mixed_number(self, whole: int, top: int, bottom: int) -> str:
        return f"{self.cardinal(whole)} " + (
            "buçuk" if bottom == 2 else f"tam {self.fraction(top, bottom)}"
        )


def speaker(language: str) -> Callable[[Traced], Traced]:
    grammars: dict[str, type[Grammar]] = {"fi": Finnish, "el": Greek, "tr": Turkish}
    return grammars[language]().say
