"""Roman numerals, where the words around them show that they are numbers."""

from sonant.text.spoken.context import saying, word_after, word_before
from sonant.text.spoken.english.numerals import cardinal, ordinal
from sonant.text.spoken.roman import ROMAN, roman_value
from sonant.text.traced import Match, word_set

_COUNTED = word_set("""
    chapter part book volume act scene section article title appendix canto stage phase type class
    level grade war bowl episode figure table psalm annex schedule tier mark series
""")
_RULERS = word_set("""
    Henry Edward George William Charles James Richard Elizabeth Mary Louis Philip John Paul Pius
    Leo Benedict Gregory Clement Innocent Urban Alexander Nicholas Peter Catherine Frederick Ivan
    Wilhelm Napoleon Ferdinand Francis Ramses Ramesses Constantine Otto Felipe Carlos Darius
""")
_AFTER_NUMERALS = word_set("of and is in was the")
_ACRONYMS = word_set("CV CC XL CLI CI LV LX XXX CL LI")


def _numeral(match: Match) -> str | None:
    written, cue = match[1], word_before(match)
    value, following = roman_value(written), word_after(match)
    if written == "I":
        # "The book I read" and "Mary I said" hold a pronoun.
        is_number = not following or following[0].isupper() or following in _AFTER_NUMERALS
        if not (cue[:1].isupper() and (is_number or cue.lower() in ("war", "chapter"))):
            return None
    if cue.lower() in _COUNTED and (len(written) > 1 or (value <= 10 and cue[0].isupper())):
        return cardinal(value)
    if cue.title() in _RULERS and value < 40 and not match.string.startswith(". ", match.end()):
        return f"the {ordinal(value).title()}"
    if len(written) == 1 or written in _ACRONYMS:
        return None
    is_heading = not match.string[: match.start()] and not following
    is_sequel = cue.istitle() and match.start() > len(cue) + 1
    return cardinal(value) if is_heading or is_sequel or "II" in written else None


RULES = (
    saying("IVXLC", rf"(?<![\w'.-])({ROMAN})(?![\w&+#-]|'(?!s\b)|\.\w)(?:\.(?= [a-z]))?", _numeral),
)
