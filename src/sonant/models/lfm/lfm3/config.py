"""The keys of a checkpoint's JSON files, and the one published checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from sonant.layers.bounds import Range, Size, Temperature, TopK
from sonant.layers.lfm import Kind, Lfm2Stack, Lfm3Stack, Rope
from sonant.models.base import Variant
from sonant.models.files import CONFIG, WEIGHTS, Repo
from sonant.models.lfm.lfm3.encoder import Lfm3Encoder
from sonant.models.lfm.loading import TOKENIZER
from sonant.models.published import Published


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


FAMILY, VARIANT = "lfm3-audio", "2b"
CODEC_CONFIG, CODEC_WEIGHTS = f"audio_tokenizer/{CONFIG}", f"audio_tokenizer/{WEIGHTS}"
GENERATION_CONFIG = "generation_config.json"
LANGUAGES = "en ar da de el es fi fr he it ja ko nl pl pt sv tr zh".split()  # noqa: SIM905

_SPARSE: tuple[Kind, ...] = ("conv", "conv", "full_attention")
_DENSE: tuple[Kind, ...] = ("conv", "sliding_attention", "conv", "full_attention")
SIZES = Config(
    Lfm3Stack(
        hidden_size=2048,
        intermediate_size=7680,
        num_attention_heads=16,
        num_key_value_heads=4,
        head_dim=128,
        layer_types=(*_SPARSE, *_DENSE * 5, "conv"),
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
GENERATION = Generation(audio_repetition_window=4096)


PUBLISHED = Published(
    Variant(
        "2B; speaks, transcribes, also live, and converses in English",
        LANGUAGES,
        ["female", "male", "uk-female", "uk-male"],
    ),
    Repo("LiquidAI/LFM3-Audio-2B", "9d49701c372d6011d900f6abb40c6b296fb706dd"),
    (CONFIG, GENERATION_CONFIG, TOKENIZER, CODEC_CONFIG, CODEC_WEIGHTS, WEIGHTS),
)
