"""Words in capitals: shouting and acronyms are said as words, initialisms letter by letter."""

from sonant.text.spoken.context import after, before, saying
from sonant.text.traced import Match, Rule, compiled, word_set

_CAPITALS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
# Words and names of two or three letters, but for those that are better known as initials.
_SHORT_WORDS = word_set("""
    AH AN AS AT AW AY BE BY DO EH GO HA HE IF IS ME MY NO OF OH ON OW OX SO TO UH UM UP WE YE YO
    ACE ADD AGE AGO AHA AID AIM AIR ALE ALL AND ANT ANY APE APP ARE ARM ASH ASK ASS ATE AWE AXE AYE
    BAD BAG BAH BAN BAR BAT BAY BED BEE BEG BET BID BIG BIN BIT BOO BOW BOX BOY BUD BUG BUM BUN BUS
    BUT BUY BYE CAB CAN CAP CAR CAT COP COW CRY CUB CUE CUP CUT DAD DAM DAY DEN DEW DID DIE DIG DIM
    DIP DOG DOT DRY DUE DUG DUH DYE EAR EAT EEL EGG EGO ELF ELM END ERA EYE FAN FAR FAT FAX FED FEE
    FEW FIG FIT FIX FLU FLY FOE FOG FOR FOX FRY FUN FUR GAG GAP GAS GAY GEE GEM GET GIN GOD GOT GUM
    GUN GUT GUY GYM HAD HAM HAS HAT HAY HEN HER HEY HID HIM HIP HIS HIT HMM HOG HOP HOT HOW HUG HUH
    HUM HUT ICE ILL INK INN ITS JAM JAR JAW JET JOB JOY JUG KEY KID KIN KIT LAB LAD LAP LAW LAY LEG
    LET LID LIE LIP LIT LOG LOT LOW MAD MAN MAP MAT MAY MEN MET MIX MOB MOM MUD MUG MUM NAP NAY NET
    NEW NOD NOR NOT NOW NUN NUT OAK ODD ODE OFF OFT OIL OLD ONE OOH OUR OUT OWE OWL OWN PAL PAN PAW
    PAY PEN PET PIE PIG PIT POP POT PRO PUB PUT RAG RAN RAT RAW RED RIB RID ROB ROD ROT ROW RUB RUG
    RUM RUN SAD SAW SAY SEA SEE SET SEX SHE SHY SIN SIR SIT SIX SKI SKY SLY SOB SON SPY SUM SUN TAG
    TAP TAX TEA TEN THE THY TIE TIN TIP TOE TON TOO TOP TOY TRY TUB TWO UGH USE VAN VOW WAR WAS WAX
    WAY WEB WET WHY WIG WIN WIT WOE WON WOW YAY YEA YEP YES YET YOU YUM ZOO
    ABE ALF ALI AMY ANA ANN AVA BEA BEN BOB DAN DEB DON ELI EVA EVE GUS HAL IAN IDA IKE IVY JAN JAY
    JED JEN JIM JO JOE JON KAY KEN KIM LEE LEN LEO LES LIZ LOU MAE MAX MEG MEL MIA NAN NED PAM PAT
    PEG PIP RAY REX RON ROY SAL SAM SID SUE TED TIM TOM VAL VIC ZOE
""")
# Words while someone is shouting, and letters otherwise.
_EITHER = word_set("US IT WHO AM OR IN HI ACT ART SAT LED ADA IRA ED AL MA PA LA DE")
_ACRONYMS = word_set("""
    NASA NATO UNESCO UNICEF FIFA OPEC COVID NASDAQ RAM ROM PIN SIM GIF LAN ZIP VAT DOS WIFI SARS
""")
_INITIALISMS = word_set("""
    ISBN UCLA USDA NCAA ESPN ASAP IEEE ACLU OECD NAACP ADHD IAEA USSR USPS NYPD LAPD NYSE HDMI UUID
    ASPCA USAF AARP IMDB RSPCA WNBA UEFI MPAA RIAA NCIS UNHCR EEOC FDIC IUCN IPCC
    CEO CIA DOJ DOD SEC GOP NIH FAQ FAA DEA DUI NIC SUV ROI POV SEO SOS DIY HIV COO CAD LOL FYI BYO
""")
_SAID = {"OK": "okay", "JSON": "Jason", "JPEG": "jay peg", "MPEG": "em peg"}
_SAYABLE = (
    r"(?:[^AEIOU]|[BCFGPS]L|[BCDFGPTW]R|[CGPRSTW]H|S[CKMNPQTWY]|[DT]W|KN|GN|PS"
    r"|S[CPT][RL]|[CPST]HR|SCH)?[AEIOUY]"
)
_SYLLABLE = r"[^AEIOU][AEIOU][^AEIOU]|[^AEIOU](?:EE|OO|[AO]E)"


def _is_word(word: str) -> bool:
    if len(word) < 4:
        return word in _SHORT_WORDS
    return word not in _INITIALISMS and compiled(_SAYABLE).match(word) is not None


def _words(text: str) -> list[str]:
    return compiled(r"[\w']+").findall(text)


def _is_shouted(match: Match) -> bool:
    near = [*_words(before(match))[-2:], *_words(after(match))[:2]]
    return any(word.isupper() and word not in _ACRONYMS and _is_word(word) for word in near)


def _capitals(match: Match) -> str:
    word, ending = match["word"], match["ending"] or ""
    if word in _SAID or word in _ACRONYMS:
        return _SAID.get(word, word.title()) + ending.lower()
    is_sayable = word not in _INITIALISMS and compiled(_SYLLABLE).fullmatch(word) is not None
    may_be_word = word in _EITHER or is_sayable
    contraction = ending.isupper() and (ending != "'S" or word in _EITHER)
    is_name = is_sayable and not match.start() and match.string.startswith((":", " ["), match.end())
    is_act = word == "ACT" and compiled(r" (?:one|two|three|four|five)\b").match(after(match))
    if _is_word(word) or contraction or is_name or is_act or (may_be_word and _is_shouted(match)):
        said = (word + ending).lower()
        return said if match.start() else said.capitalize()
    return " ".join(word) + ("'s" if ending.lower() in ("s", "'s") else ending)


RULES = (
    Rule("'", r"(?<![\w'])[ODL]'[A-Z]{3,}\b", lambda match: match[0].title()),  # "O'NEIL"
    Rule("A", r"(?<=[A-Z]{2} )A(?= [A-Z]{2})", lambda match: "a" if _is_shouted(match) else None),
    # "getUserName" and "OpenAI" are several words. "iPhone", "McCoy" and "YouTube" are one.
    Rule(
        _CAPITALS, r"\b[a-z]{2,}(?:[A-Z][a-z]+)+\b", lambda m: compiled(r"(?=[A-Z])").sub(" ", m[0])
    ),
    Rule(_CAPITALS, r"(?<=[a-z])(?=[A-Z]{2})|(?<=[A-Z]{2})(?=[A-Z][a-z]{3})", " "),
    saying(_CAPITALS, r"(?<![\w'])(?P<word>[A-Z]{2,})(?P<ending>s|'[A-Za-z]{1,2})?\b", _capitals),
)
