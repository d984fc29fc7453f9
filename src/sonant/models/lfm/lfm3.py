"""LFM3-Audio."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Annotated, Any

from sonant.arrays import Array, Floats
from sonant.layers.bounds import Range, Size, Temperature, TopK
from sonant.layers.lfm import Kind, Lfm2Stack, Lfm3Stack, Rope
from sonant.models.base import Encode, Sampling, Style, Variant
from sonant.models.dialogue import Exchange, Live, Mode
from sonant.models.lfm.backbone import Backbone
from sonant.models.lfm.depth import MaskedDepth, fixing_rows
from sonant.models.lfm.detokenizers import Lfm3Codec
from sonant.models.lfm.family import (
    CONFIG,
    TOKENIZER,
    WEIGHTS,
    Files,
    LfmFamily,
    Published,
    Source,
    joined,
)
from sonant.models.lfm.hearing import RATE, Lfm3Encoder
from sonant.models.lfm.machines import Blocks, Controls, Machine, Modal, Writing
from sonant.models.lfm.model import Parts
from sonant.models.lfm.talk import Talk, Task
from sonant.models.lfm.vocabulary import Piece, RandomTokenizer, Vocabulary
from sonant.text import guess_language, language_name
from sonant.weights.checkpoint import Checkpoint, Tensor

_CODEC, _GENERATION = "audio_tokenizer", "generation_config.json"
_LANGUAGES = "en ar da de el es fi fr he it ja ko nl pl pt sv tr zh".split()  # noqa: SIM905
_PLACEHOLDERS = {"<|audio|>": 125031, "<|audio_out|>": 125032}
# Live transcription: the rows of a chunk, its tokens, and the rows that training put in a context.
_LIVE_ROWS, _LIVE_TOKENS, _LIVE_CONTEXT = 12, 48, 375
# What transformers renames when it saves the model again.
_RESAVED_KEYS = {
    "text_config": "lfm",
    "audio_encoder_config": "encoder",
    "depth_config": "depthformer",
    "num_codebooks": "codebooks",
    "codebook_size": "audio_vocab_size",
    "conv_channels": "dim_conv",
}
_RESAVED_TENSORS = {
    "model.language_model.": "lfm.model.",
    "model.audio_encoder.lfm.": "encoder.lfm.lfm.",
    "model.audio_encoder.": "encoder.",
    "model.audio_projector.layer_norm.": "mlp.model.0.",
    "model.audio_projector.linear_1.": "mlp.model.1.",
    "model.audio_projector.linear_2.": "mlp.model.3.",
    "model.depth_decoder.model.": "depthformer.model.",
    "model.depth_decoder.": "",
    "model.": "",
}


@dataclass(frozen=True)
class Config:
    lfm: Lfm3Stack
    encoder: Lfm3Encoder
    depthformer: Lfm3Stack
    codebooks: Annotated[int, Range(2, 64)] = 12
    audio_vocab_size: Size = 2017
    maskgit_steps: Annotated[int, Range(1, 64)] = 3
    maskgit_schedule: tuple[Size, ...] | None = None
    interleaved_n_text: Size = 6
    interleaved_n_audio: Size = 12

    @property
    def schedule(self) -> Sequence[int]:
        """The codebooks that each pass fixes."""
        each, rest = divmod(self.codebooks, self.maskgit_steps)
        return self.maskgit_schedule or [*[each] * (self.maskgit_steps - 1), each + rest]


@dataclass(frozen=True)
class Generation:
    audio_temperature: Temperature = 1.0
    audio_top_k: TopK = 128
    audio_repetition_penalty: Annotated[float, Range(0, 100)] = 1.1
    audio_repetition_window: Annotated[int, Range(0, 2**24)] = 64


_SPARSE: tuple[Kind, ...] = ("conv", "conv", "full_attention")
_DENSE: tuple[Kind, ...] = ("conv", "sliding_attention", "conv", "full_attention")
PUBLISHED = Config(
    Lfm3Stack(
        hidden_size=2048,
        intermediate_size=7680,
        num_attention_heads=16,
        num_key_value_heads=4,
        head_dim=128,
        layer_types=(
            *_SPARSE,
            *_DENSE * 5,
            "conv",
        ),
        vocab_size=128000,
        conv_L_cache=7,
        sliding_window=256,
        use_sandwich_norm=True,
        rope_parameters={"full_attention": Rope(1e6, 0.5), "sliding_attention": Rope(1e4)},
    ),
    Lfm3Encoder(
        Lfm2Stack(
            hidden_size=768,
            intermediate_size=2560,
            num_attention_heads=8,
            num_key_value_heads=4,
            layer_types=(*_SPARSE * 5, "full_attention", "full_attention"),
        )
    ),
    Lfm3Stack(
        hidden_size=1024,
        intermediate_size=2816,
        num_attention_heads=32,
        num_key_value_heads=8,
        head_dim=32,
        layer_types=("full_attention",) * 3,
    ),
)
PUBLISHED_GENERATION = Generation(audio_repetition_window=4096)


class _Talk(Talk):
    controls = Controls(124894, 124895, 124899, 124900, 125012, 125014, 125015, 125016)

    def __init__(
        self, vocabulary: Vocabulary, config: Config, sampling: Sampling, *, endless: bool
    ) -> None:
        blocks = Blocks(config.interleaved_n_text, config.interleaved_n_audio)
        super().__init__(vocabulary, config.encoder, blocks, endless=endless)
        self._config, self.sampling, self.live = config, sampling, Live(RATE, self._follow)
        self._not_text = {
            *_PLACEHOLDERS.values(),
            self.controls.audio_start,
            self.controls.mixed_start,
        }

    def speech_system(self, text: str, style: Style, voice: str | None) -> str:
        british, _, sex = (voice or "").rpartition("-")
        code = style.language or guess_language(text)
        language = "British English" if british else "American English"
        if code != "en" and code in _LANGUAGES:
            language = language_name(code)
        return f"Perform TTS in {language} using a {sex} voice."

    def _transcription_system(self, language: str | None) -> str:
        return f"Perform ASR in {language_name(language)}." if language else "Perform ASR."

    def _lead_in(self, task: Task) -> Sequence[Piece]:
        if task == "text":  # An empty thought, so that the answer starts at once.
            return [self._vocabulary.tokenizer.token_id(t) or t for t in ("<think>", "</think>")]
        markers = {"speech": self.controls.audio_start, "interleaved": self.controls.mixed_start}
        return [markers[task]] if task in markers else []

    def _machine(self, mode: Mode) -> tuple[Machine, Collection[int]]:
        if mode == "text":
            return Writing([self.controls.im_end, self.controls.text_end]), self._not_text
        machine = Modal(self.controls, self._blocks, mixed=mode == "interleaved")
        return machine, _PLACEHOLDERS.values()

    def _depth_feed(self, seed: int, frames: int) -> dict[str, Array]:
        return {"fixing": fixing_rows(seed, frames, self._config.schedule)}

    def _follow(self, audio: Iterable[Floats], encode: Encode) -> Iterator[Exchange]:
        """Audio and its words alternate inside one answer, which starts again every 30 s."""
        controls, rows = self.controls, self._vocabulary.rows
        opening = rows(self.opening("Perform live ASR.", "text"), controls.im_start, "assistant\n")
        endings = {controls.im_end, controls.endoftext}
        chunks = self._config.encoder.follow(audio, _LIVE_ROWS, encode)
        for index, (heard, last) in enumerate(chunks):
            stops, banned, steps = {controls.text_end}, self._not_text, _LIVE_TOKENS
            if last:
                stops, steps = {*stops, *endings, controls.im_start}, 2 * steps
            else:
                banned = {*banned, *endings, controls.mixed_end}
            answer = self._answer(Writing(stops), banned, steps, closing=[controls.text_end])
            continues = index % (_LIVE_CONTEXT // _LIVE_ROWS)
            yield Exchange(None if continues else opening, heard, answer)


def build(config: Config, codec: Lfm3Codec, generation: Generation, source: Source) -> Parts:
    w, shape, books, classes = source.weights, config.lfm, config.codebooks, config.audio_vocab_size
    if sum(config.schedule) != books or classes != math.prod(codec.fsq_levels) + 1:
        raise ValueError("the codebooks suit neither the passes nor the codec's levels")
    trunk, width = w.at("lfm.model", "backbone"), shape.hidden_size
    controls = _Talk.controls.by_name() | _PLACEHOLDERS
    backbone = Backbone(
        shape.layers(trunk),
        shape.final_norm(trunk),
        trunk.linear("embed_tokens", shape.vocab_size, width),
        w.linear("codebook_embedding", books * classes, width, part="backbone"),
        list(controls.values()),
    )
    passes, memory = len(config.schedule), generation.audio_repetition_window
    depth = MaskedDepth(config.depthformer, books, classes, passes, memory)
    programs = backbone.programs(partial(depth.draw, replace(w, part="head")), depth.penalty)
    programs["codec"] = codec.decoder(w.at("codec", "codec"), books)

    tables = backbone.tables(w)
    vocabulary = Vocabulary(source.tokenizer, controls, *tables, books, books, joins_text=True)
    sampling = Sampling(
        generation.audio_temperature, generation.audio_top_k, 1, generation.audio_repetition_penalty
    )
    talk = _Talk(vocabulary, config, sampling, endless=source.random)
    return Parts(programs, config.encoder.programs(w, width), talk, sampling)


def _published_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        _RESAVED_KEYS.get(key, key): _published_keys(value) if isinstance(value, dict) else value
        for key, value in config.items()
    }


def _published_names(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    tensors = {}
    for name, tensor in stored.items():
        if prefix := next(filter(name.startswith, _RESAVED_TENSORS), None):
            name = _RESAVED_TENSORS[prefix] + name.removeprefix(prefix)
            if name.startswith("depth_embeddings."):  # Tied tensors are saved only once.
                tensors[name.replace(".embedding.", ".to_logits.")] = tensor
        tensors[name] = tensor
    return tensors


class _Lfm3(LfmFamily):
    name = "lfm3-audio"
    signature = "lfm3_audio"
    published = MappingProxyType(
        {
            "2b": Published(
                Variant(
                    "2B; speaks, transcribes, also live, and converses in English",
                    _LANGUAGES,
                    ["female", "male", "uk-female", "uk-male"],
                ),
                "LiquidAI/LFM3-Audio-2B",
                (
                    CONFIG,
                    _GENERATION,
                    TOKENIZER,
                    f"{_CODEC}/{CONFIG}",
                    f"{_CODEC}/{WEIGHTS}",
                    WEIGHTS,
                ),
                "9d49701",
            )
        }
    )

    def source(self, variant: str, files: Files) -> Source:
        config = files.config(CONFIG, Config, _published_keys)
        codec_config = files.config(f"{_CODEC}/{CONFIG}", Lfm3Codec)
        generation = PUBLISHED_GENERATION
        if files.path(_GENERATION).exists():
            generation = files.config(_GENERATION, Generation)
        main, codec = files.tensors(WEIGHTS), files.tensors(f"{_CODEC}/{WEIGHTS}")
        weights = joined(_published_names(main), codec, main, codec)
        return Source(weights, files.tokenizer(), partial(build, config, codec_config, generation))

    def random_source(self, variant: str) -> Source:
        return Source(
            Checkpoint.random(self.name),
            RandomTokenizer(PUBLISHED.lfm.vocab_size),
            partial(build, PUBLISHED, Lfm3Codec(), PUBLISHED_GENERATION),
        )


family = _Lfm3()
