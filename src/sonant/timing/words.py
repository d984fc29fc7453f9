"""Times one piece's words while its audio arrives."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sonant.arrays import Array, Floats, end_to_end
from sonant.audio.subtitles import TimedWord
from sonant.text import Word, speaking_seconds
from sonant.timing.attention import AttentionPath, letters

# A word's time is settled once this much audio follows it.
_LAG_S, _MARK_LAG_S = 0.1, 0.2
_STOPS = tuple(".!?…。！？।")
_PUNCTUATION = ",;:.!?…—、，。！？।\"'”’)"
_OPENERS = "([（"
# Markup that closes between a word and its punctuation.
_BEFORE_PUNCTUATION = re.compile(r"[*_`~]+(?!\w)|\]\(\S*\)|</\w+>")
# A pause is this long, and this far under the loudest sound so far.
_PAUSE_S, _UNDER_PEAK = 0.15, 10 ** (-28 / 10)
# Heads move on to the next phrase as a pause begins, or up to this long before.
_EARLY_S = 0.3
# A pause belongs to a punctuation mark if the phrase took its usual time, within this factor.
_PLAUSIBLE = 1.6
# A phrase's last word is drawn out, and the rest is quicker than `speaking_seconds` says.
_FINAL_LENGTHENING_S, USUAL_PACE = 0.25, 0.85


class Span(NamedTuple):
    start_s: float
    end_s: float
    aligned: bool


class WordTimer:
    """Times count from the start of the model's own audio.

    Without a `path`, words share out the sound by their usual lengths, and pauses are pinned to
    punctuation.
    """

    def __init__(self, words: Sequence[str], frame_s: float, path: AttentionPath | None) -> None:
        self._frame_s, self._path = frame_s, path
        self._words, bare = words, [word.rstrip(_PUNCTUATION) for word in words]
        counts = np.array([0, *accumulate(map(letters, words))])
        self._letter_shares = counts[:-1] / max(counts[-1], 1)
        self._after_mark = [i + 1 for i, word in enumerate(words[:-1]) if word != bare[i]]
        lengths = np.array([speaking_seconds(word) + 1e-3 for word in bare])
        lengths[[i - 1 for i in (*self._after_mark, len(words))]] += _FINAL_LENGTHENING_S
        self._usual = np.array([0, *lengths.cumsum()])
        self._powers: list[Floats] = []
        self._frames = self._settled = 0
        self._settled_s = 0.0

    def add(self, frames: int, power: Floats, scores: Floats) -> None:
        self._frames += frames
        self._powers.append(power)
        if self._path and len(scores):
            self._path.add(scores.reshape(frames, -1))

    def settle(
        self, onset_s: float, end_s: float | None, pace: float, *, cut: bool = False
    ) -> tuple[list[Span], float]:
        """The next words whose times are sure, and the pace so far.

        `end_s` is given once the sound has ended. Every word then gets a time, unless the piece was
        `cut` short. `pace` scales words' usual lengths until the piece shows its own.
        """
        now, spans = self._frames * self._frame_s, list[Span]()
        if end_s is None and now - _LAG_S < max(onset_s, self._settled_s):
            return spans, pace
        pauses, last_s = self._pauses(onset_s, end_s), now if end_s is None else end_s
        if (times := self._aligned(pauses, onset_s, last_s)) is None:
            self._path = None
            times, pace = self._estimated(pauses, onset_s, None if cut else end_s, pace)
        starts = [onset_s, *times[1:].tolist(), math.inf]
        for index in range(self._settled, len(self._words)):
            start = max(starts[index], self._settled_s, onset_s)
            end = max(min([starts[index + 1], *(a for a, _ in pauses if a > start)]), start)
            # An estimate may reach a mark before its pause does, so that waits a little longer.
            guessed_mark = not self._path and index + 1 in self._after_mark
            if (
                (end > now - _LAG_S - _MARK_LAG_S * guessed_mark)
                if end_s is None
                else (cut and start >= end_s)
            ):
                break
            self._settled, self._settled_s = index + 1, max(min(end, last_s), self._settled_s)
            spans.append(Span(min(start, self._settled_s), self._settled_s, bool(self._path)))
        return spans, pace

    def _pauses(self, onset_s: float, end_s: float | None) -> list[tuple[float, float]]:
        """One that is still going on ends at infinity."""
        power = end_to_end(self._powers)
        block_s = self._frames * self._frame_s / max(len(power), 1)
        quiet = np.zeros(len(power) + 2, bool)
        quiet[1:-1] = power < np.maximum.accumulate(power) * _UNDER_PEAK
        edges = (quiet[1:] != quiet[:-1]).nonzero()[0].reshape(-1, 2)
        return [
            (a * block_s, b * block_s if b < len(power) else math.inf)
            for a, b in edges.tolist()
            if (b - a) * block_s >= _PAUSE_S and a * block_s > onset_s
            if end_s is None or b * block_s < end_s
        ]

    def _aligned(
        self, pauses: Sequence[tuple[float, float]], onset_s: float, now: float
    ) -> Array | None:
        if not self._path or (frames := self._path.starts(self._letter_shares)) is None:
            return None
        starts = frames * self._frame_s + self._path.offset_s
        # A head that stays on one token is focused too, so it must also keep a believable pace.
        sound_s = now - onset_s - sum(min(b, now) - a for a, b in pauses)
        if self._usual[np.isfinite(starts).sum()] < sound_s / 3 - _PAUSE_S:
            return None
        for first, last in pauses:
            early = np.zeros(len(starts))
            early[self._after_mark] = _EARLY_S
            inside = np.flatnonzero((starts >= first - early) & (starts < last))
            if len(inside):
                # Of several phrases that begin just before it, the pause comes before the last.
                word = max(inside[starts[inside] < first], default=inside[0])
                starts[word:] = starts[word:].clip(last)
        return starts

    def _estimated(
        self,
        pauses: Sequence[tuple[float, float]],
        onset_s: float,
        end_s: float | None,
        prior: float,
    ) -> tuple[Array, float]:
        """Works in seconds of sound, which leave the pauses out."""
        usual, lengths = self._usual, [b - a for a, b in pauses]
        before = [0.0, *accumulate(lengths)]
        heard = [a - onset_s - gone for (a, _), gone in zip(pauses, before, strict=False)]
        total = None if end_s is None else end_s - onset_s - before[-1]
        pace = prior if total is None else total / usual[-1]
        pins = [(0, 0.0)]  # a word, and the sound before it
        for sound in heard:
            (word, since), marks = pins[-1], [i for i in self._after_mark if i > pins[-1][0]]
            misfit = {
                i: abs(math.log((sound - since + 0.1) / (pace * (usual[i] - usual[word]) + 0.1)))
                for i in marks
            }
            if misfit and min(misfit.values()) < math.log(_PLAUSIBLE):
                pins.append((min(misfit, key=misfit.__getitem__), sound))
                # The first second is too little to judge a pace by, so the old one counts for that.
                pace = pace if total else (sound + prior) / (usual[pins[-1][0]] + 1)
        word, since = pins[-1]
        pins.append((len(self._words), total or since + pace * (usual[-1] - usual[word])))
        sounds = np.interp(usual[:-1], usual[[i for i, _ in pins]], [sound for _, sound in pins])
        if total is None:
            # The next sentence waits for its pause for as long as that could still come.
            stop = next((i for i in self._after_mark if i > word and self._is_stop(i)), len(sounds))
            sounds[stop:] += (_PLAUSIBLE - 1) * (sounds[stop : stop + 1].sum() - since)
        return onset_s + sounds + np.take(before, np.searchsorted(heard, sounds + 1e-6)), pace

    def _is_stop(self, index: int) -> bool:
        return self._words[index - 1].rstrip("\"'”’)").endswith(_STOPS)


class WrittenWord(NamedTuple):
    """What one or more spoken words stand for. `bare` is its span without any markup around it."""

    spoken: str
    start: int
    end: int
    bare: tuple[int, int]

    def timed(self, written: str, start_s: float, end_s: float, aligned: bool) -> TimedWord:
        word = TimedWord(written[self.start : self.end], start_s, end_s, self.start, self.end)
        word.aligned = aligned
        if self.bare != (self.start, self.end):
            word.plain = _BEFORE_PUNCTUATION.sub("", written[slice(*self.bare)])
        return word


def as_written(words: Sequence[Word], written: str) -> Iterator[WrittenWord]:
    """Joins words whose spans overlap. A bracket is heard after a word but written on the next."""
    first = 0
    start: int | None = None
    for index, word in enumerate(words):
        group, start = words[first : index + 1], word.start if start is None else start
        end = max(earlier.end for earlier in group)
        following = words[index + 1].start if index + 1 < len(words) else None
        if following is not None and following < end:
            continue
        own = written[start:end].rstrip(_OPENERS) if following == end else written[start:end]
        last = start + len(own.rstrip())
        bare = group[0].bare[0] if group[0].bare else start, word.bare[1] if word.bare else last
        spoken = " ".join(earlier.spoken for earlier in group)
        yield WrittenWord(spoken, start, last, (max(bare[0], start), min(bare[1], last)))
        first, start = index + 1, start + len(own) if start + len(own) < end else None
