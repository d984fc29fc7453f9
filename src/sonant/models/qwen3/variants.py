"""The five published checkpoints."""

from collections.abc import Sequence
from pathlib import Path

from sonant.layers.mimi import Mimi
from sonant.models.base import Variant
from sonant.models.files import CONFIG, WEIGHTS, Repo
from sonant.models.published import Published
from sonant.models.qwen3.config import Codec, Config, Decoder, Kind, Predictor, Talker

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
_SPEAKER_DIALECTS = {"eric": "sichuan_dialect", "dylan": "beijing_dialect"}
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
        spk_is_dialect=_SPEAKER_DIALECTS if presets else {},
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
