"""Guesses a text's language, and each sentence's rules, when the caller names none."""

from collections import Counter
from functools import cache

from sonant.text.languages import guess_language
from sonant.text.traced import compiled, table, word_set

_ENGLISH = word_set("""
    the and of to is it that this with for you your are were be been have has had not but they we
    he she his her our their my from at by or as if what which who when where how why there here
    will would can could should do does did it's i'm don't about after before up out more than
    some any each only just now today tomorrow please thanks hello yes call see read go get make
    take add buy pay come meet need use costs cost price sent new next last first year years days
    people hours page pages chapter room order number one two three its into over off cups miles
    must very much many good great well because while then them these those other such being
    week weeks month months seconds dollars percent degrees meters kilometers feet pounds
""")
# The commonest words of other languages in Latin letters, but for those that English has too.
_COMMON_WORDS = table("""
    de der die das und ist ein eine nicht mit von zu auf ich sie wir den dem im um sind es er aber
       auch für sich des wie bitte danke guten heute habe wird wurde noch nach bei oder einen ihr
       einer zum zur mir dir du wo geht ihnen kann dass als aus sehr vielen dank nein
       schon jetzt nur mein meine kein keine können haben;
    fr le la les un une des du et est dans pour que qui pas sur avec il elle nous vous je ce de en
       au aux ne se sont été mais ou cette ses sa à très merci bonjour suis ont leur tu l' d' qu'
       c' j' n' s' votre beaucoup oui bien aussi comme nos vos sommes êtes avez bonsoir;
    es el la los las y una un por con para del se su al hay tengo de en que es lo más pero como está
       fue sus muy gracias hola yo este esta también ha han cómo qué usted buenos días estás
       buenas noches mucho mucha mi hoy aquí todo todos dónde cuando porque bien señor;
    it il la le di che e non sono gli della ho ha è un una con del si da nel alla dei più ma
       anche questo delle nella lo grazie ciao molto buongiorno al stato l' dell' all' nell'
       tutto tutti oggi perché questa siamo bene buonasera mi;
    pt os da de que e é não uma um com em para por se na dos das ao mais foi como mas seu sua você
       muito obrigado olá são está eu ele ela também à pelo pela bom hoje isso meu minha;
    nl de het een van niet op zijn ik en dat je voor aan ook maar hij er te wij naar wordt heeft
       bij uit dit hoe goed;
    sv och att är på jag det som en inte för av ett har till den om vi hej tack;
    da og er det jeg på en ikke af til har den et som vi hej tak der;
    fi ja ei että se oli hän ovat mutta myös kun minä tämä kiitos;
    pl się nie jest w z na że jak ale od po czy tak jestem dzień;
    tr bir ve bu için ile çok değil daha ama gibi olarak da de merhaba bugün evet yok güzel ederim;
    id yang dan ini itu tidak dengan untuk dari saya akan ada di ke adalah;
    vi và của là không có một được những các tôi trong người cho;
    ro și în este nu cu la de pe că pentru din sunt să un care;
    sw kwa ni na ya wa katika;
    tl ng mga ang sa si ay
""")
# Spellings that tell one of those languages, or two, from the others.
_SPELLINGS = table("""
    de ß|sch.*[äöü]|[äöü].*ch|(?:keit|heit|lich)(?:en?)?$; fr [œêûîù]|eau(?![tc])|é.*[éè]|^aujourd;
    es ñ|ción$|[áéíóú][ns]$; it zion[ei]$|cch|ò$|gli[aeio]$; pt [ãõ]; nl ij[^aiou]|ij$;
    sv å; da [æøå]; fi ää|yy|öö|ä$; pl [ąęłżźćńś]; tr [ğış]|ü.*ü
""")
_WORD = r"(?<![\w/.@])[^\W\d_][\w']*+(?![@/:]\S)"
_ENGLISH_SPELLING = (
    r"^(?:wh|th[aiour]|sh|out|over)|ght|ough|(?:ed|ly|'s|th|ness|ty|ay|ing|ings|ees|ks|ows?|ry)$"
)
_SAMPLE = 2000


def identify_language(text: str) -> str | None:
    """The language of a text's script or, in Latin letters, of its common words and spellings.

    None for English, and wherever the words leave a doubt.
    """
    if language := guess_language(text):
        return language
    words = compiled(_WORD).findall(text[:_SAMPLE].lower().replace("’", "'"))
    # "L'eau" counts as "l'".
    found = {word[: word.find("'") + 1] or word for word in words}
    counts = Counter(code for word in found for code in _languages_by_word().get(word, ()))
    rare = set(words).difference(_languages_by_word())
    for code, spelling in _SPELLINGS.items():
        counts[code] += sum(compiled(spelling).search(word) is not None for word in rare)
    (best, most), (_, next_most) = counts.most_common(2)
    english = len(_ENGLISH.intersection(words))
    return best if most > next_most and most >= 2 * english + 2 else None


@cache
def _languages_by_word() -> dict[str, list[str]]:
    languages: dict[str, list[str]] = {}
    for code, words in _COMMON_WORDS.items():
        for word in words.split():
            languages.setdefault(word, []).append(code)
    return languages


class Guesser:
    """A sentence that gives no evidence takes the language of the one before it."""

    def __init__(self, sample: str) -> None:
        self._last: str | None = None
        self._has_evidence = False
        self.guess(sample)

    def guess(self, text: str) -> str | None:
        if language := guess_language(text):
            # Japanese can go a sentence without kana, and Ukrainian without its own letters.
            if (self._last, language) not in (("ja", "zh"), ("uk", "ru"), ("as", "bn")):
                self._last = language
            self._has_evidence = True
            return self._last
        words = compiled(_WORD).findall(text.lower())
        lean = sum(map(_lean, words))
        if abs(lean) > self._has_evidence:
            self._last, self._has_evidence = "en" if lean > 0 else None, True
        if self._has_evidence:
            return self._last
        return "en" if sum(len(word) > 3 for word in words) <= 1 else None


def _lean(word: str) -> int:
    """1 for a word that looks English, -1 for one that looks foreign."""
    if word in _ENGLISH:
        return 1
    may_be_unit = len(word) < 3  # Such as "µm" and "m²".
    if word in _languages_by_word() or not (word.isascii() or may_be_unit):
        return -1
    return int(len(word) > 4 and compiled(_ENGLISH_SPELLING).search(word) is not None)
