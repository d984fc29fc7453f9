"""Reads llama.cpp's Pocket TTS, a model and its mmproj, under upstream's names."""

import base64
import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sonant.arrays import Floats
from sonant.models import gguf
from sonant.models.gguf import GgufModel
from sonant.models.pocket.config import VARIANTS, checked_config
from sonant.models.pocket.loading import ENCODER_TENSORS, TEXT_TABLE, Presets, Sources
from sonant.models.pocket.model import Pocket
from sonant.models.tokenizing import JsonTokenizer
from sonant.weights import views
from sonant.weights.checkpoint import Checkpoint, Origin
from sonant.weights.gguf import GgufFile
from sonant.weights.views import ComputedTensor, Tensor, nested

_PUBLISHED_MIMI = VARIANTS["english"].config.mimi
# By the number of time embeddings.
_FLOW_TYPES = {0: "drifting", 1: "flow_matching", 2: "lsd"}
_BLOCK = {
    **dict.fromkeys(("attn_norm", "ln1"), "norm1"),
    **dict.fromkeys(("ffn_norm", "ln2"), "norm2"),
    **dict.fromkeys(("attn_output", "attn_out"), "self_attn.out_proj"),
    **{f"attn_{kind}": f"self_attn.in_proj.{kind}_proj" for kind in "qkv"},
    "ffn_up": "linear1",
    "ffn_down": "linear2",
    "ls1.weight": "layer_scale_1.scale",
    "ls2.weight": "layer_scale_2.scale",
}
_FLOW = {
    "input_proj": "input_proj",
    "cond_embd": "cond_embed",
    "time.{}.freqs": "time_embed.{}.freqs",
    "time.{}.up": "time_embed.{}.mlp.0",
    "time.{}.down": "time_embed.{}.mlp.2",
    "time.{}.norm": "time_embed.{}.mlp.3.alpha",
    "blk.{}.norm": "res_blocks.{}.in_ln",
    "blk.{}.up": "res_blocks.{}.mlp.0",
    "blk.{}.down": "res_blocks.{}.mlp.2",
    "blk.{}.ada": "res_blocks.{}.adaLN_modulation.1",
    "final.ada": "final_layer.adaLN_modulation.1",
    "final.proj": "final_layer.linear",
}
_STAGES = 3  # The converter allows no other count.
_NAMES = {
    **nested("blk.{}", "flow_lm.transformer.layers.{}", _BLOCK),
    "output_norm": "flow_lm.out_norm",
    **{f"a.gen.{n}": f"flow_lm.{n}" for n in ("input_linear", "out_eos", "emb_mean", "emb_std")},
    **nested("a.gen.flow", "flow_lm.flow_net", _FLOW),
    "a.speaker_proj.weight": "flow_lm.speaker_proj_weight",
    **gguf.seanet_names("a.seanet", "mimi.encoder.model", _STAGES),
    **nested("a.blk.{}", "mimi.encoder_transformer.transformer.layers.{}", _BLOCK),
    "a.downsample.conv": "mimi.downsample.conv.conv",
    "a.gen.wav.quant_out": "mimi.quantizer.output_proj",
    "a.gen.wav.upsample": "mimi.upsample.convtr.convtr",
    **nested("a.gen.wav.tfm.blk.{}", "mimi.decoder_transformer.transformer.layers.{}", _BLOCK),
    **gguf.seanet_names("a.gen.wav.seanet", "mimi.decoder.model", _STAGES, "convtr"),
}
_BEFORE_VOICE = "<|bos_before_voice|>"


def load_gguf(model: GgufModel, options: Mapping[str, object]) -> Pocket:
    return Pocket(read_gguf(model), options)


def read_gguf(model: GgufModel) -> Sources:
    main, mmproj = model.main, model.mmproj("clip.gen.audio.projector_type", "pockettts_gen")
    tokens, types = gguf.vocabulary(main)
    # The table ends with a padding row and then the learned vectors, which have tokens here.
    before_voice = _BEFORE_VOICE in tokens
    words = len(tokens) - 2 - before_voice
    config = checked_config(_config(main, mmproj, words, before_voice))
    # The file has no text rules and no end threshold, but it names the folder that it came from.
    variant = VARIANTS.get(mmproj.value("clip.gen.audio.model_variant", str, ""))
    if variant:
        config = replace(variant.config, flow_lm=config.flow_lm, mimi=config.mimi)

    stored = views.without({**main.tensors, **mmproj.tensors}, r"^(voice|token_embd)\.")
    tensors = views.join_qkv(views.renamed(stored, _NAMES), "in_proj")
    table = main.tensor("token_embd.weight")
    tensors[TEXT_TABLE] = views.row_range(table, 0, words + 1)
    if before_voice:
        tensors["flow_lm.bos_before_voice"] = views.row_range(table, words + 1, words + 2)
    tensors["flow_lm.bos_emb"] = _latent_of(
        views.row_range(table, len(tokens) - 1, len(tokens)),
        mmproj.tensor("a.gen.input_linear.weight"),
    )
    # The converter leaves out an encoder that is all zeros.
    absent = None if "a.downsample.conv.weight" in mmproj.tensors else ENCODER_TENSORS
    weights = Checkpoint(tensors, Origin.of_files([main.path, mmproj.path]), optional=absent)

    names = [name.removeprefix("voice.") for name in mmproj.tensors if name.startswith("voice.")]
    names.sort(key=lambda name: name != (variant.default_voice if variant else "alba"))
    width = config.flow_lm.transformer.d_model
    presets: Presets = {
        name: views.reshaped(mmproj.tensors[f"voice.{name}"], -1, width).read for name in names
    }
    tokenizer = _unigram_tokenizer(main, tokens[:words], types[:words])
    languages = [variant.language] if variant else []
    return Sources(str(main.path), config, weights, tokenizer, presets, lambda: weights, languages)


def _config(main: GgufFile, mmproj: GgufFile, words: int, before_voice: bool) -> dict[str, Any]:
    def transformer(file: GgufFile, prefix: str) -> dict[str, Any]:
        keys = {
            "d_model": "embedding_length",
            "dim_feedforward": "feed_forward_length",
            "num_layers": "block_count",
            "num_heads": "attention.head_count",
            "max_period": "rope.freq_base",
        }
        return gguf.config_keys(file, prefix, keys)

    width, latent = mmproj.size("a.gen.wav.quant_out.weight"), mmproj.size("a.gen.emb_mean")
    ratios = gguf.strides(mmproj, "a.gen.wav.seanet.blk.{}.scale_conv.weight")
    samples = math.prod(ratios) * mmproj.size("a.gen.wav.upsample.weight", -1) / 2
    encodes = "a.downsample.conv.weight" in mmproj.tensors
    return {
        "flow_lm": {
            "transformer": transformer(main, "pockettts"),
            "flow": {
                "dim": mmproj.size("a.gen.flow.input_proj.bias"),
                "depth": mmproj.count("a.gen.flow.blk.{}.norm.weight"),
                "type": _FLOW_TYPES.get(mmproj.count("a.gen.flow.time.{}.freqs")),
            },
            "lookup_table": {"n_bins": words},
            "insert_bos_before_voice": before_voice,
        },
        "mimi": {
            "seanet": {
                "dimension": width,
                "n_filters": mmproj.size("a.gen.wav.seanet.conv_out.weight", -2),
                "ratios": ratios,
            },
            "transformer": transformer(mmproj, "clip.gen.audio")
            | {"context": _PUBLISHED_MIMI.transformer.context},
            "quantizer": {"dimension": latent, "output_dimension": width},
            "inner_dim": mmproj.size("a.downsample.conv.weight") if encodes else latent,
            "frame_rate": _PUBLISHED_MIMI.sample_rate / max(samples, 1),
        },
    }


def _latent_of(row: Tensor, projection: Tensor) -> Tensor:
    """The latent that starts speech is stored as the input row that `projection` makes of it."""

    def solve() -> Floats:
        matrix, target = projection.read().astype(float), row.read()[0]
        # Not `@`: that would wake BLAS threads, which then spin beside our own.
        products = np.einsum("oi,oj", matrix, matrix), np.einsum("oi,o", matrix, target)
        return np.linalg.solve(*products).astype(np.float32)

    return ComputedTensor(projection.shape[-1:], solve)


def _unigram_tokenizer(main: GgufFile, tokens: list[str], types: list[int]) -> JsonTokenizer:
    """SentencePiece's normaliser and model, in the terms of the `tokenizers` library."""

    def replacing(pattern: str, content: str) -> dict[str, Any]:
        return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}

    normalizers: list[dict[str, Any]] = []
    if characters := main.value("tokenizer.ggml.precompiled_charsmap", list, []):
        encoded = base64.b64encode(np.array(characters).astype(np.uint8).tobytes()).decode()
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": encoded})
    if main.value("tokenizer.ggml.remove_extra_whitespaces", bool, False):
        normalizers.append(replacing(r"\A +| +\z|(?<= ) +", ""))
    decoders = [replacing("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if main.value("tokenizer.ggml.add_space_prefix", bool, True):
        normalizers.append({"type": "Prepend", "prepend": "▁"})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    scores = main.values("tokenizer.ggml.scores", float)
    description = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": [*normalizers, replacing(" ", "▁")]},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {
            "type": "Unigram",
            "vocab": list(zip(tokens, scores, strict=False)),
            "unk_id": types.index(gguf.UNKNOWN) if gguf.UNKNOWN in types else 0,
            "byte_fallback": gguf.BYTE in types,
        },
    }
    return JsonTokenizer(json.dumps(description), main.path)
