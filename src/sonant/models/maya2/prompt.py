"""Lays out the prompt.

    [<lang:A> transcript <audio> frames end-of-audio]  <lang:B> text <audio>

The part in brackets is a cloned voice's. After it, <lang:B> is left out if B is A.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonant.arrays import Floats, Ints
from sonant.models.base import Segment
from sonant.models.maya2.config import CODEBOOKS, TEXT_TABLE, Config
from sonant.models.maya2.network import AUDIO_EPS
from sonant.models.maya2.stopping import LANGUAGES
from sonant.models.maya2.voices import Reference, Speaker
from sonant.models.tokenizing import Tokenizer, encode_typed
from sonant.weights.checkpoint import Checkpoint

# In the order of their ids.
CONTROLS = (
    *("spk", "audio", "emo", "instruct", "/instruct", "cont"),
    *(f"lang:{language}" for language in LANGUAGES),
    *(f"ctl:{index:02}" for index in range(32)),
)


class Vocabulary(NamedTuple):
    tokenizer: Tokenizer
    controls: dict[str, int]


class Prompter:
    def __init__(self, w: Checkpoint, config: Config, vocabulary: Vocabulary) -> None:
        width = config.backbone.hidden_size
        self._vocabulary = vocabulary
        self._table = w.tensor(TEXT_TABLE, config.vocabulary, width)
        end, gain = w.array("audio_in.aeos_in", width), w.array("audio_in.norm.weight", width)
        self._end_of_audio = (end / np.sqrt(np.mean(end * end) + AUDIO_EPS) * gain)[None]

    def text(self, text: str, language: str | None, speaker: Speaker) -> Segment:
        return _segment([self._span(text, language, speaker)], speaker)

    def references(self, references: Sequence[Reference], speaker: Speaker) -> Segment:
        parts: list[Floats | Ints] = []
        for reference in references:
            span = self._span(reference.text, None if parts else reference.language, speaker)
            parts += [span, reference.codes, self._end_of_audio]
        return _segment(parts, speaker)

    def _span(self, text: str, language: str | None, speaker: Speaker) -> Floats:
        tokenizer, controls = self._vocabulary
        ids = [controls[f"lang:{language}"]] if language else []
        ids += encode_typed(tokenizer, text)
        rows = self._table.read_rows(np.array([*ids, controls["audio"]]))
        rows[-1] += speaker.anchor
        return rows


def _segment(parts: Sequence[Floats | Ints], speaker: Speaker) -> Segment:
    """Each part is rows or frames."""
    steps, end = sum(map(len, parts)), 0
    rows = np.zeros((steps, len(speaker.anchor)), np.float32)
    codes = np.full((steps, CODEBOOKS), -1, np.int32)
    for part in parts:
        start, end = end, end + len(part)
        (codes if part.dtype.kind == "i" else rows)[start:end] = part
    return Segment("prefill", {"speaker": speaker.depth_terms, "codes": codes, "rows": rows}, steps)
