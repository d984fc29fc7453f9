"""Reads Pocket TTS as transformers saves it, under upstream's names."""

import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from sonant.arrays import Floats
from sonant.errors import ModelError
from sonant.layers.bounds import RotaryBase, Size, Window
from sonant.models.files import CONFIG, Files, Folder, Repo
from sonant.models.pocket.config import Config, checked_config
from sonant.models.pocket.loading import ENCODER_TENSORS, TEXT_TABLE, Sources, voices_in
from sonant.models.published import config_text, folder_of
from sonant.weights import hub, views
from sonant.weights.checkpoint import Checkpoint, Origin
from sonant.weights.views import Tensor

_SIGNATURE = re.compile(r'"model_type"\s*:\s*"pocket_tts"')
_PROCESSOR, _GENERATION = "processor_config.json", "generation_config.json"
_TEMPLATE, _CODEC_FOLDER = "chat_template.jinja", "audio_tokenizer"
_FROM_TRANSFORMERS = {
    r"^latent_(mean|std)$": r"flow_lm.emb_\1",
    r"^eos_head\.": "flow_lm.out_eos.",
    r"^model\.embed_tokens\.weight": TEXT_TABLE,
    r"^model\.bos_latent": "flow_lm.bos_emb",
    r"^model\.audio_prompt_proj\.weight": "flow_lm.speaker_proj_weight",
    r"^model\.audio_latent_proj\.": "flow_lm.input_linear.",
    r"^model\.norm\.": "flow_lm.out_norm.",
    r"^model\.layers\.": "flow_lm.transformer.layers.",
    r"^flow_head\.layers\.(\d+)\.norm\.": r"flow_head.layers.\1.in_ln.",
    r"^(flow_head\..*)\.norm\.weight": r"\1.mlp.3.alpha",
    r"^(flow_head\..*)\.fc1\.": r"\1.mlp.0.",
    r"^(flow_head\..*)\.fc2\.": r"\1.mlp.2.",
    r"^flow_head\.layers\.": "flow_head.res_blocks.",
    r"\.timestep_embeddings\.": ".time_embed.",
    r"\.adaln_proj\.": ".adaLN_modulation.1.",
    r"\.final_layer\.proj\.": ".final_layer.linear.",
    r"\.cond_proj\.": ".cond_embed.",
    r"^flow_head\.": "flow_lm.flow_net.",
    r"^(decoder\.)?latent_proj\.": "mimi.quantizer.output_proj.",
    r"^encoder\.downsample\.conv\.": "mimi.downsample.conv.conv.",
    r"^decoder\.upsample\.conv\.": "mimi.upsample.convtr.convtr.",
    r"^(en|de)coder\.\w+_seanet\.layers\.": r"mimi.\1coder.model.",
    r"^(en|de)coder\.\w+_transformer\.": r"mimi.\1coder_transformer.transformer.",
    r"\.self_attn\.([qkv]_proj)\.": r".self_attn.in_proj.\1.",
    r"\.o_proj\.": ".out_proj.",
    r"\.mlp\.fc([12])\.": r".linear\1.",
    r"\.input_layernorm\.": ".norm1.",
    r"\.post_attention_layernorm\.": ".norm2.",
    r"\.self_attn_layer_scale\.": ".layer_scale_1.",
    r"\.mlp_layer_scale\.": ".layer_scale_2.",
}


@dataclass(frozen=True)
class _Rope:
    rope_theta: RotaryBase = 1e4


@dataclass(frozen=True, kw_only=True)
class _Stack:
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    num_key_value_heads: Size
    head_dim: Size
    latent_dim: Size
    rope_parameters: _Rope = field(default_factory=_Rope)
    sliding_window: Window | None = None

    def upstream_keys(self) -> dict[str, Any]:
        return {
            "d_model": self.hidden_size,
            "dim_feedforward": self.intermediate_size,
            "num_layers": self.num_hidden_layers,
            "num_heads": self.num_attention_heads,
            "num_kv_heads": self.num_key_value_heads,
            "attn_dim": self.num_attention_heads * self.head_dim,
            "max_period": self.rope_parameters.rope_theta,
            "context": self.sliding_window,
        }


@dataclass(frozen=True)
class _FlowHead:
    hidden_size: Size
    num_hidden_layers: Size
    flow_type: str = "lsd"


@dataclass(frozen=True, kw_only=True)
class _Backbone(_Stack):
    flow_head_config: _FlowHead
    vocab_size: Size
    audio_prompt_bos_token_id: int | None = None


@dataclass(frozen=True, kw_only=True)
class _AudioTokenizer(_Stack):
    sampling_rate: Size
    latent_stride: Size
    num_filters: Size
    upsampling_ratios: tuple[Size, ...]
    num_residual_layers: int = 1
    kernel_size: Size = 7
    residual_kernel_size: Size = 3
    last_kernel_size: Size = 3
    dilation_growth_rate: Size = 2
    compress: Size = 2
    pad_mode: str = "constant"

    def upstream_mimi(self) -> dict[str, Any]:
        # The kernel sizes, `compress` and `pad_mode` have upstream's names already.
        seanet = asdict(self) | {
            "dimension": self.hidden_size,
            "n_filters": self.num_filters,
            "ratios": self.upsampling_ratios,
            "n_residual_layers": self.num_residual_layers,
            "dilation_base": self.dilation_growth_rate,
        }
        samples = self.latent_stride * math.prod(self.upsampling_ratios)
        return {
            "seanet": seanet,
            "transformer": self.upstream_keys(),
            "quantizer": {"dimension": self.latent_dim, "output_dimension": self.hidden_size},
            "inner_dim": self.latent_dim,
            "sample_rate": self.sampling_rate,
            "frame_rate": self.sampling_rate / samples,
        }


@dataclass(frozen=True)
class _Generation:
    do_sample: bool = True
    temperature: float = Config.default_temperature
    eos_threshold: float = Config.default_eos_threshold


def read_transformers(path: Path) -> Sources | None:
    """None if `path` holds something else."""
    folder = folder_of(path)
    if not _SIGNATURE.search(config_text(folder)):
        return None
    files = Folder(folder, "the model that it was trained from")
    lm, tokenizer, codec_files = files.config(CONFIG, _Backbone), files.tokenizer(), _codec(files)
    tokenizer.require_rows(lm.vocab_size)
    codec = codec_files.config(CONFIG, _AudioTokenizer)
    usual = _Generation() if files.lacks(_GENERATION) else files.config(_GENERATION, _Generation)
    head, voice_token = lm.flow_head_config, lm.audio_prompt_bos_token_id
    flow_lm = {
        "transformer": lm.upstream_keys(),
        "flow": {"dim": head.hidden_size, "depth": head.num_hidden_layers, "type": head.flow_type},
        "lookup_table": {"n_bins": lm.vocab_size - 1},
        "insert_bos_before_voice": voice_token is not None,
    }
    keys = {
        "flow_lm": flow_lm,
        "mimi": codec.upstream_mimi(),
        "default_temperature": usual.temperature * usual.do_sample,
        "default_eos_threshold": usual.eos_threshold,
    }
    config = checked_config(keys | _text_rules(folder))

    stored = files.tensors(), codec_files.tensors()
    tensors = _upstream_tensors({**stored[0], **stored[1]}, config)
    if voice_token is not None and TEXT_TABLE in tensors:
        row = views.row_range(tensors[TEXT_TABLE], voice_token, voice_token + 1)
        tensors["flow_lm.bos_before_voice"] = row
    absent = None if "mimi.downsample.conv.conv.weight" in tensors else ENCODER_TENSORS
    weights = Checkpoint(tensors, Origin.of_tensors(*stored), optional=absent)
    return Sources(str(folder), config, weights, tokenizer, voices_in(folder), lambda: weights)


def _codec(files: Folder) -> Files:
    """It is a model of its own, which the processor names by a path or a hub id."""
    if not files.lacks(_CODEC_FOLDER):
        return Folder(files.root / _CODEC_FOLDER)

    def named(processor: Any) -> str:
        with suppress(KeyError, TypeError):
            return str(processor["audio_tokenizer"]["audio_tokenizer_name_or_path"])
        return ""

    name = "" if files.lacks(_PROCESSOR) else files.json(_PROCESSOR, named)
    last = re.split(r"[/\\]", name.rstrip("/\\"))[-1]
    for place in files.root / name, Path(name), files.root / last, files.root.parent / last:
        if last and os.path.isfile(place / CONFIG):  # noqa: PTH113 (Path's raises if overlong)
            return Folder(place.absolute())
    if hub.is_repository_id(name):
        return Repo(name)
    raise ModelError(
        f"{files.root} has no codec{f', and {name} is missing' if name else ''}; "
        f"save its audio tokenizer there, in the folder {_CODEC_FOLDER}"
    )


def _text_rules(folder: Path) -> dict[str, Any]:
    """The chat template sets them in its first lines, as JSON."""
    with suppress(FileNotFoundError):
        template = (folder / _TEMPLATE).read_text("utf-8", "replace")
        setting = r"\{%- set (remove_semicolons|replace_characters) = (.*) -%\}"
        return {name: json.loads(value) for name, value in re.findall(setting, template)}
    return {}


def _upstream_tensors(stored: Mapping[str, Tensor], config: Config) -> dict[str, Tensor]:
    step = config.mimi.seanet.n_residual_layers + 2
    upsamplers = "|".join(str(2 + step * stage) for stage in range(len(config.mimi.seanet.ratios)))
    rules = _FROM_TRANSFORMERS | {
        rf"^(mimi\.decoder\.model\.({upsamplers}))\.conv\.": r"\1.convtr."
    }
    tensors = views.rewritten(views.without(stored, r"^loss_weighting\.|_num_updates$"), rules)
    for name, tensor in tensors.items():
        if re.search(r"\.[qk]_proj\.", name):
            shape = (
                config.mimi.transformer if name.startswith("mimi") else config.flow_lm.transformer
            )
            tensors[name] = views.mapped(tensor, partial(_interleaved, shape.head_size))
    return views.join_qkv(tensors, "in_proj")


def _interleaved(head_size: int, rows: Floats) -> Floats:
    """transformers rotates a head's two halves together, and upstream its neighbouring channels."""
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
