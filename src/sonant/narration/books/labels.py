"""Reads the number in a line that may be a heading. The whole book decides whether it is one."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import NamedTuple

from sonant.text.characters import CLOSERS, STOPS
from sonant.text.spoken.roman import ROMAN, roman_value

# For each language, the words for what holds chapters, and the words for a chapter. A series with
# any other word is found too, but needs more evidence.
_KINDS = {
    "en": ("part book volume vol act", "chapter chap letter stave canto scene"),
    "fr": ("partie livre tome volume acte", "chapitre lettre chant scène"),
    "de": ("teil theil buch band akt aufzug", "kapitel capitel brief gesang szene scene auftritt"),
    "es": ("parte libro tomo acto jornada", "capítulo capitulo carta canto escena"),
    "it": ("parte libro tomo volume atto", "capitolo canto scena"),
    "pt": ("parte livro tomo volume acto ato", "capítulo capitulo carta canto cena scena"),
    "nl": ("deel boek bedrijf", "hoofdstuk"),
    "sv": ("delen boken akten", "kapitel kapitlet"),
    "fi": ("osa näytös", "luku"),
    "pl": ("część księga", "rozdział"),
    "ru": ("часть книга том действие", "глава явление"),
    "hi": ("भाग", "अध्याय"),
    "zh": ("卷 部 篇 幕", "章 回 話 话"),
}
_PARTS = {word for parts, _ in _KINDS.values() for word in parts.split()}
_KNOWN = _PARTS | {word for _, chapters in _KINDS.values() for word in chapters.split()}
_ACTS = {"act", "acte", "akt", "aufzug", "acto", "ato", "atto", "jornada", "bedrijf", "akten"}
_CAPTIONS = {"fig", "figure", "plate", "table", "page", "note", "footnote", "p", "step", "tafel"}
_LAST = {"last", "final", "dernier", "dernière", "letztes", "último", "última", "ultimo"}
_NAMED = re.compile(
    r"(?i)(?:the |an? |(?:\w+['’]s ))?(?:prologue|epilogue|preface|foreword|afterword|introduction"
    r"|glossary|vocabulary|bibliography|vorbericht|zum geleit|geleitwort"
    r"|conclusion|appendix(?: \w{1,4})?|interlude|postscript|prelude|finale|to the reader"
    r"|introductory(?: note)?|prefatory(?: note)?|(?<=['’]s )note|préface|épilogue|avant-propos"
    r"|avertissement|advertencia|appendice"
    r"|a[ul] lect(?:eu|o)r|prolog|epilog|vorwort|vorrede|nachwort|anhang"
    r"|einleitung|pr[óo]logo|ep[íi]logo|pref[áa]cio|introducci[óo]n|introduc?ção|conclusi[óo]n"
    r"|conclusão|ap[ée]ndice|prefazione|introduzione|пролог|эпилог|предисловие)"
    r"(?: (?:to|of|by|de|du|del|à|a|zur|zum|des)(?: [\w'’.-]+){1,6}(?<![a-z]\.))?"
    r"(?:[.,]?$|\s*(?:[.:–—]|--)\s*\S.{0,80}$)"
    r"|(?:楔子|序[章言幕]?|引子|前言|尾[声聲]|[后後][记記]|[终終]章|番外|プロローグ|エピローグ|あとがき)"
    r"(?:$|[\s:：].{0,30}$)"
)
_HAN_DIGITS = dict(zip("零〇一二三四五六七八九两", (0, 0, *range(1, 10), 2), strict=True))
_HAN_UNITS = {"十": 10, "百": 100, "千": 1000}
_HAN_NUMBER = r"[\d零〇一二三四五六七八九两十百千]{1,8}"
_HAN = re.compile(
    rf"第\s*({_HAN_NUMBER})\s*([章回卷部篇幕話话节節])(?:[\s:：]+(.*)|([^。，！？]{{0,24}}))"
    rf"|({_HAN_NUMBER})"
)
_WORD = re.compile(r"[\w\u0900-\u0963]+")
_NUMERAL = re.compile(rf"[0-9]{{1,4}}|{ROMAN}")
_TITLE = re.compile(r"$|(?![.,:]\d)\s*[.:)–—-][\s.,:)–—-]*|,?\s+(?=[^\sa-zß-ÿа-я])|,$")
_MOST_NUMBER_WORDS = 4
_HIGHEST_IN_WORDS = 130
LONGEST_HEADING = 400


class Label(NamedTuple):
    """As ("chapter", 4, "The Storm"). A number alone has `notation` for its kind."""

    kind: str
    number: int | None
    title: str
    notation: str = ""

    @property
    def is_known(self) -> bool:
        return self.kind in _KNOWN

    @property
    def is_part(self) -> bool:
        return self.kind in _PARTS

    @property
    def is_act(self) -> bool:
        return self.kind in _ACTS


def unmarked(line: str) -> str:
    """Without the marks that stand for emphasis in plain text."""
    return " ".join(line.replace("_", "").split()).strip("*=+# ")


def first_line(text: str) -> str:
    return unmarked(text[: LONGEST_HEADING + 100].strip().partition("\n")[0])


@lru_cache(maxsize=4096)
def read_label(line: str) -> Label | None:
    """For a line that `unmarked` has cleaned."""
    if not line or len(line) > LONGEST_HEADING or line[0].islower():
        return None
    if not line.isascii() and (han := _HAN.fullmatch(line)):
        number = _han_value(han[1] or han[5])
        return Label(han[2] or "", number, han[3] or han[4] or "", "" if han[2] else "han")
    words = list(_WORD.finditer(line, 0, 70))[: _MOST_NUMBER_WORDS + 3]
    if not words or words[0].start() > 2 or line[0] in "\"'“‘«»„[":
        return None
    return _number_first(line, words) or _kind_first(line, words)


def _kind_first(line: str, words: list[re.Match[str]]) -> Label | None:
    """As in "Chapter IV" and "Fit the First"."""
    kind, rest = words[0][0].casefold(), words[1:]
    if rest and rest[0][0].casefold() == "the":
        rest = rest[1:]
    if not rest or not kind[0].isalpha() or kind in _CAPTIONS or _NUMERAL.fullmatch(words[0][0]):
        return None
    if line[words[0].end() : words[1].start()] not in (" ", ". ", " #"):
        return None
    for count in range(min(len(rest), _MOST_NUMBER_WORDS), 0, -1):
        text = line[rest[0].start() : rest[count - 1].end()]
        number = _value(text.upper() if kind in _KNOWN else text, kind)
        is_last = kind in _KNOWN and text.casefold() in _LAST
        if (number is not None or is_last) and (gap := _TITLE.match(line, rest[count - 1].end())):
            return Label(kind, number, line[gap.end() :])
    return None


def _number_first(line: str, words: list[re.Match[str]]) -> Label | None:
    """As in "Erstes Kapitel", "IV. The Storm" and "Twelve"."""
    skip = int(words[0][0].casefold() in ("the", "het"))
    for at, word in enumerate(words[skip + 1 :], skip + 1):
        if (kind := word[0].casefold()) in _KNOWN:
            text = line[words[skip].start() : words[at - 1].end()]
            number, gap = _value(text, kind), _TITLE.match(line, word.end())
            if gap and (number is not None or text.casefold() in _LAST):
                return Label(kind, number, line[gap.end() :])
    for word in reversed(words[:2]):
        text, gap = line[words[0].start() : word.end()], _TITLE.match(line, word.end())
        if gap and (number := _value(text, "")) is not None:
            notation = "digits" if text.isdigit() else "roman" if _NUMERAL.match(text) else "words"
            # "One Summer" is a title, where "One: Summer" has a number.
            if notation != "words" or not gap[0].isspace():
                return Label("", number, line[gap.end() :], notation)
    return None


def _value(text: str, kind: str) -> int | None:
    if _NUMERAL.fullmatch(text):
        return int(text) if text.isdigit() else roman_value(text)
    if ordinal := re.fullmatch(r"(?i)([0-9]{1,3})(?:st|nd|rd|th|e|er|re|º|ª)?|(\d{1,3})", text):
        return int(ordinal[1] or ordinal[2])
    spelled = _spelling(text)
    found = (_number_words(language).get(spelled) for language in _languages(kind))
    return next(filter(None, found), None)


def _spelling(text: str) -> str:
    """Editions differ in accents, hyphens and the word "and"."""
    text = re.sub(r"\b(?:and|et|y|e)\b", "", text.casefold())
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", text)))


@lru_cache(maxsize=1024)
def _languages(kind: str) -> list[str]:
    return [code for code, words in _KINDS.items() if kind in " ".join(words).split()] or ["en"]


@cache
def _number_words(language: str) -> dict[str, int]:
    """Cardinals and ordinals, in every gender and case that CLDR has."""
    from unicode_rbnf import RbnfEngine

    engine = RbnfEngine.for_language(language)
    rules = [name for name in engine.rulesets if name.startswith(("spellout-c", "spellout-o"))]
    words: dict[str, int] = {}
    for number in range(1, _HIGHEST_IN_WORDS + 1):
        forms = engine.format_number(number, ruleset_names=rules).text_by_ruleset.values()
        words |= dict.fromkeys(map(_spelling, forms), number)
    return words | {"second": 2, "seconde": 2} if language == "fr" else words


def _han_value(text: str) -> int:
    total = digits = 0
    for char in text:
        if char in _HAN_UNITS:
            total, digits = total + (digits or 1) * _HAN_UNITS[char], 0
        else:
            digits = 10 * digits + (_HAN_DIGITS[char] if char in _HAN_DIGITS else int(char))
    return total + digits


def is_named(line: str) -> bool:
    """Whether this is one of the usual names for a chapter with no number, such as "Prologue"."""
    return not line[:1].islower() and _NAMED.match(line) is not None


def is_heading(line: str) -> bool:
    """Whether a line's words alone make it a heading."""
    label = read_label(line := unmarked(line))
    return bool(label and label.is_known and len(line) <= 100) or is_named(line)


def is_sentence(text: str) -> bool:
    """Whether this reads as prose rather than as a title."""
    text = text.rstrip(CLOSERS + "_* ")
    if text.endswith(("。", "！", "？", ",", ";")):
        return True
    long_words = [word for word in text.split()[1:] if len(word) > 3]
    return text.endswith(tuple(STOPS)) and 2 * sum(map(str.islower, long_words)) > len(long_words)


def spoken_heading(heading: str) -> str:
    """Makes a leading number safe from being read as a list's marker, or as letters."""
    lines = heading.split("\n")
    if match := re.match(rf"(\d{{1,3}}|{ROMAN})(?:\.?$|[.):]\s+(?!\w\.))", lines[0]):
        number = match[1] if match[1].isdigit() else str(roman_value(match[1]))
        rest = lines[0][match.end() :]
        lines[0] = f"{number}: {rest}" if rest else number
    return "\n\n".join(lines)
