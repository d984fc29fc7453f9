"""Builds a book from the blocks that a reader found."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from sonant.narration import script
from sonant.narration.books.boilerplate import leave_out_boilerplate, leave_out_notes
from sonant.narration.books.contents import is_contents_heading, leave_out_contents
from sonant.narration.books.edges import advertisements, is_matter
from sonant.narration.books.labels import first_line, is_named, read_label, spoken_heading, unmarked
from sonant.narration.books.marks import LEAD_IN, Mark, prose_length
from sonant.narration.books.outline import find_marks
from sonant.narration.books.shapes import find_verse, with_speakers
from sonant.narration.books.structure import (
    BACK,
    CONTENTS,
    CREDITS,
    FACTS,
    FRONT,
    LICENCE,
    SCENE_BREAK,
    Block,
    Book,
    Chapter,
    Entry,
    Omitted,
    Source,
    leave_out,
    live,
    one_line,
    printable,
)
from sonant.text.characters import has_speech

_LONGEST_DESCRIPTION = 4000
_PASSAGES = (FRONT, BACK, CONTENTS, CREDITS, LICENCE)
_CAPITALS = re.compile(r"\W*(?:[^\W\d_a-zß-ÿ]+\b[\s.,;:!?'’\"“”—-]*){1,8}")


def make_book(source: Source, name: str, keep: Collection[str] = ()) -> Book:
    """`name` is the title if the book has none. `keep` holds kinds of omission to read anyway."""
    for block in source.blocks:
        block.text = printable(block.text)
    _join_initials(source.blocks)
    leave_out_boilerplate(source)
    leave_out_notes(source)
    for block in source.blocks:
        block.omit = None if block.omit in keep else block.omit
    leave_out_contents(source.blocks)
    if BACK not in keep:
        leave_out(advertisements(live(source.blocks)), BACK)
    _lift_orphans(source.blocks)
    _pass_on_entries(source.blocks)
    blocks = live(source.blocks)
    if not source.facts.get("title", "").strip() and blocks and _is_only_of_its_level(blocks):
        source.facts["title"] = blocks[0].text
    marks = _without_matter(find_marks(blocks, source.facts), blocks, keep)
    # From here on, a chapter starts at each block with an entry.
    for block in blocks:
        block.entries = ()
    for at, title in _chapter_starts(marks, blocks):
        blocks[at].entries = [Entry(one_line(title), 0)]
    _lower_opening_capitals(blocks)
    find_verse(source.blocks)
    facts = clean_facts(source.facts, name)
    groups = [(facts["title"], list[str]())]
    for block in with_speakers(blocks):
        groups += [(entry.title, []) for entry in block.entries]
        groups[-1][1].append(_paragraph(block))
    chapters = [Chapter(title, "\n\n".join(filter(None, texts))) for title, texts in groups]
    spoken = [chapter for chapter in chapters if has_speech(chapter.text)]
    return Book(facts, spoken, list(_omissions(source.blocks)), source.cover)


def clean_facts(facts: Mapping[str, str], name: str) -> dict[str, str]:
    cleaned = {key: one_line(value, _LONGEST_DESCRIPTION) for key, value in facts.items()}
    cleaned["title"] = one_line(cleaned.get("title") or name) or "Untitled"
    return {key: cleaned[key] for key in FACTS if cleaned.get(key)}


def _join_initials(blocks: list[Block]) -> None:
    """An ornamental first letter may have a box of its own, before the rest of its word."""
    joined = set[Block]()
    for letter, rest in pairwise(live(blocks)):
        is_letter = len(letter.text) == 1 and letter.text.isupper() and not letter.level
        if is_letter and not rest.level and letter.has_initial and rest.text[:1].isalpha():
            rest.text, rest.has_initial = letter.text + rest.text, True
            rest.entries = [*letter.entries, *rest.entries]
            joined.add(letter)
    blocks[:] = [block for block in blocks if block not in joined]


def _is_only_of_its_level(blocks: Sequence[Block]) -> bool:
    label, level = read_label(first_line(blocks[0].text)), blocks[0].level
    return level > 0 and not label and not any(0 < other.level <= level for other in blocks[1:])


def _pass_on_entries(blocks: Sequence[Block]) -> None:
    """A chapter that opens with a list of its sections, or with a credit, starts after that."""
    waiting: list[Entry] = []
    for block in blocks:
        if block.omit in (CONTENTS, CREDITS):
            waiting = list(block.entries) or waiting
        elif not block.omit:
            kept = [entry for entry in waiting if not is_contents_heading(entry.title)]
            block.entries, waiting = block.entries or kept, []


def _lift_orphans(blocks: Sequence[Block]) -> None:
    """What a half title held must not become sections of the preface before it."""
    gone: list[int] = []  # The depths of the entries above this one that were left out.
    for block in blocks:
        lifted = []
        for title, depth in block.entries:
            gone = [other for other in gone if other < depth]
            lifted.append(Entry(title, depth - len(gone)))
            gone += [depth] * (block.omit == FRONT)
        block.entries = lifted or ()


def _without_matter(marks: list[Mark], blocks: list[Block], keep: Collection[str]) -> list[Mark]:
    """Leaves out a section at either end whose title says that it is not for reading."""
    kept = []
    for index, (mark, end) in enumerate(zip(marks, _ends(marks, blocks), strict=True)):
        reason = FRONT if index < min(4, len(marks) / 2) else BACK
        at_end = reason == FRONT or index >= len(marks) - 4
        if len(marks) > 2 and at_end and reason not in keep and is_matter(mark.title):
            leave_out(blocks[mark.at : end], reason)
        else:
            kept.append(mark)
    return kept


def _ends(marks: Sequence[Mark], blocks: Sequence[Block]) -> list[int]:
    return [*(mark.at for mark in marks[1:]), len(blocks)][: len(marks)]


def _chapter_starts(marks: Sequence[Mark], blocks: Sequence[Block]) -> Iterator[tuple[int, str]]:
    """A title page, or a part's heading, opens the chapter after it and has no mark of its own."""

    def size(start: int, end: int) -> int:
        texts = (block.text for block in live(blocks[start:end]) if block.role != "heading")
        return sum(map(len, filter(has_speech, texts)))

    opens: int | None = None
    opening = blocks[: marks[0].at] if marks else []
    usual = size(len(opening), len(blocks)) / (len(marks) or 1)
    # Before "Preface" or "Chapter 1", it is a dedication or the like and no untitled chapter.
    is_front = bool(marks) and _starts_a_book(marks[0].title)
    longest = 3 * LEAD_IN if is_front else max(LEAD_IN, min(usual / 3, 3 * LEAD_IN))
    is_slight = prose_length(opening) <= longest
    if marks and is_slight and size(0, len(opening)) <= max(3 * LEAD_IN, usual / 2):
        opens = next((at for at, block in enumerate(blocks) if not block.omit), None)
    for index, (mark, end) in enumerate(zip(marks, _ends(marks, blocks), strict=True)):
        opens = mark.at if opens is None else opens
        after = marks[index + 1] if index + 1 < len(marks) else None
        # A line or two under a heading with no chapter's number is a subtitle or an imprint.
        label = read_label(mark.title)
        is_sure = not label.is_part if label else is_named(mark.title)
        least = 0 if is_sure else min(usual / 30, LEAD_IN / 3)
        if after is None or size(mark.at, end) > (LEAD_IN if mark.is_part else least):
            if after or size(mark.at, end) or not index or opens < mark.at:
                yield opens, " - ".join([*mark.parts, mark.title])
            opens = None


def _starts_a_book(title: str) -> bool:
    label = read_label(title)
    return label.number == 1 if label else is_named(title)


def _lower_opening_capitals(blocks: Sequence[Block]) -> None:
    """The words after an ornamental letter are often in capitals, which would be spelled out."""
    if not (opening := [block for block in blocks if block.has_initial]):
        return
    known = {word for block in blocks for word in re.findall(r"\w+", block.text)}

    def recased(word: re.Match[str]) -> str:
        lower = word[0].lower()
        is_first = not has_speech(word.string[: word.start()])
        is_ending = word.string[word.start() - 1] in "'’" and not is_first
        is_name = lower not in known and (lower.title() in known or "." in word.string)
        return word[0].title() if not is_ending and (is_first or is_name or lower == "i") else lower

    for block in opening:
        if capitals := _CAPITALS.match(block.text):
            block.text = re.sub(r"\w+", recased, capitals[0]) + block.text[capitals.end() :]


def _paragraph(block: Block) -> str:
    text = block.text.strip("\n")
    if block.role == "heading":
        first, *rest = (unmarked(line) for line in text.split("\n"))
        label = read_label(first)
        # Without markup, a line break in a long title is only wrapping.
        lines = [first, " ".join(rest)] if label and not label.title else [" ".join([first, *rest])]
        return spoken_heading("\n".join(filter(None, [first, *rest] if block.level else lines)))
    if block.role == "narrator":
        return script.NARRATOR
    if block.role == "speaker":
        return script.speaker(unmarked(text))
    if block.role == "direction":
        return script.direction(unmarked(text))
    # In a book a row of tildes is an ornament, and never a code fence.
    text = re.sub(r"(?m)^[ \t]*(?:~{3,}|`{3,})[ \t~`]*$", SCENE_BREAK, text)
    text = re.sub(r"(?m)^[ \t]*(?:~{3,}|`{3,})", "", text)
    return script.verse(text) if block.role == "verse" else text.rstrip()


def _omissions(blocks: Sequence[Block]) -> Iterator[Omitted]:
    """Neighbouring paragraphs that were left out for one reason count as one passage."""
    texts: list[str] = []
    for block, after in pairwise([*blocks, Block("")]):
        if block.omit:
            texts.append(block.text)
            if after.omit != block.omit or block.omit not in _PASSAGES:
                if text := " ".join(" ".join(texts).split()):
                    yield Omitted(block.omit, text)
                texts = []
