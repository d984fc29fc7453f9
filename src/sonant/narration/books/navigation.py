"""Parts and chapters from a book's own navigation, which also lists sections and title pages."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from sonant.narration.books.labels import is_named, read_label
from sonant.narration.books.marks import LEAD_IN, Mark, is_title_page, part_name, text_offsets
from sonant.narration.books.structure import Block, letters

_DOTTED = re.compile(r"\d+\.\d")


def marks_from_navigation(blocks: Sequence[Block], facts: Mapping[str, str]) -> list[Mark]:
    nodes = [(at, *entry) for at, block in enumerate(blocks) for entry in block.entries]
    offsets, starts = text_offsets(blocks), [at for at, _, _ in nodes]
    bodies = [max(offsets[end] - offsets[at + 1], 0) for at, end in pairwise([*starts, -1])]
    is_parent = [a[2] < b[2] for a, b in pairwise(nodes)] + [False]
    # Entries of one depth are alike: either they are parts, or their children are sections.
    votes, leaves = Counter[int](), Counter[int]()
    for index, (_, _, depth) in enumerate(nodes):
        leaves[depth] += -1 if is_parent[index] else bodies[index] > LEAD_IN
    for index, (_, _, depth) in enumerate(nodes):
        if is_parent[index]:
            child = read_label(title := nodes[index + 1][1])
            is_odd = child and not child.kind and not child.title and leaves[depth] > 0
            votes[depth] += -1 if is_odd or bodies[index] > LEAD_IN or _DOTTED.match(title) else 1
    marks, stack, inside = list[Mark](), list[tuple[int, str]](), None
    for index, (at, title, depth) in enumerate(nodes):
        if inside is not None and depth > inside:
            continue
        stack = [part for part in stack if part[0] < depth]
        is_part = is_parent[index] and _holds_chapters(
            title, nodes[index + 1][1], votes[depth], bodies[index]
        )
        is_half_title = letters(title) == letters(facts.get("title", "")) and not stack
        if not (is_title_page(title, facts) and not marks and bodies[index] <= LEAD_IN):
            marks.append(Mark(at, title, tuple(name for _, name in stack), is_part))
            stack += [(depth, part_name(title))] * (is_part and not is_half_title)
            inside = None if is_part else depth
    return marks


def _holds_chapters(title: str, child: str, votes: int, body: int) -> bool:
    label, inner = read_label(title), read_label(child)
    if label and label.is_known:
        return label.is_part
    return bool(inner and inner.is_known) or (votes > 0 and not (body and is_named(title)))
