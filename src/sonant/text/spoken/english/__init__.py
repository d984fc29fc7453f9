"""English, with American conventions where they differ."""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from sonant.text.traced import Rule, Traced, apply, compiled

_ABBREVIATED = (
    r"\.(?!$)|/|[A-Z]\w{0,4}\.|vs|etc|aka|t al\.|approx"
    r"|[A-Z]{2}|(?:[DJM]rs?|Ms|[LMS]t|Ave|Blvd|Rd|Ltd|Inc|Corp|wy|Expy|PhD|YoY|Mme|Mlle|ssrs|Sgt|Capt"
    r"|Col|Lieut|Prof|Mon|Tues?|Wed|Thu|Fri|Sat|Sun)\b"
)
# Each module of rules, in order, and a sign that a sentence may need it.
_STAGES = (
    ("computing", r"[@/\\]|\.\w"),
    ("abbreviations", _ABBREVIATED),
    ("roman", r"\b(?:[IVXLCM][IVXLCMD]*|[ivx]+)\b"),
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
