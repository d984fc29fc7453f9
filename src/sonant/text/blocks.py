"""Leaves out blocks that are not speech: fenced code, comments, an LLM's thoughts and tool calls.

A block is left out only if it closes within `MAX_BLOCK` characters. Otherwise it is read.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sonant.text.records import OmissionKind
from sonant.text.traced import Match, compiled

MAX_BLOCK = 50_000

_THOUGHT = "think|thinking|thought|reasoning|scratchpad"
_TOOL = "tool_(?:calls?|use|code|response|results?|output)|function(?:_calls?|_results?|(?==))"
_OPENER = (
    rf"(?<!`)(?:<(?i:(?P<thought>{_THOUGHT})|(?P<tool>{_TOOL})|(?P<code>script|style))"
    r"(?:(?: [\w-]{1,30})?=[^<>\r\n]{0,160})?(?<!/)>"
    r"|<\|(?P<token>tool_(?:call|response|list))_start\|>|(?P<bracket>\[THINK\])|(?P<comment><!--))"
    r"|(?<![^\r\n])[ \t>]{0,12}(?P<fence>`{3,20}|~{3,20})(?P<info>[^`~\r\n]{0,80})(?=[\r\n])"
    r"|(?<= )(?P<late_fence>```)[a-z]{1,20}(?=[\r\n])"
)
# The end of a text that more text could turn into an opener.
_HALF_OPENER = (
    r"(?:<(?:!-?|[\w|]{0,24}(?: [\w-]{0,30})?(?:=[^<>\r\n]{0,160})?)|\[[THINK]{0,5}"
    r"|(?<![^\r\n])[ \t>]{0,12}(?:[`~]{0,2}|[`~]{3,20}[^`~\r\n]{0,80})|(?<= )`{1,3}[a-z]{0,20})\Z"
)
_LONGEST_MARK = 240
_CODE_SIGN = r"[={}$<>\\|]|\w[(\[_/]\w|\(\)|[a-z]\.[a-z]{2}| --?[a-z]|^\s*(?:#|import |def )"
# A capitalised word and then an ordinary one, or a letter that is not ASCII.
_SENTENCE_START = r"[^\w#/]{0,8}(?:[^\W\x00-\x7f]|[A-Z][a-z'’]*,? [a-z'’]++(?! ?[=(]|\w))"


class Block(NamedTuple):
    kind: OmissionKind
    length: int
    is_fenced: bool


class Blocks:
    """Takes text in fragments. Gives it back, with a `Block` in the place of each block."""

    def __init__(self) -> None:
        self._held = "\n"  # Its first character is already given out, and is only context.
        self._offset = 0
        self._searched: dict[str, int] = {}  # For each closer, the place before which it is absent.

    def push(self, fragment: str, final: bool = False) -> Iterator[str | Block]:
        text = self._held + fragment
        done = at = 1
        has_marks = "<" in text or "`" in text or "~" in text or "[" in text
        while True:
            hold = len(text)
            opener = compiled(_OPENER).search(text, at) if has_marks else None
            is_near_end = not opener or opener.start() > hold - _LONGEST_MARK
            if not final and is_near_end and (has_marks or text[-1] in " \t>"):
                half = compiled(_HALF_OPENER).search(text, max(at, hold - _LONGEST_MARK))
                hold = half.start() if half else hold
            if not opener or opener.start() >= hold:
                break
            end = self._end(opener, final)
            if end is None:
                hold = opener.start()
                break
            if end:
                yield text[done : opener.start()]
                yield Block(_kind(opener), end - opener.start(), _fence(opener) is not None)
                done = end
            at = end or opener.start() + 1
        if hold > done:
            yield text[done:hold]
        self._offset += hold - 1
        self._held = "\n" if final else text[hold - 1 :]

    def _end(self, opener: Match, final: bool) -> int | None:
        """Where the block ends, 0 if it is no block, or None until more text has come."""
        text, limit = opener.string, opener.start() + MAX_BLOCK
        may_grow = not final and len(text) < limit
        if opener["fence"] and opener["fence"][0] == "~" and not _names_language(opener["info"]):
            # Books draw a scene break with tildes, so the next line must look like code.
            line = compiled(r"(?:\r\n?|\n)([^\r\n]{0,80})").match(text, opener.end())
            if line and line.end() == len(text) and may_grow:
                return None
            if not line or opener["info"].strip() or not _looks_like_code(line[1]):
                return 0
        pattern = _closer(opener)
        start = max(opener.end(), self._searched.get(pattern, 0) - self._offset)
        closer = compiled(pattern).search(text, start, limit)
        if closer and not (may_grow and _fence(opener) and closer.end() == len(text)):
            # A fence that names a language opens the next block, so this one was never closed.
            return 0 if closer.lastgroup == "reopened" else closer.end()
        self._searched[pattern] = self._offset + min(len(text), limit) - _LONGEST_MARK
        return None if may_grow else 0


def _looks_like_code(line: str) -> bool:
    return bool(compiled(_CODE_SIGN).search(line)) and not compiled(_SENTENCE_START).match(line)


def _names_language(info: str) -> bool:
    return compiled(r" ?[a-z][\w+#-]*\s*|\s*\{.*").fullmatch(info) is not None


def _fence(opener: Match) -> str | None:
    return opener["fence"] or opener["late_fence"]


def _kind(opener: Match) -> OmissionKind:
    if opener["thought"] or opener["bracket"]:
        return "thought"
    if opener["tool"] or opener["token"]:
        return "tool"
    return "comment" if opener["comment"] else "code"


def _closer(opener: Match) -> str:
    if fence := _fence(opener):
        mark = fence[0]
        return (
            rf"{fence}(?<!{mark}{fence})(?:{mark}{{0,20}}+(?![^\s.,])"
            rf"|(?<=[\r\n]{fence})(?P<reopened>[A-Za-z]))"
        )
    if opener["token"]:
        return rf"<\|{opener['token']}_end\|>"
    if name := opener["thought"] or opener["tool"] or opener["code"]:
        return rf"</(?i:{name.lower()})>"
    return "-->" if opener["comment"] else r"\[/THINK\]"
