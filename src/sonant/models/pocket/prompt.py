"""Lays out the prompt: a voice's rows, the text's, and the one that starts the speech."""

import logging
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from sonant.arrays import Floats
from sonant.models.base import Segment
from sonant.models.pocket.config import Config
from sonant.models.pocket.text import prepare
from sonant.models.tokenizing import Tokenizer
from sonant.weights.checkpoint import Checkpoint

_log = logging.getLogger("sonant")


class Prompter:
    def __init__(self, name: str, w: Checkpoint, config: Config, tokenizer: Tokenizer) -> None:
        self._name, self._config, self._tokenizer = name, config, tokenizer
        self._warned_of_spelling = False
        lm, latent_size = config.flow_lm, config.mimi.quantizer.dimension
        width, table = lm.transformer.d_model, lm.lookup_table
        self._table = w.tensor("conditioner.embed.weight", table.n_bins + 1, table.rank or width)
        self._widen = w.array("conditioner.proj.weight", width, table.rank) if table.rank else None
        feedback = w.array("input_linear.weight", width, latent_size)
        self._before_speech = np.einsum("oi,i", feedback, w.array("bos_emb", latent_size))[None]
        self._before_voice = np.empty((0, width), np.float32)
        if lm.insert_bos_before_voice:
            self._before_voice = w.array("bos_before_voice", 1, 1, width)[0]

    def voice(self, rows: Floats) -> Segment:
        return _segment(self._before_voice, rows)

    def tokens(self, text: str, raw: bool) -> list[int]:
        text = prepare(text, self._config)
        return self._tokenizer.encode(text) if raw else self._spell(text)

    def text(self, ids: Sequence[int]) -> Segment:
        rows = self._table.read_rows(np.array(ids, np.intp))
        if self._widen is not None:
            rows = np.einsum("ti,oi->to", rows, self._widen)
        return _segment(rows, self._before_speech)

    def _spell(self, text: str) -> list[int]:
        """An unknown token garbles its whole sentence, so it is better left out."""
        tokenizer = self._tokenizer
        # A unigram vocabulary would match a typed `<s>` or `<0x41>` as that token.
        ids = tokenizer.encode(re.sub(r"<(?=/?\w+>)", "< ", text))
        if tokenizer.unknown not in ids:
            return ids
        if not self._warned_of_spelling:
            self._warned_of_spelling = True
            _log.warning("%s cannot spell some of the characters, and leaves them out", self._name)
        ids = tokenizer.encode(" ".join("".join(map(self._nearest_spelling, text)).split()))
        return [id for id in ids if id != tokenizer.unknown]

    def _nearest_spelling(self, character: str) -> str:
        tokenizer = self._tokenizer
        for candidate in (character, unicodedata.normalize("NFKD", character)[0]):
            if tokenizer.unknown not in tokenizer.encode(candidate):
                return candidate
        return " "


def _segment(*parts: Floats) -> Segment:
    rows = np.concatenate(parts)
    return Segment("prefill", {"rows": rows}, len(rows))
