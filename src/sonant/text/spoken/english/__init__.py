"""English, with American conventions where they differ."""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from sonant.text.traced import Rule, Traced, apply, compiled

_ABBREVIATED = (
    r"\.(?!$)|/|[A-Z]\w{0,4}\.|vs|etc|aka|t al\.|approx"
    r"|(?:[DJM]rs?|Ms|[MS]t|Ave|Blvd|Rd|Ltd|Inc|Corp|wy|PhD|YoY|Mon|Tues?|Wed|Thu|Fri|Sat|Sun)\b"
)
# Each module of rules, in order, and a sign that a sentence may need it.
_STAGES = (
    ("computing", r"[@/\\]|\.\w|\$\D"),
    ("abbreviations", _ABBREVIATED),
    ("roman", r" [IVXLC]+\b|^[IVXLC]{2}"),
    ("figures", r"[\d¼-¾⅐-⅞²³¹⁰-₉]"),
    ("symbols", r"[^\w .,;:!?'\"()—-]|_"),
    ("capitals", r"\w[A-Z]"),
)


def speaker(language: str) -> Callable[[Traced], Traced]:
    return _say


def _say(text: Traced) -> Traced:
    for module, sign in _STAGES:
        if compiled(sign).search(text.text):
            text = apply(_rules(module), text)
    return text


@cache
def _rules(module: str) -> tuple[Rule, ...]:
    rules: tuple[Rule, ...] = import_module(f"{__name__}.{module}").RULES
    return rules
