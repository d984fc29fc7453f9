"""The five published checkpoints."""

from dataclasses import dataclass

from sonant.layers.mimi import Mimi
from sonant.models.qwen3.config import Codec, Config, Decoder, Kind, Predictor, Talker

FAMILY = "qwen3-tts"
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


@dataclass(frozen=True)
class Published:
    size: str
    kind: Kind
    revision: str
    summary: str

    @property
    def name(self) -> str:
        return f"{self.size}-{self.kind.replace('_', '-')}"

    @property
    def repo(self) -> str:
        return f"Qwen/Qwen3-TTS-12Hz-{self.size.upper()}-{self.kind.title().replace('_', '')}"

    @property
    def config(self) -> Config:
        width, presets = _WIDTHS[self.size], self.kind == "custom_voice"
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
        return Config(self.kind, self.size.removesuffix("b").replace(".", "b"), talker)


_PUBLISHED = (
    Published("0.6b", "custom_voice", "85e237c12c027371202489a0ec509ded67b5e4b5", "presets"),
    Published("0.6b", "base", "5d83992436eae1d760afd27aff78a71d676296fc", "cloning"),
    Published(
        "1.7b", "custom_voice", "0c0e3051f131929182e2c023b9537f8b1c68adfe", "presets, styles"
    ),
    Published("1.7b", "base", "fd4b254389122332181a7c3db7f27e918eec64e3", "cloning"),
    Published(
        "1.7b", "voice_design", "5ecdb67327fd37bb2e042aab12ff7391903235d3", "described voices"
    ),
)
VARIANTS = {variant.name: variant for variant in _PUBLISHED}


def aliases() -> dict[str, str]:
    """Hub ids and the makers' spellings. A size or a kind alone means the first that has it."""
    found: dict[str, str] = {}
    for variant in _PUBLISHED:
        found[variant.repo] = variant.name
        found.setdefault(variant.size, variant.name)
        for joint in ("-", "_", ""):
            kind = variant.kind.replace("_", joint)
            for prefix in ("", f"{variant.size}-", f"12hz-{variant.size}-"):
                found.setdefault(prefix + kind, variant.name)
    return found
