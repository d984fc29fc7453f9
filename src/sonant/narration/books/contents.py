"""Finds a book's printed lists of contents, which must never be taken for its chapters.

A list is a run of lines that name headings found elsewhere, count upwards, or end in page numbers.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

from sonant.narration.books.alignment import Headings
from sonant.narration.books.labels import (
    LONGEST_HEADING,
    Label,
    first_line,
    is_named,
    is_sentence,
    read_label,
    unmarked,
)
from sonant.narration.books.series import is_set_apart, stands_out
from sonant.narration.books.structure import CONTENTS, Block, leave_out, letters, live
from sonant.text.characters import CLOSERS, STOPS, has_speech

_HEADING = re.compile(
    r"(?i)[^\w\"“‘'«<]*(?:(?:table of )?contents(?: of .{1,30})?"
    r"|(?:list of )?(?:the )?(?:illustrations"
    r"|plates)|inhalt(?:sverzeichnis|sübersicht)?|tabla"
    r"|table(?: (?:des?|du) (?:mati[èe]res|chapitres|tome).{0,40})?|contenido"
    r"|sommaire|[íi]ndice(?: general)?|inhoud(?:sopgave)?|innehåll|содержание|оглавление"
    r"|目\s*[录錄次])\W*"
)
_PICTURES = re.compile(r"(?i)illustrations|plates")
_PAGE = re.compile(
    r"(?:(?P<leader>(?:[.·…] ?){4})\s*|(?:\s\s|\t|, )\s*| (?!\d+\.))(?:\d{1,4}|[ivxl]{1,7})\.?$"
)
_IN_MARGIN = re.compile(r"(?:\s\s|\.\. ?)(?:[PpS]\. ?)?(\d{1,4})\.?$")
_LAST_CELL = re.compile(r"(?:^|, )(\d{1,4})(?:[-–]\d{1,4})?$")
_KEY_LETTERS = 24  # A long title may be wrapped differently in the list.
_INTERRUPTION = 4  # blocks
_EDGE = 3000  # characters
_SHORT_GAP, _SUMMARY = 80, 700  # Characters between entries: a subtitle, or a chapter's summary.


class _Line(NamedTuple):
    """An entry of a list. `recurs` says that what it names was found."""

    label: Label | None
    key: str
    recurs: bool


def is_contents_heading(text: str) -> bool:
    return _HEADING.fullmatch(first_line(text)) is not None


def leave_out_contents(blocks: Sequence[Block]) -> None:
    """Also notes which headings the lists name, including lists that the markup pointed out."""
    unsure, at = live(blocks), 0
    finder = _Finder(unsure)
    while at < len(unsure):
        end = finder.list_at(at)
        leave_out(unsure[at:end], CONTENTS)
        at = max(end, at + 1)
    rest, lists = list[Block](), defaultdict[int, list[Block]](list)
    place, last, are_pictures = 0, -_INTERRUPTION, False
    for block in blocks:
        if not block.omit:
            rest.append(block)
        elif block.omit == CONTENTS:
            # A part's name or a summary may interrupt a list.
            if len(rest) - last >= _INTERRUPTION:
                place, are_pictures = len(rest), False
            last = len(rest)
            if is_contents_heading(block.text):
                are_pictures = _PICTURES.search(block.text) is not None
            elif not are_pictures:
                lists[place].append(block)
    headings = Headings(rest if lists else [])
    for place, listing in lists.items():
        for at in headings.named_by(listing, place):
            rest[at].is_listed = True


def _is_stanza(block: Block) -> bool:
    lines = block.text.split("\n")
    is_short = len(lines) > 3 and max(map(len, lines)) < 50
    return is_short and is_sentence(block.text) and any(line.endswith((",", ";")) for line in lines)


def _key(text: str) -> str:
    return letters(text).removeprefix("the")[:_KEY_LETTERS]


def _keys(block: Block) -> set[Hashable]:
    """The ways in which a list might name this block, if it is a heading."""
    if len(block.text) > LONGEST_HEADING or block.text.count("\n") > 3 or block.is_link:
        return set()
    line = first_line(block.text)
    keys: set[Hashable] = {_key(block.text), _key(line)}
    if label := read_label(line):
        keys |= {_key(label.title + block.text.strip().partition("\n")[2]), label[:2]}
    return keys - {""}


class _Finder:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks
        self._offsets = [0, *accumulate(len(block.text) for block in blocks)]
        self._keys = list(map(_keys, blocks))
        self._places = defaultdict[Hashable, list[int]](list)
        for at, keys in enumerate(self._keys):
            for key in keys:
                self._places[key].append(at)
        self._no_list_before = 0

    def list_at(self, start: int) -> int:
        """The end of the list that starts here. With no list, it ends at once."""
        # French and Spanish books put the list last.
        self._points_ahead = 3 * self._offsets[start] < 2 * self._offsets[-1]
        block = self._blocks[start]
        done, total = self._offsets[start], self._offsets[-1]
        at_edge = min(done, total - done) < max(total / 10, _EDGE)
        is_first = at_edge and self._points_ahead
        if is_contents_heading(block.text) or (is_first and letters(block.text) == "index"):
            is_placed = block.role != "row" and (at_edge or stands_out(block))
            if is_placed or len(self._paged(start)) > 2:
                # A link to the contents has no list under it.
                return start + 1 if block.is_link else self._headed_list(start)
        if start < self._no_list_before or not self._entries(start, headed=False):
            return start
        end, lines = self._run(start, headed=False)
        kinds = Counter(label.kind for label in {line.label for line in lines} if label)
        commonest = max(kinds.values(), default=0)
        links = sum(block.is_link for block in self._blocks[start:end])
        # Short lines of dialogue recur too, but end in stops.
        titles = [b for b in self._blocks[start:end] if b.text.rstrip(CLOSERS)[-1:] not in STOPS]
        are_titles = len({line.key for line in lines}) >= 5 and 2 * len(titles) >= end - start
        # Notes on the chapters, or a synopsis of scenes, count upwards too but name no headings.
        unknown = sum(bool(line.key) and not self._recurs(line.key, start) for line in lines)
        is_prose = 2 * len(titles) <= end - start and 2 * unknown > len(lines)
        is_counted = commonest >= 2 and len(lines) >= 3 and (is_first or not is_prose)
        if links >= 3 or is_counted or (are_titles and at_edge and self._lie_apart(lines, end)):
            return end
        self._no_list_before = end
        return start

    def _lie_apart(self, lines: Sequence[_Line], end: int) -> bool:
        """The lines of a title page recur too, but all together on the next one."""
        places = ([at for at in self._places.get(line.key, ()) if at >= end] for line in lines)
        offsets = sorted(self._offsets[later[0]] for later in places if later)
        steps = [after - before for before, after in pairwise(offsets)]
        return not steps or median(steps) > _SHORT_GAP

    def _headed_list(self, start: int) -> int:
        end, lines = self._run(start, headed=True)
        if len(paged := self._paged(start)) > 2:
            return max(paged[-1] + 1, end)
        # Lines that name nothing, such as the captions of pictures, run to the next heading.
        rest = range(start + 1, len(self._blocks))
        stop = next((at for at in rest if self._ends_plain_list(at, at == start + 1)), rest.stop)
        count = sum(block.text.count("\n") + 1 for block in self._blocks[start + 1 : stop])
        if len(lines) > max(1, count / 2):
            return end
        is_bare = stop == rest.stop or self._blocks[stop].level or self._blocks[stop].entries
        return stop if count > 2 or is_bare else start

    def _paged(self, start: int) -> list[int]:
        """The entries that end in rising page numbers, however long their summaries are."""
        found, page, heading = [start], 0, len(self._blocks)
        for at in range(start + 1, len(self._blocks)):
            block = self._blocks[at]
            is_far = self._offsets[at] - self._offsets[found[-1] + 1] > _EDGE
            # A heading within the list is followed at once by more entries.
            is_next_list = is_contents_heading(block.text) and at > start + 2
            if is_far or block.entries or is_next_list or at - heading >= _INTERRUPTION:
                break
            if at > start + 2 and is_set_apart(block):
                heading = min(heading, at)
            number = (_LAST_CELL if block.role == "row" else _IN_MARGIN).search(block.text[-20:])
            if number and int(number[1]) >= page and (heading > at or len(block.text) < 150):
                found.append(at)
                page, heading = int(number[1]), len(self._blocks)
        return found[1:]

    def _ends_plain_list(self, at: int, is_first: bool) -> bool:
        block = self._blocks[at]
        if block.level or block.entries or (block.gap > 2 and not is_first):
            return True
        lines, line = block.text.split("\n"), first_line(block.text)
        is_prose = max(map(len, lines)) > _SHORT_GAP or len(block.text) > 55 * len(lines) > 55
        label = read_label(line)
        is_prose |= _is_stanza(block)
        return is_prose or is_named(line) or bool(label and (label.is_known or not label.title))

    def _run(self, start: int, headed: bool) -> tuple[int, list[_Line]]:
        found: list[tuple[int, list[_Line]]] = []
        keys = set[Hashable]()
        between = widest = count = summaries = 0
        for at in range(start, len(self._blocks)):
            block = self._blocks[at]
            is_named_heading = is_set_apart(block) and not keys.isdisjoint(self._keys[at])
            is_next_list = not headed and is_contents_heading(block.text)
            if at > start and (block.entries or is_named_heading or is_next_list):
                break
            if lines := self._entries(at, headed):
                if found and self._starts_again(at, lines, found[0][1][0]):
                    break
                keys.update(line.key for line in lines if line.key)
                found.append((at, lines))
                summaries += between > _SHORT_GAP
                widest, between, count = max(widest, between), 0, count + len(lines)
                continue
            between += len(block.text) * has_speech(block.text)
            allowed = _SHORT_GAP
            if headed and (not found or found[-1][1][-1].recurs):
                allowed = _SUMMARY if 0 < count < 3 else 2 * _SHORT_GAP + 3 * widest
            elif is_sentence(block.text) or (not headed and self._has_own_text(found[-1][0], at)):
                break
            # A sentence under a heading that is no entry is a dedication or the like.
            is_headed = found and found[-1][0] < at - 1 and is_set_apart(self._blocks[at - 1])
            if between > allowed or _is_stanza(block) or (is_headed and is_sentence(block.text)):
                break
        if found and not self._blocks[found[-1][0]].is_link:
            found = _without_first_headings(found)
        # A list in the middle of a book is followed by a heading that counts on.
        apart = [is_set_apart(self._blocks[at]) for at, _ in found]
        if True in apart[-2:] and 2 * sum(apart) <= len(apart):
            found = found[: apart.index(True, -2)]
        end = found[-1][0] + 1 if found else start
        # Where entries have summaries, the last one has too.
        if 2 * summaries > len(found) and found and end < len(self._blocks):
            block = self._blocks[end]
            is_summary = not (is_set_apart(block) or self._entries(end, headed))
            end += is_summary and len(block.text) < 2 * widest
        return end, [line for _, lines in found for line in lines]

    def _has_own_text(self, entry: int, at: int) -> bool:
        """Whether what looked like an entry is a heading over a very short section."""
        return bool(self._blocks[entry].level) and not self._blocks[at].level

    def _starts_again(self, at: int, lines: Sequence[_Line], first: _Line) -> bool:
        """Whether this is the heading that the list's first entry names."""
        label = lines[0].label
        if self._blocks[at].is_link:
            return False
        if label and first.label and label[:2] == first.label[:2]:
            after = [*lines[1:], *self._entries(at + 1, True)]
            after += self._entries(at + 2, True) if after else []
            return not any(line.label and line.label[:2] == (label.kind, 2) for line in after)
        return len(lines) == 1 and lines[0].key == first.key != ""

    def _entries(self, at: int, headed: bool) -> list[_Line]:
        """The lines of a block that could belong to a list, if enough of them could."""
        if at >= len(self._blocks):
            return []
        block, found, misses = self._blocks[at], [], 0
        for text in block.text.split("\n"):
            if entry := self._entry(text, at, headed):
                found.append(entry)
            elif (misses := misses + 1) > (4 + 4 * len(found) if headed else 2 * len(found)):
                return []
        is_wrapped = bool(found and found[0].label) and (headed or misses <= 2)
        return found if misses <= len(found) or is_wrapped else []

    def _entry(self, text: str, at: int, headed: bool) -> _Line | None:
        block = self._blocks[at]
        if len(text) > LONGEST_HEADING and not block.is_link:
            return None
        page = _PAGE.search(text.rstrip(), max(len(text) - 100, 0))
        label = read_label(line := unmarked(text))
        # "Preface   9" has a page, where "Chapter   9" and "Sonnet 9" have a number.
        is_page = (
            not label
            or label.title
            or (page and not label.is_known and page[0][:2] in ("  ", ", "))
        )
        if page and is_page and has_speech(text[: page.start()]):
            label = read_label(line := unmarked(text[: page.start()]))
        key = _key(label.title if label else line)
        is_title = len(key) > 1 and not line[:1].islower() and len(self._places.get(key, ())) <= 4
        is_title &= bool(label) or len(line) < (50 if is_sentence(line) else 150)
        named = is_title and self._recurs(key, at)
        counted = bool(label and (headed or label.is_known))
        paged = bool(page and (page["leader"] or (headed and not block.level)))
        if not (named or counted or paged or block.is_link or (headed and is_named(line))):
            return None
        return _Line(label, key, named or bool(label and self._recurs(label[:2], at)))

    def _recurs(self, key: Hashable, at: int) -> bool:
        if not (places := self._places.get(key)):
            return False
        if self._points_ahead:
            return places[-1] > at
        return any(place < at and not self._blocks[place].omit for place in places[:4])


def _without_first_headings(found: list[tuple[int, list[_Line]]]) -> list[tuple[int, list[_Line]]]:
    """The book's own first headings follow its list at once, and look like more of it."""
    seen = Counter(line.key for _, lines in found for line in lines)

    def is_first(lines: Sequence[_Line]) -> bool:
        return len(lines) <= 2 and bool(lines[0].label and lines[0].label.number == 1)

    while found:
        last = found[-1][1]
        is_repeat = len(last) == 1 and not last[0].label and seen[last[0].key] > 1
        is_subtitle = len(last) == 1 and not last[0].label and is_first(found[-2:][0][1])
        if not (is_first(last) or is_repeat or is_subtitle):
            break
        seen.subtract(line.key for line in found.pop()[1])
    return found
