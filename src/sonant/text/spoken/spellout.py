"""Languages whose number words come from Unicode's CLDR rules."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING

from sonant.text.spoken.grammar import Grammar

if TYPE_CHECKING:
    from unicode_rbnf import RbnfEngine


class Spellout(Grammar):
    language = ""
    counting = "numbering"
    masculine = "cardinal-masculine"
    feminine = "cardinal-feminine"
    year_rules = "numbering"
    ordinal_rules = "ordinal"  # Where ordinals have no gender.

    def spell(self, n: int, rules: str) -> str:
        return _spell(self.language, n, rules)

    def cardinal(self, n: int, gender: str = "") -> str:
        return self.spell(n, {"m": self.masculine, "f": self.feminine}.get(gender, self.counting))

    def ordinal(self, n: int, gender: str = "m") -> str:
        return self.spell(n, self.ordinal_rules)

    def year(self, n: int) -> str:
        return self.spell(n, self.year_rules)


@lru_cache(maxsize=4096)
def _spell(language: str, n: int, rules: str) -> str:
    return _engine(language).format_number(n, ruleset_names=[f"spellout-{rules}"]).text


@cache
def _engine(language: str) -> "RbnfEngine":
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language)
