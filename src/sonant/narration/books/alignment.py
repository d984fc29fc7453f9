"""Finds the headings that a printed list of contents names, by its links or its words."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from sonant.narration.books.labels import LONGEST_HEADING, Label, read_label, unmarked
from sonant.narration.books.series import stands_out
from sonant.narration.books.structure import Block, letters
from sonant.text.characters import has_speech

_PAGE = re.compile(r"[\s.·…,]*(?:[\s.·…,](?:[PpS]\. ?)?(?:\d{1,4}|[ivxl]{1,7})\.?)$")
_COLUMN = re.compile(r"(?:^|; )[^;]{1,30}: ")  # The heading that a table's cell was given.
_ARTICLE = re.compile(r"(?i)^\W*(?:the|an?) ")
_NEAREST = 20  # A common key is tried only so many places to each side, so that time stays linear.
_COMPARED = 60  # letters
_FARTHEST = 2000  # blocks
_BELOW = 3  # blocks. A link may point at the part's heading or the number over a chapter's title.


class _Name(NamedTuple):
    """An entry or a heading: its number, and the ways to read its words."""

    label: Label | None
    titles: set[str]

    @property
    def keys(self) -> set[Hashable]:
        """What an entry and its heading are likely to share, even if one is misspelled."""
        ends = {end for title in self.titles for end in (title, title[:4], title[-6:])}
        return {*ends, *([self.label.number] if self.label else [])}


class _Chain(NamedTuple):
    """A run of matches that ends with `entry` at block `at`."""

    at: int
    score: float
    entry: int
    before: "_Chain | None"


class Headings:
    """The blocks that a list could name."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks, self._names = blocks, dict(_names(blocks))
        self._places = defaultdict[Hashable, list[int]](list)
        for at, name in self._names.items():
            for key in name.keys:
                self._places[key].append(at)
        # An anchor may also be a picture's or a note's. Navigation marks its own targets.
        self._anchors = {
            anchor: at
            for at, name in self._names.items()
            if blocks[at].level or (name.label and (name.label.is_known or not name.label.kind))
            if not blocks[at].entries
            for anchor in blocks[at].anchors
        }

    def named_by(self, listing: Sequence[Block], place: int) -> set[int]:
        """Words count only if most entries are found. The list stands before block `place`.

        Also notes which headings the list sets over groups of others.
        """
        lines, targets, named = list[str](), list[set[int]](), set[int]()
        for block in listing:
            own = list(_lines(block))
            linked = {self._anchors[link] for link in block.links if link in self._anchors}
            lines += own
            targets += [linked if len(linked) >= len(own) else set()] * len(own)
            named |= linked
        entries = list(map(_entry, lines))
        found = self._aligned(entries, targets, place)
        sure = _sure_entries(lines, entries, found)
        if len(found) <= max(len(sure - found.keys()), 1):
            return named
        named.update(found.values())
        for index in _group_titles(lines, found):
            self._blocks[found[index]].is_group = True
        for (index, at), (later, end) in pairwise(sorted(found.items())):
            # An entry may be worded quite unlike its heading, which is then known by its place.
            if lost := sum(one in sure and not targets[one] for one in range(index + 1, later)):
                near = range(at + 2, min(end, at + _FARTHEST))
                alike = [one for one in near if self._is_set_like(one, at, end)]
                named.update(alike if len(alike) <= lost else ())
        for index, at in found.items():
            label, below = self._names[at].label, self._names.get(at + 1)
            if label and not label.title and below and _alike(entries[index], below):
                named.add(at + 1)
        return named

    def _aligned(
        self, entries: Sequence[_Name], targets: Sequence[set[int]], place: int
    ) -> dict[int, int]:
        """Each entry's heading, in the best match that keeps the order of both and any links."""
        counts, seen = Counter(key for entry in entries for key in entry.keys), Counter[Hashable]()
        chains = [_Chain(-1, 0, -1, None)]
        for index, entry in enumerate(entries):
            near = set[int]()
            for key in entry.keys:
                places = self._places.get(key, [])
                middle = len(places) * seen[key] // counts[key]
                near.update(places[max(middle - _NEAREST, 0) : middle + _NEAREST])
                seen[key] += 1
            if linked := targets[index]:
                near = {at for at in near if not linked.isdisjoint(range(at - _BELOW, at + 1))}
            # From the last place to the first, so that an entry never follows itself.
            for at in sorted(near, reverse=True):
                # Only a preface or the like comes before a list at the front.
                is_behind = at < place < len(self._blocks) / 2
                if not (is_behind and self._names[at].label) and (score := self._score(entry, at)):
                    _extend(chains, at, score / (1 + is_behind), index)
        found, chain = dict[int, int](), chains[-1]
        while chain.before:
            found[chain.entry], chain = chain.at, chain.before
        return found

    def _is_set_like(self, at: int, *others: int) -> bool:
        block = self._blocks[at]
        looks = {(self._blocks[other].level, self._blocks[other].gap) for other in others}
        is_title = at in self._names and (block.level or (block.gap > 2 and block.text.isupper()))
        return bool(is_title) and (block.level, block.gap) in looks

    def _score(self, entry: _Name, at: int) -> float:
        """Words count for more than a number, and both for more in a heading that stands out."""
        block, heading = self._blocks[at], self._names[at]
        alike = _alike(entry, heading)
        ours, theirs, counted = entry.label, heading.label, 0.0
        if ours and theirs and ours.number == theirs.number:
            if ours.kind == theirs.kind or (ours.is_known and ours.is_part == theirs.is_part):
                counted = 1 if ours.kind else 0.7
            elif not (ours.kind and theirs.kind) and not (
                ours.is_part and ours.title and not alike
            ):
                # That leaves out an advertisement's "Volume 1: Youth", which names no section.
                counted = 0.3 if ours.is_part or theirs.is_part else 0.8
        is_plain = not stands_out(block) and not block.text.isupper()
        is_bare = bool(theirs and (theirs.kind or not theirs.title))
        if is_plain and alike < 1 and not (counted and is_bare):
            return 0
        look = 1 - block.level / 20 if block.level else min(block.gap, 4) / 5
        return (2 * alike + counted) * (1 + look) * (1 - is_plain / 2)


def _sure_entries(
    lines: Sequence[str], entries: Sequence[_Name], found: Collection[int]
) -> set[int]:
    """The lines with a number or a page, unless that page only ends a found entry's summary."""
    sure = {index for index, line in enumerate(lines) if entries[index].label or _page(line)}
    if len(sure) <= len(found) / 2:
        return set(range(len(lines)))
    ends = (
        after
        for at, after in pairwise(sorted({*sure, *found}))
        if at in found and not _page(lines[at])
    )
    return sure - {index for index in ends if not entries[index].label}


def _group_titles(lines: Sequence[str], found: Collection[int]) -> Iterator[int]:
    """The few entries that lack a page or are in capitals, where the next two are like the rest."""
    for is_odd in (str.isupper, lambda line: not _page(line)):
        odd = {index for index in found if is_odd(lines[index])}
        plain = {*found} - odd
        if 2 * len(odd) < len(plain):
            yield from (index for index in odd if {index + 1, index + 2} <= plain)


def _extend(chains: list[_Chain], at: int, score: float, entry: int) -> None:
    """`chains` holds the best match that ends at each place, and rises in both place and score."""
    start = bisect_left(chains, at, key=lambda chain: chain.at)
    before = chains[start - 1]
    score += before.score
    if start == len(chains) or chains[start].at > at or chains[start].score < score:
        end = bisect_right(chains, score, start, key=lambda chain: chain.score)
        chains[start:end] = [_Chain(at, score, entry, before)]


def _alike(entry: _Name, heading: _Name) -> float:
    return max((_likeness(a, b) for a in entry.titles for b in heading.titles), default=0)


def _likeness(one: str, other: str) -> float:
    """Either may be cut short, or spelled in another way."""
    if one == other:
        return 1
    short, long = sorted((one, other), key=len)
    pairs = [{text[at : at + 2] for at in range(len(text) - 1)} for text in (short, long)]
    shared = 2 * len(pairs[0] & pairs[1]) / (len(pairs[0]) + len(pairs[1]) or 1)
    if len(short) > 3 and (long.startswith(short) or long.endswith(short)):
        return 0.2 + 0.2 * long.startswith(short) + 0.5 * shared
    return 0.9 * shared if shared > 0.7 else 0


def _titles(*texts: str) -> set[str]:
    plain = (unicodedata.normalize("NFKD", _ARTICLE.sub("", text)) for text in texts)
    return {letters(text)[:_COMPARED] for text in plain} - {""}


def _lines(block: Block) -> Iterator[str]:
    for line in filter(has_speech, block.text.split("\n")):
        has_columns = block.role == "row" and "; " in line and ": " in line
        yield _COLUMN.sub(" ", line) if has_columns else line


def _page(line: str) -> str:
    """The page number that ends a line, with what leads up to it."""
    return match[0] if (match := _PAGE.search(line[-100:])) else ""


def _entry(line: str) -> _Name:
    line = unmarked(line[:LONGEST_HEADING])
    short = line.removesuffix(_page(line))
    label = read_label(short) or read_label(line)
    if not label or (label.kind and not label.is_known and not read_label(short)):
        return _Name(None, _titles(short, line))
    # "Sonnet II" may be a title, but "Chapter II" is only a number.
    whole = [short, line] if label.kind and not label.is_known else []
    return _Name(label, _titles(label.title, *whole))


def _names(blocks: Sequence[Block]) -> Iterator[tuple[int, _Name]]:
    for at, block in enumerate(blocks):
        is_short = len(block.text) <= LONGEST_HEADING and block.text.count("\n") < 6
        is_values = block.role == "row" and (", " in block.text or not block.text.isupper())
        if not is_short or block.is_link or is_values or block.role == "speaker":
            continue
        first, *rest = map(unmarked, block.text.strip().split("\n"))
        texts = [" ".join([first, *rest])]
        if stands_out(block) or first.isupper():
            texts.append(first)
        elif len(rest) > 1:
            continue
        if label := read_label(first):
            below = blocks[at + 1].text[:LONGEST_HEADING] if at + 1 < len(blocks) else ""
            texts.append(" ".join([label.title, *rest]).strip() or below)
        yield at, _Name(label, _titles(*texts))
