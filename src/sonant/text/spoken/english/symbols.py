"""Signs of arithmetic and other symbols that stand for words."""

from sonant.text.spoken.context import DROP_SYMBOLS, after, before, saying
from sonant.text.traced import Match, Rule, one_of, table

_ANYWHERE = table("""
    & and; + plus; =|==|=== equals; !=|!==|≠ is not equal to; <=|≤ less than or equal to;
    >=|≥ greater than or equal to; ≈ approximately; ± plus or minus; +/- plus or minus; × times;
    ÷ divided by; − minus; √ the square root of; ∞ infinity; % percent; ° degrees; @ at;
    § section; §§ sections; ¶ paragraph; © copyright; № number; ->|→|=>|⇒ to; && and; &c. et cetera;
    ₩ won; ₽ rubles; ¢ cents; ‰ per mille; ∑ the sum of; ∫ the integral of; ∈ in; ≡ equals;
    ∙|⋅ times;
    € euros; £ pounds; ¥ yen; ₹ rupees; ++ plus plus; += plus equals
""")
_SIGNS = "".join(_ANYWHERE).translate(str.maketrans("", "", "!-c."))
_BETWEEN_WORDS = table("* times; < less than; > greater than; ^ to the power of")
_NUMBER_WORD = (
    r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|minus|half)\b"
)


def _is_equation(match: Match) -> bool:
    return "equals" in before(match) + after(match)


def _between(match: Match) -> str | None:
    if match[1] == "/":
        return " divided by " if _is_equation(match) else ", "
    if match[1] == ">" and match.string[match.end()].isupper():
        return ", "  # A path through menus.
    return f" {_BETWEEN_WORDS[match[1]]} "


def _unmasked(match: Match) -> str | None:
    """An asterisk hides a vowel in "sh*t", and multiplies in "a*b" and "width*height"."""
    first, *rest = match[0].split("*")
    lengths = [len(part) for part in (first, *rest)]
    is_product = max(lengths) == 1 or (len(first) > 2 and min(lengths) > 2)
    return None if is_product or _is_equation(match) else "".join([first, *rest])


RULES = (
    saying("&", r"\b[A-Z]{1,3}&[A-Z]{1,3}\b", lambda m: " ".join(m[0]).replace("&", "and")),
    saying("#", r"(?<=\b[A-GJ])#", "sharp"),
    saying("#", r"(?<!\S)#(?=[A-Za-z]{2})", "hashtag"),
    saying("=", r"(?<![=!<>])={4,}", " "),
    saying(_SIGNS, one_of(_ANYWHERE), lambda match: f" {_ANYWHERE[match[0]]} "),
    saying("*<>^/", r"(?<=[\w)]) ([*<>^/]) (?=[\w(])", _between),
    Rule("*", r"(?<![^\W\d])(?=[A-Za-z]++\*[a-z])[A-Za-z*]++", _unmasked),
    saying("<>", r"(?<=\b\w)([<>])(?=\w\b)", _between),
    saying("*^", r"(?<=[\w)])([*^])(?=[\w(])", _between),
    saying(
        "<>~", rf"([<>~]) ?(?={_NUMBER_WORD})", lambda match: _BETWEEN_WORDS.get(match[1], "about")
    ),
    saying("|·", r" [|·] ", ", "),
    saying("$", r"(?<![^\s(])\$(?![^\s).,!?])", "dollars"),
    saying("/$′″", r"[/$′″]+", " "),
    DROP_SYMBOLS,
)
