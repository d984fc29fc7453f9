"""The checkpoint and the requests on which other implementations' outputs were recorded."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from sonant.audio.recordings import read_recording
from sonant.layers.mimi import Mimi
from sonant.layers.qwen3 import Qwen3
from sonant.models.maya2.config import Config
from sonant.models.maya2.loading import random_sources
from sonant.models.maya2.model import Maya
from sonant.models.maya2.prompt import CONTROLS
from sonant.models.maya2.voices import ECAPA
from tests.support.checkpoints import listing, write_tensors
from tests.support.measures import decibels
from tests.support.pickles import write_pickle

RECORDED = Path(__file__).with_name("recorded")
CLIP = Path(__file__).parents[2] / "data/lj.wav"
FRAMES = 6
# Every seventh sample is kept. Seven shares no factor with a stride, so every phase is seen.
THINNING = 7
TRANSCRIPT = "Printing, in the only sense."
# Merges after a space (Ġ) show whether a voice's name and the text are tokenised together.
_MERGES = [*(("Ġ", letter) for letter in "HTat"), ("h", "e"), ("}", ":"), ("à", "¤")]
_BYTES = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]
_WORDS = [*_BYTES, *map("".join, _MERGES)]
_SPECIALS = ["<|endoftext|>", *(f"<|{name}|>" for name in CONTROLS)]
_ALIASES = {"backbone.lm.lm_head.weight": "backbone.lm.model.embed_tokens.weight"}

NARROW = Config(
    Qwen3(
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        rope_theta=5e3,
    ),
    Mimi(32, 64, 2, 2, 2, 16, num_filters=4, codebook_dim=16),
    vocabulary=len(_WORDS) + len(_SPECIALS),
    anchor_width=48,
    depth_width=64,
    depth_mlp_width=96,
    depth_rank=24,
)
# For tensors whose names hold these, so that each part of the model shows in its output.
_GAINS = {
    "audio_in.table": 0.01,  # so small that a wrong epsilon shows
    "aeos_in": 0.001,
    "embed_tokens": 4,
    "code_lo": 3,
    "level_emb": 4,
    "null_vec": 0.2,
    "anchor.fc1.weight": 7,  # its input has unit length
    "spk_proj": 7,
    "embed_sum": 0.2,  # or the shortest entry is the nearest to every input
    "encoder.layers.0.conv.weight": 30,  # lets the waveform outweigh the biases
}


@dataclass(frozen=True)
class Case:
    mode: str
    text: str = "Hello there."
    language: str = "en"
    name: str | None = None

    @property
    def request(self):
        greedy = {"temperature": 0, "repetition_penalty": 0, "max_frames": FRAMES, "raw": True}
        voice, options = {"voice": self.name}, {"min_frames": FRAMES}
        if self.mode not in ("plain", "named"):
            voice = {"voice": clip(), "ref_text": TRANSCRIPT, "ref_language": "en"}
            options["clone"] = self.mode
        return {**greedy, **voice, "language": self.language, "options": options}


CASES = {
    "plain": Case("plain"),
    "named": Case("named", "Hi, नमस्ते, आप कैसे हैं?", "hi", "Nakul"),
    "spk": Case("spk"),
    "icl": Case("icl"),
    "icl_spk": Case("icl_spk"),
    "other_language": Case("icl_spk", "வணக்கம், நலமா?", "ta"),
}


def agreement(engine, name, **changes):
    """Decibels against the recorded audio."""
    speech = engine.generate(CASES[name].text, **CASES[name].request | changes)
    return decibels(speech.audio[::THINNING], np.load(RECORDED / f"{name}.npz")["audio"])


def clip():
    """It ends partway through a frame."""
    recording = read_recording(CLIP, max_seconds=1.71)
    return recording.audio, recording.rate


def tensors_of(config):
    """Those of the release and those of the codec."""
    Maya(sources := random_sources(config), {})
    return sources.weights.used, sources.codec_weights.used


def write_model(folder):
    """The three components, in the published layout."""
    release, codec = map(_arrays, tensors_of(NARROW))
    _write_release(folder / "maya2-native", release)
    write_tensors(folder / "mimi/model.safetensors", codec)
    sizes = {"upsample_groups": 32, "vector_quantization_hidden_dimension": 16}
    write_json(folder / "mimi/config.json", asdict(NARROW.mimi) | sizes | {"model_type": "mimi"})
    ecapa = _arrays(listing(ECAPA.encoder))
    for name in [name for name in ecapa if name.endswith("running_var")]:
        ecapa[name.replace("running_var", "num_batches_tracked")] = np.array(7, np.int64)
    write_pickle(folder / "ecapa/embedding_model.ckpt", ecapa)
    return folder


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # It may be a link to a file that other tests share.
    path.write_text(json.dumps(value))


def tokenizer(specials=_SPECIALS):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    words = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+(?!\S)|\s+"
    split = {"type": "Split", "pattern": {"Regex": words}, "behavior": "Isolated", "invert": False}
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": id, "content": token, "special": True, **flags}
            for id, token in enumerate(specials, len(_WORDS))
        ],
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [split, bytewise | {"use_regex": False}],
        },
        "decoder": bytewise,
        "model": {
            "type": "BPE",
            "vocab": {word: id for id, word in enumerate(_WORDS)},
            "merges": _MERGES,
        },
    }


def _arrays(tensors):
    def gain(name):
        return next((gain for part, gain in _GAINS.items() if part in name), 1)

    return {name: tensor.read() * gain(name) for name, tensor in tensors.items()}


def _write_release(folder, arrays):
    shards = {
        name: f"model-0000{1 + (name >= 'depth.level_emb')}-of-00002.safetensors" for name in arrays
    }
    for shard in set(shards.values()):
        own = {name: array for name, array in arrays.items() if shards[name] == shard}
        write_tensors(folder / shard, own, bf16=True)
    backbone = asdict(NARROW.backbone) | {"vocab_size": NARROW.vocabulary}
    rope = {"rope_type": "default", "rope_theta": backbone.pop("rope_theta")}
    anchor = {"enabled": True, "input_dim": 192, "hidden": NARROW.anchor_width}
    files = {
        "model.safetensors.index.json": {"weight_map": shards},
        "maya3_config.json": {
            "format": "maya3-safetensors",
            "format_version": 1,
            "model_type": "maya3",
            "model": {"speaker_anchor": anchor, "depth_grouped": True},
            "aliases": _ALIASES,
        },
        "backbone/config.json": backbone | {"model_type": "qwen3", "rope_parameters": rope},
        "backbone/tokenizer.json": tokenizer(),
        "voices/voices.json": {"voices": [{"name": "Ahana"}, {"name": "Nakul", "mode": "named"}]},
    }
    for name, value in files.items():
        write_json(folder / name, value)
