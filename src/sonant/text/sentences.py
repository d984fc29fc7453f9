"""Finds where sentences end, from the words on either side of each stop."""

from collections.abc import Iterator

from sonant.text.characters import CLAUSE_MARKS, CLOSERS, STOPS, is_unspaced
from sonant.text.cuts import best_cut
from sonant.text.phrases import DOTTED_ORDINALS
from sonant.text.records import Ending
from sonant.text.traced import Match, Traced, compiled, word_set

Sentence = tuple[Traced, Ending]

_STOP = rf"[{STOPS}]++(?: \.(?!\w))*+(?P<closers>(?:[\"'”’»)\]」』）】]| »(?!\w))*+)"
_FIRST_CLAUSE = r"(?<!\d)(?:[,;:،]\"? |—(?=.)|[，；：、])"
_SHORTEST_CLAUSE = 12
_OPENERS = "\"'“‘«([¿¡*_—-"
# These come before a name or an example, so they never end a sentence.
_TITLES = word_set("""
    Mr Mrs Ms Mx Messrs Prof Rev Hon Gen Col Capt Lt Sgt Maj Cpl Adm Gov Sen Rep Pres Fr Mt Mme
    Mlle MM Sra Srta Dra Dott Sig Hr Dhr Mevr Smt Shri e.g E.g i.e I.e vs cf viz z.B d.h bzw ca
    kl np esim dvs tzn vgl ggf inkl evtl p.ex bijv т.е т.к ул им डॉ प्रो श्री ডা ডঃ ડૉ ਡਾ ಡಾ డా ഡോ திரு
""")
# These end a sentence only when what follows looks like the start of another.
_ABBREVIATIONS = word_set("""
    Dr St Sr Jr Ave Blvd Rd Ln Ft Inc Ltd Co Corp Bros Dept Univ Esq etc approx Approx dept est al
    Jan Feb Apr Jun Jul Aug Sep Sept Oct Nov Dec Mon Tue Tues Thu Thur Thurs Fri ft lb lbs oz tsp
    tbsp Tbsp hr hrs mins yrs sq fl pt qt misc incl govt Nr Str Mio Mrd usw ecc enz env aprox Ud
    Uds руб коп тыс млн млрд гг стр см Rs रु রু ரூ రూ ರೂ રૂ
""")
_BEFORE_NUMBERS = word_set("""
    no nos fig figs vol vols ch chap sec art pp ext tel apt ste eq op mar sat sun wed max min
    núm pág pag in
""")
_STARTERS = word_set("""
    The A An I It He She We They You This That These Those There Then But And So If When What Why
    How Who Where In On At As For My Our Your His Her Their Its Please Do Don't Is Are Was Let Now
    Ask Visit Meet Dear After Before However
    Yes No Not See Call Add Bring Thanks Thank It's I'm I'll We'll That's
    Der Die Das Er Sie Es Wir Ich Dann Danach Aber Und Ein Eine Im Am Le La Les Il Elle Nous Je El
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
        self._held = Traced.source("")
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
            yield self._take(*found)

    def finish(self, ending: Ending | None) -> Iterator[Sentence]:
        """Gives the rest. With no `ending`, its punctuation tells which it is."""
        if self.held.strip():
            yield from self.push(self._held[-1:].rewritten(1, 1, " "))
        if last := self.held.rstrip(CLOSERS + " ")[-1:]:
            written: Ending = "clause" if last in CLAUSE_MARKS else "word"
            yield self._take(len(self.held), ending or ("sentence" if last in STOPS else written))
        self._held, self._searched = Traced.source(""), 0

    def _take(self, end: int, ending: Ending) -> Sentence:
        sentence, self._held = self._held[:end], self._held[end:]
        self._searched = 0
        self.eager = self.eager and not any(map(str.isalnum, sentence.text))
        return sentence, ending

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
        if len(text) > self._longest + 40:
            return best_cut(self._held, self._longest, self._longest)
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
    return not (word in _TITLES or word == "No" or _is_abbreviation(word))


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
    return (dotted and len(word) < 12) or word in _ABBREVIATIONS


def _ends_sentence(stop: Match, language: str | None) -> bool | None:
    """Whether this stop ends a sentence, or None until more text has come."""
    text, marks = stop.string, stop[0].removesuffix(stop["closers"])
    rest = text[stop.end() : stop.end() + 40]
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
    doubtful = word.lower() in _BEFORE_NUMBERS or is_numeral or _is_abbreviation(word)
    if marks[-1] in "!?" and not stop["closers"]:
        return not rest.startswith(" »")
    if plain and not doubtful and (language in ("en", None) or len(word) > 5):
        return True
    if plain and word[-1:].isdigit() and language == "en":
        return True
    following = compiled(r" +[\"'“‘«(\[¿¡]*+ ?(\S+?)[,.!?]*(?: |$)").match(rest)
    if not following:
        return None if len(rest) < 40 else True
    if not plain:
        return not following[1][0].islower()
    if word in ("Dr", "St") and not _follows_name(text, stop.start() - 3):
        return False
    return _ends_at_full_stop(word, following[1], language)


def _follows_name(text: str, end: int) -> bool:
    """Tells the street in "Elm St." from the saint in "to St."."""
    word = _word_before(text, max(0, end))
    return word[:1].isalnum() and not word[0].islower() and word not in _STARTERS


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
    if word == "I" or (len(word) > 1 and not word.strip("IVX")):
        return not following[0].islower() and (len(following) > 1 or following in "AI")
    if len(word) == 1 and word.isalpha():
        return following in _STARTERS and len(following) > 1
    if _is_abbreviation(word):
        return following in _STARTERS or (word[0].islower() and _is_ordinary(word, following))
    if word.lower() in _BEFORE_NUMBERS:
        return not (following[0].isdigit() or following[0].islower())
    import sentencex

    return len(sentencex.segment(language, f"a {word}. {following}")) > 1


def _is_ordinary(abbreviation: str, following: str) -> bool:
    """Whether a capital after "etc." or "p.m." starts a sentence, unlike "p.m. Monday"."""
    named_time = following.endswith("day") or following in ("Eastern", "Central", "Pacific")
    return following.istitle() and not named_time and abbreviation not in ("approx", "al", "incl")
