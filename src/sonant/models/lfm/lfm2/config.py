"""The keys of config.json, and the three published checkpoints.

Defaults are the published values.
"""

from dataclasses import dataclass
from typing import Annotated

from sonant.layers.bounds import Range, Size
from sonant.layers.lfm import Lfm2Stack
from sonant.models.base import Variant
from sonant.models.files import CONFIG, WEIGHTS, Repo
from sonant.models.lfm.codec import CODEC_LAYERS
from sonant.models.lfm.lfm2.encoder import Lfm2Encoder
from sonant.models.lfm.loading import TOKENIZER
from sonant.models.published import Published

CODES = 2048


@dataclass(frozen=True)
class Depth:
    layers: Annotated[int, Range(1, 256)] = 6
    dim: Size = 1024


@dataclass(frozen=True)
class Config:
    lfm: Lfm2Stack
    encoder: Lfm2Encoder
    depthformer: Depth
    codebooks: Annotated[int, Range(2, 32)] = 8
    interleaved_n_text: Size = 6
    interleaved_n_audio: Size = 12


FAMILY = "lfm2-audio"
CODEC_FOLDER = "audio_detokenizer"
MIMI_FILE = "tokenizer-e351c8d8-checkpoint125.safetensors"  # the original LFM2's codec
VOICES = {f"{a.lower()}-{b}": f"{a} {b}" for a in ("US", "UK") for b in ("male", "female")}
_FILES = (CONFIG, TOKENIZER, f"{CODEC_FOLDER}/{CONFIG}", f"{CODEC_FOLDER}/{WEIGHTS}", WEIGHTS)

SIZES = Config(
    Lfm2Stack(
        hidden_size=2048,
        intermediate_size=12288,
        num_attention_heads=32,
        num_key_value_heads=8,
        layer_types=(
            *("conv", "conv", "full_attention") * 3,
            *("conv", "full_attention") * 3,
            "conv",
        ),
        vocab_size=65536,
    ),
    Lfm2Encoder(),
    Depth(),
)
DETOKENIZER = Lfm2Stack(
    hidden_size=512,
    intermediate_size=3328,
    num_attention_heads=16,
    num_key_value_heads=8,
    layer_types=CODEC_LAYERS,
    vocab_size=65536,
    sliding_window=30,
)

PUBLISHED = {
    "2.5": Published(
        Variant("1.5B; speaks, transcribes and converses", ["en"], list(VOICES)),
        Repo("LiquidAI/LFM2.5-Audio-1.5B"),
        _FILES,
    ),
    "2.5-jp": Published(
        Variant("1.5B; the same in Japanese", ["ja"]),
        Repo("LiquidAI/LFM2.5-Audio-1.5B-JP"),
        _FILES,
    ),
    "2": Published(
        Variant("1.5B; the original, with a voice that you describe", ["en"]),
        Repo("LiquidAI/LFM2-Audio-1.5B"),
        (CONFIG, TOKENIZER, MIMI_FILE, WEIGHTS),
    ),
}
