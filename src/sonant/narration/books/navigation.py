"""Parts and chapters from a book's own navigation, which also lists sections and title pages."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from sonant.narration.books.labels import is_named, read_label
from sonant.narration.books.marks import LEAD_IN, Mark, is_title_page, part_name, text_offsets
from sonant.narration.books.structure import LONGEST_CHAPTER, Block, Entry, letters

_DOTTED = re.compile(r"\d+\.\d")


def marks_from_navigation(blocks: Sequence[Block], facts: Mapping[str, str]) -> list[Mark]:
    entries, offsets = [entry for block in blocks for entry in block.entries], text_offsets(blocks)
    starts = [at for at, block in enumerate(blocks) for _ in block.entries]
    bodies = [max(offsets[end] - offsets[at + 1], 0) for at, end in pairwise([*starts, -1])]
    opens_file = [any(not name for _, name in blocks[at].anchors) for at in starts]
    holds = dict(_parents(entries, bodies, opens_file))
    marks, stack, inside = list[Mark](), list[tuple[int, str]](), None
    for index, (title, depth) in enumerate(entries):
        if inside is not None and depth > inside:
            continue
        stack, is_part = [part for part in stack if part[0] < depth], holds.get(index, False)
        is_half_title = letters(title) == letters(facts.get("title", "")) and not stack
        # A title story may have all its text in sections.
        has_text = bodies[index] > LEAD_IN or (index in holds and not is_part)
        if marks or has_text or not is_title_page(title, facts):
            marks.append(Mark(starts[index], title, tuple(name for _, name in stack), is_part))
            stack += [(depth, part_name(title))] * (is_part and not is_half_title)
            inside = None if is_part else depth
    return marks


def _parents(
    entries: Sequence[Entry], bodies: Sequence[int], opens_file: Sequence[bool]
) -> Iterator[tuple[int, bool]]:
    """Each entry that has children, and whether they are chapters and not sections."""
    children = {i: b.title for i, (a, b) in enumerate(pairwise(entries)) if a.depth < b.depth}
    # Where nothing else decides, entries of one depth are alike.
    votes, leaves = Counter[int](), Counter[int]()
    for index, (_, depth) in enumerate(entries):
        leaves[depth] += -1 if index in children else bodies[index] > LEAD_IN
    for index, child in children.items():
        is_odd = _is_bare(child) and leaves[entries[index].depth] > 0
        is_chapter = is_odd or bodies[index] > LEAD_IN or _DOTTED.match(child)
        votes[entries[index].depth] += -1 if is_chapter else 1
    for index, child in children.items():
        (title, depth), inner = entries[index], read_label(child)
        # A chapter has a file of its own, but the first may share its part's, as sections do.
        end = next((i for i in range(index + 1, len(entries)) if entries[i].depth <= depth), None)
        is_split = any(opens_file[index + 2 : end][:1]) or index + 1 in children
        is_split |= sum(bodies[index:end]) > LONGEST_CHAPTER
        if (label := read_label(title)) and label.is_known:
            yield index, label.is_part
        elif _is_bare(child) and (is_split or (opens_file[index] and not is_named(title))):
            yield index, is_split
        else:
            is_alike = votes[depth] > 0 and not (bodies[index] and is_named(title))
            yield index, is_alike or bool(inner and inner.is_known)


def _is_bare(title: str) -> bool:
    """Whether a title is only a number, as "IV" and "Part 2" are."""
    label = read_label(title)
    return bool(label and not label.title and (label.is_part or not label.kind))
