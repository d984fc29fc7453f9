"""English, with American conventions where they differ."""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from sonant.text.traced import Rule, Traced, apply, compiled

# Each module of rules, in order, and a sign that a sentence may need it.
_STAGES = (
    ("computing", r"[@/\\]|\.\w|\$\D"),
    (
        "abbreviations",
        r"\.(?!$)|/|[A-Z]\w{0,3}\.|[DJM]r|Ms|[MS]t\b|Ave|Blvd|Rd|PhD|YoY|vs|etc|aka|t al",
    ),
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
