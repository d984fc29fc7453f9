"""Finds runs of rising numbers among a book's short lines."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from sonant.narration.books.labels import (
    LONGEST_HEADING,
    Label,
    first_line,
    is_sentence,
    read_label,
)
from sonant.narration.books.structure import Block

Series = dict[int, Label]  # by the index of the block, in order

_LONGEST_PLAIN = 160  # A heading that neither markup nor space points out.
_MOST_BREAKS = 5
_CONVINCING = 4  # members
# Each member scores 1, less these for a missing number or two, and for starting again.
_SKIP_COSTS = {1: 0.0, 2: 0.6, 3: 0.9}
_RESTART_COST, _LATE_START_COST = 1.2, 0.5


def stands_out(block: Block) -> bool:
    return block.level > 0 or block.gap > 1


def is_set_apart(block: Block) -> bool:
    """Like `stands_out`, but a plain block needs more space above it."""
    return block.level > 0 or block.gap > 2


def find_labels(blocks: Sequence[Block]) -> Series:
    """Every block that starts with a number and has a heading's size."""
    found = {}
    for at, block in enumerate(blocks):
        longest = LONGEST_HEADING if stands_out(block) else _LONGEST_PLAIN
        if block.role in ("row", "speaker", "direction") or block.text.count("\n") > _MOST_BREAKS:
            continue
        if len(" ".join(block.text[:2000].split())) > longest:
            continue
        line = first_line(block.text)
        if label := read_label(line[:1].upper() + line[1:] if block.level else line):
            found[at] = label
    return found


def find_series(blocks: Sequence[Block], labels: Series) -> list[Series]:
    """Labels of one kind or shape that count upwards. "Chapter 7" needs no others to be one."""
    groups = defaultdict[tuple[str, str, bool], Series](dict)
    for at, label in labels.items():
        groups[label.kind, label.notation, bool(label.title and not label.kind)][at] = label
    found = []
    for group in (_without_lists(group, blocks) for group in groups.values()):
        chain = {at: group[at] for at in _longest_run(group, blocks)}
        numbers = sorted(label.number or 0 for label in chain.values()) or [0]
        are_years, has_gap = numbers[0] > 1000, numbers[-1] - numbers[0] >= len(numbers)
        if next(iter(group.values())).is_known:
            chain = _with_strays(chain, group, blocks)
        elif len(chain) < (_CONVINCING if are_years else 2 + has_gap):
            continue
        else:
            chain |= _misprints(chain, group, blocks)
        if chain:
            found.append(dict(sorted(chain.items())))
    return found


def _without_lists(group: Series, blocks: Sequence[Block]) -> Series:
    """Among headings that are set apart, a plain line is an item of a list or a note's lemma."""
    apart = [at for at in group if is_set_apart(blocks[at])]
    if len(apart) < max(_CONVINCING, 0.6 * len(group)):
        return group
    plain = (at for at in group.keys() - apart if group[at].title)
    others = {at for at in plain if at > apart[-1] or is_sentence(blocks[at].text)}
    return {at: label for at, label in group.items() if at not in others}


def _with_strays(chain: Series, group: Series, blocks: Sequence[Block]) -> Series:
    """A misnumbered or misspelled heading still counts, but a reference to a chapter does not."""
    is_convincing = len(chain) >= _CONVINCING
    are_marked = len(chain) > 1 and all(stands_out(blocks[at]) for at in chain)
    found = dict(chain) if is_convincing else {}
    for at, label in group.items():
        text = blocks[at].text
        is_reference = re.match(r"(?i)\W*\w+ \w+, (?:ch|p)\w*\.", text)
        is_line = len(text) <= 80 and not is_reference and not text.endswith((",", ";", ":"))
        is_line &= not (label.title and are_marked)
        if (stands_out(blocks[at]) and not is_reference) or (
            is_line and not (is_convincing and label.title)
        ):
            found[at] = label
    for (start, before), (end, after) in pairwise(chain.items()):
        if (after.number or 0) - (before.number or 0) > 1:
            for at in range(start + 1, end):
                words = blocks[at].text[:100].casefold().split()
                if 1 < len(words) < 4 and before.kind in (word.strip(".:") for word in words):
                    found.setdefault(at, Label(before.kind, None, ""))
    return found


def _misprints(chain: Series, group: Series, blocks: Sequence[Block]) -> Series:
    """Where the count skips a number, a heading that is set like the others has a wrong one."""
    looks = {(blocks[at].level, blocks[at].gap) for at in chain if stands_out(blocks[at])}
    numbers = [label.number or 0 for label in chain.values()]
    skipped = sum(max(after - before - 1, 0) for before, after in pairwise(numbers))
    first, last = min(chain), max(chain)
    others = (at for at in group if first < at < last and at not in chain)
    found = {at: group[at] for at in others if (blocks[at].level, blocks[at].gap) in looks}
    return found if len(found) <= skipped else {}


def _longest_run(group: Series, blocks: Sequence[Block]) -> list[int]:
    """The best chain in which each number follows the one before, or starts again at 1."""
    nothing = 0.0, -1
    ending_in: dict[int, tuple[float, int]] = {}  # The best score so far, and its last member.
    before, best = dict[int, int](), nothing
    for at, label in group.items():
        if (number := label.number) is None:
            continue
        choices = [(0.0 if number <= 1 else -_LATE_START_COST, -1)]
        if number == 1:
            above = read_label(first_line(blocks[at - 1].text)) if at else None
            choices.append((best[0] - _RESTART_COST * (not above or not above.is_part), best[1]))
        for step, cost in _SKIP_COSTS.items():
            if earlier := ending_in.get(number - step):
                choices.append((earlier[0] - cost, earlier[1]))
        score, before[at] = max(choices)
        # Of two with one number, a sentence is rather a note on the chapter than its heading.
        look = 0.1 if stands_out(blocks[at]) else -0.05 * is_sentence(blocks[at].text)
        reached = score + 1 + look, at
        ending_in[number] = max(ending_in.get(number, nothing), reached)
        best = max(best, reached)
    chain, at = [], best[1]
    while at >= 0:
        chain.append(at)
        at = before[at]
    return chain[::-1]


def runs(series: Series) -> list[list[int]]:
    """The members, split wherever the numbers start again."""
    found: list[list[int]] = []
    for at, label in series.items():
        if not found or (label.number == 1 and series[found[-1][-1]].number != 0):
            found.append([])
        found[-1].append(at)
    return found


def completed(series: Series, labels: Mapping[int, Label], end: int) -> Series:
    """With the missing numbers that the book wrote in another way."""
    places = defaultdict[int | None, list[int]](list)
    for at, label in labels.items():
        if not label.is_part:
            places[label.number].append(at)
    added = dict(series)
    for start, stop in pairwise([-1, *series, end]):
        low = (series[start].number or 0) if start >= 0 else 0
        if stop == end:  # Forwards from the last member.
            while (index := bisect_left(places[low + 1], start)) < len(places[low + 1]):
                start, low = places[low + 1][index], low + 1
                added[start] = labels[start]
            break
        for number in range((series[stop].number or 0) - 1, low, -1):
            index = bisect_left(places[number], stop) - 1
            if index < 0 or (stop := places[number][index]) <= start:
                break
            added[stop] = labels[stop]
    return dict(sorted(added.items()))
