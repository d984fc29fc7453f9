"""The one published checkpoint: its sizes and its files."""

from sonant.layers.lfm import Kind, Lfm2Stack, Lfm3Stack, Rope
from sonant.models.base import Variant
from sonant.models.files import CONFIG, WEIGHTS, Repo
from sonant.models.lfm.files import TOKENIZER
from sonant.models.lfm.lfm3.config import Config, Generation
from sonant.models.lfm.lfm3.hearing import Lfm3Encoder
from sonant.models.published import Published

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
    Repo("LiquidAI/LFM3-Audio-2B", "9d49701"),
    (CONFIG, GENERATION_CONFIG, TOKENIZER, CODEC_CONFIG, CODEC_WEIGHTS, WEIGHTS),
)
