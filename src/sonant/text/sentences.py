"""Finds where sentences end, from the words on either side of each stop."""

from collections.abc import Iterator

from sonant.text.characters import CLAUSE_MARKS, CLOSERS, STOPS, is_unspaced
from sonant.text.cuts import best_cut
from sonant.text.phrases import DOTTED_ORDINALS
from sonant.text.records import Ending, Sentence
from sonant.text.spoken import own_abbreviations
from sonant.text.traced import NOTHING, Match, Traced, compiled, word_set

_STOP = rf"[{STOPS}]++(?: \.(?!\w))*+(?P<closers>(?:[\"'”’»)\]」』）】]| »(?!\w))*+)"
# A figure, a weekday or a word in capitals may be read with what follows its comma.
_FIRST_CLAUSE = (
    r"(?<![\dA-Z])(?<!\d[a-z])(?<!\d[a-z]{2})(?<!\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun))"
    r"(?:[,;:،]\"? |—(?=.)|[，；：、])"
)
_LOOKAHEAD = 40  # How much of the text after a stop or a cut is looked at.
_SHORTEST_CLAUSE = 12
_OPENERS = "\"'“‘«([¿¡*_—-"
# These come before a name or an example, so they never end a sentence.
_TITLES = word_set("""
    Mr Mrs Ms Mx Messrs Prof Capt Lt Sgt Cpl Gov Mt Mme Lieut Cmdr Cdr Pvt Pte Cpt Sergt Insp Supt
    Revd Msgr Mgr Atty Asst Rt Drs Profs Wm Chas Thos MR MRS MESSRS CAPT LIEUT SGT PROF
    CMDR CPL PVT INSP SUPT MLLE MME
    Mlle MM Sra Srta Dra Dott Hr Dhr Mevr Smt Shri e.g E.g i.e I.e vs VS cf viz z.B d.h bzw ca
    kl np esim dvs tzn vgl ggf inkl evtl p.ex bijv т.е т.к ул им डॉ प्रो श्री ডা ডঃ ડૉ ਡਾ ಡಾ డా ഡോ திரு
""")
# These are titles only before a name in capitals: "MT. HOOD", but "She has MS. The end."
_TITLES_OR_INITIALS = word_set("MT MS LT")
# These end a sentence only when what follows looks like the start of another.
_ABBREVIATIONS = word_set("""
    Dr St Sr Jr Ave Blvd Rd Ln Ft Inc Ltd Co Corp Bros Dept Univ Esq etc approx Approx dept est al
    Jan Feb Apr Jun Jul Aug Sep Sept Oct Nov Dec Mon Tue Tues Thu Thur Thurs Fri ft lb lbs oz tsp
    tbsp Tbsp hr hrs mins yrs sq fl pt qt misc incl govt Nr Str Mio Mrd usw ecc enz env aprox Ud
    Uds руб коп тыс млн млрд гг стр см Rs रु রু ரூ రూ ರೂ રૂ
    Rev Hon Gen Col Maj Adm Sen Rep Pres Fr Sig Brig Ens Det Amb Assoc Geo Ps Rom Cor
""")
_BEFORE_NUMBERS = word_set("""
    no nos fig figs vol vols ch chap sec art pp ext tel apt ste eq op mar sat sun wed max min pop
    para núm pág pag in jan feb apr jun jul aug sep sept oct nov dec matt sc
""")
# In lower case these are also words, which may end a sentence that a number follows.
_ALSO_WORDS = word_set("no fig chap sec art apt op mar sat sun wed max min pop in")
_BEFORE_NO = word_set("said says say saying answered replied voted oh Oh or him her me them us")
_STARTERS = word_set("""
    The A An I It He She We They You This That These Those There Then But And So If When What Why
    How Who Where In On At As For My Our Your His Her Their Its Please Do Don't Is Are Was Let Now
    Ask Visit Meet Dear After Before However
    Yes No Not See Call Add Bring Thanks Thank It's I'm I'll We'll That's
    Der Die Das Er Sie Es Wir Ich Dann Danach Aber Und Ein Eine Im Am Le La Les Il Elle Nous Je El
    Ils On Mais Puis Los Las Pero Luego Os Ele Ela Mas Poi De Het Hij Den Det Han
    Он Она Они Мы Я Это В Но
""")
_SUFFIXES = word_set("Js Net Com Org Io Py Txt Pdf")


class Splitter:
    """Takes clean text as it arrives. Gives each sentence once its end is certain.

    A sentence of over `longest` characters is given in parts, so that memory stays flat.
    """

    def __init__(self, language: str | None, longest: int, eager: bool) -> None:
        self._language = language
        self._longest = longest
        self._held = NOTHING
        self._searched = 0
        self.eager = eager  # Whether the next clause is given without the rest of its sentence.

    @property
    def held(self) -> str:
        return self._held.text

    def push(self, text: Traced) -> Iterator[Sentence]:
        if "  " in text.text:
            text = text.sub("  +", " ")
        if text.text[:1] == " " and self.held[-1:] in ("", " "):
            text = text[1:]
        self._held = Traced.join([self._held, text])
        while found := self._next_end():
            end, ending = found
            sentence = self._take(end, ending)
            following = self._held[:_LOOKAHEAD] if len(self._held) > _LOOKAHEAD else NOTHING
            yield sentence if ending == "sentence" else sentence._replace(following=following)

    def finish(self, ending: Ending | None) -> Iterator[Sentence]:
        """Gives the rest. With no `ending`, its punctuation tells which it is."""
        if self.held.strip():
            yield from self.push(self._held[-1:].rewritten(1, 1, " "))
        if last := self.held.rstrip(CLOSERS + " ")[-1:]:
            written: Ending = "clause" if last in CLAUSE_MARKS else "word"
            yield self._take(len(self.held), ending or ("sentence" if last in STOPS else written))
        self._held, self._searched = NOTHING, 0

    def _take(self, end: int, ending: Ending) -> Sentence:
        sentence, self._held = self._held[:end], self._held[end:]
        self._searched = 0
        self.eager = self.eager and not any(map(str.isalnum, sentence.text))
        return Sentence(sentence, ending)

    def _next_end(self) -> tuple[int, Ending] | None:
        text, end = self.held, None
        for stop in compiled(_STOP).finditer(text, self._searched):
            if stop.start() >= self._longest:
                break
            verdict = _ends_sentence(stop, self._language)
            if verdict is not False:
                end = stop.end() if verdict else None
                break
            self._searched = stop.end()
        if self.eager:
            clause = compiled(_FIRST_CLAUSE).search(text, 0, end or self._longest)
            while clause and _width(text[: clause.end()].strip()) < _SHORTEST_CLAUSE:
                clause = clause.re.search(text, clause.end(), end or self._longest)
            if clause:
                return clause.end(), "clause"
        if end:
            return end, "sentence"
        if len(text) > self._longest + _LOOKAHEAD:
            known = self._held[: self._longest + _LOOKAHEAD + 1]
            return best_cut(known, self._longest, self._longest)
        return None


def looks_finished(text: str, long_idle: bool) -> bool:
    """Whether text that has stopped arriving ends a sentence, and not "Dr." or "3."."""
    # Quotes, emphasis marks, emoji and note marks may follow the stop.
    stop = compiled(rf"[{STOPS}](?:\[\d+\]|</\w+>|[^\w{STOPS}{CLAUSE_MARKS}]|_)*+$").search(text)
    if not stop:
        return False
    body = text[: stop.start() + 1]
    if body[-1] != "." or body.endswith(".."):
        return True
    word = _word_before(body, len(body) - 1)
    if word[-1:].isdigit():
        complete = compiled(r"(?:1[5-9]|20)\d\d|\D?[\d,]+\.\d\d|\d+[:/-][\d:/-]+").fullmatch(word)
        return long_idle or complete is not None or text[-1] != "."
    half_address = compiled(r"(?:\S*(?:://|@))(?:www\.)?[^.]*|www(?:\.[^.]*)?").fullmatch(word)
    if half_address and text[-1] == ".":
        return False
    if word.lower() in ("a.m", "p.m", "etc"):
        return True
    is_title = word in _TITLES or word in _TITLES_OR_INITIALS
    return not (is_title or word == "No" or _is_abbreviation(word))


def may_be_abbreviation(word: str) -> bool:
    """Whether a full stop after this English word may not end its sentence, with no number next."""
    return word in _TITLES or _is_abbreviation(word)


def _width(text: str) -> int:
    return len(text) + 2 * sum(map(is_unspaced, text))


def _word_before(text: str, end: int) -> str:
    words = text[max(0, end - 200) : end].rsplit(" ", 1)
    return words[-1].lstrip(_OPENERS)


def _is_abbreviation(word: str) -> bool:
    if len(word) == 1:
        return word.isalpha() and not is_unspaced(word)
    dotted = (
        "." in word
        and compiled(r"(?:[^\W\d]{1,2}\.)+[^\W\d]{1,3}$").match(word.rpartition("-")[2]) is not None
    )
    usual = (word.title() if word.isupper() else word).rpartition(".-")[2]
    return (dotted and len(word) < 12) or usual in _ABBREVIATIONS


def _ends_sentence(stop: Match, language: str | None) -> bool | None:
    """Whether this stop ends a sentence, or None until more text has come."""
    text, marks = stop.string, stop[0].removesuffix(stop["closers"])
    rest = text[stop.end() : stop.end() + _LOOKAHEAD]
    if marks[-1] not in ".!?…":
        return not (stop["closers"] and rest[:1] in ("と", "っ")) if rest else None
    if not rest.strip() and (not rest or language == "fr"):
        return None
    word = _word_before(text, stop.start())
    if rest[0] != " ":
        return _ends_without_space(word, marks, rest)
    plain = marks == "." and not stop["closers"] and word != ""
    if plain and word in _TITLES:
        return False
    is_numeral = word[-1:].isdigit() or not word.strip("IVX")
    is_own = word in own_abbreviations(language)
    is_coin = word[-2:-1].isdigit() and word[-1] in "sd"
    doubtful = (
        word.lower() in _BEFORE_NUMBERS or is_numeral or is_own or is_coin or _is_abbreviation(word)
    )
    doubtful = doubtful or word in _TITLES_OR_INITIALS
    if marks[-1] in "!?" and not stop["closers"]:
        return not rest.startswith(" »")
    if plain and not doubtful and (language in ("en", None) or len(word) > 5):
        return True
    if plain and word[-1:].isdigit() and language == "en":
        return True
    following = compiled(r" +[\"'“‘«(\[¿¡]*+ ?(\S+?)[,.!?]*(?: |$)").match(rest)
    if not following:
        return None if len(rest) < _LOOKAHEAD else True
    if not plain:
        return not following[1][0].islower()
    if word in _TITLES_OR_INITIALS:
        is_name = following[1].isupper() and len(following[1]) > 1
        return not is_name or following[1].title() in _STARTERS
    if word.title() in ("Dr", "St") and not _follows_name(text, stop.start() - 3):
        return False
    if is_coin:
        return following[1][0].isupper()
    if is_own and word not in _ABBREVIATIONS:
        return following[1] in _STARTERS
    if word in _ALSO_WORDS and following[1][0].isdigit():
        return _is_last_word(word, _word_before(text, max(0, stop.start() - len(word) - 1)), rest)
    return _ends_at_full_stop(word, following[1], language)


def _is_last_word(word: str, previous: str, rest: str) -> bool | None:
    """Tells "said no. 3 people left" from "see no. 3", or None until more text has come."""
    if previous[-1:].isdigit():
        return False
    if word in ("max", "min"):
        return previous == "the"
    if word in ("sat", "sun", "wed", "mar", "in") or (word == "no" and previous in _BEFORE_NO):
        return True
    number = compiled(r" +\d\S*+(?<![.!?]) (\S+)").match(rest)
    if not number:
        is_complete = len(rest) == _LOOKAHEAD or rest.split()[0][-1] in ".!?"
        return False if is_complete else None
    counted = r"people|men|women|children|more|[a-z]{2,}[^\Wsiua]s"
    return compiled(counted).fullmatch(number[1].rstrip(",.!?")) is not None


def _follows_name(text: str, end: int) -> bool:
    """Tells the street in "Elm St." from the saint in "to St."."""
    word = _word_before(text, max(0, end))
    return word[:1].isalnum() and not word[0].islower() and word.capitalize() not in _STARTERS


def _ends_without_space(word: str, marks: str, rest: str) -> bool:
    """Tells "check.Your" from "Node.js", "3.5" and "example.com/?Query"."""
    if is_unspaced(rest[0]):
        return marks != "." or is_unspaced(word[-1:])
    following = compiled(r"(?:[A-Z][a-z']+|I(?:'\w+)?|A)(?=[ ,!?]|\.(?!\w)|$)").match(rest)
    if not following or following[0] in _SUFFIXES or ".." in marks:
        return False
    return word.isalpha() and word.islower() and len(word) > 1 and word not in ("www", *_TITLES)


def _ends_at_full_stop(word: str, following: str, language: str | None) -> bool:
    if word[-1:].isdigit():
        ordinal = language in DOTTED_ORDINALS and word.isdigit() and len(word) < 4
        return following in _STARTERS if ordinal else not following[0].islower()
    if language in DOTTED_ORDINALS and not word.strip("IVX"):
        return following in _STARTERS
    if word == "I" or (len(word) > 1 and not word.strip("IVX")):
        return not following[0].islower() and (len(following) > 1 or following in "AI")
    if len(word) == 1 and word.isalpha():
        return following in _STARTERS and len(following) > 1
    if _is_abbreviation(word):
        starts = following in _STARTERS or (
            following.isupper() and following.title() in _STARTERS and len(following) > 1
        )
        return starts or (word[0].islower() and _is_ordinary(word, following))
    if word.lower() in _BEFORE_NUMBERS:
        is_roman = word.lower() != "no" and following != "I" and not following.strip("IVX")
        return not (
            following[0].isdigit()
            or following[0].islower()
            or is_roman
            or (following == "I" and word.lower() in ("vol", "ch"))
        )
    import sentencex

    return len(sentencex.segment(language, f"a {word}. {following}")) > 1


def _is_ordinary(abbreviation: str, following: str) -> bool:
    """Whether a capital after "etc." or "p.m." starts a sentence, unlike "p.m. Monday"."""
    named_time = following.endswith("day") or following in ("Eastern", "Central", "Pacific")
    return following.istitle() and not named_time and abbreviation not in ("approx", "al", "incl")
