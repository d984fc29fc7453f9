"""Removes the marks that are seen but not said, such as emphasis and emoji, a word at a time.

No rule looks past a space, so it makes no difference where the text is cut between words.
"""

import unicodedata

from sonant.text.characters import UNSPACED, is_unspaced, without_controls
from sonant.text.records import OmissionKind, Omit
from sonant.text.traced import NOTHING, Match, Rule, Traced, apply, compiled, word_set

_LONGEST_WORD = 500  # A longer one is cleaned in parts of this length.
_COMPOUND_STARTS = word_set("""
    well self half non ill all twenty thirty forty fifty sixty seventy eighty ninety
""")
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_PLAIN = {
    **dict.fromkeys("“”„‟＂", '"'),
    **dict.fromkeys("‘’‚‛ʼ´", "'"),
    **dict.fromkeys("‐‑", "-"),
    **dict(zip("＄￠￡￥￦﹩％＆＋＝＠﹪", "$¢£¥₩$%&+=@%", strict=True)),
    "…": "...",
    "‼": "!",
    "⁉": "?",
    "‽": "?",
    "―": "—",
    "‒": "–",
    "⁄": "/",
    "℃": "°C",
    "℉": "°F",
}
_SPOKEN_SYMBOLS = "°№©"
# Stands for the Chinese or Japanese character that came just before a cut.
_UNSPACED_CONTEXT = "一"
_OMITTED: tuple[tuple[OmissionKind, str, str], ...] = (
    ("link", "?#", r"\b(?:https?://|www\.)[!\"$-;=@-~]++(?P<it>[?#][!#-'*-;=?-Z_a-z~]*[\w/])"),
    ("citation", _SUPERSCRIPTS, rf"(?:(?<=[.,;:!?\"”’])|(?<=[^\W\d{UNSPACED}]{{4}}))[⁰¹²³⁴-⁹]+"),
    ("emoji", ":;<", r"(?<!\S)(?:[:;]-?[()DP]|<3|:[a-z][a-z_]{2,30}:)(?![^\s.,!?])"),
)


class Cleaner:
    """Takes running text, and holds back its last word until that is whole."""

    def __init__(self, enabled: bool, omit: Omit) -> None:
        self._enabled = enabled
        self._omit = omit
        self._held = NOTHING
        self._follows_unspaced = False

    @property
    def held(self) -> str:
        return self._held.text

    def push(self, text: Traced, final: bool = False) -> Traced:
        text = Traced.join([self._held, text])
        parts, done = [], 0
        if len(text) > _LONGEST_WORD:
            endless = rf"(?<![^ \t{UNSPACED}])(?:[^ \t{UNSPACED}]{{{_LONGEST_WORD}}})+"
            for word in compiled(endless).finditer(text.text):
                for cut in range(word.start() + _LONGEST_WORD, word.end() + 1, _LONGEST_WORD):
                    parts.append(self._cleaned(text[done:cut]))
                    done = cut
        cut = len(text) if final else _last_word_start(text.text, done)
        self._held = text[cut:]
        if cut > done:
            parts.append(self._cleaned(text[done:cut]))
        self._follows_unspaced &= not final
        return Traced.join(parts)

    def _cleaned(self, text: Traced) -> Traced:
        if not self._enabled:
            return without_controls(text.sub("\n", ""))
        context = self._follows_unspaced
        self._follows_unspaced = is_unspaced(text.text[-1])
        if not compiled(r"[^ !\"$%'-)+-9=A-Za-z?]|\?\S").search(text.text):
            return text
        if context:
            text = Traced.join([text.rewritten(0, 0, _UNSPACED_CONTEXT), text])
        text = without_controls(apply(_WRAPS, text))
        for kind, needs, pattern in _OMITTED:
            if any(char in text.text for char in needs):
                text = self._without(kind, pattern, text)
        return _plain_characters(apply(_MARKS, text))[context:]

    def _without(self, kind: OmissionKind, pattern: str, text: Traced) -> Traced:
        def omit(match: Match) -> str:
            start, end = match.span(match.lastgroup or 0)
            self._omit(kind, text.starts[start], text.ends[end - 1])
            return ""

        return text.sub(pattern, omit)


def _last_word_start(text: str, start: int) -> int:
    if text.isascii():
        return max(text.rfind(" ", start) + 1, text.rfind("\t", start) + 1, start)
    gap = compiled(rf"(?s).*[ \t{UNSPACED}]").match(text, start)
    return gap.end() if gap else start


def _plain_characters(text: Traced) -> Traced:
    if text.text.isascii():
        return text
    if not unicodedata.is_normalized("NFC", text.text):
        text = text.sub(r"(?s).[\u0300-\u036f\u3099\u309a]{1,4}", _composed)
    return text.sub(
        r"[^ -~\w]|[ʼ\u2160-\u217f\u2460-\u2473\ufb00-\ufb06\uff10-\uff5a\U0001d400-\U0001d7ff]",
        _plain,
    )


def _composed(match: Match) -> str:
    return unicodedata.normalize("NFC", match[0])


def _plain(match: Match) -> str | None:
    char = match[0]
    if char in _PLAIN:
        return _PLAIN[char]
    if char.isalnum():  # A ligature, or a full-width or decorated letter.
        return unicodedata.normalize("NFKC", char)
    if "\u3200" <= char <= "\u33ff" or "\u249c" <= char <= "\u24e9":  # Such as "㎡" and "Ⓐ".
        return unicodedata.normalize("NFKC", char).replace("m2", "m²").replace("∕", "/")
    if "\ufe00" <= char <= "\ufe0f" or char in "\u20e3®™†‡":
        return ""
    is_picture = unicodedata.category(char) in ("So", "Sk") and char not in _SPOKEN_SYMBOLS
    return " " if is_picture or char in "•◦‣↔⤴⤵◻◼◽◾〰" else None


def _rejoin(match: Match) -> str:
    split_word = match["next"].islower() and match["last"].lower() not in _COMPOUND_STARTS
    return "" if split_word and match["last"][-1].isalpha() and not match["more"] else "-"


def _entity(match: Match) -> str:
    import html

    return without_controls(Traced.source(html.unescape(match[0]).replace("\n", " "))).text


_WRAPS = (
    Rule("\n", r"(?P<more>-)?\b(?P<last>\w++)(?P<it>-\n)(?=(?P<next>.?))", _rejoin),
    Rule("\n", r"\n", ""),
)
_MARKS = (
    Rule("<>", r"<(?=https?://|[\w.+-]{1,64}@)|(?<=\w)>(?![\w=>])", " "),
    Rule("&", r"&(?:[a-zA-Z]{2,8}|#\d{1,7}|#[xX][\da-fA-F]{1,6});", _entity),
    Rule("\\", r"\\(?=[*_#\[\]().!`~$|>-])", ""),
    # An asterisk stays where it may mean "times": between spaces, or between operands.
    Rule("*", r"(?<![\d)*])\*{2,}|(?<!\*)\*{2,}+(?![\d(])", ""),
    Rule("*", r"(?<![0-9A-Za-z)*])\*(?=[^\s*])|(?<=[^\s*])\*(?![0-9A-Za-z(*])", ""),
    Rule("_", r"(?<![^\W_])_++|(?<!_)_++(?![^\W_])", ""),
    Rule("`~", r"`+|~~+", ""),
)
