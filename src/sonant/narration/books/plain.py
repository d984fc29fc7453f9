"""Plain text, as Project Gutenberg and Aozora Bunko set it. `sonant.text` unwraps lines later."""

import re
from collections.abc import Iterator, Sequence

from sonant.narration.books.contents import is_contents_heading
from sonant.narration.books.labels import is_heading, is_sentence, read_label, unmarked
from sonant.narration.books.structure import CREDITS, NOTE, NOTE_MARK, PAGE_NUMBER, Block, Source
from sonant.text.characters import CLOSERS, STOPS

_ASIDES = {
    **dict.fromkeys(("Illustration", "Ilustración", "Illustrazione", "Abbildung"), "picture"),
    **dict.fromkeys(("Picture", "Music"), "picture"),
    **dict.fromkeys(("Footnote", "Sidenote", "Fußnote", "Note", "Nota"), NOTE),
    "Transcriber": CREDITS,
    "Pg": PAGE_NUMBER,
}
_ASIDE = re.compile(
    rf"\[(?!Not[ae](?! \w{{1,4}}:))(?P<kind>{'|'.join(_ASIDES)})(?![a-z])"
    r"(?! [a-z]{2,}\b(?<!note))"
    r"(?:[^\[\]]|\[[^\[\]]{0,500}\]){0,20000}+\]"
    r"|(?P<ruby>《[\u3040-\u30ff\s]{1,60}》)|(?P<editor>※?［＃[^［］\n]{1,300}］)"
    r"|｜(?=[^｜《\n]{1,30}《)|\[(?P<mark>\w{1,4})\]|(?<=\n)(?P<page>\{\d{1,4}\})(?=[ \t]*\n)"
)
_NOTE_MARKS = re.compile(r"\[(?:Footnote|Fußnote|Not[ae]) (\w{1,4}):")
_AOZORA_HEADING = re.compile(r"(?m)^(?=.{0,200}［＃[^［］\n]{0,100}([大中小])見出し］)\u3000*")
_AOZORA_MATTER = re.compile(
    r"(?ms)^-{20,}\n【テキスト中に現れる記号について】.{0,3000}?^-{20,}$|^底本：.*"
)
_HASHES = re.compile(r"(#{1,6})\s*(\S.{0,200})")
_PLACE = "\ue000"  # Stands where something was taken out, until the text is cut into blocks.
_WRAPPED = 60
_UNWRAPPED = 120


def read_plain(text: str) -> Source:
    return Source(list(plain_blocks(text)))


def plain_blocks(text: str) -> Iterator[Block]:
    """Paragraphs, each followed by what was taken out of it."""
    asides = _Asides(text)
    lines: list[str] = []
    pending, gap, blank = 0, 9, 9
    for raw in [*asides.text.replace("\f", "\n\n").split("\n"), ""]:
        line = raw.replace(_PLACE, "").rstrip()
        if line:
            gap, blank = gap if lines else blank, 0
            lines.append(line)
        pending += raw.count(_PLACE)
        if not raw.strip() or (not line and not lines):
            yield from _split(lines, gap)
            yield from asides.take(pending)
            # The blank lines around a picture do not add up to a chapter's worth.
            lines, pending, blank = [], 0, blank + (-1 if raw.strip() else 1)


class _Asides:
    def __init__(self, text: str) -> None:
        self._marks = set(_NOTE_MARKS.findall(text))
        self._found: list[Block] = []
        text = text.replace(_PLACE, "")
        self._matter = []
        if "［＃" in text or "\n底本：" in text:
            text = _AOZORA_HEADING.sub(lambda m: "#" * "大中小".index(m[1]) + "# ", text)
            self._matter = [Block(m[0], omit=CREDITS) for m in _AOZORA_MATTER.finditer(text)]
            text = _AOZORA_MATTER.sub("", text)
        self.text = _ASIDE.sub(self._take_out, text)
        self._found.reverse()

    def _take_out(self, match: re.Match[str]) -> str:
        if match["mark"] and match["mark"] not in self._marks:
            return match[0]
        if not match.lastgroup:
            return ""
        reasons = {
            "ruby": "ruby",
            "editor": "editor's note",
            "mark": NOTE_MARK,
            "page": PAGE_NUMBER,
        }
        reason = reasons.get(match.lastgroup) or _ASIDES[match["kind"]]
        self._found.append(Block(match[0].strip("[]"), omit=reason))
        return _PLACE

    def take(self, count: int) -> list[Block]:
        matter, self._matter = self._matter, []
        return [*matter, *(self._found.pop() for _ in range(count))]


def _split(lines: Sequence[str], gap: int) -> Iterator[Block]:
    """Sets apart the lines that may be headings although no blank line does."""
    start = at = 0
    while at < len(lines):
        count = _heading_lines(lines, at, gap)
        if count:
            if start < at:
                yield Block("\n".join(lines[start:at]), gap=0 if start else gap)
            text, level = "\n".join(lines[at : at + count]), 0
            if hashes := _HASHES.fullmatch(text.strip()):
                text, level = hashes[2].rstrip("# "), len(hashes[1])
            yield Block(text, level, gap=0 if at else gap)
            start = at + count
        at += count or 1
    if start < len(lines):
        yield Block("\n".join(lines[start:]), gap=0 if start else gap)


def _heading_lines(lines: Sequence[str], at: int, gap: int) -> int:
    line, above = lines[at].strip(), lines[at - 1] if at else ""
    if re.match(r"#{1,6}\s+\S.{0,200}$", line):
        return 1
    if len(line) > _UNWRAPPED or len(lines) == 1:
        return 0
    rest = lines[at + 1 : at + 5]
    if len(above) > _WRAPPED and above.rstrip(CLOSERS)[-1:] not in STOPS and not is_heading(above):
        return 0
    label = read_label(unmarked(line))
    is_alone = bool(label and not label.title and not label.kind)
    among_paragraphs = len(rest[0] if rest else "") > _UNWRAPPED and not is_sentence(line)
    if not (
        is_heading(line) or among_paragraphs or (not at and (is_alone or is_contents_heading(line)))
    ):
        return 0
    if not at and label and len(rest) < 4 and not any(read_label(unmarked(one)) for one in rest):
        title = " ".join(map(str.strip, rest))
        is_wrapped = label.title and len(line) > _WRAPPED - 20 and gap > 1
        if is_wrapped or title.isupper() or (len(title) <= _WRAPPED and not is_sentence(title)):
            return len(lines)
    return 0 if rest and rest[0].lstrip()[:1].islower() else 1
