"""Picks each sentence's rules when the caller names no language."""

from sonant.text.languages import guess_language
from sonant.text.traced import compiled, word_set

_ENGLISH = word_set("""
    the and of to is it that this with for you your are were be been have has had not but they we
    he she his her our their my from at by or as if what which who when where how why there here
    will would can could should do does did it's i'm don't about after before up out more than
    some any each only just now today tomorrow please thanks hello yes call see read go get make
    take add buy pay come meet need use costs cost price sent new next last first year years days
    people hours page pages chapter room order number one two three its into over off cups miles
""")
_FOREIGN = word_set("""
    le la les un une des du et est dans pour que qui pas sur avec il elle nous vous je ce de en
    der die das und ist ein eine nicht mit von zu auf ich sie wir den dem im um sind es el los las
    y una por con para del se su al hay tengo di che e non sono gli della ho ha è é não uma com os
    da em het een van niet op zijn ik och att är på og er det jag jeg ja ei että się nie jest w z
    na bir ve bu yang dan ini itu si kwa ni ng mga ang sa
""")


class Guesser:
    """A sentence that gives no evidence takes the language of the one before it."""

    def __init__(self, sample: str) -> None:
        self._last: str | None = None
        self._has_evidence = False
        self.guess(sample)

    def guess(self, text: str) -> str | None:
        if language := guess_language(text):
            # Japanese can go a sentence without kana, and Ukrainian without its own letters.
            if (self._last, language) not in (("ja", "zh"), ("uk", "ru"), ("as", "bn")):
                self._last = language
            self._has_evidence = True
            return self._last
        words = compiled(r"(?<![\w/.@])[^\W\d_][\w']*+(?![@/:]\S)").findall(text.lower())
        lean = sum(map(_lean, words))
        if abs(lean) > self._has_evidence:
            self._last, self._has_evidence = "en" if lean > 0 else None, True
        if self._has_evidence:
            return self._last
        return "en" if sum(len(word) > 3 for word in words) <= 1 else None


def _lean(word: str) -> int:
    """1 for a word that looks English, -1 for one that looks foreign."""
    if word in _ENGLISH:
        return 1
    if word in _FOREIGN or not word.isascii():
        return -1
    return int(len(word) > 4 and word.endswith(("ed", "ly", "'s", "ght", "th", "ness", "ty", "ay")))
