"""The form of text that Pocket TTS was trained on, and the prompt's rows for it."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from sonant.arrays import Floats, end_to_end
from sonant.models.base import Segment
from sonant.models.pocket.config import Config
from sonant.models.tokenizing import Tokenizer
from sonant.weights.checkpoint import Checkpoint

PIECE_TOKENS = 50
FEW_WORDS = 4
_STOPS = ".!?…"
_PAUSES = ",;:-–—"
_CLOSERS = "\"'”’)]»"
# Enough tokens to decode the two characters before a cut, even if they fell back to bytes.
_LOOK_AROUND = 12
_log = logging.getLogger("sonant")


class Prompter:
    def __init__(self, name: str, w: Checkpoint, config: Config, tokenizer: Tokenizer) -> None:
        self._name, self._config, self._tokenizer = name, config, tokenizer
        self._warned_of_spelling = False
        # A piece is measured just before it is prompted, and most often its text stays the same.
        self.encode = lru_cache(maxsize=1)(tokenizer.encode)
        lm, latent_size = config.flow_lm, config.mimi.quantizer.dimension
        width, table = lm.transformer.d_model, lm.lookup_table
        self._table = w.tensor("conditioner.embed.weight", table.n_bins + 1, table.rank or width)
        # Reading rows from the file would be much of a request's time on a GPU. All make 16 MB.
        self._rows: dict[int, bytes] = {}
        self._widen = w.array("conditioner.proj.weight", width, table.rank) if table.rank else None
        feedback = w.array("input_linear.weight", width, latent_size)
        self._before_speech = np.einsum("oi,i", feedback, w.array("bos_emb", latent_size))[None]
        self._before_voice = np.empty((0, width), np.float32)
        if lm.insert_bos_before_voice:
            self._before_voice = w.array("bos_before_voice", 1, 1, width)[0]

    def voice(self, rows: Floats) -> Segment:
        return self._segment(self._before_voice, rows)

    def tokens(self, text: str, raw: bool) -> list[int]:
        text = prepare(text, self._config)
        return self._tokenizer.encode(text) if raw else self._spell(text)

    def text(self, ids: Sequence[int]) -> Segment:
        if new := list(set(ids).difference(self._rows)):
            rows = self._table.read_rows(np.array(new, np.intp))
            if self._widen is not None:
                rows = np.einsum("ti,oi->to", rows, self._widen)
            self._rows.update(zip(new, map(bytes, rows), strict=True))
        return self._segment(*map(self._rows.__getitem__, ids), self._before_speech)

    def _segment(self, *parts: Floats | bytes) -> Segment:
        rows = end_to_end(parts).reshape(-1, self._before_speech.shape[1])
        return Segment("prefill", {"rows": rows}, len(rows))

    def _spell(self, text: str) -> list[int]:
        """An unknown token garbles its whole sentence, so it is better left out."""
        tokenizer = self._tokenizer
        # A unigram vocabulary would match a typed `<s>` or `<0x41>` as that token.
        ids = self.encode(re.sub(r"<(?=/?\w+>)", "< ", text))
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


def prepare(text: str, config: Config) -> str:
    """Empty if nothing is left to say."""
    text = text.strip()
    if config.replace_characters:
        mapped = text.translate({ord(old): new for old, new in config.replace_characters.items()})
        text = re.sub(f"(?<=[{_STOPS}]) ?[,;:]", "", " ".join(mapped.split()))
    if not text:
        return ""
    text = re.sub("[\n\r ]{1,2}", " ", text)
    if config.remove_semicolons:
        text = text.replace(";", ",")
    if config.capitalize_first_letter:
        text = text[0].upper() + text[1:]
    if config.append_terminal_punctuation:
        text = _with_full_stop(text)
    short = config.pad_with_spaces_for_short_inputs and len(text.split()) <= FEW_WORDS
    return " " * 8 + text if short else text


def _with_full_stop(text: str) -> str:
    body = text.rstrip(_CLOSERS + " ")
    if body.endswith(tuple(_PAUSES)):
        return f"{body.rstrip(_PAUSES + ' ')}.{text[len(body) :].strip()}"
    return text if not body or body[-1] in _STOPS else f"{text}."


def split_like_upstream(text: str, config: Config, tokenizer: Tokenizer) -> list[str]:
    pieces: list[str] = []
    room = -1
    for ids in _sentences(prepare(text, config).strip(), tokenizer):
        if len(ids) <= room:
            pieces[-1] += f" {tokenizer.decode(ids)}"
            room -= len(ids)
        else:
            pieces.append(tokenizer.decode(ids))
            room = PIECE_TOKENS - len(ids)
    return [piece.strip() for piece in pieces if prepare(piece, config)]


def _sentences(text: str, tokenizer: Tokenizer) -> Iterator[list[int]]:
    ids = tokenizer.encode(text)
    cuts = [i for i in _after_marks(ids, ".!...?", tokenizer) if not _in_decimal(ids, i, tokenizer)]
    for sentence in _cut(ids, cuts):
        if len(sentence) > PIECE_TOKENS:
            alone = tokenizer.encode(tokenizer.decode(sentence).strip())
            if clauses := _after_marks(alone, ",;:", tokenizer):
                yield from _cut(alone, clauses)
                continue
        yield sentence


def _after_marks(ids: list[int], marks: str, tokenizer: Tokenizer) -> list[int]:
    # The first id is the word boundary that every encoded text starts with.
    wanted = set(tokenizer.encode(marks)[1:])
    return [i for i in range(1, len(ids)) if ids[i - 1] in wanted and ids[i] not in wanted]


def _in_decimal(ids: list[int], cut: int, tokenizer: Tokenizer) -> bool:
    before = tokenizer.decode(ids[max(cut - _LOOK_AROUND, 0) : cut])
    after = tokenizer.decode(ids[cut : cut + _LOOK_AROUND])
    return before[-2:-1].isdigit() and before.endswith(".") and after[:1].isdigit()


def _cut(ids: list[int], cuts: list[int]) -> list[list[int]]:
    return [ids[start:end] for start, end in pairwise([0, *cuts, len(ids)])]
