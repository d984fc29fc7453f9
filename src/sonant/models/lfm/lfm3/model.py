"""LFM3's chat template and live transcription, and the model that puts its parts together."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from sonant.arrays import Array, Floats
from sonant.models.base import Encode, GenerationParams, Sampling
from sonant.models.dialogue import Exchange, Live
from sonant.models.lfm.chat import ChatTemplate, Task
from sonant.models.lfm.codec import RATE
from sonant.models.lfm.decoding import Blocks, Controls, Mixed, ModalityState, TextOnly
from sonant.models.lfm.lfm3 import network
from sonant.models.lfm.lfm3.config import LANGUAGES, PUBLISHED, Config
from sonant.models.lfm.lfm3.loading import Sources
from sonant.models.lfm.lfm3.network import fixing_rows
from sonant.models.lfm.model import Lfm
from sonant.models.lfm.vocabulary import PromptPart, Vocabulary
from sonant.models.messages import Mode
from sonant.text import identify_language, language_name

PLACEHOLDERS = {"<|audio|>": 125031, "<|audio_out|>": 125032}
# Live transcription: the rows of a chunk, its tokens, and the rows that training put in a context.
_LIVE_ROWS, _LIVE_TOKENS, _LIVE_CONTEXT = 12, 48, 375


class Lfm3Template(ChatTemplate):
    controls = Controls(124894, 124895, 124899, 124900, 125012, 125014, 125015, 125016)
    calls_tools = True

    def __init__(
        self, vocabulary: Vocabulary, config: Config, sampling: Sampling, *, endless: bool
    ) -> None:
        blocks = Blocks(config.interleaved_n_text, config.interleaved_n_audio)
        super().__init__(vocabulary, config.encoder, blocks, endless=endless)
        self._config, self.sampling = config, sampling
        self.live = Live(RATE, config.encoder.follow, self._follow)
        self._not_text = {
            *PLACEHOLDERS.values(),
            self.controls.audio_start,
            self.controls.mixed_start,
        }

    def speech_system(self, text: str, params: GenerationParams, voice: str | None) -> str:
        british, _, sex = (voice or "").rpartition("-")
        code = params.language or identify_language(text)
        language = "British English" if british else "American English"
        if code != "en" and code in LANGUAGES:
            language = language_name(code)
        return f"Perform TTS in {language} using a {sex} voice."

    def _transcription_system(self, language: str | None) -> str:
        return f"Perform ASR in {language_name(language)}." if language else "Perform ASR."

    def _lead_in(self, task: Task) -> list[PromptPart]:
        if task == "text":  # An empty thought, so that the answer starts at once.
            return [self.embeddings.tag("<think>"), self.embeddings.tag("</think>")]
        markers = {"speech": self.controls.audio_start, "interleaved": self.controls.mixed_start}
        return [markers[task]] if task in markers else []

    def _modality(self, mode: Mode) -> tuple[ModalityState, Collection[int]]:
        if mode == "text":
            return TextOnly([self.controls.im_end, self.controls.text_end]), self._not_text
        state = Mixed(self.controls, self._blocks, mixed=mode == "interleaved")
        return state, PLACEHOLDERS.values()

    def _depth_inputs(self, seed: int, frames: int) -> dict[str, Array]:
        return {"fixing": fixing_rows(seed, frames, self._config.schedule)}

    def _follow(self, audio: Iterable[Floats], encode: Encode) -> Iterator[Exchange]:
        """Audio and its words alternate inside one answer, which starts again every 30 s."""
        controls, rows = self.controls, self.embeddings.rows
        opening = rows(self.opening("Perform live ASR.", "text"), controls.im_start, "assistant\n")
        endings = {controls.im_end, controls.endoftext}
        chunks = self._config.encoder.follow(audio, _LIVE_ROWS, encode)
        for index, (heard, last) in enumerate(chunks):
            stops, banned, steps = {controls.text_end}, self._not_text, _LIVE_TOKENS
            if last:
                stops, steps = {*stops, *endings, controls.im_start}, 2 * steps
            else:
                banned = {*banned, *endings, controls.mixed_end}
            answer = self._answer(TextOnly(stops), banned, steps, closing=[controls.text_end])
            continues = index % (_LIVE_CONTEXT // _LIVE_ROWS)
            yield Exchange(None if continues else opening, heard, answer)


class Lfm3(Lfm):
    def __init__(self, sources: Sources, options: Mapping[str, object]) -> None:
        w, config, usual = sources.weights, sources.config, sources.generation
        books, codes = config.codebooks, math.prod(sources.codec.fsq_levels)
        if sum(config.schedule) != books or config.audio_vocab_size != codes + 1:
            raise ValueError("the codebooks suit neither the passes nor the codec's levels")
        controls = Lfm3Template.controls.by_name() | PLACEHOLDERS
        self.sampling = Sampling(
            usual.audio_temperature, usual.audio_top_k, 1, usual.audio_repetition_penalty
        )

        memory = usual.audio_repetition_window
        backbone = network.backbone(w, config, list(controls.values()), memory)
        self.programs = backbone.programs() | {
            "codec": sources.codec.decoder(w.at("codec", "codec"), books)
        }
        encoders = config.encoder.programs(w, config.lfm.hidden_size)

        tables = backbone.tables(w)
        vocabulary = Vocabulary(sources.tokenizer, controls, *tables, books, books, joins_text=True)
        template = Lfm3Template(vocabulary, config, self.sampling, endless=w.tensors is None)
        super().__init__(sources.name, PUBLISHED.listing, w, template, encoders, options)
