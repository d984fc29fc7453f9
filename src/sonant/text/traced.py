"""Text that remembers where each character came from, and the rules that rewrite it."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

Match = re.Match[str]
# What a match becomes. A function returns None to leave it as it is.
Replacement = str | Callable[[Match], str | None]

# Patterns compile on first use, so a text pays only for the rules that it needs.
compiled: Callable[[str], re.Pattern[str]] = cache(re.compile)


class Traced:
    """Character `i` of `text` stands for `starts[i]:ends[i]` of the caller's text."""

    __slots__ = ("ends", "starts", "text")

    def __init__(self, text: str, starts: Sequence[int], ends: Sequence[int]) -> None:
        self.text = text
        self.starts = starts
        self.ends = ends

    @classmethod
    def source(cls, text: str, offset: int = 0) -> "Traced":
        end = offset + len(text)
        return cls(text, range(offset, end), range(offset + 1, end + 1))

    @classmethod
    def standing_for(cls, text: str, start: int, end: int) -> "Traced":
        return cls(text, [start] * len(text), [end] * len(text))

    @classmethod
    def join(cls, parts: Iterable["Traced"]) -> "Traced":
        filled = [part for part in parts if part.text]
        if len(filled) < 2:
            return filled[0] if filled else NOTHING
        if len(filled) == 2 and filled[0]._runs_into(filled[1]):
            return cls.source(filled[0].text + filled[1].text, filled[0].starts[0])
        starts: list[int] = []
        ends: list[int] = []
        for part in filled:
            starts += part.starts
            ends += part.ends
        return cls("".join([part.text for part in filled]), starts, ends)

    @property
    def is_source(self) -> bool:
        """Whether this is a stretch of the caller's text, unchanged."""
        return type(self.starts) is range

    def _runs_into(self, other: "Traced") -> bool:
        return self.is_source and other.is_source and self.ends[-1] == other.starts[0]

    def __getitem__(self, where: slice) -> "Traced":
        return Traced(self.text[where], self.starts[where], self.ends[where])

    def __len__(self) -> int:
        return len(self.text)

    def strip(self) -> "Traced":
        return self[len(self.text) - len(self.text.lstrip()) : len(self.text.rstrip())]

    def followed_by(self, text: str) -> "Traced":
        """Adds text that the caller did not write, such as a heading's full stop."""
        return Traced.join([self, Traced.standing_for(text, self.ends[-1], self.ends[-1])])

    def rewritten(self, start: int, end: int, text: str) -> "Traced":
        """`text` in the place of characters `start:end`, on its own."""
        if start == end:
            at = self.ends[start - 1] if start else self.starts[0]
            return Traced.standing_for(text, at, at)
        return Traced.standing_for(text, self.starts[start], self.ends[end - 1])

    def sub(self, pattern: str, replacement: Replacement) -> "Traced":
        """Replaces each match, or only its group `it`, when the rest is context."""
        regex = compiled(pattern)
        group = regex.groupindex.get("it", 0)
        parts: list[Traced] = []
        done = 0
        for match in regex.finditer(self.text):
            new = replacement if isinstance(replacement, str) else replacement(match)
            if new is not None and new != match[group]:
                start, end = match.span(group)
                parts += self[done:start], self.rewritten(start, end, new)
                done = end
        return Traced.join([*parts, self[done:]]) if parts else self


NOTHING = Traced.source("")


class Rule:
    """A rewrite that is tried only on a text with one of the characters in `needs`."""

    __slots__ = ("needs", "pattern", "replacement")

    def __init__(self, needs: str, pattern: str, replacement: Replacement) -> None:
        self.needs = frozenset(needs)
        self.pattern = pattern
        self.replacement = replacement


def apply(rules: Iterable[Rule], text: Traced) -> Traced:
    present = set(text.text)
    for rule in rules:
        if not rule.needs.isdisjoint(present):
            changed = text.sub(rule.pattern, rule.replacement)
            if changed is not text:
                text, present = changed, set(changed.text)
    return text


def one_of(options: Iterable[str]) -> str:
    """A pattern for any of these literal strings, the longest first."""
    return "(?:" + "|".join(map(re.escape, sorted(options, key=len, reverse=True))) + ")"


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def table(entries: str) -> dict[str, str]:
    """Reads entries like `km kilometer; l|L liter`. In a key, `_` stands for a space."""
    pairs = (entry.split(maxsplit=1) for entry in entries.split(";") if entry.strip())
    return {
        key.replace("_", " "): " ".join(value.split())
        for keys, value in pairs
        for key in keys.split("|")
    }
