"""Finds parts and chapters from headings: a series of numbers, or a shared level or shape."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from statistics import mean, median, mode

from sonant.narration.books.edges import is_minor, within_story
from sonant.narration.books.labels import Label, first_line, is_named, is_sentence, unmarked
from sonant.narration.books.marks import LEAD_IN, Mark, is_title_page, part_name, text_offsets
from sonant.narration.books.series import (
    Series,
    completed,
    find_labels,
    find_series,
    is_set_apart,
    runs,
    stands_out,
)
from sonant.narration.books.structure import Block, letters
from sonant.text.characters import has_speech

_LONGEST_TITLE = 120
_MOST_SERIES = 8  # that are tried as the chapters
_TITLE_PAGE = 500  # characters
CYCLE = "cycle"  # A title over numbered chapters, which ends where their numbers do.


class HeadingOutline:
    def __init__(self, blocks: Sequence[Block], facts: Mapping[str, str]) -> None:
        self._blocks, self._facts, self._offsets = blocks, facts, text_offsets(blocks)
        self._is_title_page = partial(is_title_page, facts=facts)
        self._labels = find_labels(blocks)
        self._subtitles: dict[int, int] = {}  # Each heading's further block.
        self._usual_gap = mode([block.gap for block in blocks if block.gap] or [1])
        # The headings of the series that numbers the chapters, and one of them.
        self._starts: list[int] = []
        self._typical = Block("")
        self._series: list[Series] = []
        self._counted: Series = {}  # The members of any series.
        self._numbered = set[int]()  # The chapters that the headings alone would number.
        self.numbered_chapters = 0

    def _body(self, start: int, end: int) -> int:
        """The characters between two headings."""
        return max(self._offsets[end] - self._offsets[self._subtitles.get(start, start) + 1], 0)

    def _bodies(self, starts: Sequence[int]) -> list[int]:
        return [self._body(*pair) for pair in pairwise([*starts, len(self._blocks)])]

    def _spreads(self, starts: Sequence[int], most: float = 0.5) -> bool:
        """Whether these cut up the whole book, and not one corner of it."""
        cuts = [0, *(self._offsets[at] for at in starts), self._offsets[-1]]
        largest = max(after - before for before, after in pairwise(cuts))
        # The lines of a title page count as one.
        count = 1 + sum(cut > min(_TITLE_PAGE, cuts[-1] / 100) for cut in cuts[2:-1])
        return len(starts) > 1 and largest <= max(most, 1.7 / max(count, 2)) * cuts[-1]

    def _coverage(self, series: Series) -> float:
        """The share of the book that lies in the series' runs."""
        found = runs(series)
        spans = sum(self._offsets[run[-1]] - self._offsets[run[0]] for run in found)
        # Nothing marks the end of a run's last member, so it counts as one of average length.
        return spans * len(series) / max(len(series) - len(found), 1) / (self._offsets[-1] or 1)

    def _title(self, at: int) -> str:
        blocks = self._blocks[at : self._subtitles.get(at, at) + 1]
        return " ".join(unmarked(block.text) for block in blocks)

    def _is_listed(self, at: int) -> bool:
        return self._blocks[at].is_listed or self._blocks[self._subtitles.get(at, at)].is_listed

    def marks(self) -> list[Mark]:
        every = list(map(self._without_side_runs, find_series(self._blocks, self._labels)))
        for series in every:
            self._find_subtitles(series)
        counting = (series for series in every if len(series) > 1 or _first(series).is_part)
        self._counted = {at: label for series in counting for at, label in series.items()}
        self._series = every
        return self._from_headings(every)

    def _from_headings(self, every: Sequence[Series]) -> list[Mark]:
        known = [series for series in every if _first(series).is_known]
        parts = {at: label.kind for s in known for at, label in s.items() if label.is_part}
        chapters = {at for series in known for at in series} - parts.keys()
        self.numbered_chapters = len(chapters)
        titles = self._titles(chapters | parts.keys())
        if main := self._main_series(every, known, titles):
            self._starts = list(main)
            self._typical = self._blocks[self._starts[len(main) // 2]]
            chapters |= main.keys() - parts.keys()
            parts = {
                at: kind
                for at, kind in parts.items()
                if at in main or self._leads_to(at, main) or self._is_outside(at, main)
            }
            parts = self._parts_of(main, every) | parts
            others = self._beside(main, chapters | parts.keys())
        else:
            parts = self._unnumbered_parts(titles, chapters | parts.keys()) | parts
            others = set(titles) | self._named()
            if self._spreads(titles):
                # Beside such titles, a plain line that stands alone or names a part is a section.
                lone = {*parts, *(min(one) for one in known if len(one) == 1)}
                lone = {at for at in lone if not stands_out(self._blocks[at])}
                if len(parts) < 3 or not lone.issuperset(parts):
                    chapters, parts = chapters - lone, {at: parts[at] for at in parts.keys() - lone}
        self._numbered = {at for at in chapters if at in self._labels}
        return self._marks({*chapters, *parts}, parts, others, others if main else self._named())

    def _marks(
        self, sure: set[int], parts: Mapping[int, str], others: set[int], loose: Collection[int]
    ) -> list[Mark]:
        others = others - {*sure, *self._subtitles.values()}
        starts = sorted(sure | others)
        bodies = dict(zip(starts, self._bodies(starts), strict=True))
        listed = [at for at in starts if self._is_listed(at)]
        starts = within_story(self._blocks, bodies, {*starts} - others, listed, self._facts)
        for at in (*starts, *(at for at, block in enumerate(self._blocks) if block.level)):
            for block in self._blocks[at : self._subtitles.get(at, at) + 1]:
                block.role = "heading"
        starts = self._without_half_titles(starts)
        loose = {*loose} - parts.keys() - (sure & self._labels.keys())
        return list(self._nested(starts, parts, loose))

    def _without_side_runs(self, series: Series) -> Series:
        """A playbill or a preface in sections counts up before the chapters, and notes after."""
        found = runs(series)
        steps = [self._body(*pair) for run in found for pair in pairwise(run)]
        while len(found) > 1 and steps:
            step = self._body(found[0][0], found[1][0]) / len(found[0])
            marked = [[stands_out(self._blocks[at]) for at in run] for run in found[:2]]
            if step > mean(steps) / 10 and (any(marked[0]) or not all(marked[1])):
                break
            del found[0]
        above = self._blocks[found[-1][0] - 1]
        if len(found) > 1 and stands_out(above) and is_minor(above.text):
            del found[-1]
        return {at: series[at] for run in found for at in run}

    def _main_series(
        self, every: Sequence[Series], known: Sequence[Series], titles: Sequence[int]
    ) -> Series | None:
        """The series that numbers the chapters, unless the titles do better."""
        chapters = [series for series in known if not _first(series).is_part]
        main = max(chapters, key=len, default={})
        if len(main) > 1 and (self._coverage(main) >= 0.5 or not self._spreads(titles)):
            return main
        # In a book of acts or parts, a series with a word of its own numbers songs or the like.
        has_parts = any(self._spreads(list(series)) for series in known)
        unknown = [s for s in every if not (_first(s).is_known or (has_parts and _first(s).kind))]
        unknown.sort(key=lambda series: (self._coverage(series) >= 0.5, len(series)), reverse=True)
        for series in unknown[:_MOST_SERIES]:
            series = completed(series, self._labels, len(self._blocks))
            if self._numbers_chapters(series, titles):
                return series
        main = max(known, key=len, default={})
        # Parts hold chapters only if most have more than the one heading, such as "Scene".
        start = min(main, default=0)
        inner = {self._blocks[at].text for at in titles if at > start}
        count = len(inner) + (self.numbered_chapters if main and _first(main).is_part else 0)
        is_play = bool(main) and _first(main).is_act
        has_titles = self._spreads(titles) and count >= 1.5 * len(main) and not is_play
        return main if main and not has_titles and self._spreads(list(main)) else None

    def _numbers_chapters(self, series: Series, titles: Sequence[int]) -> bool:
        starts, firsts = list(series), [run[0] for run in runs(series)]
        is_marked = 2 * sum(stands_out(self._blocks[at]) for at in starts) > len(starts)
        # The items of a list have nothing between them, and page numbers cut into sentences.
        has_text = 2 * sum(body > 0 for body in self._bodies(starts)) > len(starts)
        cuts = sum(self._blocks[at + 1].text.lstrip()[:1].islower() for at in starts[:-1])
        sentences = sum(is_sentence(self._blocks[at].text) for at in starts if series[at].title)
        is_list = 2 * sentences > len(starts) and not is_marked
        if not has_text or 4 * cuts > len(starts) or is_list:
            return False
        most = 0.7 if is_marked and len(starts) > 3 else 0.5
        if self._coverage(series) < 0.5 or not self._spreads(starts, most):
            return False
        # What has less space above it than the numbers have cannot hold them.
        gap = min(median(self._blocks[at].gap for at in starts), self._usual_gap + 2)
        titles = [at for at in titles if at not in series and self._blocks[at].gap >= gap]
        if len(titles) < 2 or not self._spreads(titles):
            return True
        # Numbered sections in a few stories of a collection are not its chapters.
        opening = {bisect_left(titles, first) for first in firsts}
        inner = [
            at
            for at, end in pairwise([*titles, -1])
            if min(self._offsets[end], self._body(at, -1)) > LEAD_IN
        ]
        is_whole = len(firsts) == 1 and self._coverage(series) > 0.75
        return is_whole or len(opening) >= 0.6 * len(inner)

    def _find_subtitles(self, series: Series) -> None:
        """A number alone takes the title under it, if it is marked or most others have one."""
        bare = [
            at
            for at, label in series.items()
            if not label.title and "\n" not in self._blocks[at].text and at + 1 < len(self._blocks)
        ]
        titled = [at for at in bare if self._could_be_subtitle(at + 1)]
        # A date under a poem has less space above it than the next poem's title has.
        titled = [at for at in titled if self._blocks[at + 1].gap <= max(self._blocks[at].gap, 2)]
        if _first(series).is_part:  # The title under a part's heading may be its first chapter's.
            titled = [at for at in titled if not self._heads_text(at + 1)]
        is_usual = 2 * len(titled) > len(bare)
        for at in titled:
            if is_usual or self._blocks[at + 1].level or self._blocks[at + 1].is_listed:
                self._subtitles[at] = at + 1

    def _heads_text(self, at: int) -> bool:
        if at + 1 == len(self._blocks) or at + 1 in self._labels:
            return False
        block, after = self._blocks[at], self._blocks[at + 1]
        is_inside = not stands_out(after) or after.level > block.level > 0
        return is_inside and is_set_apart(block)

    def _could_be_subtitle(self, at: int) -> bool:
        block, label = self._blocks[at], self._labels.get(at)
        if label and (label.is_known or label.number == 1) and not (label.title and not label.kind):
            return False
        if block.role in ("speaker", "direction"):
            return False
        if block.level or block.is_listed:
            return True
        text = " ".join(block.text[:1000].split())
        is_last = at + 1 == len(self._blocks) or at + 1 in self._labels
        if is_last or block.role == "row" or not has_speech(text):
            return False
        if text.isupper():
            return len(text) <= 3 * _LONGEST_TITLE
        is_line = block.text.count("\n") < 2 and len(text) <= _LONGEST_TITLE
        return is_line and not is_sentence(text) and text[0] not in "—–-["

    def _is_title(self, at: int) -> bool:
        """Whether a block with no markup has the shape of a title."""
        block = self._blocks[at]
        is_tall = block.text.count("\n") > 1 + block.text.isupper()
        if len(block.text) > 3 * _LONGEST_TITLE or is_tall or block.role == "row":
            return False
        text = unmarked(block.text)
        is_long = len(text) > _LONGEST_TITLE * (1 + text.isupper())
        if not has_speech(text) or is_long or text[0].islower():
            return False
        is_prose = is_sentence(text.rstrip(",")) and (len(text) > 50 or text[0] in "\"“‘'«»—-")
        is_unfinished = text[-1] in (";:" if text.isupper() and block.gap > 2 else ",;:")
        return not is_prose and text[0] not in "[(" and not is_unfinished

    def _is_apart(self, at: int) -> bool:
        """Many poems may be called "Song". A running head cuts into sentences, with less space."""
        block, above = self._blocks[at], self._blocks[at - 1].text.rstrip()
        is_spaced = block.gap >= self._usual_gap + 3 and block.text.isupper()
        return is_spaced and not above[-1:].islower() and not is_minor(block.text)

    def _titles(self, numbered: Collection[int]) -> list[int]:
        """The best set of headings that look alike."""
        taken = {*numbered, *self._subtitles.values()}
        free = [at for at in range(len(self._blocks)) if at not in taken]
        marked = self._marked_titles([at for at in free if self._blocks[at].level], numbered)
        if self._spreads(marked):
            return marked
        shaped = [at for at in free if self._is_title(at)]
        counts = Counter(letters(self._blocks[at].text) for at in shaped)
        shaped = [
            at for at in shaped if counts[letters(self._blocks[at].text)] < 4 or self._is_apart(at)
        ]
        best: list[int] = []
        for gap in (self._usual_gap + 3, self._usual_gap + 2, self._usual_gap + 1):
            spaced = [at for at in shaped if self._blocks[at].gap >= gap]
            different = {self._blocks[at].text for at in spaced}
            share = len(different) / (sum(self._blocks[at].gap >= gap for at in free) or 1)
            # Less space is believed only if most of the headings seem to have it.
            is_better = gap > self._usual_gap + 1 and len(spaced) > 2 * len(best)
            is_varied = share > 0.33 and len(different) > 1
            if (is_better or not best) and is_varied and self._spreads(spaced):
                best = spaced
        if best:
            return best
        capitals = [at for at in shaped if self._blocks[at].text.isupper()]
        if len(capitals) > 2 and self._spreads(capitals):
            is_repeated = 2 * len(capitals) < sum(self._blocks[at].text.isupper() for at in free)
            return marked if is_repeated or median(self._bodies(capitals)) < 50 else capitals
        return marked

    def _marked_titles(self, headings: Sequence[int], numbered: Collection[int]) -> list[int]:
        """Those of the highest level that has text of its own, or failing that is used twice."""
        fallback: list[int] = []
        for level in sorted({self._blocks[at].level for at in headings}):
            own = [at for at in headings if self._blocks[at].level == level]
            starts = [at for at in headings if self._blocks[at].level <= level]
            bodies = dict(zip(starts, self._bodies(starts), strict=True))
            filled = [at for at in own if bodies[at]]
            if len(filled) > 1 and not self._are_parts(filled, headings, numbered):
                if self._spreads(filled):
                    return starts
                fallback = fallback or starts
        return fallback or list(headings)

    def _are_parts(
        self, own: Sequence[int], headings: Sequence[int], also: Collection[int]
    ) -> bool:
        """Whether these mostly lead straight into several lower headings."""
        every, parts = sorted({*headings, *also}), 0
        for start, end in pairwise([*own, len(self._blocks)]):
            inner = every[bisect_right(every, start) : bisect_left(every, end)]
            inner = [at for at in inner if self._blocks[at].level > self._blocks[start].level]
            parts += len(inner) > 1 and not self._body(start, inner[0])
        return parts >= 0.6 * len(own)

    def _unnumbered_parts(self, titles: Sequence[int], taken: Collection[int]) -> dict[int, str]:
        """Titles of a higher level than the rest."""
        lowest = max((self._blocks[at].level for at in titles), default=0)
        levels = {at: self._blocks[at].level for at in {*titles} - {*taken} - self._named()}
        return {
            at: f"level {level}"
            for at, level in levels.items()
            if 0 < level < lowest and not self._is_title_page(self._blocks[at].text)
            if not is_minor(self._blocks[at].text)
        }

    def _parts_of(self, main: Series, every: Sequence[Series]) -> dict[int, str]:
        """Whatever heading comes just before each new start of the chapters' numbers."""
        firsts = [run[0] for run in runs(main)]
        level = mode(self._blocks[at].level for at in main)
        found = {
            at: f"level {block.level}"
            for at, block in enumerate(self._blocks)
            if 0 < block.level < level and at > firsts[0] and self._leads_to(at, main)
            if not self._is_title_page(block.text)
        }
        if len(firsts) == 1 and not found:
            return {}
        numbered = {at: label for series in every for at, label in series.items() if at not in main}
        for first in firsts:
            near = [
                at for at in range(max(first - 8, 0), first) if self._body(at, first) <= LEAD_IN
            ]
            near = near[max((i + 1 for i, at in enumerate(near) if at in main), default=0) :]
            # Numbers before a part's own heading belong to the part before it.
            start = next((at for at in near if at in numbered and numbered[at].is_part), 0)
            if labelled := [at for at in near if at in numbered and at >= start]:
                found |= {at: numbered[at].kind or "number" for at in labelled}
            elif not any(at in found for at in near):
                titled = [at for at in near if self._is_major(at)][-1:]
                if titled and not self._is_title_page(self._title(titled[0])):
                    found[titled[0]] = next(iter(found.values()), "title")
        return found

    def _leads_to(self, at: int, main: Series) -> bool:
        after = next((start for start in range(at + 1, at + 9) if start in main), None)
        return after is not None and self._body(at, after) <= LEAD_IN and at not in main

    def _is_outside(self, at: int, main: Series) -> bool:
        """Whether a heading is the book's own, and not that of a play quoted in a chapter."""
        index = bisect_left(self._starts, at)
        is_between = 0 < index < len(main) and main[self._starts[index]].number != 1
        is_grander = 0 < self._blocks[at].level < self._typical.level
        return self._is_set_like(at) and (is_grander or not is_between)

    def _is_set_like(self, at: int, other: int | None = None) -> bool:
        """Whether a block is set like the chapters' headings, or like `other`, or more grandly."""
        block, first = self._blocks[at], self._typical if other is None else self._blocks[other]
        if first.level:
            return 0 < block.level <= first.level
        return bool(block.level) or block.gap >= max(min(first.gap, 4), self._usual_gap + 2)

    def _is_major(self, at: int) -> bool:
        """Whether a block is a title with no number, set like the chapters' headings."""
        if not self._is_set_like(at) or (at in self._labels and not self._labels[at].title):
            return False
        return bool(self._blocks[at].level) or self._is_title(at)

    def _named(self) -> set[int]:
        return {
            at
            for at, block in enumerate(self._blocks)
            if block.text.count("\n") < 2
            and block.role != "row"
            and not block.is_link
            and is_named(first_line(block.text))
        }

    def _beside(self, main: Series, numbered: Collection[int]) -> set[int]:
        """The chapters with no number, such as a preface."""
        first, last = min(numbered), max(numbered)
        level = mode(self._blocks[at].level for at in main)
        inner = {at for at in range(first, last) if at not in numbered}
        # Where the numbered chapters have such headings inside them, they only mark sections.
        majors = {at for at in range(len(self._blocks)) if self._is_major(at)}
        majors -= {*numbered, *self._subtitles.values()}
        named = self._named()
        found = {at for at in named if at in majors or not (level or at in inner)}
        found |= {at for at in named - inner if self._blocks[at].level}
        for at, block in enumerate(self._blocks):
            is_lesser = block.level > level > 0 or block.gap < self._typical.gap
            is_section = at in inner or (at > last and is_lesser)
            if block.is_listed and (at in majors or (stands_out(block) and not is_section)):
                found.add(at)
        has_sections = 4 * len(majors & inner) > len(main) + 4
        found |= {at for at in majors if at < first or (at > last and not has_sections)}
        if level and not has_sections:
            found |= majors
        return found

    def _without_half_titles(self, starts: Sequence[int]) -> list[int]:
        """A title may stand over a motto on a page of its own, and again over its text."""
        bodies = dict(zip(starts, self._bodies(starts), strict=True))
        repeats = {
            after
            for at, after in pairwise(starts)
            if letters(self._title(at)) == letters(self._title(after))
            and bodies[at] <= min(LEAD_IN, bodies[after] / 4)
        }
        return [at for at in starts if at not in repeats]

    def _ends_of_groups(
        self, starts: Sequence[int], parts: Mapping[int, str]
    ) -> dict[int, list[str]]:
        """A group with no number and lesser headings ends at one that is set like its own."""
        ends, groups, filled = dict[int, list[str]](), dict[str, int](), set[int]()
        for before, at in pairwise([-1, *starts]):
            for kind, group in list(groups.items()):
                if not self._is_set_like(at, group):
                    # In plain text, a heading just under another has less space whatever its rank.
                    filled.update([group] if before != group or self._blocks[at].level else [])
                elif group not in filled:  # Its chapters are set like it, so they show no end.
                    del groups[kind]
                elif at not in self._counted:
                    ends.setdefault(at, []).append(kind)
                    del groups[kind]
            if at in parts:
                groups.pop(parts[at], None)
                groups |= {} if at in self._labels else {parts[at]: at}
        return ends

    def _nested(
        self, starts: Sequence[int], parts: Mapping[int, str], loose: Collection[int]
    ) -> Iterator[Mark]:
        """A part lasts until the next of its kind. One with no others adds nothing to titles."""
        counts, stack = Counter(parts.values()), dict[str, str]()
        last = max((at for at in starts if at not in loose), default=0)
        # Kinds of part nest in the order in which they first appear.
        kinds = dict.fromkeys(parts[at] for at in starts if at in parts)
        depths = {kind: depth for depth, kind in enumerate(kinds)}
        ends = self._ends_of_groups(starts, parts)
        for at, after in pairwise([*starts, -1]):
            for ended in ends.get(at, ()):
                stack.pop(ended, None)
            if kind := parts.get(at):
                depth = depths[kind]
                stack = {other: name for other, name in stack.items() if depths[other] < depth}
            if at not in self._labels:
                stack.pop(CYCLE, None)
            holds = (
                bool(kind) and at < last and (after not in parts or depths[parts[after]] > depth)
            )
            yield Mark(at, self._title(at), () if at > last else tuple(stack.values()), holds)
            if kind and (counts[kind] > 1 or kind == CYCLE):
                stack[kind] = part_name(self._title(at))


def _first(series: Series) -> Label:
    return next(iter(series.values()))
