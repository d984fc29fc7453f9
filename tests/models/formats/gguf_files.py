"""Writes the GGUF files that llama.cpp's converters write for the checkpoints of `sources.py`.

`tools/record/gguf_layouts.py` recorded their metadata and, for each tensor, its name, its shape,
its type in a Q8_0 file and which array of `arrays` holds the same values.
"""

import gzip
import json
import re
from functools import cache
from pathlib import Path

import gguf
import numpy as np

from sonant.weights.tensors import open_tensors

LAYOUTS = Path(__file__).with_name("recorded") / "gguf_layouts.json.gz"
Type = gguf.GGMLQuantizationType


@cache
def layouts():
    """For each family, and each prefix of a file's name."""
    return json.loads(gzip.decompress(LAYOUTS.read_bytes()))


def arrays(family, folder):
    """The checkpoint's tensors, and those that the converter works out from them."""
    found = {}
    for path in sorted(folder.rglob("model.safetensors")):
        prefix = "" if path.parent == folder else "codec."
        found |= {prefix + name: tensor.read() for name, tensor in open_tensors(path).items()}
    return found | _FOLDS[family](found)


def write_gguf(family, source, folder, kind="F32", *, stem="model", change=None):
    """Returns the main file. In an F32 file every tensor is exact, even those that llama.cpp
    would hold in F16. `change(prefix, metadata, tensors)` may edit what is written."""
    values = arrays(family, source)
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, layout in layouts()[family].items():
        metadata = {key: tuple(entry) for key, entry in layout["metadata"].items()}
        if "lfm" in family and not prefix:
            metadata |= _lfm_vocabulary(source)
        tensors = {
            name: (
                values[origin].reshape(shape),
                kind if "32" in kind or usual == "Q8_0" else usual,
            )
            for name, (origin, shape, usual) in layout["tensors"].items()
        }
        if change:
            change(prefix, metadata, tensors)
        write_file(folder / f"{prefix}{stem}-{kind}.gguf", metadata, tensors)
    return folder / f"{stem}-{kind}.gguf"


def write_file(path, metadata, tensors):
    """`metadata` holds (value, type) or (values, ARRAY, type), and `tensors` (array, type)."""
    writer = gguf.GGUFWriter(path, metadata["general.architecture"][0])
    for key, (value, *types) in metadata.items():
        if key != "general.architecture":
            writer.add_key_value(key, value, *map(gguf.GGUFValueType, types))
    for name, (array, kind) in tensors.items():
        data = array if array.dtype == np.uint8 else gguf.quantize(array, Type[kind])
        writer.add_tensor(name, data, raw_dtype=Type[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _lfm_vocabulary(source):
    description = json.loads((source / "tokenizer.json").read_text())
    tokens = list(description["model"]["vocab"])
    types = [
        gguf.TokenType.CONTROL if t.startswith("<|") else gguf.TokenType.NORMAL for t in tokens
    ]
    array, string, integer = (gguf.GGUFValueType[name] for name in ("ARRAY", "STRING", "INT32"))
    return {
        "tokenizer.ggml.tokens": (tokens, array, string),
        "tokenizer.ggml.token_type": (list(map(int, types)), array, integer),
    }


def _stacked(found, template, count):
    return {f"{template} stacked": np.stack([found[template.format(i)] for i in range(count)])}


def _pocket(found):
    start = found["flow_lm.input_linear.weight"] @ found["flow_lm.bos_emb"]
    table = found["flow_lm.conditioner.embed.weight"], found["flow_lm.bos_before_voice"][0], start
    return {"table": np.vstack(table)} | {
        f"{name} {part}": rows
        for name in found
        if "in_proj" in name
        for part, rows in zip("qkv", np.split(found[name], 3), strict=True)
    }


def _qwen3(found):
    def linear(x, name):
        own = f"talker.text_projection.{name}"
        return x @ found[f"{own}.weight"].T + found[f"{own}.bias"]

    hidden = linear(found["talker.model.text_embedding.weight"], "linear_fc1")
    text = linear(hidden / (1 + np.exp(-hidden)), "linear_fc2")
    folds = {"table": np.vstack([text, found["talker.model.codec_embedding.weight"]])}
    for name, array in found.items():
        if name.endswith(".alpha"):
            folds[f"{name} as used"] = np.exp(array)
        elif name.endswith(".beta"):
            folds[f"{name} as used"] = 1 / (np.exp(array) + np.float32(1e-9))
        elif name.endswith("_sum"):
            usage = found[re.sub(r"\w+$", "cluster_usage", name)]
            folds[f"{name} divided"] = array / np.maximum(usage, 1e-5)[:, None]
    acoustic = "codec.encoder.quantizer.acoustic_residual_vector_quantizer"
    for template in (
        "talker.code_predictor.model.codec_embedding.{}.weight",
        "talker.code_predictor.lm_head.{}.weight",
        "codec.decoder.quantizer.rvq_rest.vq.layers.{}._codebook.embedding_sum divided",
        acoustic + ".layers.{}.codebook.embed_sum divided",
    ):
        folds |= _stacked(found | folds, template, 15)
    return folds


def _lfm2(found):
    folds = {}
    for norm in (name[:-12] for name in found if name.endswith(".running_var")):
        gain = found[f"{norm}.weight"] / np.sqrt(found[f"{norm}.running_var"] + np.float32(1e-5))
        folds[f"{norm} gain"] = gain
        folds[f"{norm} shift"] = found[f"{norm}.bias"] - found[f"{norm}.running_mean"] * gain
    return folds


def _lfm3(found):
    digits = np.stack(np.unravel_index(np.arange(2016), (8, 7, 6, 6), order="F"), 1)
    return {
        "codes": (digits / [4, 3, 3, 3] - 1).astype(np.float32),
        "rotation": np.repeat(np.float32([1, 1e30]), 4),
        **_stacked(found, "depth_embeddings.{}.embedding.weight", 12),
        **_stacked(found, "depth_embeddings.{}.embedding_norm.weight", 12),
    }


_FOLDS = {"pocket": _pocket, "qwen3": _qwen3, "lfm2": _lfm2, "lfm3": _lfm3}
