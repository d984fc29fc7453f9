"""Tells a book's own chapters from what a publisher prints before and after them."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, pairwise, takewhile
from statistics import median

from sonant.narration.books.contents import is_contents_heading
from sonant.narration.books.labels import first_line, is_heading, is_named, read_label
from sonant.narration.books.marks import LEAD_IN, is_byline, is_title_page, prose_length
from sonant.narration.books.series import is_set_apart
from sonant.narration.books.structure import Block

_THE_END = re.compile(
    r"(?i)[\W_]*(?:(?:the )?end|finis|fin|fim|fine|ende|einde)"
    r"(?: (?:of|d[aeou]s?|del|der)\b[^,;\n]{0,60})?[\W_]*"
)
_MATTER = re.compile(
    r"(?i)(?:copyright(?: page)?|colophon|imprint|impressum|(?:sach|namen)register"
    r"|(?:general )?index(?: (?:to|of) (?:illustrations|names|subjects|first lines)| \w+um)?)\W*"
)
# These are read, but nobody wants to skip to them.
_MINOR = re.compile(
    r"(?i)(?:the |list of )?(?:dedication|dédicace|widmung|dedicatoria|errata\w*|corrigenda"
    r"|(?:cast of )?characters|persons|dramatis person\w+|personnages|personen|persona[gj]e\w+"
    r"|(?:foot|end)?notes|fu(?:ß|ss)noten|anmerkungen|notas)"
    r"(?: (?:of|in) the \w+| represented)?\W*"
)
_NOTES = re.compile(r"(?i)(?:notes?|notas|anmerkungen) (?:on|to|and|sur|et|zu[mr]?|y|al?) ")
_BINDING = (
    r"[Cc]loth(?:[,.]| gilt| extra| bound| binding)|(?:12|16|18)mo\b|8vo\b|[Pp]ost-?(?:paid|free)"
    r"|[Ii]n-(?:8|12|16|18)\b|[Bb]roché|[Gg]eheftet|[Bb]roschiert|\b[Gg]e[bh]\.|Auflage\b|rústica"
)
_PRICE = r"\$ ?\d?\.\d\d|\d\d cents|\ds\._? (?:\dd\.|net)|\bM[k.]\.? ?\d|\d (?:fr\.|p(?:ese)?tas)"
_TRADE = re.compile(rf"(?P<binding>{_BINDING})|{_PRICE}")
_LINE, _BLURB, _LONGEST_REVIEW = 100, 500, 4000  # characters
_FEWEST_OFFERS = 3


def advertisements(blocks: Sequence[Block]) -> Sequence[Block]:
    """The last pages, if they keep naming bindings and prices under headings of their own."""
    offsets = [0, *accumulate(len(block.text) for block in blocks)]
    start, offers, has_binding, nearest = len(blocks), 0, False, offsets[-1]
    for at in range(len(blocks) - 1, 0, -1):
        block = blocks[at]
        if 4 * offsets[at] < 3 * offsets[-1] or nearest - offsets[at + 1] > _LONGEST_REVIEW:
            break
        if found := list(_TRADE.finditer(block.text)):
            offers, nearest = offers + len(found), offsets[at] + found[0].start()
            has_binding |= any(match["binding"] for match in found)
        is_apart = is_set_apart(block) or _THE_END.fullmatch(blocks[at - 1].text)
        if _THE_END.fullmatch(block.text) or (is_apart and _is_the_books_own(block)):
            break
        is_near = is_apart and nearest - offsets[at] <= _BLURB
        if is_near and has_binding and offers >= _FEWEST_OFFERS:
            # Prose with no offer of its own may be the author's last note.
            start = at if nearest < offsets[start] or not prose_length(blocks[at:start]) else start
    return blocks[start:]


def _is_the_books_own(heading: Block) -> bool:
    label = read_label(line := first_line(heading.text))
    if label:
        return not label.is_part and (label.is_known or not label.title)
    return heading.is_listed or is_heading(line)


def within_story(
    blocks: Sequence[Block],
    bodies: Mapping[int, int],
    numbered: Collection[int],
    listed: Collection[int],
    facts: Mapping[str, str],
) -> list[int]:
    """The headings that start chapters. `bodies` has the characters under each, in order.

    Before the first sure chapter and after the last, a heading needs a place in the contents, a
    name such as "Preface", or a chapter's worth of text.
    """
    ends = dict(pairwise([*bodies, len(blocks)]))
    usual = median([body for body in bodies.values() if body] or [0])

    def prose(at: int) -> int:
        return prose_length(blocks[at : ends[at]])

    def repeats_title(at: int) -> bool:
        is_short = bodies[at] <= max(usual / 2, 0 if blocks[at].is_listed else LEAD_IN)
        return is_title_page(blocks[at].text, facts) and is_short and prose(at) <= LEAD_IN

    def is_aside(at: int) -> bool:
        is_credit = is_byline(blocks[at].text) and not blocks[at].is_listed
        return repeats_title(at) or is_minor(blocks[at].text) or is_credit

    starts, asides = list(bodies), {at for at in bodies if at not in numbered and is_aside(at)}
    filled = {at for at in starts if bodies[at]} - asides
    listed, sure = filled.intersection(listed), set(numbered)
    end = _end(blocks, max({*sure, *listed}, default=0))
    if 2 * len(sure & filled) > len(filled):  # Each volume may have a title page.
        starts = [at for at in starts if at not in asides and at != end]
    else:
        sure |= listed
        end = len(blocks) if bodies.get(end, 0) > usual / 8 else end  # It is a chapter's title.
    if 2 * len(sure & filled) <= len(filled):
        # Beside long chapters, a page of short lines is a list of other works.
        sizes = {at: prose(at) if usual > 2 * LEAD_IN else bodies[at] for at in filled}
        large = (at for at in filled if max(sizes[at], bodies[at] / 4) >= min(usual / 8, LEAD_IN))
        sure.update(at for at in large if at < end and not _is_for_sale(blocks[at : ends[at]]))
    first, last = min(sure, default=len(blocks)), max(sure, default=-1)
    named = (at for at in starts if at < first and is_named(first_line(blocks[at].text)))
    preface = next(named, -1)  # What comes before it is the publisher's.
    # Stories or poems may follow a novel, and take up much of the book.
    rest = (len(block.text) for block in blocks[ends.get(last, 0) : end])
    has_more = 6 * sum(size for size in rest if size > _LINE) > sum(bodies.values())

    notes = {*takewhile(lambda at: _NOTES.match(first_line(blocks[at].text)), starts[:0:-1])}

    def is_chapter(at: int) -> bool:
        line = first_line(blocks[at].text)
        if at in notes:
            return False
        if first <= at <= last or (bodies[at] and is_matter(line)):
            return True
        if at in listed or is_named(line):
            texts = (block.text for block in blocks[at + 1 : ends[at]] if not block.text.isupper())
            return bodies[at] > usual / 8 or sum(map(len, texts)) > _LINE
        if at in asides or at >= end or _is_for_sale(blocks[at : ends[at]]):
            return False
        is_full = bodies[at] >= max(usual, LEAD_IN)
        is_preface = at > preface and prose(at) > LEAD_IN
        is_preface &= not is_title_page(blocks[at].text, facts)
        return is_full or (has_more if at > last else is_preface)

    return list(filter(is_chapter, starts))


def is_matter(title: str) -> bool:
    """Whether a title says that its section is not for reading."""
    return _MATTER.fullmatch(title) is not None


def is_minor(heading: str) -> bool:
    return _MINOR.fullmatch(first_line(heading)) is not None or is_contents_heading(heading)


def _is_for_sale(section: Sequence[Block]) -> bool:
    opening = " ".join(block.text for block in section[:12])[:_BLURB]
    found = list(_TRADE.finditer(opening))
    return len(found) > 1 and any(match["binding"] for match in found)


def _end(blocks: Sequence[Block], last: int) -> int:
    """Where "The End" is printed after the last sure chapter, and near the end of the book."""
    found = [at for at in range(last, len(blocks)) if _THE_END.fullmatch(blocks[at].text)]
    sizes = [len(block.text) for block in blocks]
    return found[-1] if found and 4 * sum(sizes[found[-1] :]) < sum(sizes) else len(blocks)
