"""Rewrites a sentence as it is said. Each language's rules are imported when first needed."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module

from sonant.text.characters import AS_CARDINAL, AS_ORDINAL, has_speech
from sonant.text.lexicon import Lexicon
from sonant.text.records import Ending, Reading
from sonant.text.spoken import punctuation
from sonant.text.spoken.guessing import Guesser
from sonant.text.traced import Traced, compiled, table

Speaker = Callable[[Traced], Traced]

_MODULES = table("""
    en english; de|nl|sv|da germanic; fr|es|it|pt romance; ru|pl slavic; fi|el|tr other_european;
    as|bn|gu|hi|kn|ml|mr|or|pa|ta|te indic; zh|ja cjk
""")
_MODEL_TAG = r"\[[A-Za-z][A-Za-z0-9 _:-]{2,40}\]|(?<!\w)\[[A-Z]\d\]"


class Normalizer:
    def __init__(self, reading: Reading, sample: str) -> None:
        self._enabled = reading.normalize
        self._language = reading.language or reading.fallback
        self._guesser = None if reading.language or not self._enabled else Guesser(sample)
        self._lexicon = Lexicon(reading.pronunciations)
        self._at_start = True

    def say(self, sentence: Traced, ending: Ending) -> Traced | None:
        """The spoken form, or None if there is nothing to say."""
        text = sentence.strip()
        if self._enabled and text:
            guess = self._guesser.guess(text.text) if self._guesser else None
            language = guess or self._language
            speaker = _speaker(language)
            opens = self._at_start and not text.text[0].islower()
            text = Traced.join(self._segments(text, speaker or _unchanged))
            if not text.text.isascii():
                text = text.sub(f"{AS_CARDINAL}|{AS_ORDINAL}", "")
            text = punctuation.tidy(text, ending, has_rules=speaker is not None)
            if opens and text.text[:1].islower():
                text = text.sub("^.", text.text[0].title())
            self._at_start = ending in ("sentence", "paragraph")
        return text if has_speech(text.text) else None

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


@cache
def _speaker(language: str | None) -> Speaker | None:
    if language is None or language not in _MODULES:
        return None
    speaker: Speaker = import_module(f"{__name__}.{_MODULES[language]}").speaker(language)
    return speaker


def _unchanged(text: Traced) -> Traced:
    return text
