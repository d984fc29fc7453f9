"""Words in capitals: shouting and acronyms are said as words, initialisms letter by letter."""

from sonant.text.spoken.context import before, saying, word_after
from sonant.text.traced import Match, Rule, compiled, word_set

_CAPITALS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_SHORT_WORDS = word_set("""
    AN AS AT BE BY DO GO HE IF IS ME MY NO OF OH ON SO TO UP WE THE AND FOR ARE BUT NOT YOU ALL ANY
    CAN HAD HER WAS ONE OUR OUT DAY GET HAS HIM HIS HOW MAN NEW NOW OLD SEE TWO WAY BOY DID ITS LET
    PUT SAY SHE TOO USE YES WHY OFF TOP BIG BAD HOT RUN END TRY BUY WIN WOW HEY GOD OWN RED SET FAR
    FEW GOT LOT LOW MAY PAY TEN SIX YET ASK ADD FIX FUN KEY TIP WAR SUN SEA DOG CAT CAR EAT BOX
    JOB LAW MEN NOR CUT DIE DRY WET BYE SIR AGE AIR
""")
# Words while someone is shouting, and letters otherwise.
_EITHER = word_set("US IT WHO AM OR IN HI ACT ART")
_ACRONYMS = word_set("""
    NASA NATO UNESCO UNICEF FIFA OPEC COVID NASDAQ RAM ROM PIN SIM GIF LAN ZIP VAT DOS WIFI SARS
""")
_INITIALISMS = word_set("""
    ISBN UCLA USDA NCAA ESPN ASAP IEEE ACLU OECD NAACP ADHD IAEA USSR USPS NYPD LAPD NYSE HDMI UUID
    ASPCA USAF AARP IMDB RSPCA WNBA UEFI MPAA RIAA NCIS UNHCR EEOC FDIC IUCN IPCC
""")
_SAID = {"OK": "okay", "JSON": "Jason", "JPEG": "jay peg", "MPEG": "em peg"}
_SAYABLE = (
    r"(?:[^AEIOU]|[BCFGPS]L|[BCDFGPTW]R|[CGPRSTW]H|S[CKMNPQTWY]|[DT]W|KN|GN|PS"
    r"|S[CPT][RL]|[CPST]HR|SCH)?[AEIOUY]"
)


def _is_word(word: str) -> bool:
    if len(word) < 4:
        return word in _SHORT_WORDS
    return word not in _INITIALISMS and compiled(_SAYABLE).match(word) is not None


def _is_shouted(match: Match) -> bool:
    near = [*compiled(r"[\w']+").findall(before(match))[-2:], word_after(match)]
    return any(word.isupper() and word not in _ACRONYMS and _is_word(word) for word in near)


def _capitals(match: Match) -> str:
    word, ending = match["word"], match["ending"] or ""
    if word in _SAID or word in _ACRONYMS:
        return _SAID.get(word, word.title()) + ending.lower()
    may_be_word = word in _EITHER or compiled(r"[^AEIOU][AEIOU][^AEIOU]").fullmatch(word)
    contraction = ending.isupper() and (ending != "'S" or word in _EITHER)
    if _is_word(word) or contraction or (may_be_word and _is_shouted(match)):
        said = (word + ending).lower()
        return said if match.start() else said.capitalize()
    return " ".join(word) + ("'s" if ending.lower() in ("s", "'s") else ending)


RULES = (
    Rule("A", r"(?<=[A-Z]{2} )A(?= [A-Z]{2})", lambda match: "a" if _is_shouted(match) else None),
    # "getUserName" and "OpenAI" are several words. "iPhone", "McCoy" and "YouTube" are one.
    Rule(
        _CAPITALS, r"\b[a-z]{2,}(?:[A-Z][a-z]+)+\b", lambda m: compiled(r"(?=[A-Z])").sub(" ", m[0])
    ),
    Rule(_CAPITALS, r"(?<=[a-z])(?=[A-Z]{2})|(?<=[A-Z]{2})(?=[A-Z][a-z]{3})", " "),
    saying(_CAPITALS, r"(?<![\w'])(?P<word>[A-Z]{2,})(?P<ending>s|'[A-Za-z]{1,2})?\b", _capitals),
)
