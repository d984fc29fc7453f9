"""Reads markup that opens and closes: tags, links, citations, code spans and formulas.

Something is markup only if all of it parses, within `_REACH` characters. Otherwise it is text.
"""

from collections.abc import Iterator

from sonant.text.maths import plain_maths
from sonant.text.phrases import LEADING_WORDS
from sonant.text.records import Break, OmissionKind, Omit, VoiceChange
from sonant.text.ssml import attributes, pause_seconds, say_as
from sonant.text.traced import NOTHING, Match, Traced, compiled, word_set

Item = Traced | Break | VoiceChange

_REACH = 1000
_CONTEXT = 16  # How much of the text before a mark its meaning may depend on.
_FLAG = r"\s+(?:open|controls|autoplay|loop|muted|checked|disabled|hidden|selected|required)\b"
_ATTRIBUTE = r"""\s+[\w:-]++\s*=\s*(?:["“][^"”<>]*["”]|'[^'<>]*'|[^\s"'<>]+)"""
_ATTRIBUTES = rf"(?:{_ATTRIBUTE}|{_FLAG})*\s*"
_LABEL = r"(?:[^\[\]]|\[[^\[\]]{0,200}+\]){0,400}+"
_ADDRESS = r"""\( ?(?:[^()\s]|\([^()\s]*+\))*+(?: +(?:"[^"()]*"|'[^'()]*'))? ?\)"""
# A formula has no ordinary words, so that "$5 and 6$" is not one.
_MATHS = (
    r"(?:\\(?:text\w*|math\w+|operatorname|begin|end)\{[^{}$]{0,60}+\}?|\\[A-Za-z]++|\\[^()\[\]]"
    r"|(?:sin|cos|tan|log|exp|max|min|lim|mod|[A-Z]{3,4}|[A-Za-z]{1,2})(?![A-Za-z])"
    r"|\.(?![ A-Z])|[-+*/=<>^_{}()\[\]|!,:'&\s\d°×±≤≥≠−α-ω]){1,300}+"
)
# By the first character of some markup: its whole form, and each start that may grow into it.
_FORMS = {
    "<": (
        rf"<(?P<element>sub|say-as){_ATTRIBUTES}>(?P<content>[^<>]*)</(?P=element)>"
        rf"|</?(?P<tag>[A-Za-z][\w:-]{{0,30}}){_ATTRIBUTES}/?>"
        r"|(?P<declaration><(?:\?xml|!(?i:doctype))\s[^<>]*>)"
        r"|(?P<phonemes><<[^\s<>|]*+\|[^\s<>]*>>)",
        rf"</?(?:[A-Za-z][\w:-]{{0,30}}(?:{_FLAG})*(?:\s+[\w:-]*+\s*(?:=[^<>]*)?)?/?)?"
        r"|<[?!][^<>]*|<<[^\s<>]*>?|<(?:sub|say-as)\s[^<>]*>[^<>]*(?:<[^<>]*)?",
    ),
    "[": (
        rf"\[(?P<label>{_LABEL})\](?:(?P<address>{_ADDRESS})|(?=(?P<reference>\[[\w-]*\]))|)",
        rf"\[{_LABEL}(?:\[[^\[\]]{{0,200}}"
        r"|\](?:\( ?(?:[^()\s]|\([^()\s]*+\)?)*+(?: +(?:[\"'][^()]*)?)?|\[[\w-]*)?)?",
    ),
    "!": (
        rf"(?P<image>!\[{_LABEL}\](?:{_ADDRESS}|\[\w*-[\w-]+\]))",
        rf"!(?:\[{_LABEL}(?:\[[^\[\]]{{0,200}}|\](?:\((?:[^()]|\([^()]*+\)?)*+|\[[\w-]*)?)?)?",
    ),
    "【": (r"(?P<citation>【\d+(?:[:†][^【】]{0,80})?】)", r"【(?:\d[^【】]{0,90})?"),
    "\ue200": (r"(?P<citation>\ue200[^\ue200\ue201]*\ue201)", r"\ue200[^\ue200\ue201]*"),
    "`": (
        r"(?<!`)(`{1,3})(?P<code>[^`]{1,200})\1",
        r"(?<!`)`{1,3}(?:[^`]{1,200}|(?<=``)[^`]+``?)?",
    ),
    "$": (
        rf"\$\$(?P<display>{_MATHS})\$\$|(?<![\w\\])\$(?! )(?P<maths>{_MATHS})(?<![ (,/-])\$(?!\w)",
        rf"\$\$?(?:{_MATHS})?(?:\\|[A-Za-z]{{1,4}}|\$)?",
    ),
    "\\": (
        rf"\\\((?P<maths>{_MATHS})\\\)|\\\[(?P<display>{_MATHS})\\\]"
        r"|(?P<command>\\[dt]?frac(?:\{[^{}]{1,40}\}){2})",
        rf"\\(?:[(\[](?:{_MATHS})?(?:\\|[A-Za-z]{{1,4}})?|[a-z]{{1,5}}"
        r"|[dt]?frac(?:\{[^{}]{0,40}\})?(?:\{[^{}]{0,40})?)?",
    ),
    "\x1b": (r"(?P<escape>\x1b\[[\d;]{0,20}[A-Za-z])", r"\x1b(?:\[[\d;]{0,20})?"),
}
_OPENING = r"[<\[【\ue200`$\\\x1b]|!(?=\[|\Z)"
_SENTENCE_TAGS = word_set("s br li")
_PARAGRAPH_TAGS = word_set("p tr div h1 h2 h3 h4 h5 h6")
_SILENT_TAGS = word_set("""
    speak prosody emphasis say-as sub phoneme audio mark lang lexicon lookup token w desc meta
    metadata par seq media a b i u em strong span code pre kbd sup small big del ins img ul ol table
    thead tbody html body blockquote cite q hr font center details summary think thinking tool_call
    picture figcaption abbr dfn dl dt dd tt nobr
""")
# After one of these, numbers in brackets are part of the sentence.
_BEFORE_LISTS = LEADING_WORDS | word_set("""
    list array vector interval range set shape values numbers returns gives equals get becomes see
    press choose select pick enter type dial option choice step item question answer number key
""")
_DEEPEST_VOICES = 16
# The forms that are simply left out.
_KINDS: dict[str, OmissionKind] = {
    "declaration": "tag",
    "escape": "tag",
    "phonemes": "phonemes",
    "image": "image",
    "citation": "citation",
}


class Markup:
    """Takes running text. Holds back its end for as long as that may be half of some markup."""

    def __init__(self, omit: Omit) -> None:
        self._omit = omit
        self._held = NOTHING
        self._before = ""
        self._voices: list[str | None] = [None]  # One more for each open `<voice>`.

    @property
    def held(self) -> str:
        return self._held.text

    def is_inside_markup(self) -> bool:
        return self.held[:1] not in ("", "$") and self.held[-1] not in "]!"

    def push(self, text: Traced, final: bool = False) -> Iterator[Item]:
        text, self._held = Traced.join([self._held, text]), NOTHING
        seen = self._before + text.text
        if compiled(_OPENING).search(text.text):
            # The text before is put back for patterns to look at, and never given out again.
            start = len(self._before)
            text = Traced.join([Traced.source(self._before, text.starts[0] - start), text])
            yield from self._scan(text, start, len(text), final)
        else:
            yield text
        self._before = "" if final else seen[: len(seen) - len(self._held)][-_CONTEXT:]

    def _scan(self, text: Traced, done: int, end: int, final: bool) -> Iterator[Item]:
        at, hold = done, end
        while opening := compiled(_OPENING).search(text.text, at, end):
            start = opening.start()
            whole, half = _FORMS[opening[0]]
            if not final and end - start < _REACH and compiled(half).fullmatch(text.text, start):
                hold = start
                break
            at = start + 1
            match = compiled(whole).match(text.text, start, min(end, start + _REACH))
            if match and (read := self._read(match, text)):
                yield text[done:start]
                yield from read[0]
                done = at = read[1]
        self._held = text[hold:end]
        yield text[done:hold]

    def _read(self, match: Match, text: Traced) -> tuple[list[Item], int] | None:
        """What is said for some markup and where it ends, or None if it is text after all."""
        found = {name for name, value in match.groupdict().items() if value is not None}
        items: list[Item] | None
        if "label" in found:
            return self._brackets(match, text)
        if "tag" in found:
            items = self._tag(match, text)
        elif "element" in found:
            items = [_element(match, text)]
        elif "code" in found:
            items = [text[slice(*match.span("code"))].sub(r"<(?=[/\w])|(?<=[\w/])>|[\[\]]", " ")]
        elif found & {"maths", "display", "command"}:
            formula = plain_maths(match[found.pop()])
            items = [text.rewritten(*match.span(), formula)] if formula else None
        else:
            items = self._left_out(_KINDS[found.pop()], text, *match.span())
        return None if items is None else (items, match.end())

    def _left_out(self, kind: OmissionKind, text: Traced, start: int, end: int) -> list[Item]:
        self._omit(kind, text.starts[start], text.ends[end - 1])
        return []

    def _tag(self, match: Match, text: Traced) -> list[Item] | None:
        name, closes = match["tag"].lower(), match[0][1] == "/"
        is_bare = not (closes or "=" in match[0] or match[0][-2] == "/")
        is_capitalized = match["tag"].istitle() and name not in ("p", "b") and name.isalpha()
        if is_capitalized and not (closes or '="' in match[0] or match[0][-2] == "/"):
            return None  # "<Mark>", "<I>" and "<Error code=5>" are words.
        if name == "break":
            settings = attributes(match[0])
            setting = settings.get("time") or settings.get("strength", "")
            return [] if closes else [Break(None, pause_seconds(setting))]
        if name == "voice":
            if closes:
                self._voices[1:] = self._voices[1:-1]
            else:
                named = attributes(match[0]).get("name", "").strip()
                self._voices[_DEEPEST_VOICES:] = [_voice(named) if named else self._voices[-1]]
            return [VoiceChange(self._voices[-1])]
        if name in _SENTENCE_TAGS or name in _PARAGRAPH_TAGS:
            return [Break("sentence" if name in _SENTENCE_TAGS else "paragraph")]
        if name in ("td", "th"):
            return [text.rewritten(*match.span(), ", ")]
        is_known = name in _SILENT_TAGS or name.startswith(("amazon:", "mstts:", "google:"))
        if is_bare and not is_known:
            return None
        self._left_out("tag", text, *match.span())
        return [text.rewritten(*match.span(), " ")] if match[0][-2] == "/" else []

    def _brackets(self, match: Match, text: Traced) -> tuple[list[Item], int] | None:
        label, (start, end) = match["label"], match.span()
        if not match["address"]:
            pause = r"(?i)(?:pause|break)(?:[:= ] ?(\d{0,9}[.,]?\d{1,9} ?[a-z]{0,7}))? ?"
            if time := compiled(pause).fullmatch(label):
                return [Break(None, pause_seconds(time[1] or ""))], end
            if name := compiled(r"(?i)voice ?[:=] ?([^\s\[][^\[]{0,99})").fullmatch(label):
                self._voices[-1] = _voice(name[1].strip(" \"'"))
                return [VoiceChange(self._voices[-1])], end
        if _is_citation(match):
            return self._left_out("citation", text, start, end), end
        # "[sighs][laughs]" and "grid[i][j]" are not links.
        reference = match["reference"]
        if reference and label.lower() != label.upper() and not (label + reference[1:-1]).isalpha():
            end += len(reference) * (not _preceding(match)[-1:].isalnum())
        if end == match.end("label") + 1:
            return None
        self._left_out("link", text, match.end("label") + 1, end)
        return list(self._scan(text, *match.span("label"), final=True)), end


def _voice(name: str) -> str | None:
    return None if name.lower() in ("default", "") else name


def _element(match: Match, text: Traced) -> Traced:
    """The content of `<sub>` or `<say-as>`, as its attributes ask for it."""
    settings, content = attributes(match[0].partition(">")[0]), match["content"].strip()
    kind = settings.get("interpret-as", "").lower().rpartition(":")[2]
    said = settings.get("alias") or say_as(content, kind, settings.get("format", ""))
    if said == content:
        return text[slice(*match.span("content"))]
    return text.rewritten(*match.span("content" if content else 0), said)


def _preceding(match: Match) -> str:
    return match.string[max(0, match.start() - _CONTEXT) : match.start()]


def _is_citation(match: Match) -> bool:
    """Tells "it held [4, 5]." from "the list is [4, 5]." and from "x[1]"."""
    label, before = match["label"], _preceding(match)
    if compiled(r"\^\w{1,20}|citation needed|edit|note \d+|cite: ?[\d, ]+").fullmatch(label):
        return True
    if not compiled(r"[1-9]\d{0,2}(?: ?[,;–-] ?[1-9]\d{0,2}){0,19}").fullmatch(label):
        return False
    numbers = [int(number) for number in compiled(r"\d+").findall(label)]
    if match["address"] or (before[-1:] != " " and len(numbers) == 1):
        return bool(match["address"]) or not compiled(r"(?:\b[a-z]|[=(\[])$").search(before)
    word = before.rstrip().rpartition(" ")[2].lower()
    is_named = word.lstrip("(\"'“") in _BEFORE_LISTS or word.endswith("cf.")
    if is_named or word.endswith(tuple("=:([")) or numbers != sorted(set(numbers)):
        return False
    ends_clause = match.string[match.end() : match.end() + 1] in ".,;:)[。，"
    follows_word = before[-1:] == " " and before[-2:-1].isalpha()
    return len(numbers) == 1 or (word != "" and (ends_clause or not follows_word))
