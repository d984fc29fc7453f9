"""Narrow random checkpoints in the published layouts, which upstream's loaders take too."""

import json
import re
from dataclasses import replace
from unittest import mock

import numpy as np

from sonant.layers.lfm import Lfm2Stack
from sonant.layers.mimi import Mimi
from sonant.models.lfm.lfm2 import config as config2
from sonant.models.lfm.lfm2 import loading as loading2
from sonant.models.lfm.lfm2 import network as network2
from sonant.models.lfm.lfm2.model import Lfm2
from sonant.models.lfm.lfm3 import config as config3
from sonant.models.lfm.lfm3 import loading as loading3
from sonant.models.lfm.lfm3.codec import Codec
from sonant.models.lfm.lfm3.model import Lfm3
from sonant.models.settings import from_config
from sonant.models.tokenizing import StandInTokenizer
from sonant.weights.checkpoint import random_tensor
from tests.support.checkpoints import listing, write_tensors

_MARKERS = "startoftext endoftext im_start im_end audio_start text_end mixed_start mixed_end"
LFM2_TOKENS = dict(zip(_MARKERS.split(), [1, 2, 6, 7, 128, 130, 131, 132], strict=True))
LFM3_TOKENS = dict(
    zip(
        [*_MARKERS.split(), "audio", "audio_out"],
        [124894, 124895, 124899, 124900, 125012, 125014, 125015, 125016, 125031, 125032],
        strict=True,
    )
)
FIRST_BYTE = 256
_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
_MIXED = ["conv", "full_attention", "conv", "full_attention", "conv"]

LFM2 = {
    "architectures": ["Lfm2AudioForConditionalGeneration"],
    "codebooks": 8,
    "interleaved_n_text": 6,
    "interleaved_n_audio": 12,
    "depthformer": {"layers": 2, "dim": 128},
    "encoder": {"n_layers": 2, "d_model": 48, "n_heads": 4, "subsampling_conv_channels": 8},
    "lfm": _HEADS
    | {
        "hidden_size": 64,
        "intermediate_size": 220,
        "block_multiple_of": 32,
        "layer_types": _MIXED,
        "num_hidden_layers": 5,
        "vocab_size": 2000,
    },
}
DETOKENIZER = {
    "hidden_size": 512,  # Upstream's code allows no other.
    "intermediate_size": 320,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "layer_types": ["conv", "sliding_attention"],
    "num_hidden_layers": 2,
    "sliding_window": 30,
    "vocab_size": 16,
}
MIMI = Mimi(32, 48, 2, 2, 2, 16, num_filters=4, num_quantizers=10, codebook_dim=8)
LFM3 = {
    "model_type": "lfm3_audio",
    "encoder": {
        "dim_conv": 8,
        "dim_out": 48,
        "sliding_window": 32,
        "lfm": _HEADS
        | {
            "hidden_size": 48,
            "intermediate_size": 130,
            "block_multiple_of": 32,
            "layer_types": _MIXED,
            "num_hidden_layers": 5,
        },
    },
    "depthformer": _HEADS
    | {
        "hidden_size": 48,
        "intermediate_size": 80,
        "head_dim": 24,
        "layer_types": ["full_attention"] * 2,
        "num_hidden_layers": 2,
    },
    "lfm": _HEADS
    | {
        "hidden_size": 32,
        "intermediate_size": 96,
        "head_dim": 16,
        "layer_types": ["conv", "full_attention", "conv", "sliding_attention", "conv"],
        "num_hidden_layers": 5,
        "vocab_size": 125100,
        "conv_L_cache": 7,
        "sliding_window": 40,
        "use_sandwich_norm": True,
        "rope_parameters": {
            "full_attention": {"rope_theta": 1e6, "partial_rotary_factor": 0.5},
            "sliding_attention": {"rope_theta": 1e4},
        },
    },
}
CODEC = {"encoder_dim": 40, "encoder_conv_dim": 16, "quantizer_dim": 32}
GENERATION = {"audio_repetition_penalty": 1.1, "audio_repetition_window": 4096}

# What keeps every input in play, and a deep stack from magnifying rounding.
_GAINS = {r"\.post_": 0.3, r"downsample\..*weight": 2, r"mask_embedding": 0.1, r"emb\.emb": 20}
_TO_MOSHI = {
    r"coder\.layers\.(\d+(\.block\.\d)?)\.conv": r"coder.model.\1.conv.conv",
    r"^(decoder\.model\.(2|5|8|11))\.conv\.conv": r"\1.convtr.convtr",
    r"^downsample\.conv": "downsample.conv.conv.conv",
    r"^upsample\.conv": "upsample.convtr.convtr.convtr",
    r"_transformer\.": "_transformer.transformer.",
    "input_layernorm": "norm1",
    "post_attention_layernorm": "norm2",
    r"mlp\.fc": "linear",
    "self_attn_layer_scale": "layer_scale_1",
    "mlp_layer_scale": "layer_scale_2",
    r"q_proj\.weight": "in_proj_weight",
    r"\.o_proj": ".out_proj",
    "semantic_residual_vector_quantizer": "rvq_first",
    "acoustic_residual_vector_quantizer": "rvq_rest",
    r"(layers\.\d+)\.codebook": r"vq.\1._codebook",
    "initialized": "_initialized",
    "embed_sum": "embedding_sum",
}


def shapes(generation, **changes):
    """What a loader asks for: (the main file's tensors, the codec's)."""
    if generation == 2:
        Lfm2(sources := replace(loading2.random_sources("2.5"), **changes), {})
    else:
        Lfm3(sources := replace(loading3.random_sources(), **changes), {})
    used = sources.weights.used
    main = {name: t.shape for name, t in used.items() if not name.startswith("codec.")}
    return main, {name[6:]: t.shape for name, t in used.items() if name not in main}


def write_lfm2(folder, **changes):
    keys = LFM2 | changes
    config, detokenizer = from_config(config2.Config, keys), from_config(Lfm2Stack, DETOKENIZER)
    main, codec = shapes(2, config=config, detokenizer=detokenizer, tokenizer=StandInTokenizer(1))
    _write(folder, keys, main, bf16=True)
    _write(folder / "audio_detokenizer", DETOKENIZER, codec, bf16=False)
    _write_tokenizer(folder, LFM2["lfm"]["vocab_size"], LFM2_TOKENS)
    return folder


def write_mimi(path):
    """Under moshi's names. A loader takes it while `narrow_mimi` holds."""
    with narrow_mimi():
        used = listing(lambda w: network2.mimi_decoder(w, 8))
    tensors = {}
    for name, tensor in used.items():
        if re.search("[kv]_proj", name):
            continue
        shape = (3 * tensor.shape[0], tensor.shape[1]) if "q_proj" in name else tensor.shape
        for pattern, replacement in _TO_MOSHI.items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = random_tensor(name, shape) * np.float32(8 if "in_proj" in name else 1)
    return write_tensors(path, tensors)


def narrow_mimi():
    return mock.patch.object(network2, "MIMI", MIMI)


def write_lfm3(folder):
    config, codec = from_config(config3.Config, LFM3), from_config(Codec, CODEC)
    main, codec = shapes(3, config=config, codec=codec, tokenizer=StandInTokenizer(1))
    _write(folder, LFM3, main, bf16=True)
    _write(folder / "audio_tokenizer", CODEC, codec, bf16=False)
    (folder / "generation_config.json").write_text(json.dumps(GENERATION))
    _write_tokenizer(folder, LFM3["lfm"]["vocab_size"], LFM3_TOKENS)
    return folder


def _write(folder, config, tensors, bf16):
    arrays = {name: _tensor(name, shape) for name, shape in tensors.items()}
    write_tensors(folder / "model.safetensors", arrays, bf16)
    (folder / "config.json").write_text(json.dumps(config))


def _tensor(name, shape):
    if name.endswith("num_batches_tracked"):
        return np.zeros((), np.int64)
    if name == "codebook_offsets":
        return 2049 * np.arange(8)
    if name.endswith("istft.window"):
        return np.hanning(shape[0] + 1)[:-1].astype(np.float32)
    values = random_tensor(name.replace("to_logits", "embedding"), shape)  # The two are tied.
    if name.startswith("depth_embeddings") and len(shape) == 2:
        values[-1] = 0  # No end frame comes by chance.
    for pattern, gain in _GAINS.items():
        values *= gain if re.search(pattern, name) else 1
    return values


def _write_tokenizer(folder, size, controls):
    """Byte b has the id 256 + b, and any other id N reads ' N'. The one merge, of a line break and
    a T, shows whether a turn's header and its text were tokenised together."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    names = {FIRST_BYTE + byte: chr(byte) for byte in visible}
    names |= {FIRST_BYTE + byte: chr(256 + index) for index, byte in enumerate(hidden)}
    names |= {512: "ĊT"} | {id: f"<|{name}|>" for name, id in controls.items()}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    level["use_regex"] = False
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    description = {
        "version": "1.0",
        # Not all are marked special, as the published ones may not be.
        "added_tokens": [
            {"id": id, "content": names[id], "special": not name.endswith("_end"), **flags}
            for name, id in controls.items()
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {
            "type": "BPE",
            "merges": ["Ċ T"],
            "vocab": {names.get(id, f"Ġ{id}"): id for id in range(size)},
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(description))
