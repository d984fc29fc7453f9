"""Roman numerals, where the words around them show that they are numbers."""

from sonant.text.spoken.context import after, before, saying, word_after, word_before
from sonant.text.spoken.english.numerals import cardinal, in_pairs, ordinal
from sonant.text.spoken.roman import NOT_NUMERALS, ROMAN, ROMAN_YEAR, RULERS, roman_value
from sonant.text.traced import Match, compiled, word_set

_COUNTED = word_set("""
    chapter part book volume act scene section article title appendix canto stage phase type class
    level grade war bowl episode figure table psalm annex schedule tier mark series page plate
    letter sonnet stanza lesson lecture division category amendment adventure stave
""")
_ROYAL = (
    r"(?i)\b(?:king|queen|pope|emperor|empress|t[sz]ar|czar|kaiser|sultan|pharaoh|prince|princess"
    r"|duke|count|shah|caliph|patriarch) (?-i:[A-Z]\S+ ){1,2}$"
)
_AFTER_NUMERALS = word_set("of and is in was the")
_AFTER_DRIPS = word_set("drip fluid fluids line lines bag access therapy antibiotics infusion use")
# In lower case these are no words, so they need no cue.
_PLAINLY_NUMERAL = r"ii|iii|vii|viii|x+(?:ii+|iv|vi*|ix)"


def _numeral(match: Match) -> str | None:
    written, cue = match[1], word_before(match)
    value, following = roman_value(written), word_after(match)
    if written == "I":
        # "The book I read" and "Mary I said" hold a pronoun.
        is_number = not following or following[0].isupper() or following in _AFTER_NUMERALS
        if not (cue[:1].isupper() and (is_number or cue.lower() in ("war", "chapter"))):
            return _first_of_several(match)
    if _is_counted(cue) and (len(written) > 1 or (value <= 10 and cue[0].isupper())):
        return cardinal(value)
    is_initial = len(written) == 1 and compiled(r"\. [A-Z]").match(after(match))
    is_ruler = cue[:1].isupper() and cue.lower() in RULERS
    if (is_ruler or compiled(_ROYAL).search(before(match))) and value < 40 and not is_initial:
        return f"the {ordinal(value).title()}"
    if len(written) == 1 or written in NOT_NUMERALS - {"XX"}:
        return None
    if written in ("IV", "VI", "XX"):  # A drip, an editor and chromosomes, unless they number.
        is_named = cue[:1].isupper() and cue not in ("An", "The") and following not in _AFTER_DRIPS
        is_listed = compiled(r"(?:[IVX]|one|two|three)(?:,| and| or| to) $").search(before(match))
        if not (is_named or is_listed or not (cue or following.islower())):
            return None
    return cardinal(value)


def _is_counted(cue: str) -> bool:
    return cue.lower().removesuffix("s") in _COUNTED or cue.lower() in _COUNTED


def _first_of_several(match: Match) -> str | None:
    return "one" if compiled(r"(?:,| and| or| to) II").match(after(match)) else None


def _lower_case(match: Match) -> str | None:
    written, cue = match[0], word_before(match)
    is_marker = before(match)[-1:] in ("", "(") and after(match)[:1] == ")" and written != "x"
    is_marker |= not match.start() and after(match)[:2] in (".", ". ") and written != "x"
    is_scene = compiled(r"(?:\b[IVX]+|\b(?:one|two|three|four|five))[.,] ?$").search(before(match))
    is_counted = _is_counted(cue) and (len(written) > 1 or not word_after(match))
    is_cued = (
        is_counted
        or (is_marker and not before(match)[-2:-1].isalnum())
        or (is_scene and len(written) > 1)
    )
    if is_cued or compiled(_PLAINLY_NUMERAL).fullmatch(written):
        return cardinal(roman_value(written.upper()))
    return None


RULES = (
    saying("-–", rf"\b(?:{ROMAN})(?P<it>[-–])(?=[IVX]{{2}}|[VX]\b)(?:{ROMAN})\b", " to "),
    saying(
        "IVXLC",
        rf"(?<![\w'.-])({ROMAN})(?![\w&+#]|-\w|'(?!s\b)|\.[^\Wivx])(?:\.(?= [a-z]))?",
        _numeral,
    ),
    saying("M", rf"\b{ROMAN_YEAR}\b", lambda match: in_pairs(roman_value(match[0]))),
    saying("ivx", r"(?<![\w'-])(?=[ivx])x{0,3}(?:ix|iv|v?i{0,3})(?<=[ivx])(?![\w'-])", _lower_case),
)
