"""Lays out the talker's prompt, in which each position is a text token plus a sound."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonant.arrays import Array, Floats, Ints
from sonant.models.base import Segment
from sonant.models.qwen3.config import Config
from sonant.models.qwen3.voices import Voice
from sonant.models.tokenizing import Tokenizer
from sonant.weights.checkpoint import Checkpoint

_NOTHING = -1
_ROLE_TOKENS = 3


class Row(NamedTuple):
    """`control` indexes the talker's table, and `frame` the voice's frames."""

    token: int
    control: int = _NOTHING
    frame: int = _NOTHING
    speaker_vector: bool = False


class Prompt(NamedTuple):
    shared: tuple[Row, ...]  # by every text in this voice and style
    own: Sequence[Row]
    queue: Sequence[int]  # tokens that follow, one with each frame
    text: list[int]  # the piece's own tokens
    text_position: int  # of the first of those tokens, from which alignment heads read


class Prompter:
    def __init__(self, config: Config, tokenizer: Tokenizer, w: Checkpoint) -> None:
        self._config, self._talker, self._tokenizer = config, config.talker_config, tokenizer
        shape = self._talker.text_vocab_size, self._talker.text_hidden_size
        self._table = w.tensor("talker.model.text_embedding.weight", *shape)
        self.padding = self._table.read_rows(np.array([config.tts_pad_token_id]))[0]

    def prompt(
        self, text: str, voice: Voice, language: str | None, instruction: str | None, whole: bool
    ) -> Prompt:
        """`language` is upstream's name. With `whole`, all the text comes before any sound."""
        config, pad = self._config, self._config.tts_pad_token_id
        turn = self._turn("assistant", text)
        opening = [*map(Row, self._instruction(instruction) + turn[:_ROLE_TOKENS])]
        opening += self._controls(voice, language)
        said = self._turn("assistant", voice.transcript)[_ROLE_TOKENS:] if voice.transcript else []
        tokens = [*said, *turn[_ROLE_TOKENS:], config.tts_eos_token_id]
        sounds = [Row(pad, self._talker.codec_bos_id)]
        if voice.frames is not None:
            sounds += [Row(pad, frame=index) for index in range(len(voice.frames))]
        if whole:
            body, queue = [Row(token, self._talker.codec_pad_id) for token in tokens] + sounds, []
        else:
            alongside, queue = tokens[: len(sounds)], tokens[len(sounds) :]
            alongside += [pad] * (len(sounds) - len(alongside))
            body = [row._replace(token=token) for row, token in zip(sounds, alongside, strict=True)]
        shared = min(len(said), len(body) - 1)
        return Prompt(
            (*opening, *body[:shared]),
            body[shared:],
            queue,
            tokens[len(said) : -1],
            len(opening) + len(said),
        )

    def segment(self, rows: Sequence[Row], voice: Voice) -> Segment:
        tokens, controls, indices, has_vector = map(np.array, zip(*rows, strict=True))
        frames: Ints = np.full((len(rows), self._talker.num_code_groups), _NOTHING, np.int32)
        if voice.frames is not None:
            frames[indices >= 0] = voice.frames[indices[indices >= 0]]
        speaker = np.zeros((len(rows), self._talker.hidden_size), np.float32)
        if voice.vector is not None:
            speaker[has_vector] = voice.vector
        inputs: dict[str, Array] = {
            "text": self._text_rows(tokens),
            "control": controls.astype(np.int32),
            "frame": frames,
            "speaker": speaker,
        }
        return Segment("prefill", inputs, len(rows))

    def streamed_text(self, queue: Sequence[int], frames: int) -> Floats:
        """A row for each frame, up to a last one of padding. The first frame comes straight from
        the prompt, and takes no text."""
        queue = queue[: frames - 1]
        rows = np.zeros((len(queue) + 2 if queue else 1, self._talker.text_hidden_size), np.float32)
        if queue:
            rows[1:-1] = self._text_rows(np.array(queue))
        return rows

    def _text_rows(self, tokens: Array) -> Floats:
        return np.asarray(self._table.read_rows(tokens) - self.padding)

    def _turn(self, role: str, text: str) -> list[int]:
        """Tokenised together as upstream does, so a leading newline joins the role's."""
        return [self._config.im_start_token_id, *self._tokenizer.encode(f"{role}\n{text}")]

    def _instruction(self, instruction: str | None) -> list[int]:
        if not instruction:
            return []
        closing = [self._config.im_end_token_id, *self._tokenizer.encode("\n")]
        return self._turn("user", instruction) + closing

    def _controls(self, voice: Voice, language: str | None) -> list[Row]:
        talker, pad = self._talker, self._config.tts_pad_token_id
        if voice.preset and language in (None, "chinese"):
            language = talker.spk_is_dialect.get(voice.preset, language)
        thought = [talker.codec_language_id[language]] if language else []
        mood = talker.codec_think_id if language else talker.codec_nothink_id
        controls = [mood, talker.codec_think_bos_id, *thought, talker.codec_think_eos_id]
        if voice.preset:
            controls.append(talker.spk_id[voice.preset])
        rows = [Row(pad, control) for control in controls]
        if voice.vector is not None:
            rows.append(Row(pad, speaker_vector=True))
        return [*rows, Row(self._config.tts_bos_token_id, talker.codec_pad_id)]
