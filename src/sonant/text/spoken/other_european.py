"""Finnish, Greek and Turkish. Numbers are said in their dictionary form."""

from collections.abc import Callable, Iterable

from sonant.text.spoken.context import figure
from sonant.text.spoken.grammar import Grammar
from sonant.text.spoken.spellout import Spellout
from sonant.text.traced import Rule, Traced


class Finnish(Spellout):
    language = "fi"
    masculine = feminine = "numbering"
    point = "pilkku"
    signs = "− miinus; – viiva; + plus; = on; & ja; % prosenttia"
    marks = ". piste; / kautta; @ ät; - viiva"
    months = """
        tammikuuta helmikuuta maaliskuuta huhtikuuta toukokuuta kesäkuuta heinäkuuta elokuuta
        syyskuuta lokakuuta marraskuuta joulukuuta
    """
    units = """
        % prosentti/prosenttia; °|°C aste/astetta; km kilometri/kilometriä; m metri/metriä;
        cm senttimetri/senttimetriä; kg kilo/kiloa; g gramma/grammaa; l litra/litraa
    """
    currencies = "€ euro/euroa; $ dollari/dollaria"
    hundredths = "€|$ sentti/senttiä"
    scales = "milj.|miljoonaa miljoona/miljoonaa; mrd. miljardi/miljardia"
    abbreviations = "esim. esimerkiksi; jne. ja niin edelleen; klo kello"
    code_cues = "PIN|[Kk]oodi"

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{self.spell(day, 'ordinal')} {month}"


class Greek(Spellout):
    language = "el"
    point = "κόμμα"
    signs = "− μείον; – έως; + συν; = ίσον; & και; % τοις εκατό"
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
    abbreviations = "π.χ. παραδείγματος χάριν; κ.λπ. και λοιπά; δηλ. δηλαδή"
    change_joiner = " και "

    def spell(self, n: int, rules: str) -> str:
        return super().spell(n, rules).replace("χίλιάδες", "χιλιάδες")  # A slip in the rules.

    def date(self, day: int, month: str, cue: str) -> str:
        return f"{'πρώτη' if day == 1 else self.cardinal(day, 'f')} {month}"

    def time(self, hour: int, minute: int, cue: str) -> str:
        return self.cardinal(hour, "f") + (f" και {self.cardinal(minute)}" if minute else "")


class Turkish(Spellout):
    language = "tr"
    masculine = feminine = "cardinal"
    point = "virgül"
    signs = "− eksi; – ila; + artı; = eşittir; & ve; % yüzde"
    marks = ". nokta; / bölü; @ et; - tire"
    months = "Ocak Şubat Mart Nisan Mayıs Haziran Temmuz Ağustos Eylül Ekim Kasım Aralık"
    units = "°|°C derece; km kilometre; m metre; cm santimetre; kg kilogram; g gram; l litre"
    currencies = "₺|TL lira; € avro; $ dolar"
    hundredths = "₺|TL kuruş; €|$ sent"
    scales = "bin bin; milyon milyon; milyar milyar"
    abbreviations = "vb. ve benzeri; vs. vesaire; Dr. Doktor; Prof. Profesör; örn. örneğin"
    code_cues = "PIN|[Kk]od|[Şş]ifre"

    def own_rules(self) -> Iterable[Rule]:
        yield figure(
            r"(?<![\d.,])(\d{1,3})\.(?= [^\W\d])", lambda m: self.spell(int(m[1]), "ordinal")
        )


def speaker(language: str) -> Callable[[Traced], Traced]:
    grammars: dict[str, type[Grammar]] = {"fi": Finnish, "el": Greek, "tr": Turkish}
    return grammars[language]().say
