"""Removes what is seen but not said (Markdown, SSML, emoji, note marks) and finds pauses.

No rule pairs an opening mark with a distant closing one, so text can be cleaned as it arrives.
"""

import unicodedata
from collections.abc import Iterator

from sonant.text.characters import is_unspaced, without_controls
from sonant.text.records import Break
from sonant.text.traced import Match, Rule, Traced, apply, compiled, word_set

MAX_PAUSE_S = 30.0

_DEFAULT_PAUSE_S = 0.7
_STRENGTHS = {"none": 0.0, "x-weak": 0.1, "weak": 0.3, "strong": 1.0, "x-strong": 1.5}
_REACH = 500  # An opening mark is plain text if nothing closes it within this many characters.
_BREAKS = (
    r"(?i)\[(?:pause|break)(?:[:= ] ?(?P<time>\d{0,9}[.,]?\d{1,9} ?[a-z]{0,7}))? ?\]"
    r"|<break\b(?P<attributes>[^<>]{0,200})>"
    r"|</?(?P<block>p|s|br|li|tr|div|h[1-6])(?: [^<>]{0,200}| ?/)?>"
)
_TAGS = word_set("""
    speak voice prosody emphasis say-as sub phoneme audio mark lang lexicon lookup token w break
    desc meta metadata par seq media a b i u em strong span code pre kbd sup small big del ins img
    ul ol table thead tbody td th html body blockquote cite q hr font center details summary
""")
_COMPOUND_STARTS = word_set("""
    well self half non ill all twenty thirty forty fifty sixty seventy eighty ninety
""")
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_PLAIN = {
    **dict.fromkeys("“”„‟＂", '"'),
    **dict.fromkeys("‘’‚‛ʼ´", "'"),
    **dict.fromkeys("‐‑", "-"),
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


class Markup:
    """Takes running text. Holds back its end for as long as that may be half of something."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._held = Traced.source("")

    @property
    def held(self) -> str:
        return self._held.text

    def is_inside_construct(self) -> bool:
        return self._enabled and _open_construct(self.held, len(self.held)) is not None

    def push(self, text: Traced) -> Iterator[Traced | Break]:
        self._held = Traced.join([self._held, text])
        cut = _word_start(self.held, len(self.held))
        while self._enabled and (opening := _open_construct(self.held, cut)) is not None:
            cut = _word_start(self.held, opening)
        return self._release(cut if len(self.held) - cut <= 4 * _REACH else len(self.held))

    def finish(self) -> Iterator[Traced | Break]:
        return self._release(len(self.held))

    def _release(self, cut: int) -> Iterator[Traced | Break]:
        if not cut:
            return
        text, self._held = self._held[:cut], self._held[cut:]
        if not self._enabled:
            yield without_controls(text.sub("\n", ""))
            return
        text = apply(_FIRST, without_controls(apply(_WRAPS, text)))
        done = 0
        if "[" in text.text or "<" in text.text:
            for match in compiled(_BREAKS).finditer(text.text):
                if not text.text.startswith("(", match.end()) or match[0][0] == "<":
                    yield _clean(text[done : match.start()])
                    yield _break(match)
                    done = match.end()
        yield _clean(text[done:])


def _word_start(text: str, end: int) -> int:
    """The last place up to `end` that is not inside a word."""
    if compiled(r"[ -~]*").fullmatch(text, 0, end):
        return text.rfind(" ", 0, end) + 1
    while end and not (text[end - 1] in " \t" or is_unspaced(text[end - 1])):
        end -= 1
    return end


def _open_construct(text: str, end: int) -> int | None:
    """Where a link, tag or code span starts that is still open at `end`."""
    start = max(0, end - _REACH)
    for opener, closer in ("[", "]"), ("](", ")"), ("<!--", "-->"), ("<", ">"):
        at = text.rfind(opener, start, end)
        is_open = at >= 0 and text.find(closer, at, end) < 0
        if is_open and not (opener == "<" and text[at + 1 : at + 2] in tuple(" =-0123456789")):
            return at
    at = text.rfind("`", start, end)
    return at if at >= 0 and text.count("`", 0, end) % 2 else None


def _break(match: Match) -> Break:
    if match["block"]:
        return Break("sentence" if match["block"].lower() in ("s", "br", "li") else "paragraph")
    setting = (match["time"] or match["attributes"] or "").lower()
    if time := compiled(r"(\d*[.,]?\d+) ?(ms|mil|min)?").search(setting):
        scale = {"ms": 0.001, "mil": 0.001, "min": 60.0}.get(time[2], 1.0)
        return Break(None, min(float(time[1].replace(",", ".")) * scale, MAX_PAUSE_S))
    strength = compiled(r"none|(?:x-)?(?:weak|strong)").search(setting.replace("strength", ""))
    return Break(None, _STRENGTHS[strength[0]] if strength else _DEFAULT_PAUSE_S)


def _clean(text: Traced) -> Traced:
    text = apply(_INLINE, text)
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
    if "\ufe00" <= char <= "\ufe0f" or char in "\u20e3®™†‡":
        return ""
    is_picture = unicodedata.category(char) in ("So", "Sk") and char not in _SPOKEN_SYMBOLS
    return " " if is_picture or char in "•◦‣↔⤴⤵◻◼◽◾〰" else None


def _rejoin(match: Match) -> str:
    split_word = match["next"].islower() and match["last"].lower() not in _COMPOUND_STARTS
    return "" if split_word and match["last"][-1].isalpha() and not match["more"] else "-"


def _tag(match: Match) -> str | None:
    name = match[1].lower()
    if name in ("td", "th"):
        return ", "
    return "" if name in _TAGS or (":" in name and "//" not in match[0]) else None


def _entity(match: Match) -> str:
    import html

    return without_controls(Traced.source(html.unescape(match[0]).replace("\n", " "))).text


def _code_mark(match: Match) -> str | None:
    """Inside a code span, brackets are not markup."""
    return " " if match.string.count("`", 0, match.start()) % 2 else None


_WRAPS = (
    Rule("\n", r"(?P<more>-)?\b(?P<last>\w++)(?P<it>-\n)(?=(?P<next>.?))", _rejoin),
    Rule("\n", r"\n", ""),
    Rule("\x1b", r"\x1b\[[\d;]{0,20}[A-Za-z]", ""),
)
_FIRST = (
    Rule("`", r"(?<=[\w`])[<\[]|(?<=[\w/])[>\]](?=[^`]{0,80}`)", _code_mark),
    Rule("<", r"<!--.{0,500}?-->|<[?!][A-Za-z][^<>]{0,500}>", " "),
)
_INLINE = (
    Rule("<", r"</?([A-Za-z][\w:-]{0,30})(?: [^<>]{0,500}| ?/)?>", _tag),
    Rule("<", r"<(?=https?://|[\w.+-]{1,64}@)|(?<=\w)>(?![\w=])", " "),
    Rule("&", r"&(?:[a-zA-Z]{2,8}|#\d{1,7}|#[xX][\da-fA-F]{1,6});", _entity),
    Rule("[", r"!\[[^\[\]]{0,500}\]\([^()]{0,500}\)", ""),
    Rule("[", r"\[\^\w{1,20}\]|\[(?:citation needed|edit|note \d+)\]", ""),
    Rule("[", r"(?<!\b[a-z])\[[1-9]\d{0,2}\](?:\([^()]{0,500}\))?", ""),
    Rule("[", r"(?<=[^\s=(\[])\[\d{1,3}(?:[,–-] ?\d{1,3}){1,9}\]", ""),
    Rule("【", r"【\d[^【】]{0,40}】", ""),
    Rule("[", r"\[(?=[^\[\]]{0,500}\][(\[])", ""),
    Rule("]", r"\]\((?:[^()]|\([^()]{0,99}\)){0,500}+\)|\]\[[^\[\]]{0,99}\]", ""),
    Rule(_SUPERSCRIPTS, rf"(?:(?<=[.,;:!?\"”’])|(?<=[^\W\d]{{4}}))[{_SUPERSCRIPTS}]+", ""),
    Rule("\\", r"\\(?=[*_#\[\]().!`~$|>-])", ""),
    # An asterisk stays where it may mean "times": between spaces, or between operands.
    Rule("*", r"(?<![\d)*])\*{2,}|\*{2,}(?![\d(*])", ""),
    Rule("*", r"(?<![0-9A-Za-z)*])\*(?=[^\s*])|(?<=[^\s*])\*(?![0-9A-Za-z(*])", ""),
    Rule("_", r"(?<![^\W_])_++|(?<!_)_++(?![^\W_])", ""),
    Rule("`~", r"`+|~~+", ""),
    Rule(":;<", r"(?<!\S)(?:[:;]-?[()DP]|<3|:[a-z][a-z_]{2,30}:)(?![^\s.,!?])", ""),
)
