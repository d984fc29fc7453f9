"""Leaves out what transcribers and libraries add to a book: licences, credits and notes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from sonant.narration.books.labels import first_line, is_heading
from sonant.narration.books.structure import (
    CREDITS,
    LICENCE,
    NOTE,
    NOTE_MARK,
    Block,
    Source,
    leave_out,
    live,
)

_START = re.compile(r"(?i)\*{3}\s?START\sOF\sTH\w+\s+PROJECT\s+GUTENBERG[^*]{0,400}\*{3}")
_OLD_START = re.compile(
    r"(?i)\*END\*? ?THE SMALL PRINT!.{0,80}|\*{5}These eBooks Were Prepared By.{0,60}"
)
_END = re.compile(
    r"(?im)(?:\*{3}\s?END\sOF\sTH\w+"
    r"|^ *(?:End of (?:th\w+ )?|Ende dieses |Fin du ))\s*PROJE[CK]T\s+GUTENBERG"
)
_FACT = re.compile(r"(?m)^ *(Title|Author|Language): *(.+)")
_PAGE_TITLE = re.compile(
    r"(?is)\s*(?:The )?Project Gutenberg(?:'s| e-?(?:book|text)(?: of|,)?)\s+"
    r"(.+?)(?:,? by (.+?))?\.?\s*"
    r"|\s*(.+?)(?:, by (.+?))?\s*(?:\||—|--)\s*(?:A )?Project Gutenberg.*"
)
_CREDIT = re.compile(
    r"(?is)\W*(?:(?:this )?(?:e-?text|e-?book|file|html version)\b.{0,40}?\b)?"
    r"(?:produced|prepared|transcribed|scanned|proofread|digiti[sz]ed)\s+(?:by|from)\b"
    r"|.{0,600}?(?:\bgutenberg\b.{0,12}(?:projekt|\.org|\.net|volunteer)|projec?k?t\s+gutenberg"
    r"|gutenberg\s+projekt|distributed\s+proofread|pgdp\.net|\be-?text\b|archive\.org)"
)
_TRANSCRIBER = re.compile(
    r"(?is)[\W_]*(?:original |weitere )?(?:the cover.{0,100}\bthe\s+transcriber|"
    r"transcriber['’]?s?['’]? (?:note|amendment|correction)s?"
    r"|not[ae]s? (?:d[eou]l?|sur la) tran?scri[^\W_]+|note au lecteur"
    r"|notes sur la version électronique|errores corregidos por el transcriptor"
    r"|(?:an|be)merkungen zur (?:transkription|textgestalt))(?![a-z])"
)
_READER = re.compile(r"(?i)[\W_]*au lecteur")  # An author's preface may have this title too.
_ELECTRONIC = re.compile(r"(?s).{0,100}(?:électronique|numérisée)")
_CREDITS_WITHIN = 12  # blocks of the start
_BRACKETED = re.compile(r"\[(\d{1,4}|[A-Z*†])\]")
_NOTES_HEADING = re.compile(r"(?i)(?:(?:foot|end)?notes?|anmerkungen|fußnoten|notas)\W*")


def leave_out_boilerplate(source: Source) -> None:
    """Also takes the title, the author and the language from Project Gutenberg's header."""
    if named := _PAGE_TITLE.fullmatch(source.facts.get("title", "")[:400]):
        source.facts["title"] = named[1] or named[3]
        source.facts["author"] = source.facts.get("author") or named[2] or named[4] or ""
    start = _split(source.blocks, _START, after=True)
    if start := start or _split(source.blocks, _OLD_START, after=True):
        header = "\n".join(block.text for block in source.blocks[:start])
        for name, value in reversed(_FACT.findall(header)):
            source.facts["lang" if name == "Language" else name.lower()] = value
        leave_out(source.blocks[:start], LICENCE)
    if (end := _split(source.blocks, _END, after=False, first=start or 0)) is not None:
        leave_out(source.blocks[end:], LICENCE)
    blocks = live(source.blocks)
    if start or end or any(block.omit == LICENCE for block in source.blocks):
        credits = [
            block
            for block in blocks[:_CREDITS_WITHIN]
            if _CREDIT.match(block.text.replace("\xa0", " "))
        ]
        leave_out(credits, CREDITS)
    leave_out(list(_transcribers_notes(blocks)), CREDITS)


def _split(blocks: list[Block], marker: re.Pattern[str], after: bool, first: int = 0) -> int | None:
    """Cuts the block that holds the marker, and returns the index of the block after the cut."""
    for at in range(first, len(blocks)):
        if match := marker.search((block := blocks[at]).text):
            cut = match.end() if after else match.start()
            head = replace(block, text=block.text[:cut].rstrip())
            tail = replace(block, text=block.text[cut:].lstrip("\n"), entries=())
            blocks[at : at + 1] = [part for part in (head, tail) if part.text.strip()]
            return at + bool(head.text.strip())
    return None


def _transcribers_notes(blocks: Sequence[Block]) -> Iterator[Block]:
    """One paragraph, or under a heading all up to the next, as long as that is a small part."""
    most = sum(len(block.text) for block in blocks) // 20
    for at, (block, after) in enumerate(pairwise([*blocks, Block("")])):
        match = _TRANSCRIBER.match(block.text)
        if match := match or (_ELECTRONIC.match(after.text) and _READER.match(block.text)):
            yield block
            if len(block.text) - match.end() < 3:
                section = list(_section(blocks, at))
                is_small = sum(len(block.text) for block in section) <= most
                yield from section if is_small else section[:1]


def _section(blocks: Sequence[Block], start: int) -> Iterator[Block]:
    for at in range(start + 1, min(start + 200, len(blocks))):
        block = blocks[at]
        if block.level or (block.gap > 2 and at > start + 1) or is_heading(first_line(block.text)):
            return
        yield block


def leave_out_notes(source: Source) -> None:
    """A paragraph that starts with "[3]" is a note if the text before it has that mark."""
    marked, blocks = dict[str, Block](), live(source.blocks)
    for block in blocks:
        start = _BRACKETED.match(text := block.text.lstrip())
        if start and (owner := marked.pop(start[0], None)):
            block.omit = NOTE
            owner.text = re.sub(rf" ?{re.escape(start[0])}", "", owner.text, count=1)
            source.blocks.append(Block(start[0], omit=NOTE_MARK))
        elif "[" in text:
            marked |= dict.fromkeys((mark[0] for mark in _BRACKETED.finditer(text, 1)), block)
    for block, after in pairwise(source.blocks):
        if after.omit == NOTE and _NOTES_HEADING.fullmatch(block.text.strip()):
            block.omit = block.omit or NOTE
