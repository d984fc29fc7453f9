"""Narrow checkpoints in upstream's layouts, in shapes that the converters can describe."""

import numpy as np

import sonant
from tests.models.lfm import checkpoints as lfm
from tests.models.pocket.cases import CLIP, Case
from tests.models.qwen3 import checkpoints as qwen3
from tests.models.qwen3.cases import clip

# GGUF files do not give the size of these heads, so it is the published one.
_QWEN3_CODEC_HEADS = {"head_dim": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
POCKET = Case(
    changes={
        "flow_lm.transformer.d_model": 128,
        "flow_lm.flow.dim": 64,
        "flow_lm.lookup_table.dim": 128,
        "flow_lm.lookup_table.tokenizer": "sentencepiece",
        "flow_lm.lookup_table.tokenizer_path": "tokenizer.model",
        "mimi.seanet.dimension": 64,
        "mimi.quantizer.output_dimension": 64,
        "mimi.transformer.d_model": 64,
        "mimi.transformer.num_heads": 1,
        "replace_characters": {},
    }
)
WRITERS = {
    "pocket": POCKET.write,
    "qwen3": lambda path: qwen3.write_checkpoint(path, "1.7b-base", codec_heads=_QWEN3_CODEC_HEADS),
    # llama.cpp's converter finds no names for the encoder's first convolutions in a shallower one.
    "lfm2": lambda path: lfm.write_lfm2(path, encoder=lfm.LFM2["encoder"] | {"n_layers": 7}),
    "lfm3": lfm.write_lfm3,
}
TEXT = "Hi, it’s the fox."
# Between them, these requests run every part of a model but LFM's speech encoder.
_REQUESTS = {
    "pocket": {"voice": CLIP, "temperature": 0.3},
    "qwen3": {"voice": clip(24000), "ref_text": "Hi there.", "language": "de"},
}


def load(model, **arguments):
    usual = {"device": "cpu", "precision": "fp32", "threads": 1, "kv_memory_mb": 64}
    return sonant.load(model, **usual | arguments)


def speech(engine, family, **arguments):
    usual = {"temperature": 0, "seed": 1, "max_frames": 4, "raw": True}
    if family == "pocket":
        usual["options"] = {"eos_threshold": 100}
    return engine.generate(TEXT, **usual | _REQUESTS.get(family, {}) | arguments).audio


def outputs(model, family, **arguments):
    """Greedy audio, which differs wholly if any code does, and what LFM hears in a clip."""
    with load(model, **arguments) as engine:
        audio = speech(engine, family)
        heard = engine.transcribe(clip(24000)).text if "lfm" in family else None
    assert np.abs(audio).max() > 1e-3
    return audio, heard
