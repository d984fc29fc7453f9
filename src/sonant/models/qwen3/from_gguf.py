"""Reads llama.cpp's Qwen3-TTS, a model and its mmproj, under upstream's names."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from sonant.arrays import Array, Floats
from sonant.models import gguf
from sonant.models.gguf import TRANSFORMERS_BLOCK, GgufModel, config_keys
from sonant.models.qwen3.config import CODEC, SPEAKER_DIALECTS, Codec, Config, Generation
from sonant.models.qwen3.loading import Sources, talker_checkpoint
from sonant.models.qwen3.model import Qwen3Tts
from sonant.models.qwen3.tokenizer import BpeTokenizer
from sonant.models.settings import from_config
from sonant.weights import views
from sonant.weights.checkpoint import Checkpoint, Origin
from sonant.weights.gguf import GgufFile
from sonant.weights.views import ComputedTensor, RowwiseTensor, Tensor, nested

_PREDICTOR = "talker.code_predictor"
_SNAKE_EPS = 1e-9
_TEXT_CONTROLS = {
    "im_start_token_id": "<|im_start|>",
    "im_end_token_id": "<|im_end|>",
    "tts_pad_token_id": "<tts_pad>",
    "tts_bos_token_id": "<tts_text_bos>",
    "tts_eos_token_id": "<tts_text_eod>",
}
_TALKER_NAMES = {
    "output": "talker.codec_head",
    "output_norm": "talker.model.norm",
    **nested("blk.{}", "talker.model.layers.{}", TRANSFORMERS_BLOCK),
    "a.gen.code.out_embd": "talker.model.codec_embedding",
    "a.gen.code.proj_in": f"{_PREDICTOR}.small_to_mtp_projection",
    "a.gen.code.output_norm": f"{_PREDICTOR}.model.norm",
    **nested("a.gen.code.blk.{}", f"{_PREDICTOR}.model.layers.{{}}", TRANSFORMERS_BLOCK),
    "a.conv1d.0": "speaker_encoder.blocks.0.conv",
    "a.blk.{}.conv_pw1": "speaker_encoder.blocks.{}.tdnn1.conv",
    "a.blk.{}.conv_pw2": "speaker_encoder.blocks.{}.tdnn2.conv",
    "a.blk.{}.res2.{}": "speaker_encoder.blocks.{}.res2net_block.blocks.{}.conv",
    "a.blk.{}.se_conv1": "speaker_encoder.blocks.{}.se_block.conv1",
    "a.blk.{}.se_conv2": "speaker_encoder.blocks.{}.se_block.conv2",
    "a.conv_out": "speaker_encoder.mfa.conv",
    "a.asp_attn": "speaker_encoder.asp.conv",
    "a.asp_tdnn": "speaker_encoder.asp.tdnn.conv",
    "mm.a.fc": "speaker_encoder.fc",
}
_IN_CODEC = re.compile(r"a\.(gen\.wav|gen\.enc|seanet|downsample)\.")
_ENCODER_MARK = "a.downsample.conv.weight"
# For each quantiser: upstream's module, and its names for a codebook and for that one's sums.
_QUANTIZERS = {
    f"a.gen.wav.quant.{part}": (
        f"decoder.quantizer.rvq_{part}",
        "vq.layers.{}._codebook",
        "embedding_sum",
    )
    for part in ("first", "rest")
} | {
    f"a.gen.enc.quant.{part}": (
        f"encoder.quantizer.{kind}_residual_vector_quantizer",
        "layers.{}.codebook",
        "embed_sum",
    )
    for part, kind in (("first", "semantic"), ("rest", "acoustic"))
}


def load_gguf(model: GgufModel, options: Mapping[str, object]) -> Qwen3Tts:
    return Qwen3Tts(read_gguf(model), options)


def read_gguf(model: GgufModel) -> Sources:
    main, mmproj = model.main, model.mmproj("clip.gen.audio.projector_type", "qwen3tts_gen")
    tokens, types = gguf.vocabulary(main)
    # The codec's tokens follow the text's.
    text_tokens = len(tokens) - main.size("output.weight")
    config = from_config(Config, _config(main, mmproj, tokens, types, text_tokens))
    ids = {token: id for id, token in enumerate(tokens[:text_tokens]) if types[id] == gguf.NORMAL}
    tokenizer = BpeTokenizer(ids, main.values("tokenizer.ggml.merges", str), main.path)
    keys = {"temperature": "temp", "repetition_penalty": "penalty_repeat"}
    sampling = config_keys(main, "general.sampling", keys | {"top_k": "top_k", "top_p": "top_p"})

    origin, encodes = Origin.of_files([main.path, mmproj.path]), _ENCODER_MARK in mmproj.tensors
    codec = from_config(Codec, _codec_config(mmproj, encodes))
    # The converter drops what encoding does not use.
    dropped = r"^encoder\.quantizer\..*(initialized|output_proj)" if encodes else r"^encoder\."
    return Sources(
        str(main.path),
        config,
        codec,
        from_config(Generation, sampling),
        talker_checkpoint(_talker_tensors(main, mmproj, text_tokens), origin, config),
        Checkpoint(_codec_tensors(mmproj, codec), origin, optional=dropped),
        origin,
        tokenizer,
        has_codec_encoder=encodes,
    )


def _config(
    main: GgufFile, mmproj: GgufFile, tokens: list[str], types: list[int], text_tokens: int
) -> dict[str, Any]:
    """Ids survive only as the names of tokens, such as `<|codec_bos|>` and `<|spk_ryan|>`."""
    controls = {token[2:-2]: id for id, token in enumerate(tokens[text_tokens:])}

    def named(prefix: str) -> dict[str, int]:
        return {n.removeprefix(prefix): id for n, id in controls.items() if n.startswith(prefix)}

    speakers, languages = named("spk_"), named("codec_language_")
    dialects = {s: d for s, d in SPEAKER_DIALECTS.items() if s in speakers and d in languages}
    talker = gguf.transformer_keys(main, "qwen3tts") | {
        **config_keys(main, "qwen3tts", {"rms_norm_eps": "attention.layer_norm_rms_epsilon"}),
        **{f"{name}_id": id for name, id in controls.items()},
        "codec_language_id": languages,
        "spk_id": speakers,
        "spk_is_dialect": dialects,
        "num_code_groups": 1 + mmproj.size("a.gen.code.head.weight"),
        "vocab_size": len(tokens) - text_tokens,
        "text_vocab_size": text_tokens,
        "text_hidden_size": 2 * main.size("token_embd.weight", -1),
        "code_predictor_config": gguf.transformer_keys(mmproj, "clip.gen.audio")
        | config_keys(mmproj, "clip.gen.audio", {"rms_norm_eps": "attention.layer_norm_epsilon"})
        | {
            "head_dim": mmproj.size("a.gen.code.blk.0.attn_q_norm.weight"),
            "vocab_size": mmproj.size("a.gen.code.head.weight", 1),
        },
    }
    clones = "a.conv1d.0.weight" in mmproj.tensors
    added = {tokens[id]: id for id in range(text_tokens) if types[id] != gguf.NORMAL}
    return {
        "tts_model_type": "custom_voice" if speakers else "base" if clones else "voice_design",
        # Only the larger talker is wider than its predictor.
        "tts_model_size": "1b7" if "a.gen.code.proj_in.weight" in mmproj.tensors else "0b6",
        "talker_config": talker,
        "speaker_encoder_config": _speaker_encoder_config(mmproj) if clones else None,
        **{key: added[token] for key, token in _TEXT_CONTROLS.items() if token in added},
    }


def _speaker_encoder_config(mmproj: GgufFile) -> dict[str, Any]:
    layers = ["a.conv1d.0", *(f"a.blk.{index}.conv_pw1" for index in (1, 2, 3)), "a.conv_out"]
    return {
        "enc_channels": [mmproj.size(f"{layer}.bias") for layer in layers],
        "enc_attention_channels": mmproj.size("a.asp_tdnn.bias"),
        "enc_se_channels": mmproj.size("a.blk.1.se_conv1.bias"),
    }


def _codec_config(mmproj: GgufFile, encodes: bool) -> dict[str, Any]:
    """The file has no keys for the codec. What its shapes do not tell is as published."""

    def transformer(prefix: str, published: Any) -> dict[str, Any]:
        block = f"{prefix}.tfm.blk"
        return asdict(published) | {
            "hidden_size": mmproj.size(f"{block}.0.ln1.weight"),
            "intermediate_size": mmproj.size(f"{block}.0.ffn_up.weight"),
            "num_hidden_layers": mmproj.count(block + ".{}.ln1.weight"),
            "num_attention_heads": mmproj.size(f"{block}.0.attn_q.weight") // published.head_dim,
            "num_key_value_heads": mmproj.size(f"{block}.0.attn_k.weight") // published.head_dim,
        }

    decoder = transformer("a.gen.wav", CODEC.decoder_config) | {
        "codebook_dim": mmproj.size("a.gen.wav.pre_conv.weight", 1),
        "latent_dim": mmproj.size("a.gen.wav.pre_conv.bias"),
        "decoder_dim": mmproj.size("a.gen.wav.dac.entry.bias"),
        "upsampling_ratios": gguf.strides(mmproj, "a.gen.wav.up.blk.{}.conv.weight", 1),
        "upsample_rates": gguf.strides(mmproj, "a.gen.wav.dac.blk.{}.conv.weight"),
    }
    if not encodes:
        return {"decoder_config": decoder, "encoder_config": {}}
    books = "a.gen.enc.quant.rest.codebook.weight"
    encoder = transformer("a.gen.enc", CODEC.encoder_config) | {
        "num_filters": mmproj.size("a.seanet.conv_in.bias"),
        "upsampling_ratios": gguf.strides(mmproj, "a.seanet.blk.{}.scale_conv.weight")[::-1],
        "num_quantizers": 1 + mmproj.size(books),
        "codebook_size": mmproj.size(books, 1),
        "codebook_dim": mmproj.size(books, 2),
    }
    return {"decoder_config": decoder, "encoder_config": encoder}


def _talker_tensors(main: GgufFile, mmproj: GgufFile, text_tokens: int) -> dict[str, Tensor]:
    stored = {**main.tensors, **views.without(mmproj.tensors, f"^{_IN_CODEC.pattern}")}
    table = stored.pop("token_embd.weight")
    tensors = _text_tensors(views.row_range(table, 0, text_tokens))
    for old, new in ("embd", "model.codec_embedding"), ("head", "lm_head"):
        stacked = mmproj.tensor(name := f"a.gen.code.{old}.weight")
        del stored[name]
        for index, tensor in enumerate(views.unstacked(stacked)):
            tensors[f"{_PREDICTOR}.{new}.{index}.weight"] = tensor
    return tensors | views.renamed(stored, _TALKER_NAMES)


def _text_tensors(projected: Tensor) -> dict[str, Tensor]:
    """The file's table has been through the text projection already. So these tensors make a
    projection that changes nothing: its hidden layer holds x and -x, and silu(x) - silu(-x) = x."""
    tokens, width = projected.shape
    wide = 2 * width

    def padded_rows(indices: Array) -> Floats:
        rows = projected.read_rows(indices)
        return np.concatenate([rows, np.zeros_like(rows)], -1)

    def blocks(*signs: list[int]) -> Floats:
        return np.asarray(np.kron(np.array(signs, np.float32), np.eye(width, dtype=np.float32)))

    projection = {
        "linear_fc1.weight": ComputedTensor((wide, wide), lambda: blocks([1, 0], [-1, 0])),
        "linear_fc1.bias": views.filled(0, wide),
        "linear_fc2.weight": ComputedTensor((width, wide), lambda: blocks([1, -1])),
        "linear_fc2.bias": views.filled(0, width),
    }
    return {f"talker.text_projection.{name}": tensor for name, tensor in projection.items()} | {
        "talker.model.text_embedding.weight": RowwiseTensor((tokens, wide), padded_rows)
    }


def _codec_tensors(mmproj: GgufFile, codec: Codec) -> dict[str, Tensor]:
    stored = {name: tensor for name, tensor in mmproj.tensors.items() if _IN_CODEC.match(name)}
    names, tensors = _codec_names(codec), dict[str, Tensor]()
    for old, (module, layer, sums) in _QUANTIZERS.items():
        names |= nested(old, module, {"in_proj": "input_proj", "out_proj": "output_proj"})
        if books := stored.pop(f"{old}.codebook.weight", None):
            # The sums have been divided by their counts.
            for index, book in enumerate(
                views.unstacked(books) if old.endswith("rest") else [books]
            ):
                own = f"{module}.{layer.format(index)}"
                tensors[f"{own}.{sums}"] = book
                tensors[f"{own}.cluster_usage"] = views.filled(1, *book.shape[:1])
    for name, tensor in views.renamed(stored, names).items():
        # Snake's parameters are stored as it uses them, and upstream stores their logarithms.
        if name.endswith(".alpha"):
            tensor = views.mapped(tensor, np.log)
        elif name.endswith(".beta"):
            tensor = views.mapped(tensor, lambda gain: np.log(1 / gain - np.float32(_SNAKE_EPS)))
        tensors[name] = tensor
    return tensors


def _codec_names(codec: Codec) -> dict[str, str]:
    stages = len(codec.decoder_config.upsample_rates)
    decoder = {
        "pre_conv": "pre_conv.conv",
        "tfm.in_proj": "pre_transformer.input_proj",
        "tfm.out_proj": "pre_transformer.output_proj",
        "tfm.output_norm": "pre_transformer.norm",
        **nested("tfm.blk.{}", "pre_transformer.layers.{}", TRANSFORMERS_BLOCK),
        "up.blk.{}.conv": "upsample.{}.0.conv",
        "up.blk.{}.dwconv": "upsample.{}.1.dwconv.conv",
        "up.blk.{}.norm": "upsample.{}.1.norm",
        "up.blk.{}.pw1": "upsample.{}.1.pwconv1",
        "up.blk.{}.pw2": "upsample.{}.1.pwconv2",
        "up.blk.{}.gamma": "upsample.{}.1.gamma",
        "dac.entry": "decoder.0.conv",
        "dac.post_snake": f"decoder.{stages + 1}",
        "dac.post_conv": f"decoder.{stages + 2}.conv",
    }
    stage = {"snake": "0", "conv": "1.conv"}
    unit = {"act1": "act1", "act2": "act2", "conv1": "conv1.conv", "conv2": "conv2.conv"}
    for index in range(3):
        stage |= nested(f"res.{index}", str(index + 2), unit)
    for index in range(stages):
        decoder |= nested(f"dac.blk.{index}", f"decoder.{index + 1}.block", stage)
    block = TRANSFORMERS_BLOCK | {"ffn_up": "mlp.fc1", "ffn_down": "mlp.fc2"}
    encoder_stages = len(codec.encoder_config.upsampling_ratios)
    return {
        **nested("a.gen.wav", "decoder", decoder),
        **nested("a.gen.enc.tfm.blk.{}", "encoder.encoder_transformer.layers.{}", block),
        **gguf.seanet_names("a.seanet", "encoder.encoder.layers", encoder_stages),
        "a.downsample.conv": "encoder.downsample.conv",
    }
