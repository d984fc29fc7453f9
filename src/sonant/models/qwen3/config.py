"""The keys of a checkpoint's JSON files, and the five published checkpoints.

Defaults are the published values.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from sonant.errors import InputError
from sonant.layers.bounds import Range, Share, Size, Temperature, TopK, Window
from sonant.layers.mimi import Mimi
from sonant.layers.qwen3 import Qwen3
from sonant.models.base import Variant
from sonant.models.files import CONFIG, WEIGHTS, Repo
from sonant.models.published import Published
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
    sliding_window: Window = 72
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


FAMILY = "qwen3-tts"
CODEC_CONFIG, CODEC_WEIGHTS = f"speech_tokenizer/{CONFIG}", f"speech_tokenizer/{WEIGHTS}"
_LANGUAGES = {
    "english": 2050, "chinese": 2055, "french": 2061, "german": 2053, "italian": 2070,
    "japanese": 2058, "korean": 2064, "portuguese": 2071, "russian": 2069, "spanish": 2054,
}  # fmt: skip
_DIALECTS = {"sichuan_dialect": 2062, "beijing_dialect": 2074}
_SPEAKERS = {
    "aiden": 2861, "dylan": 2878, "eric": 2875, "ono_anna": 2873, "ryan": 3061,
    "serena": 3066, "sohee": 2864, "uncle_fu": 3010, "vivian": 3065,
}  # fmt: skip
SPEAKER_DIALECTS = {"eric": "sichuan_dialect", "dylan": "beijing_dialect"}
_WIDTHS = {"0.6b": 1024, "1.7b": 2048}

CODEC = Codec(
    Decoder(
        hidden_size=512,
        intermediate_size=1024,
        num_hidden_layers=8,
        num_attention_heads=16,
        num_key_value_heads=16,
        head_dim=64,
        rms_norm_eps=1e-5,
        rope_theta=1e4,
    ),
    Mimi(),
)


_ROWS: Sequence[tuple[str, Kind, str, str]] = (
    ("0.6b", "custom_voice", "85e237c12c027371202489a0ec509ded67b5e4b5", "presets"),
    ("0.6b", "base", "5d83992436eae1d760afd27aff78a71d676296fc", "cloning"),
    ("1.7b", "custom_voice", "0c0e3051f131929182e2c023b9537f8b1c68adfe", "presets, styles"),
    ("1.7b", "base", "fd4b254389122332181a7c3db7f27e918eec64e3", "cloning"),
    ("1.7b", "voice_design", "5ecdb67327fd37bb2e042aab12ff7391903235d3", "described voices"),
)


class _Repo(Repo):
    def cached(self, name: str) -> Path | None:
        """Every repository holds the same codec, so one download serves them all."""
        others = [entry.repo for entry in PUBLISHED.values()] if name == CODEC_WEIGHTS else []
        return next(filter(None, (Repo.cached(repo, name) for repo in (self, *others))), None)


def _name(size: str, kind: Kind) -> str:
    return f"{size}-{kind.replace('_', '-')}"


def _config(size: str, kind: Kind) -> Config:
    width, presets = _WIDTHS[size], kind == "custom_voice"
    predictor = Predictor(
        hidden_size=1024,
        intermediate_size=3072,
        num_hidden_layers=5,
        num_attention_heads=16,
        num_key_value_heads=8,
    )
    talker = Talker(
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=28,
        num_attention_heads=16,
        num_key_value_heads=8,
        code_predictor_config=predictor,
        codec_language_id=_LANGUAGES | _DIALECTS if presets else _LANGUAGES,
        spk_id=_SPEAKERS if presets else {},
        spk_is_dialect=SPEAKER_DIALECTS if presets else {},
    )
    return Config(kind, size.removesuffix("b").replace(".", "b"), talker)


def _published(size: str, kind: Kind, revision: str, summary: str) -> Published:
    talker = _config(size, kind).talker_config
    return Published(
        Variant(summary, sorted(talker.language_names()), sorted(talker.spk_id)),
        _Repo(f"Qwen/Qwen3-TTS-12Hz-{size.upper()}-{kind.title().replace('_', '')}", revision),
        (WEIGHTS, CODEC_WEIGHTS),
    )


CONFIGS = {_name(size, kind): _config(size, kind) for size, kind, *_ in _ROWS}
PUBLISHED = {_name(*row[:2]): _published(*row) for row in _ROWS}


def spellings() -> dict[str, str]:
    """Upstream's names for the variants. A size or a kind alone means the first that has it."""
    found: dict[str, str] = {}
    for size, kind, *_ in _ROWS:
        found.setdefault(size, _name(size, kind))
        for joint in ("-", "_", ""):
            for prefix in ("", f"{size}-", f"12hz-{size}-"):
                found.setdefault(prefix + kind.replace("_", joint), _name(size, kind))
    return found
