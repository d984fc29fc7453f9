"""Reads lines: which newlines are only wrapping, and which end a heading, item or paragraph."""

from collections.abc import Iterator
from typing import Literal

from sonant.text.blocks import Block
from sonant.text.characters import CLOSERS, STOPS, is_unspaced
from sonant.text.phrases import DOTTED_ORDINALS, LEADING_WORDS
from sonant.text.records import Break, OmissionKind, Omit
from sonant.text.traced import Match, Traced, compiled

SCENE_BREAK_S = 1.5

_Kind = Literal["prose", "heading", "item", "row", "skipped"]
_NEWLINE = r"\r\n|[\n\r\v\f\x85\u2028\u2029]"
_LOOKAHEAD = 2000  # A line is classified by no more of its start than this.
_WRAPPED = range(40, 121)  # The lengths of a line that was probably filled to a margin.
_TAIL = 120
_FENCE = r"`{3,}[\w+#-]{0,20}\s*$"  # One that was never closed.
_RULE = r"([-=*_~#•·—–─━═⁂])(?: *+\1){2,}\s*$|⁂\s*$"
_TABLE_RULE = r"(?=.*\|)(?=.*--)[-|:+\s]+$"
_LINK_DEFINITION = r"""\[[^\]^]{1,80}\]:\s+<?(?:https?:|[/#]|\.+/)\S*+(?:\s+["'(].*["')])?\s*$"""
_MAY_DEFINE_LINK = r"\[[^\]]{0,80}(?:\](?::\s*\S*+\s*(?:[\"'(].*)?)?)?"
_HEADING = r"#{1,6}\s+"
_BULLET = r"(?:[-*+]\s+|[•◦▪‣●■・]\s*)(?:\[[ xX]\]\s+)?|\[\^\w+\]:\s*"
_NUMBER = r"(?:\*\*)?(\d{1,3})([.)])(?:\*\*)?\s+(?=\S)"
_OPEN_MARKUP = r"^(?:\$\$|\\\[)$|<[a-z][\w:-]*+(?: [^<>]*=[^<>]*)?$|^[\w:-]+=\"[^<>]*$"
_AFTER_ORDINAL = r"[a-zà-ÿ]|(?:Januar|Februar|März|April|Mai|Ju[nl]i|August|\w+[mo]ber)\b"


class Layout:
    """Takes text in fragments. Gives its running text, without block markers, and its breaks."""

    def __init__(self, markdown: bool, language: str | None, omit: Omit) -> None:
        self._omit = omit
        self._dotted_ordinals = language in DOTTED_ORDINALS
        self._markdown = markdown
        self._offset = 0
        self._after_return = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._held = ""  # The start of a line whose kind is not yet known.
        self._kind: _Kind | None = None
        self._above: _Kind | None = None
        self._items = 0  # The highest number that a list has reached.
        self._numbers: dict[int, tuple[str, int]] = {}  # By indent: the last written, and said.
        self._tail = ""
        self._indent = 0
        self._width = 0
        self._margin = 0  # The width of the last wrapped line of this paragraph.

    def push(self, fragment: str) -> Iterator[Traced | Break]:
        if not fragment:
            return
        done = int(self._after_return and fragment[0] == "\n")
        self._offset += done
        self._after_return = fragment[-1] == "\r"
        for newline in compiled(_NEWLINE).finditer(fragment, done):
            yield from self._extend(fragment[done : newline.start()], complete=True)
            yield from self._end_line()
            self._offset += len(newline[0])
            done = newline.end()
        yield from self._extend(fragment[done:], complete=False)

    def skip(self, block: Block) -> Iterator[Traced | Break]:
        """A fenced block ends a paragraph. Any other is like a space."""
        if self._held.strip():
            yield from self._extend("", complete=True)
        self._held, self._after_return = "", False
        if self._kind == "skipped":  # The line was silent only as far as the block.
            self._kind = None
        self._omit(block.kind, self._offset, self._offset + block.length)
        if block.is_fenced:
            self._kind = self._above = None
            yield Break("paragraph")
        elif self._kind is not None:
            yield Traced.standing_for(" ", self._offset, self._offset)
        self._offset += block.length

    def idle(self) -> Iterator[Traced | Break]:
        """Stops waiting to see whether a short line, or a finished item, has more to it."""
        if self._held.rstrip(CLOSERS + "* ")[-1:] in tuple(STOPS) and any(
            map(str.isalpha, self._held)
        ):
            if self._held.lstrip()[0] not in "|`~":
                yield from self._extend("", complete=True)
        elif self._kind is None and not self._held and self._above == "item":
            self._above = None
            yield Break("sentence")

    def finish(self) -> Iterator[Traced | Break]:
        yield from self._extend("", complete=True)
        self._start_afresh()
        yield Break("paragraph")

    def _extend(self, text: str, complete: bool) -> Iterator[Traced | Break]:
        self._offset += len(text)
        if self._kind is None:
            self._held += text
            if not (complete or self._can_classify()):
                return
            text, self._held = self._held, ""
            self._kind, marker, before = self._classify(text[:_LOOKAHEAD])
            if before:
                yield before
            self._margin = 0 if before else self._width
            self._tail, self._indent, self._width = "", marker, marker
            if self._markdown and (marker or self._kind == "skipped"):
                yield from self._read_marker(text, marker)
            text = text[marker:]
        if text and self._kind != "skipped":
            self._tail = (self._tail + text)[-_TAIL:]
            self._width += len(text)
            body = Traced.source(text, self._offset - len(text))
            yield body.sub(r"\|", ",") if self._kind == "row" and self._markdown else body

    def _read_marker(self, line: str, length: int) -> Iterator[Traced]:
        """An item's number is said. Other markers are silent, and reported if they hold words."""
        start = self._offset - len(line)
        marker = line[:length] if length else line
        if self._kind == "item" and (number := compiled(r"(?<![\w^])(\d+)[.)]").search(marker)):
            # Markdown counts on when every item of a list is written with the same number.
            written, last_said = self._numbers.get(number.start(), ("", 0))
            said = last_said + 1 if number[1] == written and self._above else int(number[1])
            self._numbers = {at: last for at, last in self._numbers.items() if at < number.start()}
            self._numbers[number.start()] = number[1], said
            yield Traced.standing_for(f"{said}: ", start + number.start(), start + number.end())
        elif any(map(str.isalnum, marker)):
            kind: OmissionKind = "link" if not length else "citation" if "^" in marker else "tag"
            indent = len(marker) - len(marker.lstrip())
            end = start + len(marker.rstrip())
            self._omit("tag" if "```" in marker else kind, start + indent, end)

    def _can_classify(self) -> bool:
        start = self._held.lstrip(" \t>")
        if len(self._held) >= _LOOKAHEAD:
            return True
        if self._above == "row" and "|" not in start:
            return False
        if start.startswith(("```", "~~~")) or compiled(_MAY_DEFINE_LINK).fullmatch(start):
            return False
        if start[:1].isdigit():
            return compiled(r"[^\W\d_]{2}\W|[^\W\d_]{10}|[，。！？]").search(start) is not None
        return compiled(r"[^\W\d_]{2}|[，。！？]").search(start) is not None

    def _classify(self, line: str) -> tuple[_Kind, int, Break | None]:
        """A line's kind, the length of its marker, and the break before it."""
        body = line.lstrip("\ufeff \t>" if self._markdown else "\ufeff \t").lstrip()
        indent = len(line) - len(body)
        if not body:
            return "skipped" if len(line) < _LOOKAHEAD else "prose", 0, Break("paragraph")
        is_whole = len(line) < _LOOKAHEAD
        if self._markdown and is_whole and (silent := self._silent_line(body)):
            return "skipped", 0, silent
        kind, marker = self._marker(body)
        if kind == "prose" and self._above == "row":
            kind = "row" if "|" in body else kind
        elif kind == self._above == "prose" and indent > self._indent + 1 and self._is_at_stop():
            return kind, indent, Break("paragraph")
        elif kind == "prose" and self._above and self._continues(body, indent):
            return self._above, indent, None
        paragraph = kind == "heading" or self._width >= _WRAPPED.stop
        before = Break("paragraph" if paragraph else "sentence")
        return kind, indent + (marker if self._markdown else 0), before

    def _silent_line(self, body: str) -> Break | None:
        if body[0].isalnum():
            return None
        if compiled(_FENCE).match(body):
            return Break("paragraph")
        if compiled(_RULE).match(body):
            underline = self._above == "prose" and body[0] in "-=~" and " " not in body.strip()
            return Break("paragraph", None if underline else SCENE_BREAK_S)
        if compiled(_TABLE_RULE).match(body) or compiled(_LINK_DEFINITION).match(body):
            return Break("sentence")
        return None

    def _marker(self, body: str) -> tuple[_Kind, int]:
        if body[0].isalpha():
            return "prose", 0
        if body[0] == "|":
            return "row", 1
        if heading := compiled(_HEADING).match(body):
            return "heading", heading.end()
        if bullet := compiled(_BULLET).match(body):
            return "item", bullet.end()
        number = compiled(_NUMBER).match(body)
        if number and self._counts_items(number):
            self._items = max(self._items, int(number[1]))
            return "item", number.end()
        return "prose", 0

    def _counts_items(self, number: Match) -> bool:
        """Tells a list's number from "42. That is the answer." and from the date "1. Mai"."""
        may_be_ordinal = self._dotted_ordinals and number[2] == "."
        if may_be_ordinal and compiled(_AFTER_ORDINAL).match(number.string, number.end()):
            return False
        is_wrapped = self._above == "prose" and self._width in _WRAPPED and not self._is_at_stop()
        return int(number[1]) <= self._items + 1 and not is_wrapped

    def _is_at_stop(self) -> bool:
        return self._tail.rstrip(CLOSERS + "*_ ")[-1:] in STOPS + ":"

    def _continues(self, body: str, indent: int) -> bool:
        """Whether the line above was wrapped onto this one."""
        above = self._tail.rstrip(CLOSERS + "*_ \t")
        words = above.split()
        if not words:
            return False
        if self._markdown and (compiled(_OPEN_MARKUP).search(above) or body[:2] in ("$$", "\\]")):
            return True
        if (
            self._above == "prose"
            and self._width < _WRAPPED.start
            and compiled(_NUMBER).match(body)
        ):
            return False
        if above[-1] in ",;-\u00ad，、" or words[-1] in LEADING_WORDS:
            return True
        if self._above == "item":
            return indent > 0 or (body[0].islower() and self._width in _WRAPPED)
        if body[0].islower() and (len(words) > 2 or self._margin):
            return True
        if self._width >= _WRAPPED.stop:
            return False
        if above[-1] in STOPS:
            return True
        if len(words) > 1 and all(word[0].isupper() for word in words if len(word) > 3):
            return self._margin > 0 and self._width >= self._margin - 10  # Else it is a title.
        width = self._width * (2 if is_unspaced(above[-1]) else 1)
        return width >= _WRAPPED.start or (self._margin > 0 and width >= max(20, self._margin - 10))

    def _end_line(self) -> Iterator[Traced | Break]:
        kind, self._kind = self._kind, None
        self._above = None if kind in ("skipped", "heading") else kind
        if kind in ("heading", "row"):
            yield Break("paragraph" if kind == "heading" else "sentence")
        elif kind != "skipped" and not is_unspaced(self._tail[-1:]):
            # A newline is left after a hyphen, where it may have split a word.
            hyphenated = self._tail[-1:] in ("-", "\u00ad") and self._tail[-2:-1].isalnum()
            yield Traced.source("\n" if hyphenated else " ", self._offset)
