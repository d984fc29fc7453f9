"""The keys that sonant reads from a checkpoint's JSON files. Defaults are the published values."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal

from sonant.errors import InputError
from sonant.layers.bounds import Range, Share, Size, Temperature, TopK
from sonant.layers.mimi import Mimi
from sonant.layers.qwen3 import Qwen3
from sonant.text import language_code

Kind = Literal["custom_voice", "voice_design", "base"]


@dataclass(frozen=True, kw_only=True)
class Predictor(Qwen3):
    vocab_size: Size = 2048


@dataclass(frozen=True, kw_only=True)
class Talker(Qwen3):
    code_predictor_config: Predictor
    codec_language_id: Mapping[str, int]
    spk_id: Mapping[str, int] = field(default_factory=dict)
    # Only the speakers that have a dialect.
    spk_is_dialect: Mapping[str, str] = field(default_factory=dict)
    num_code_groups: Annotated[int, Range(2, 64)] = 16
    vocab_size: Size = 3072
    text_vocab_size: Size = 151936
    text_hidden_size: Size = 2048
    codec_pad_id: int = 2148
    codec_bos_id: int = 2149
    codec_eos_token_id: int = 2150
    codec_think_id: int = 2154
    codec_nothink_id: int = 2155
    codec_think_bos_id: int = 2156
    codec_think_eos_id: int = 2157

    def __post_init__(self) -> None:
        ids = {name: id for name, id in vars(self).items() if name.endswith("_id")}
        ids = {name: id for name, id in ids.items() if isinstance(id, int)}
        _require_below(self.vocab_size, {**ids, **self.codec_language_id, **self.spk_id})
        if unknown := set(self.spk_is_dialect.values()) - set(self.codec_language_id):
            raise ValueError(f"codec_language_id lacks {min(unknown)}")

    @property
    def codebook_size(self) -> int:
        return self.code_predictor_config.vocab_size

    def language_names(self) -> dict[str, str]:
        """Upstream's name for each ISO code. A dialect has none, and cannot be asked for."""
        names = {}
        for name in self.codec_language_id:
            if "dialect" not in name:
                with suppress(InputError):
                    names[language_code(name)] = name
        return names


@dataclass(frozen=True)
class SpeakerEncoder:
    enc_channels: tuple[Size, ...] = (512, 512, 512, 512, 1536)
    enc_attention_channels: Size = 128
    enc_se_channels: Size = 128

    def __post_init__(self) -> None:
        if len(self.enc_channels) != 5:
            raise ValueError("enc_channels must hold five widths")


@dataclass(frozen=True)
class Config:
    tts_model_type: Kind
    tts_model_size: str
    talker_config: Talker
    speaker_encoder_config: SpeakerEncoder | None = None
    im_start_token_id: int = 151644
    im_end_token_id: int = 151645
    tts_pad_token_id: int = 151671
    tts_bos_token_id: int = 151672
    tts_eos_token_id: int = 151673

    def __post_init__(self) -> None:
        ids = {name: id for name, id in vars(self).items() if name.endswith("_id")}
        _require_below(self.talker_config.text_vocab_size, ids)

    @property
    def size(self) -> str:
        """As in a variant's name."""
        return "0.6b" if self.tts_model_size == "0b6" else "1.7b"


@dataclass(frozen=True, kw_only=True)
class Decoder(Qwen3):
    codebook_dim: Size = 512
    latent_dim: Size = 1024
    decoder_dim: Size = 1536
    sliding_window: Annotated[int, Range(1, 4096)] = 72
    upsampling_ratios: tuple[Size, ...] = (2, 2)
    upsample_rates: tuple[Size, ...] = (8, 5, 4, 3)

    @property
    def frame_samples(self) -> int:
        return math.prod(self.upsampling_ratios + self.upsample_rates)


@dataclass(frozen=True)
class Codec:
    decoder_config: Decoder
    encoder_config: Mimi


@dataclass(frozen=True)
class Generation:
    do_sample: bool = True
    temperature: Temperature = 0.9
    top_k: TopK = 50
    top_p: Share = 1.0
    repetition_penalty: Annotated[float, Range(0, 100)] = 1.05
    subtalker_dosample: bool = True
    subtalker_temperature: Temperature = 0.9
    subtalker_top_k: TopK = 50
    subtalker_top_p: Share = 1.0
    max_new_tokens: Annotated[int, Range(2, 1 << 16)] = 8192


def _require_below(limit: int, ids: Mapping[str, int]) -> None:
    for name, id in ids.items():
        if not 0 <= id < limit:
            raise ValueError(f"the id of {name} must be from 0 to {limit - 1}, not {id}")
