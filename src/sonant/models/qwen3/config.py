"""The keys that sonant reads from a checkpoint's JSON files. Defaults are the published values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from sonant.layers.mimi import Mimi
from sonant.layers.qwen3 import POSITIVE, Qwen3

Kind = Literal["custom_voice", "voice_design", "base"]
TEMPERATURE = {"range": (0, 10)}
TOP_K = {"range": (0, 1 << 24)}
TOP_P = {"range": (0, 1)}


@dataclass(frozen=True, kw_only=True)
class Predictor(Qwen3):
    vocab_size: int = field(default=2048, metadata=POSITIVE)


@dataclass(frozen=True, kw_only=True)
class Talker(Qwen3):
    code_predictor_config: Predictor
    codec_language_id: Mapping[str, int]
    spk_id: Mapping[str, int] = field(default_factory=dict)
    # Only the speakers that have a dialect.
    spk_is_dialect: Mapping[str, str] = field(default_factory=dict)
    num_code_groups: int = field(default=16, metadata={"range": (2, 64)})
    vocab_size: int = field(default=3072, metadata=POSITIVE)
    text_vocab_size: int = field(default=151936, metadata=POSITIVE)
    text_hidden_size: int = field(default=2048, metadata=POSITIVE)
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


@dataclass(frozen=True)
class SpeakerEncoder:
    enc_channels: tuple[int, ...] = field(default=(512, 512, 512, 512, 1536), metadata=POSITIVE)
    enc_attention_channels: int = field(default=128, metadata=POSITIVE)
    enc_se_channels: int = field(default=128, metadata=POSITIVE)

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
    codebook_dim: int = field(default=512, metadata=POSITIVE)
    latent_dim: int = field(default=1024, metadata=POSITIVE)
    decoder_dim: int = field(default=1536, metadata=POSITIVE)
    sliding_window: int = field(default=72, metadata={"range": (1, 4096)})
    upsampling_ratios: tuple[int, ...] = field(default=(2, 2), metadata=POSITIVE)
    upsample_rates: tuple[int, ...] = field(default=(8, 5, 4, 3), metadata=POSITIVE)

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
    temperature: float = field(default=0.9, metadata=TEMPERATURE)
    top_k: int = field(default=50, metadata=TOP_K)
    top_p: float = field(default=1.0, metadata=TOP_P)
    repetition_penalty: float = field(default=1.05, metadata={"range": (0, 100)})
    subtalker_dosample: bool = True
    subtalker_temperature: float = field(default=0.9, metadata=TEMPERATURE)
    subtalker_top_k: int = field(default=50, metadata=TOP_K)
    subtalker_top_p: float = field(default=1.0, metadata=TOP_P)
    max_new_tokens: int = field(default=8192, metadata={"range": (2, 1 << 16)})


def _require_below(limit: int, ids: Mapping[str, int]) -> None:
    for name, id in ids.items():
        if not 0 <= id < limit:
            raise ValueError(f"the id of {name} must be from 0 to {limit - 1}, not {id}")
