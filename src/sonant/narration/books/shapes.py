"""Recognises plays and verse, so that they can be read in their shape."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from sonant.narration.books.structure import LINE_NUMBER, Block, letters, live
from sonant.text.characters import CLOSERS, STOPS, has_speech

_LONGEST_VERSE = 100
_USUAL_MARGIN = 68
_LINE_NUMBER = re.compile(
    r"(?m)(?<=[^\d\s])(?P<gap>[ \t]*)\(?(\d{0,3}[05])\)?[ \t]*$|^[ \t]*(\d{0,3}[05])[ \t]+(?=\S)"
)
_TITLE = r"(?i:mrs?|ms|dr|st|mme|mlle|m|d|rev|capt|col|sr|sra|1st|2nd|3rd)\.?\s"
_NAME_WORD = r"[^\W\d_a-zß-ÿа-я][^\W\d_]*(?:['’-][^\W\d_]+)?"
_SPEAKER = re.compile(
    rf"\s*[_*=]*(?P<name>(?:{_TITLE})?+{_NAME_WORD}"
    rf"(?: (?:(?:and|of|de|et|und) )?{_NAME_WORD}){{0,3}}+)"
    r"[_*=]*(?:(?:[.:](?:--|—)?[_*=]*)(?:\s+|$|(?<=[-—]))|,? *(?=[\[(])|(?<=[A-Z])[ \t]*(?:\n|$))"
)
_BRACKETS = re.compile(r"[_*]*(?:\[([^\[\]]{1,2000})\]|\(([^()]{1,2000})\))[_*]*[.:]?")
_MOVEMENT = re.compile(r"[\s_*]*(?:\[|(?:Re-enter|Enter|Exit|Exeunt)\b)|\s*_[^_]+_\W*$")
_FEWEST_SPEECHES = 4
_FARTHEST_SPEECH = 12  # blocks


def find_verse(blocks: list[Block]) -> None:
    """Finds it by how lines break in wrapped text, and takes out its line numbers."""
    wrapped = [block for block in live(blocks) if block.role == "prose" and "\n" in block.text]
    widths = sorted(len(line) for block in wrapped for line in block.text.split("\n")[:-1])
    margin = min(widths[len(widths) * 9 // 10], _USUAL_MARGIN) if widths else 0
    for block in wrapped:
        if lines := _verse_lines(block.text, margin):
            block.text, block.role = "\n".join(lines), "verse"
    verse = [block for block in live(blocks) if block.role == "verse"]
    numbers = [int(m[2] or m[3]) for block in verse for m in _LINE_NUMBER.finditer(block.text)]
    steps = sum(after - before in (5, 10) for before, after in pairwise(numbers))
    are_counted = steps >= max(len(numbers) // 2, 2)

    def take_out(number: re.Match[str]) -> str:
        if not (are_counted or (len(number["gap"] or "") > 2 and len(number[2]) < 4)):
            return number[0]
        blocks.append(Block(number[2] or number[3], omit=LINE_NUMBER))
        return ""

    for block in verse:
        block.text = _LINE_NUMBER.sub(take_out, block.text)


def _verse_lines(text: str, margin: int) -> list[str]:
    """Prose fills its lines. Verse breaks them early, and often starts each with a capital."""
    rows = text.split("\n")
    if max(map(len, rows)) > _LONGEST_VERSE or not all(map(has_speech, rows)):
        return []
    indents = [len(row) - len(row.lstrip()) for row in rows]
    lines: list[str] = []
    needed: list[int] = []  # The width that each line would have with the next word.
    for at, row in enumerate(rows):
        width = at and len(_LINE_NUMBER.sub("", rows[at - 1])) + 1 + len(row.split()[0])
        # A long line of verse runs over, with a deeper indent.
        if at and width > margin and indents[at] > indents[0] and not _starts_capital(row):
            lines[-1] += f" {row.strip()}"
        else:
            lines.append(row.strip())
            needed += [width] * (at > 0)
    if len(lines) < 2:
        return []
    capitals = sum(map(_starts_capital, lines[1:])) / len(needed)
    stops = sum(line.rstrip(CLOSERS).endswith(tuple(STOPS)) for line in lines[:-1]) / len(needed)
    early = sum(width <= _USUAL_MARGIN - 4 for width in needed) / len(needed)
    very_early = sum(width <= margin - 8 for width in needed) / len(needed)
    is_indented = min(indents) > 0
    if stops == 1 and not is_indented:
        return []
    if capitals >= 0.8:
        is_verse = early >= 0.5 or len(lines) > 4 or (is_indented and len(lines) < len(rows))
        return lines if is_verse else []
    return lines if very_early >= 0.8 and (is_indented or len(lines) > 3) else []


def _starts_capital(line: str) -> bool:
    return next(filter(str.isalpha, line), "").isupper()


def with_speakers(blocks: Sequence[Block]) -> Iterator[Block]:
    """The blocks that are read, with each speaker's name and stage direction set apart."""
    heard = live(blocks)
    names = _find_speeches(heard)
    starts = [at for at, block in enumerate(heard) if block in names or block.role == "speaker"]
    # Much text after a speech is not part of it, but an afterword or the like.
    lasts = {at for at, after in pairwise([*starts, len(heard)]) if after - at > _FARTHEST_SPEECH}
    in_speech = is_last = False
    for at, block in enumerate(heard):
        if name := names.get(block):
            yield replace(block, text=name["name"], role="speaker")
            block = Block(
                block.text[name.end() :], role="verse" if block.role == "verse" else "prose"
            )
        if name or block.role == "speaker":
            in_speech, is_last = True, at in lasts
        elif in_speech and (block.entries or block.role == "heading" or is_last):
            is_own = heard[at - 1].role in ("speaker", "direction") or heard[at - 1] in names
            if block.entries or block.role == "heading" or not (is_own or block.role == "verse"):
                in_speech = False
                yield from [] if block.entries else [Block("", role="narrator")]
        is_spoken = in_speech and block.role in ("prose", "verse")
        yield from _with_directions(block, bool(name)) if is_spoken else [block]


def _find_speeches(heard: Sequence[Block]) -> dict[Block, re.Match[str]]:
    """Where paragraphs keep starting with the same few names."""
    speeches: dict[Block, re.Match[str]] = {}
    for scene in _scenes(heard):
        counts = Counter(letters(match["name"]) for match in scene.values())
        repeated = [count for count in counts.values() if count > 1]
        span = max(scene) - min(scene) + 1
        if len(repeated) > 1 and sum(repeated) >= max(_FEWEST_SPEECHES, span / 4, len(scene) * 0.7):
            capitals = 2 * sum(match["name"].isupper() for match in scene.values()) > len(scene)
            for at, match in scene.items():
                is_alike = match["name"].isupper() or not capitals
                if is_alike and (counts[letters(match["name"])] > 1 or heard[at].role != "heading"):
                    speeches[heard[at]] = match
    return speeches


def _scenes(blocks: Sequence[Block]) -> Iterator[dict[int, re.Match[str]]]:
    """Runs of blocks that start with a name, by their indices."""
    scene: dict[int, re.Match[str]] = {}
    last = 0
    for at, block in enumerate(blocks):
        may_speak = block.role in ("prose", "verse") or (block.level and not block.entries)
        match = _SPEAKER.match(block.text, 0, 80) if may_speak else None
        # A novel's "Said Jack:" goes on with a quotation mark.
        if match and not block.text.startswith(('"', "“", "«", "»", "„"), match.end()):
            if scene and at - last > _FARTHEST_SPEECH:
                yield scene
                scene = {}
            scene[last := at] = match
    if scene:
        yield scene


def _with_directions(block: Block, follows_name: bool) -> Iterator[Block]:
    """Square brackets hold stage directions, and so do round ones at the start or the end."""
    text, done, parts = block.text.strip(), 0, list[Block]()
    for match in _BRACKETS.finditer(text):
        inner = match[1] or match[2]
        at_edge = match.start() == 0 or match.end() == len(text) or inner.startswith("_")
        if (match[1] and not re.match(r"(?i)(?:pause|break|voice)\s*[:=\d]", inner)) or (
            match[2] and at_edge
        ):
            parts += [Block(text[done : match.start()].strip(), role=block.role)]
            parts += [Block(inner, role="direction")]
            done = match.end()
    is_movement = not follows_name and not done and _MOVEMENT.match(text)
    parts.append(Block(text[done:].strip(), role="direction" if is_movement else block.role))
    parts[0].entries = block.entries
    return iter(parts)
