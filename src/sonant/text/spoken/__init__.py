"""Rewrites a sentence as it is said."""

from sonant.text.characters import has_speech
from sonant.text.records import Ending, Reading
from sonant.text.traced import Traced


class Normalizer:
    def __init__(self, reading: Reading, sample: str) -> None:
        self._reading = reading

    def say(self, sentence: Traced, ending: Ending) -> Traced | None:
        return sentence.sub("  +", " ").strip() if has_speech(sentence.text) else None
