"""When a piece ends: how long its text should take, the controlled stop and the loop guard."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sonant.arrays import Array
from sonant.models.base import Sequence, Stop, StopRule
from sonant.models.loops import LoopRule
from sonant.models.maya2.config import Settings
from sonant.text import guess_language

FRAME_S = 0.08
_SHORTEST_S = 0.35
_PAUSES = ",;:.!?।॥…-"


class Prior(NamedTuple):
    base_frames: float
    frames_per_character: float
    spare_frames: float  # the 99th percentile of that line's error
    # Seconds for the text itself, and for each other letter, ASCII letter, pause and digit.
    weights: tuple[float, float, float, float, float]

    def frames(self, characters: int) -> float:
        return self.base_frames + self.frames_per_character * characters

    def seconds(self, text: str) -> float:
        letters = [c for c in text if c.isalpha() or "\u0900" <= c <= "\u0dff"]
        latin = sum(map(str.isascii, letters))
        pauses, digits = sum(map(text.count, _PAUSES)), sum(map(str.isdigit, text))
        counts = (1, len(letters) - latin, latin, pauses, digits)
        return max(_SHORTEST_S, sum(w * n for w, n in zip(self.weights, counts, strict=True)))


# Fitted by Maya Research (Apache-2.0): text_frames_prior.json and duration_prior.json of
# github.com/MayaResearch/maya2-native. In the order of the languages' tokens.
PRIORS = {
    "as": Prior(-1.36, 0.7786, 91.6, (0.0, 0.07962, 0.17764, 0.53121, 0.62254)),
    "bn": Prior(3.16, 0.7887, 76.2, (0.71369, 0.06604, 0.04537, 0.49869, 0.23288)),
    "en": Prior(0.6, 0.7416, 75.0, (2.87006, 0.01, 0.04601, 0.40336, 0.06541)),
    "gu": Prior(1.74, 0.8834, 83.1, (0.54378, 0.07044, 0.01, 0.50786, 0.24873)),
    "hi": Prior(5.65, 0.7644, 79.8, (2.44169, 0.05329, 0.02187, 0.43341, 0.37052)),
    "kn": Prior(1.91, 0.7675, 69.5, (1.71201, 0.06651, 0.01, 0.45228, 0.5053)),
    "ml": Prior(1.25, 0.6788, 105.6, (0.92428, 0.05706, 0.11842, 0.52651, 0.41106)),
    "mr": Prior(1.12, 0.8235, 60.1, (1.44052, 0.0719, 0.03206, 0.30526, 0.28705)),
    "or": Prior(1.06, 0.7936, 68.4, (0.0, 0.08134, 0.12578, 0.43209, 0.23588)),
    "pa": Prior(1.86, 0.8079, 73.5, (0.57673, 0.07431, 0.01, 0.39355, 0.37283)),
    "ta": Prior(2.24, 0.6425, 70.8, (2.05273, 0.05244, 0.01, 0.47524, 0.45486)),
    "te": Prior(1.2, 0.7927, 89.6, (0.45026, 0.07269, 0.0576, 0.46093, 0.39692)),
}
LANGUAGES = tuple(PRIORS)

_FILLERS = """
    hm+ um+ uh+ erm ह्म ह्म्म हम्म उम् उम्म ಹ್ಮ್ ಉಮ್ ஹ்ம் ம்ம் உம் উম উমম হুম ଉମ୍ ହମ୍ ਹਮ ਉਮ હમ્મ ઉમ ఉమ్ హ్మ్ ഉം ഹ്മ്
"""
_FILLER = re.compile(rf"(?<!\w)({'|'.join(_FILLERS.split())})(?!\w)", re.IGNORECASE)
_TAG = re.compile(r"(\[[a-z _]+\])")
_SPEAKER = re.compile(r"(?:\n|(?<=[.!?।॥])\s+)([^\s:,.!?।]{1,24}):\s")


class Limits(NamedTuple):
    """In frames. `cap` is `loose` unless the tighter guard applies."""

    minimum: int
    loose: int
    cap: int


def spoken_language(text: str, asked: str | None = None) -> str:
    guessed = asked or guess_language(text)
    return guessed if guessed in PRIORS else "en"


def limits(text: str, prior: Prior, settings: Settings) -> Limits:
    usual = prior.frames(len(text))
    half = int(usual / 2)
    loose = min(settings.max_piece_frames, int(2 * (usual + prior.spare_frames) + 40))
    slowest = int((settings.cap_ratio * prior.seconds(text) + settings.cap_margin_s) / FRAME_S)
    cap = min(loose, max(half + 8, slowest)) if settings.cap_guard else loose
    return Limits(max(4, half) if settings.min_frames is None else settings.min_frames, loose, cap)


def exempt_windows(text: str, prior: Prior, settings: Settings) -> list[range]:
    """Frame counts at which a laugh, a hum or a change of speaker may look like a loop."""
    holds = (
        (_TAG, settings.tag_hold_s),
        (_FILLER, settings.filler_hold_s),
        (_SPEAKER, settings.speaker_hold_s),
    )
    windows = []
    for pattern, hold_s in holds:
        if hold_s is None:
            continue
        for match in pattern.finditer(text):
            at_s = prior.seconds(text[: match.start(1)]) if match.start(1) else 0.0
            first, last = int((0.8 * at_s - 0.5) / FRAME_S), int((1.5 * at_s + hold_s) / FRAME_S)
            windows.append(range(max(0, first), last + 1))
    return windows


def split_like_upstream(text: str, prior: Prior, frames: int) -> list[str]:
    """Whole sentences up to `frames`. One that is far longer is split between words."""
    pieces = []
    for piece in _pack(re.split(r"(?<=[.!?;।॥])\s+", text.strip()), prior, frames):
        too_long = prior.frames(len(piece)) > 1.3 * frames
        pieces += _pack(piece.split(), prior, frames) if too_long else [piece]
    return pieces


def _pack(parts: list[str], prior: Prior, frames: int) -> list[str]:
    pieces = parts[:1]
    for part in parts[1:]:
        if prior.frames(len(pieces[-1]) + 1 + len(part)) <= frames:
            pieces[-1] += f" {part}"
        else:
            pieces.append(part)
    return pieces


ENDINGS = ("aeos_argmax", "aeos_tau", "aeos_hazard")
_HISTORY = 256  # codes, which is the longest window that the settings allow
_NOT_LOOPING = -1


class StopParams(NamedTuple):
    """`exempt` holds the frame counts at which the loop guard looks away."""

    settings: Settings
    loops: LoopRule
    minimum: int
    exempt: list[range]
    boost: float


class MayaStopRule(StopRule):
    """End-of-audio is never drawn: a piece ends once the model clearly wants it to. While the first
    codes loop, the guard favours end-of-audio by a boost, and in the end it gives up."""

    guards_loops = True

    def __init__(self, slots: int) -> None:
        super().__init__(slots)
        self._params: dict[int, StopParams] = {}
        self._threshold, self._most_hazard, self._hazard, self._distinct = np.zeros((4, slots))
        self._minimum, self._every, self._stall, self._window = np.ones((4, slots), np.int64)
        self._run, self._looping_since = np.zeros((2, slots), np.int64)
        self._codes = np.zeros((slots, _HISTORY), np.int32)
        self._boost = np.zeros((slots, 1), np.float32)

    def start(self, slot: int, sequence: Sequence) -> None:
        self._params[slot] = params = sequence.stop
        settings, rule = params.settings, params.loops
        self._minimum[slot], self._threshold[slot] = params.minimum, settings.stop_threshold
        self._most_hazard[slot], self._every[slot] = settings.stop_hazard, settings.loop_every
        self._stall[slot], self._window[slot] = rule.stall, rule.window
        # Each pair of codes that matches is one distinct code fewer.
        self._distinct[slot] = rule.window - rule.fewest_matches
        self._hazard[slot] = self._run[slot] = self._boost[slot] = self.loop_boosts[slot] = 0
        self._looping_since[slot] = _NOT_LOOPING

    def step_input(self, name: str, slots: Array, steps: Array) -> Array | None:
        return self._boost[slots] if name == "end_boost" else None

    def check(
        self, slots: Array, steps: Array, limits: Array, outputs: Mapping[str, Array]
    ) -> Iterator[Stop]:
        probability, on_top = outputs["signals"].astype(np.float64).T
        allowed = steps >= self._minimum[slots]
        hazard = self._hazard[slots]
        self._hazard[slots] = hazard = hazard + (1 - hazard) * probability * allowed
        endings = allowed & np.array(
            [on_top > 0, probability >= self._threshold[slots], hazard >= self._most_hazard[slots]]
        )
        ended = endings.any(0)
        for row in ended.nonzero()[0]:
            yield Stop(row, steps[row], ENDINGS[endings[:, row].argmax()])

        codes, counts = outputs["frame"][:, 0], steps + 1
        repeats = codes == self._codes[slots, (steps - 1) % _HISTORY]
        self._run[slots] = self._run[slots] * repeats + 1
        self._codes[slots, steps % _HISTORY] = codes
        for row in (self.blocking[slots] & ~ended & (counts < limits)).nonzero()[0]:
            if reason := self._check_loop(slots[row], counts[row]):
                yield Stop(row, counts[row], reason)
        self._mark_suspects(slots, counts)

    def _mark_suspects(self, slots: Array, counts: Array) -> None:
        """Marks the slots whose next code could start or end a boost, so that no step runs ahead of
        it. Every loop passes this test one code early, and ordinary speech does not."""
        self.blocking[slots] = False
        due = ((counts + 1) % self._every[slots] == 0) & (counts + 1 >= self._stall[slots])
        if not due.any():
            return
        slots, counts, windows = slots[due], counts[due], self._window[slots[due]]
        ages = np.minimum(np.arange(1, windows.max()), windows[:, None] - 1)
        recent = np.sort(self._codes[slots[:, None], (counts[:, None] - ages) % _HISTORY])
        distinct = 1 + (recent[:, 1:] != recent[:, :-1]).sum(1)
        suspect = (counts + 1 >= windows) & (distinct <= self._distinct[slots])
        suspect |= self._run[slots] >= self._stall[slots] - 1
        suspect |= self._looping_since[slots] != _NOT_LOOPING
        for slot, count in zip(slots[suspect].tolist(), counts[suspect].tolist(), strict=True):
            params = self._params[slot]
            exempt = any(count + 1 in window for window in params.exempt)
            self.blocking[slot] = params.settings.loop_guard != "off" and not exempt

    def _check_loop(self, slot: int, count: int) -> str | None:
        params, since = self._params[slot], self._looping_since[slot]
        settings, rule = params.settings, params.loops
        recent = self._codes[slot, np.arange(count - rule.span, count) % _HISTORY]
        (stalled,), (periodic,) = rule.find(recent[None, :, None], np.array([count]))
        if not (stalled or periodic):
            self._looping_since[slot], self._boost[slot] = _NOT_LOOPING, 0
        elif settings.loop_guard == "stop":
            return "loop_stall" if stalled else "loop_period"
        elif since == _NOT_LOOPING:
            self._looping_since[slot], self._boost[slot] = count, params.boost
            self.loop_boosts[slot] += 1
        elif count - since >= settings.loop_backstop:
            return "loop_backstop"
        return None
