"""Rewrites a sentence as it is said. Each language's rules are imported when first needed."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module

from sonant.text.characters import AS_CARDINAL, AS_ORDINAL, has_speech
from sonant.text.lexicon import Lexicon
from sonant.text.records import Reading, Sentence
from sonant.text.spoken import punctuation
from sonant.text.spoken.guessing import Guesser
from sonant.text.traced import NOTHING, Traced, compiled, table

Speaker = Callable[[Traced], Traced]

_MODULES = table("""
    en english; de|nl|sv|da germanic; fr|es|it|pt romance; ru|pl slavic; fi|el|tr other_european;
    as|bn|gu|hi|kn|ml|mr|or|pa|ta|te indic; zh|ja cjk
""")
_LEAD = 300
_MODEL_TAG = r"\[[A-Za-z][A-Za-z0-9 _:-]{2,40}\]|(?<!\w)\[[A-Z]\d\]"


class Normalizer:
    def __init__(self, reading: Reading, sample: str) -> None:
        self._enabled = reading.normalize
        self._language = reading.language or reading.fallback
        self._guesser = None if reading.language or not self._enabled else Guesser(sample)
        self._lexicon = Lexicon(reading.pronunciations)
        self._at_start = True
        self._lead = NOTHING  # The part of this sentence that was said last.

    def say(self, sentence: Sentence) -> Traced | None:
        """The spoken form, or None if there is nothing to say."""
        text, ending = sentence.text.strip(), sentence.ending
        if self._enabled and text:
            guess = self._guesser.guess(self._lead.text + text.text) if self._guesser else None
            speaker = _speaker(guess or self._language)
            opens = self._at_start and not text.text[0].islower()
            if self._lead or sentence.following:
                text = self._say_in_context(sentence, speaker or _unchanged)
            else:
                text = Traced.join(self._segments(text, speaker or _unchanged))
            if not text.text.isascii():
                text = text.sub(f"{AS_CARDINAL}|{AS_ORDINAL}", "")
            text = punctuation.tidy(text, ending, has_rules=speaker is not None)
            if opens and text.text[:1].islower():
                text = text.sub("^.", text.text[0].title())
            self._at_start = ending in ("sentence", "paragraph")
        self._lead = NOTHING if sentence.following is None else sentence.text[-_LEAD:]
        return text if has_speech(text.text) else None

    def end_sentence(self) -> None:
        self._lead = NOTHING

    def _say_in_context(self, part: Sentence, speaker: Speaker) -> Traced:
        """A part of a sentence is rewritten with the text around it, so a cut changes no word."""
        text, following = part.text, part.following or NOTHING
        whole = Traced.join([self._lead, text, following]).strip()
        spoken = Traced.join(self._segments(whole, speaker))
        start = _edge(spoken, text.starts[0]) if self._lead else 0
        end = _edge(spoken, following.starts[0]) if following else len(spoken)
        # What markup stands for, such as an alias, has one span, so a cut in it cannot be found.
        is_shared = any(
            a and b and a.ends[-1] > b.starts[0] for a, b in ((self._lead, text), (text, following))
        )
        if start is None or end is None or is_shared:
            return Traced.join(self._segments(text.strip(), speaker))
        return spoken[start:end].strip()

    def _segments(self, text: Traced, speaker: Speaker) -> Iterator[Traced]:
        """Rewrites around the user's pronunciations and the model's tags, which no rule touches."""
        fixed = list(self._lexicon.find(text.text))
        if "[" in text.text:
            fixed += [(*tag.span(), tag[0]) for tag in compiled(_MODEL_TAG).finditer(text.text)]
        done = 0
        for start, end, said in sorted(fixed):
            if start >= done:
                yield speaker(text[done:start])
                entry = text.rewritten(start, end, said)
                has_figures = said != text.text[start:end] and any(map(str.isdigit, said))
                yield speaker(entry) if has_figures else entry
                done = end
        yield speaker(text[done:])


def _edge(spoken: Traced, place: int) -> int | None:
    """The first character for the caller's text from `place` on, unless a written form spans it."""
    at = bisect_left(spoken.starts, place)
    return None if at and spoken.ends[at - 1] > place else at


@cache
def _speaker(language: str | None) -> Speaker | None:
    if language is None or language not in _MODULES:
        return None
    speaker: Speaker = import_module(f"{__name__}.{_MODULES[language]}").speaker(language)
    return speaker


@cache
def own_abbreviations(language: str | None) -> frozenset[str]:
    """The words that a language's own rules expect a full stop after."""
    grammar = getattr(_speaker(language), "__self__", None)
    return frozenset(getattr(grammar, "stopped_words", ()))


def _unchanged(text: Traced) -> Traced:
    return text
