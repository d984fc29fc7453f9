"""Reads the GGUF files of LFM3-Audio and LFM2.5-Audio under upstream's names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sonant.audio.mel import hann
from sonant.errors import ModelError
from sonant.layers.lfm import Lfm2Stack
from sonant.models import gguf
from sonant.models.gguf import GgufModel, config_keys
from sonant.models.lfm.codec import FFT
from sonant.models.lfm.lfm2 import config as config2
from sonant.models.lfm.lfm2 import loading as loading2
from sonant.models.lfm.lfm2.model import Lfm2
from sonant.models.lfm.lfm3 import config as config3
from sonant.models.lfm.lfm3 import loading as loading3
from sonant.models.lfm.lfm3.codec import Codec
from sonant.models.lfm.lfm3.model import Lfm3
from sonant.models.lfm.loading import joined
from sonant.models.settings import from_config
from sonant.models.tokenizing import JsonTokenizer
from sonant.weights import views
from sonant.weights.checkpoint import Origin
from sonant.weights.gguf import GgufFile
from sonant.weights.views import ComputedTensor, Tensor, nested

# Llama 3's pattern, which is what llama.cpp's pre-tokenizer "lfm2" stands for.
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BATCH_NORM_EPS = 1e-5

# Where a part has two names, the first is the main file's and the second an mmproj's.
_BLOCK = {
    **dict.fromkeys(("attn_norm", "ln1"), "operator_norm"),
    **dict.fromkeys(("ffn_norm", "ln2"), "ffn_norm"),
    **dict.fromkeys(("post_attention_norm", "attn_post_norm"), "post_operator_norm"),
    **dict.fromkeys(("post_ffw_norm", "ffn_post_norm"), "post_ffn_norm"),
    **dict.fromkeys(("shortconv.in_proj", "conv_pw1"), "conv.in_proj"),
    **dict.fromkeys(("shortconv.conv", "conv_dw"), "conv.conv"),
    **dict.fromkeys(("shortconv.out_proj", "conv_pw2"), "conv.out_proj"),
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in ("q", "k", "v", "gate")},
    "ffn_gate": "feed_forward.w1",
    "ffn_down": "feed_forward.w2",
    "ffn_up": "feed_forward.w3",
}
_LFM2_BLOCK = _BLOCK | {
    **dict.fromkeys(("attn_output", "attn_out"), "self_attn.out_proj"),
    **{f"attn_{part}_norm": f"self_attn.{part}_layernorm" for part in "qk"},
}
_LFM3_BLOCK = _BLOCK | {
    **dict.fromkeys(("attn_output", "attn_out"), "self_attn.o_proj"),
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
}
_LFM2_NAMES = {
    "token_embd": "lfm.embed_tokens",
    "token_embd_norm": "lfm.embedding_norm",
    "output_norm": "lfm.embedding_norm",
    **nested("blk.{}", "lfm.layers.{}", _LFM2_BLOCK),
    "dense_2": "lin",
}
_CONFORMER_BLOCK = {
    **{f"attn_{part}": f"self_attn.linear_{part}" for part in ("q", "k", "v", "out")},
    **{name: f"self_attn.{name}" for name in ("linear_pos", "pos_bias_u", "pos_bias_v")},
    "ln1": "norm_self_att",
    "ln2": "norm_out",
    "ffn_norm": "norm_feed_forward1",
    "ffn_up": "feed_forward1.linear1",
    "ffn_down": "feed_forward1.linear2",
    "ffn_norm_1": "norm_feed_forward2",
    "ffn_up_1": "feed_forward2.linear1",
    "ffn_down_1": "feed_forward2.linear2",
    "norm_conv": "norm_conv",
    "conv_pw1": "conv.pointwise_conv1",
    "conv_dw": "conv.depthwise_conv",
    "conv_norm": "conv.batch_norm",
    "conv_pw2": "conv.pointwise_conv2",
}
_LFM2_MMPROJ_NAMES = {
    "a.conv1d.{}": "conformer.pre_encode.conv.{}",
    "a.pre_encode.out": "conformer.pre_encode.out",
    **nested("a.blk.{}", "conformer.layers.{}", _CONFORMER_BLOCK),
    "mm.a.mlp.{}": "audio_adapter.model.{}",
    "a.position_embd": "audio_embedding.embedding",
    "a.position_embd_norm": "audio_embedding.embedding_norm",
    "a.embd_to_logits": "audio_embedding.to_logits",
}
_SUBSAMPLER = {"0": "conv_in", "2": "conv_mid", "3": "lin_mid", "5": "conv_end", "6": "lin_end"}
_LFM3_NAMES = {
    "token_embd": "lfm.model.embed_tokens",
    "output_norm": "lfm.model.embedding_norm",
    **nested("blk.{}", "lfm.model.layers.{}", _LFM3_BLOCK),
    **nested("a.conv1d", "encoder.downsample", _SUBSAMPLER),
    "a.pre_encode.out": "encoder.downsample.lin_out",
    **nested("a.blk.{}", "encoder.lfm.lfm.layers.{}", _LFM2_BLOCK),
    "a.post_ln": "encoder.lfm.lfm.embedding_norm",
    "mm.a.mlp.{}": "mlp.model.{}",
    "a.gen.code.out_embd": "codebook_embedding",
    "a.gen.code.proj_in": "depth_linear",
    "a.gen.code.mask_embd": "mask_embedding",
    **nested("a.gen.code.blk.{}", "depthformer.model.layers.{}", _LFM3_BLOCK),
    "a.gen.code.output_norm": "depthformer.model.embedding_norm",
    "a.gen.wav.quant.first.out_proj": "codec.quantizer.project_out",
    "a.gen.wav.tfm.in_proj": "codec.from_quantizer",
    **nested("a.gen.wav.tfm.blk.{}", "codec.decoder.lfm.layers.{}", _LFM3_BLOCK),
    "a.gen.wav.tfm.output_norm": "codec.decoder.lfm.embedding_norm",
    "a.gen.wav.tfm.out_proj": "codec.decoder.lin",
}


def load_gguf(model: GgufModel, options: Mapping[str, object]) -> Lfm2 | Lfm3:
    if model.main.architecture == "lfm3":
        return Lfm3(read_lfm3(model), options)
    return Lfm2(read_lfm2(model), options)


def read_lfm2(model: GgufModel) -> loading2.Sources:
    main = model.main
    if model.has_companion("audiodecoder") and not model.has_companion("vocoder"):
        raise ModelError(
            f"{main.path} is from the GGUF set of the original LFM2-Audio, which sonant does not "
            f"read; use {config2.FAMILY}:2, or LFM2.5's set"
        )
    mmproj, vocoder = model.mmproj("clip.projector_type", "lfm2a"), model.companion("vocoder")
    # Some vocoders hold the whole detokenizer, and others only its table and its window.
    whole = "lin.weight" in vocoder.tensors
    detokenizer = None if whole else model.companion("tokenizer")
    depth = {"layers": "depthformer_n_layer", "dim": "depthformer_n_embd"}
    keys = {
        "lfm": _stack_keys(main, "lfm2"),
        "encoder": _conformer_keys(mmproj),
        "depthformer": {name: vocoder.value(key, int) for name, key in depth.items()},
        "codebooks": vocoder.count("depth_embeddings.{}.embedding.weight"),
        **{key: n for key, n in vocoder.metadata.items() if key.startswith("interleaved_n_")},
    }
    config = from_config(config2.Config, keys)

    depth_decoder = views.without(vocoder.tensors, r"^(emb|istft|lfm|lin)\.")
    codec = {name: t for name, t in vocoder.tensors.items() if name not in depth_decoder}
    codec |= views.renamed(detokenizer.tensors, _LFM2_NAMES) if detokenizer else {}
    tensors = {
        **views.renamed(main.tensors, _LFM2_NAMES),
        **views.rewritten(depth_decoder, {r"\.attention\.": ".bounded_attention."}),
        **views.renamed(mmproj.tensors, _LFM2_MMPROJ_NAMES),
    }
    for index in range(config.encoder.n_layers):  # The statistics were folded into the weights.
        norm, width = f"conformer.layers.{index}.conv.batch_norm", config.encoder.d_model
        tensors[f"{norm}.running_mean"] = views.filled(0, width)
        tensors[f"{norm}.running_var"] = views.filled(1 - _BATCH_NORM_EPS, width)
    stack = _stack_keys(detokenizer, "lfm2") if detokenizer else _detokenizer_keys(vocoder)
    origin = Origin.of_files(file.path for file in (main, mmproj, vocoder, detokenizer) if file)
    return loading2.Sources(
        str(main.path),
        loading2.variant_of(config, main.path.name),
        config,
        from_config(Lfm2Stack, stack),
        joined(tensors, codec, origin),
        _tokenizer(main),
    )


def read_lfm3(model: GgufModel) -> loading3.Sources:
    main, mmproj = model.main, model.mmproj("clip.gen.audio.projector_type", "lfm3a_gen")
    tables, norms = "a.gen.code.embd.weight", "a.gen.code.head_norm.weight"
    keys = {
        "lfm": _stack_keys(main, "lfm3") | _lfm3_keys(main),
        "encoder": {
            "lfm": _mmproj_stack_keys(mmproj, "clip.audio", "a.blk"),
            "dim_conv": mmproj.size("a.conv1d.0.weight"),
            "sliding_window": mmproj.value("clip.audio.window_size", int),
        },
        "depthformer": _mmproj_stack_keys(mmproj, "clip.gen.audio", "a.gen.code.blk")
        | {"head_dim": mmproj.size("a.gen.code.blk.0.attn_q_norm.weight")},
        "codebooks": mmproj.size(tables),
        "audio_vocab_size": mmproj.size(tables, 1),
    }
    codec = {
        "encoder_dim": mmproj.size("a.gen.wav.tfm.in_proj.bias"),
        "quantizer_dim": mmproj.size("a.gen.wav.quant.first.out_proj.bias"),
    }
    sampling = {
        "audio_temperature": "temp",
        "audio_top_k": "top_k",
        "audio_repetition_penalty": "penalty_repeat",
        "audio_repetition_window": "penalty_last_n",
    }

    # The config gives the rotation and the quantiser's codes.
    derived = r"^rope_freqs\.|^a\.gen\.wav\.quant\.first\.codebook\."
    tensors = views.renamed(views.without({**main.tensors, **mmproj.tensors}, derived), _LFM3_NAMES)
    for stacked, part in (tables, "embedding"), (norms, "embedding_norm"):
        for index, tensor in enumerate(views.unstacked(mmproj.tensor(stacked))):
            tensors[f"depth_embeddings.{index}.{part}.weight"] = tensor
        del tensors[stacked]
    window: Tensor = ComputedTensor((FFT,), lambda: hann(FFT).astype(np.float32))
    origin = Origin.of_files([main.path, mmproj.path])
    return loading3.Sources(
        str(main.path),
        from_config(config3.Config, keys),
        from_config(Codec, codec),
        from_config(config3.Generation, config_keys(mmproj, "clip.gen.audio.sampling", sampling)),
        joined(tensors, {"decoder.istft.window": window}, origin),
        _tokenizer(main),
    )


def _stack_keys(file: GgufFile, prefix: str) -> dict[str, Any]:
    """A layer with no key heads is a convolution."""
    key_heads = file.values(f"{prefix}.attention.head_count_kv", int)
    more = {
        "norm_eps": "attention.layer_norm_rms_epsilon",
        "conv_L_cache": "shortconv.l_cache",
        "sliding_window": "attention.sliding_window",
    }
    return {
        **gguf.transformer_keys(file, prefix),
        **config_keys(file, prefix, more),
        "num_key_value_heads": max(key_heads),
        "layer_types": ["full_attention" if count else "conv" for count in key_heads],
        "vocab_size": file.size("token_embd.weight"),
        "block_auto_adjust_ff_dim": False,
    }


def _lfm3_keys(main: GgufFile) -> dict[str, Any]:
    key_heads = main.values("lfm3.attention.head_count_kv", int)
    sliding = main.values("lfm3.attention.sliding_window_pattern", bool)
    # Each frequency is divided by one of these, which is huge for a pair that does not rotate.
    rotating = float(np.mean(main.tensor("rope_freqs.weight").read() == 1))
    return {
        "layer_types": [
            "conv" if not count else "sliding_attention" if slides else "full_attention"
            for count, slides in zip(key_heads, sliding, strict=True)
        ],
        "use_sandwich_norm": "blk.0.post_ffw_norm.weight" in main.tensors,
        "rope_parameters": {
            "full_attention": {
                "rope_theta": main.value("lfm3.rope.freq_base", float),
                "partial_rotary_factor": rotating,
            },
            "sliding_attention": {"rope_theta": main.value("lfm3.rope.freq_base_swa", float)},
        },
    }


def _mmproj_stack_keys(mmproj: GgufFile, prefix: str, block: str) -> dict[str, Any]:
    return {
        **gguf.transformer_keys(mmproj, prefix),
        **config_keys(mmproj, prefix, {"norm_eps": "attention.layer_norm_epsilon"}),
        "layer_types": _layer_types(mmproj, block + ".{}.ln1.weight", block + ".{}.attn_q.weight"),
        "block_auto_adjust_ff_dim": False,
    }


def _detokenizer_keys(vocoder: GgufFile) -> dict[str, Any]:
    """From the shapes of its tensors, since a vocoder has no keys for it."""
    query = "lfm.layers.{}.self_attn.q_proj.weight"
    kinds = _layer_types(vocoder, "lfm.layers.{}.operator_norm.weight", query)
    attention = f"lfm.layers.{kinds.index('full_attention')}.self_attn"
    width, head = vocoder.size("lin.weight", 1), vocoder.size(f"{attention}.q_layernorm.weight")
    table = vocoder.tensors.get("lfm.embed_tokens.weight")
    return {
        "hidden_size": width,
        "intermediate_size": vocoder.size("lfm.layers.0.feed_forward.w1.weight"),
        "block_auto_adjust_ff_dim": False,
        "num_attention_heads": width // head,
        "num_key_value_heads": vocoder.size(f"{attention}.k_proj.weight") // head,
        "layer_types": kinds,
        "vocab_size": table.shape[0] if table else 1,
    }


def _layer_types(file: GgufFile, norm: str, query: str) -> list[str]:
    return [
        "full_attention" if query.format(index) in file.tensors else "conv"
        for index in range(file.count(norm))
    ]


def _conformer_keys(mmproj: GgufFile) -> dict[str, int]:
    width = mmproj.size("a.blk.0.ln1.weight")
    return {
        "n_layers": mmproj.count("a.blk.{}.ln1.weight"),
        "d_model": width,
        "n_heads": mmproj.value("clip.audio.attention.head_count", int),
        "ff_expansion_factor": mmproj.size("a.blk.0.ffn_up.weight") // width,
        "conv_kernel_size": mmproj.size("a.blk.0.conv_dw.weight", -1),
        "subsampling_conv_channels": mmproj.size("a.conv1d.0.weight"),
    }


def _tokenizer(main: GgufFile) -> JsonTokenizer:
    tokens, types = gguf.vocabulary(main)
    added = {
        token: kind == gguf.CONTROL
        for token, kind in zip(tokens, types, strict=True)
        if kind in (gguf.CONTROL, gguf.USER_DEFINED)
    }
    ids = {token: id for id, token in enumerate(tokens)}
    merges = main.values("tokenizer.ggml.merges", str)
    return JsonTokenizer.byte_level(ids, merges, _WORDS, main.path, whole_words=True, added=added)
