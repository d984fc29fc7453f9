"""Decides where a book's parts and chapters start, from the evidence of the whole book.

In order of trust: the book's own navigation, its printed contents, a series of numbers that runs
through the book, and headings that share a level or a shape.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from sonant.narration.books.edges import is_matter, is_minor
from sonant.narration.books.headings import CYCLE, HeadingOutline
from sonant.narration.books.labels import is_named
from sonant.narration.books.marks import LEAD_IN, Mark
from sonant.narration.books.navigation import marks_from_navigation
from sonant.narration.books.series import Series, runs, stands_out
from sonant.narration.books.structure import LONGEST_CHAPTER, Block, letters

_LINE, _MOTTO = 60, 600  # characters


def find_marks(blocks: Sequence[Block], facts: Mapping[str, str]) -> list[Mark]:
    """Also gives each heading that it finds its role."""
    outline = _Outline(blocks, facts)
    found, navigation = outline.marks(), marks_from_navigation(blocks, facts)
    # Some navigation stops at the parts, or has only "Start".
    is_poor = len(navigation) < 2 or 2 * len(navigation) < outline.numbered_chapters
    return found if is_poor and (len(found) > 1 or not navigation) else navigation


class _Outline(HeadingOutline):
    """Lets the printed contents overrule what the headings alone suggest."""

    def marks(self) -> list[Mark]:
        # This also finds the headings of sections, which the contents may not name.
        guessed = super().marks()
        return self._from_contents(self._series, guessed) or guessed

    def _from_contents(self, every: Sequence[Series], guessed: Sequence[Mark]) -> list[Mark]:
        """Empty if the contents name only a corner of the book, or only its parts."""
        guesses, named = {mark.at for mark in guessed}, self._named()
        groups = self._groups(listed := self._listed(every))
        groups |= self._parts_of_titles(listed)
        owners = {below: at for at, below in self._subtitles.items() if at not in groups}
        starts = sorted({owners.get(at, at) for at in listed})
        # A title story may fill most of a book.
        if not self._spreads(starts, most=0.85) or self._are_only_parts(starts, guesses):
            return []
        self._subtitles = {at: below for below, at in owners.items()}
        starts, parts = self._without_sections(starts, groups)
        others = self._unlisted(starts, guesses, named)
        # A part's heading or a half title belongs with the chapter that it stands over.
        for at, after in pairwise([-1, *starts]):
            for above in range(max(self._subtitles.get(at, at) + 2, after - 8), after):
                label, body = self._labels.get(above), self._body(above, after)
                if above in guesses and label and label.is_part and body <= LEAD_IN:
                    parts[above] = label.kind
                elif not body or letters(self._title(above)) == letters(self._title(after)):
                    is_title = self._is_set_like(above, after) and self._is_title(above)
                    others.update([above] * is_title)
        sure = {at for at in starts if at in self._labels} | parts.keys()
        return self._marks(sure, parts, {*starts, *others}, named | others)

    def _listed(self, every: Sequence[Series]) -> list[int]:
        """The headings that the contents name, and the rest of any series that they name."""
        listed = {at for at, block in enumerate(self._blocks) if block.is_listed}
        # Among headings that stand out, a plain line just under one is its subtitle or first line.
        plain = {at for at in listed if not stands_out(self._blocks[at])}
        if 2 * len(plain) < len(listed):
            listed -= {at for at in plain if at - 1 in listed and at not in self._counted}
        for label, run in ((one[run[0]], run) for one in every for run in runs(one)):
            for at in run if label.is_known and not label.is_part else ():
                # A chapter's title may stand under its motto.
                near = (one for one in range(at + 1, at + 9) if one not in self._counted)
                if titles := {o for o in near if o in listed and self._body(at, o) <= _MOTTO}:
                    listed -= titles
                    listed.add(at)
            found = sum(at in listed or self._subtitles.get(at) in listed for at in run)
            # A list may lose an entry, or give one line to several chapters.
            if 2 * found > len(run) or (found and self._numbered.issuperset(run)):
                listed.update(run)
        return sorted(listed)

    def _groups(self, listed: Sequence[int]) -> set[int]:
        """Numbers that lead straight into several titles each, as over groups of poems."""
        numbers = [
            index
            for index, at in enumerate(listed)
            if (label := self._labels.get(at)) and not label.kind
            if at in self._counted or not label.title
        ]
        found = {
            listed[index]
            for index, after in pairwise([*numbers, len(listed)])
            if after - index > 2 and not self._body(listed[index], listed[index + 1])
        }
        return found if 2 * len(found) > len(numbers) else set()

    def _parts_of_titles(self, listed: Sequence[int]) -> set[int]:
        """The title under a part's number is its first chapter's if more titles follow."""
        return {
            at - 1
            for at, after in pairwise(listed)
            if at - 1 in self._subtitles and (label := self._counted.get(at - 1)) and label.is_part
            if not label.is_act and after not in self._labels and self._body(at, after) > _LINE
        }

    def _are_only_parts(self, starts: Sequence[int], guesses: set[int]) -> bool:
        """Whether most of the book lies in entries that hold chapters of their own."""
        inner, held, total = sorted(guesses - {*starts}), 0.0, self._offsets[-1]
        sizes = zip(map(self._title, starts), self._bodies(starts), strict=True)
        works = total - sum(size for name, size in sizes if is_named(name) or is_minor(name))
        for at, end in pairwise([0, *starts, len(self._blocks)]):
            label, size = self._labels.get(at), self._body(at, end)
            own = inner[bisect_right(inner, at) : bisect_left(inner, end)]
            # One entry may be a whole novel. In any other, bare numbers mark sections or stanzas.
            is_novel = size > min(0.85 * works, LONGEST_CHAPTER)
            titled = sum(bool(one not in self._labels or self._labels[one].title) for one in own)
            if (len(own) if is_novel else titled) * size > len(starts) * total * 0.6:
                return True
            if label and label.is_part:
                held += size * (len(own) > 1)
            elif sum(one in self._numbered and self._labels[one].is_known for one in own) > 1:
                held += size * 0.6  # Some stories of a collection may have chapters too.
        return 2 * held > total

    def _without_sections(
        self, starts: Sequence[int], groups: Collection[int]
    ) -> tuple[list[int], dict[int, str]]:
        """The entries that are parts or chapters, and the kind of each part."""
        kept, parts, chapter = list[int](), dict[int, str](), None
        last = max(self._counted.keys() & starts, default=0)
        for index, (at, after) in enumerate(pairwise([*starts, -1])):
            label = self._counted.get(at)
            if at in groups or (label and label.is_part):
                chapter = at if label and label.is_act else None
                parts[at] = label.kind if label and label.kind else "number"
            elif chapter is not None and self._is_section(at, chapter, at < last):
                continue
            else:
                chapter = at if label and (label.is_known or not label.kind) else None
                if (
                    chapter is None
                    and after > 0
                    and (kind := self._kind_of_part(*starts[index : index + 3]))
                ):
                    parts[at] = kind
            kept.append(at)
        return kept, parts

    def _kind_of_part(self, at: int, after: int, third: int = 0) -> str | None:
        """For an entry with no number, which is a part if it only leads into the next entry."""
        title, body, inner = self._title(at), self._body(at, after), self._counted.get(after)
        if body > LEAD_IN or is_named(title) or is_minor(title) or self._is_title_page(title):
            return None
        if inner and inner.number == 1 and (inner.is_known or not inner.kind):
            return CYCLE
        level = self._blocks[at].level
        is_higher = 0 < level < min(self._blocks[after].level, self._blocks[third].level)
        return f"level {level}" if body <= _LINE or is_higher or self._blocks[at].is_group else None

    def _is_section(self, at: int, chapter: int, is_between: bool) -> bool:
        """Whether an entry is a lesser heading than the numbered one before it."""
        block, head = self._blocks[at], self._blocks[chapter]
        label, outer = self._counted.get(at), self._counted[chapter]
        label = label or (self._labels.get(at) if outer.is_act else None)
        if label:
            is_next = label.number == (outer.number or 0) + 1 and label.notation == outer.notation
            if label.is_known or outer.is_act or is_next:
                return False
            if outer.is_known and not (label.kind or label.title):
                return True
        if is_named(self._title(at)) or is_minor(block.text) or is_matter(block.text):
            return False
        if head.level or block.level:
            return not 0 < block.level <= (head.level or block.level)
        return block.gap < min(head.gap, 3) or (block.gap < 2 and is_between and outer.is_known)

    def _unlisted(self, starts: Sequence[int], guesses: set[int], named: set[int]) -> set[int]:
        """Lists often leave out a preface or an appendix."""
        first, last = starts[0], starts[-1]
        titles = guesses - {*starts} - self._labels.keys()
        alike = {at for at in titles if self._is_set_like(at, last if at > last else first)}
        # Where other entries hold such headings, those in the last one are its sections too.
        has_sections = 4 * sum(first < at < last for at in alike) > len(starts)
        found = {at for at in alike | named if at < first}
        ends = pairwise([*sorted(at for at in alike if at > last and not has_sections), -1])
        found |= {at for at, end in ends if self._body(at, end) > 3 * LEAD_IN}
        end = max(self._numbered, default=last)
        later = (at for at in named if at > min(end, last))
        return found | {
            at for at in later if self._is_set_like(at, last) and (at > last or at in guesses)
        }
