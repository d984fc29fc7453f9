"""The parts of upstream's YAML config that affect inference, under upstream's key names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from sonant.errors import ModelError
from sonant.layers.bounds import Range, Size
from sonant.layers.moshi import Transformer
from sonant.layers.seanet import Seanet
from sonant.models.settings import from_config

_LARGEST_FILE = 1 << 20


@dataclass(frozen=True)
class Flow:
    dim: Size
    depth: Size
    type: Literal["lsd", "flow_matching", "drifting", "pointwise"] = "lsd"


@dataclass(frozen=True)
class LookupTable:
    n_bins: Size
    tokenizer_path: str = ""
    tokenizer: str = "sentencepiece"
    rank: Size | None = None


@dataclass(frozen=True)
class FlowLm:
    flow: Flow
    transformer: Transformer
    lookup_table: LookupTable
    z_dim: Size | None = None
    insert_bos_before_voice: bool = False
    weights_path: str | None = None


@dataclass(frozen=True)
class Quantizer:
    dimension: Size
    output_dimension: Size


@dataclass(frozen=True)
class Mimi:
    seanet: Seanet
    transformer: Transformer
    quantizer: Quantizer
    decoder_seanet: Seanet | None = None
    decoder_transformer: Transformer | None = None
    inner_dim: Size | None = None
    sample_rate: Size = 24000
    frame_rate: Annotated[float, Range(1, 1 << 20)] = 12.5
    weights_path: str | None = None

    @property
    def frame_samples(self) -> int:
        return int(self.sample_rate / self.frame_rate)

    @property
    def stride(self) -> int:
        """The transformers' rows in one frame."""
        return self.frame_samples // math.prod(self.seanet.ratios)


@dataclass(frozen=True)
class Config:
    flow_lm: FlowLm
    mimi: Mimi
    weights_path: str | None = None
    weights_path_without_voice_cloning: str | None = None
    pad_with_spaces_for_short_inputs: bool = False
    remove_semicolons: bool = False
    append_terminal_punctuation: bool = True
    capitalize_first_letter: bool = True
    replace_characters: Mapping[str, str] = field(default_factory=dict)
    model_recommended_frames_after_eos: int | None = None
    default_temperature: Annotated[float, Range(0, 100)] = 0.3
    default_eos_threshold: float = -4.0


def read_config(path: Path) -> Config | None:
    """None if the file is some other kind of YAML."""
    import yaml

    try:
        with path.open("rb") as file:
            data = yaml.load(
                file.read(_LARGEST_FILE), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
            )
        if not isinstance(data, dict) or "flow_lm" not in data:
            return None
        config = from_config(Config, data)
        _check_shapes(config)
    except (OSError, ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise ModelError(f"{path} is not a usable Pocket TTS config: {cause}") from error
    return config


def _check_shapes(config: Config) -> None:
    mimi = config.mimi
    for shape in (config.flow_lm.transformer, mimi.transformer, mimi.decoder_transformer):
        if shape and (
            not shape.head_size or shape.head_size % 2 or shape.num_heads % shape.kv_heads
        ):
            raise ValueError(f"{shape.num_heads} heads do not fit a width of {shape.d_model}")
    for seanet in (mimi.seanet, mimi.decoder_seanet):
        if seanet and math.prod(seanet.ratios) * mimi.stride != mimi.frame_samples:
            raise ValueError(f"the ratios {list(seanet.ratios)} do not fit the frame rate")
    if any(len(key) != 1 for key in config.replace_characters):
        raise ValueError("each key of replace_characters must be one character")
