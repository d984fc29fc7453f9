"""Random checkpoints in the published layout, which upstream's package loads too."""

import json
from dataclasses import asdict

import numpy as np

from sonant.models.qwen3.config import CODEC, CONFIGS, Codec, Config, Generation
from sonant.models.qwen3.loading import Sources
from sonant.models.qwen3.model import Qwen3Tts
from sonant.models.settings import from_config
from sonant.models.tokenizing import StandInTokenizer
from sonant.weights.checkpoint import Checkpoint
from tests.support.checkpoints import write_tensors

# Each prefix of these is a token. The last three are whole only under another split pattern.
_WORDS = ["assistant", "user", "ĊĊ", "Ġthe", "Ġfox", "Ġover", "ĠiPhone", "'s", "12"]
_CONTROLS = {
    "im_start_token_id": "<|im_start|>",
    "im_end_token_id": "<|im_end|>",
    "tts_pad_token_id": "<tts_pad>",
    "tts_bos_token_id": "<tts_text_bos>",
    "tts_eos_token_id": "<tts_text_eod>",
}
# What keeps the audio off its clamp, and every input in play.
_GAINS = {
    "text_embedding.weight": 8,
    "decoder.decoder.6.conv.weight": 0.2,
    "encoder.encoder.layers.0.conv.weight": 10,
    "conv2.conv.weight": 0.3,
    "alpha": 0.3,
    "beta": -0.2,
    "embed_sum": 0.2,
    "embedding_sum": 2,
    "codec_embedding.weight": 3,
}


def _vocabulary():
    """Tokens and merges."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*map(chr, visible), *map(chr, range(256, 512 - len(visible)))]
    merges = dict.fromkeys(
        (word[:end], word[end]) for word in _WORDS for end in range(1, len(word))
    )
    return [*tokens, *map("".join, merges)], [" ".join(pair) for pair in merges]


def _configs(variant):
    """The published shapes under upstream's keys, with a text table that fits our vocabulary."""
    config, tokens = asdict(CONFIGS[variant]), len(_vocabulary()[0])
    config |= {name: tokens + index for index, name in enumerate(_CONTROLS)}
    config |= {"model_type": "qwen3_tts", "tokenizer_type": "qwen3_tts_tokenizer_12hz"}
    talker = config["talker_config"]
    talker["text_vocab_size"] = tokens + len(_CONTROLS)
    talker["code_predictor_config"]["num_code_groups"] = talker["num_code_groups"]
    talker["rope_scaling"] = {"interleaved": True, "mrope_section": [24, 20, 20], "type": "default"}
    talker["spk_is_dialect"] = dict.fromkeys(talker["spk_id"], False) | talker["spk_is_dialect"]
    config["speaker_encoder_config"] = {"enc_dim": talker["hidden_size"]}
    return config, asdict(CODEC) | {"model_type": "qwen3_tts_tokenizer_12hz"}


def _narrow_talker(config):
    talker, width = config["talker_config"], 64 if config["tts_model_size"] == "0b6" else 96
    block = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    block |= {"head_dim": 32, "hidden_size": 64, "intermediate_size": 128}
    talker["code_predictor_config"] |= block
    talker |= block | {"hidden_size": width, "intermediate_size": 2 * width, "text_hidden_size": 32}
    talker["rope_scaling"]["mrope_section"] = [6, 5, 5]
    config["speaker_encoder_config"] = {
        "enc_dim": width,
        "enc_channels": [32, 32, 32, 32, 96],
        "enc_attention_channels": 16,
        "enc_se_channels": 16,
    }


def _narrow_codec(config):
    block = {"num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 64, "head_dim": 16}
    config["decoder_config"] |= block | {"num_attention_heads": 4, "num_key_value_heads": 4}
    config["decoder_config"] |= {"latent_dim": 64, "codebook_dim": 32, "decoder_dim": 128}
    config["encoder_config"] |= block | {"num_attention_heads": 2, "num_key_value_heads": 2}
    config["encoder_config"] |= {"num_filters": 4, "codebook_dim": 16, "upsample_groups": 32}
    # A window that a short clip outlasts, to show that upstream ignores it.
    config["encoder_config"] |= {"vector_quantization_hidden_dimension": 16, "sliding_window": 20}


def listings(config, codec):
    """The tensors that the loader asks of the two weight files."""
    w, codec_w = Checkpoint.random("a test"), Checkpoint.random("a test")
    Qwen3Tts(
        Sources("", config, codec, Generation(), w, codec_w, w.origin, StandInTokenizer(1)), {}
    )
    return w.used, codec_w.used


def write_checkpoint(folder, variant, change=None, *, narrow=True, codec_heads=None, **predictor):
    """`change` may alter the talker's arrays, by name, before they are written, and
    `predictor` its config. `codec_heads` are keys for both of the codec's transformers."""
    config, codec = _configs(variant)
    if narrow:
        _narrow_talker(config)
        _narrow_codec(codec)
    for part in "decoder_config", "encoder_config":
        codec[part] |= codec_heads or {}
    talker = config["talker_config"]
    talker["code_predictor_config"] |= predictor
    dialects = {name: dialect for name, dialect in talker["spk_is_dialect"].items() if dialect}
    parsed = from_config(Config, config | {"talker_config": talker | {"spk_is_dialect": dialects}})
    arrays, codec_arrays = map(_values, listings(parsed, from_config(Codec, codec)))
    if change:
        change(arrays)
    write_tensors(folder / "model.safetensors", arrays, bf16=True)
    write_tensors(folder / "speech_tokenizer/model.safetensors", codec_arrays)
    tokens, merges = _vocabulary()
    (folder / "merges.txt").write_text("\n".join(merges) + "\n", encoding="utf-8")
    for name, content in {
        "config.json": config,
        "generation_config.json": asdict(Generation()),
        "speech_tokenizer/config.json": codec,
        "vocab.json": {token: id for id, token in enumerate(tokens)},
        # Only upstream's package reads the rest.
        "tokenizer_config.json": _tokenizer_config(config),
        "preprocessor_config.json": {"processor_class": "Qwen3TTSProcessor"},
        "speech_tokenizer/preprocessor_config.json": {
            "feature_extractor_type": "EncodecFeatureExtractor",
            "sampling_rate": 24000,
        },
    }.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    return folder


def _values(tensors):
    def gain(name):
        return next((gain for ending, gain in _GAINS.items() if name.endswith(ending)), 1)

    return {name: tensor.read() * np.float32(gain(name)) for name, tensor in tensors.items()}


def _tokenizer_config(config):
    added = {config[key]: {"content": text, "special": True} for key, text in _CONTROLS.items()}
    specials = {"eos_token": "<|im_end|>", "pad_token": "<|im_end|>", "unk_token": None}
    return {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added, **specials}


def eager_to_end(arrays):
    """Makes the end of speech a likely draw."""
    arrays["talker.codec_head.weight"][2150] *= -3
