"""A narrow Pocket TTS in the layout that transformers saves, with random weights."""

import json
from pathlib import Path

import numpy as np
import tokenizers

from sonant.weights.checkpoint import random_tensor
from tests.models.pocket import cases
from tests.models.qwen3.cases import clip
from tests.support.checkpoints import write_tensors

RECORDED = Path(__file__).with_name("recorded") / "pocket_transformers.npz"
MARKERS = ("audio_prompt", "audio_latent", "audio_prompt_bos", "audio_bos")
VOICE = clip(30000)


def write(parent, layouts=None):
    """Returns the model's folder. Its codec is in the folder `codec` beside it."""
    for part, layout in (layouts or json.loads(str(np.load(RECORDED)["layouts"]))).items():
        arrays = {
            name: random_tensor(name, tuple(shape)) if shape else np.zeros((), np.int64)
            for name, shape in layout["shapes"].items()
        }
        write_tensors(parent / part / "model.safetensors", arrays)
        (parent / part / "config.json").write_text(json.dumps(layout["config"]))
    description = cases.tokenizer_json(cases.RECORDED / "tokenizer.model")
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
    tokenizer.add_special_tokens([f"<|{name}|>" for name in MARKERS])
    tokenizer.save(str(parent / "model/tokenizer.json"))
    processor = {"audio_tokenizer": {"audio_tokenizer_name_or_path": "/elsewhere/codec"}}
    (parent / "model/processor_config.json").write_text(json.dumps(processor))
    return parent / "model"
