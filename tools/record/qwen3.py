"""Records upstream's outputs for tests/models/qwen3, and transformers' Mimi for tests/layers.

In an environment with torch, `transformers==4.57.3`, accelerate, librosa, soundfile, einops, and
`qwen-tts==0.1.1` installed with `--no-deps`, from the repository's root:

    PYTHONPATH=src:. python tools/record/qwen3.py

Upstream's package is given sonant's draws, so that sampled takes can be compared too.
"""

import tempfile
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from transformers import MimiConfig, MimiModel

from benchmarks.qwen3_upstream import load_upstream
from sonant.models import draws
from sonant.models.base import Model
from sonant.text import language_name
from sonant.weights.checkpoint import random_tensor
from tests.layers import mimi_case
from tests.models.qwen3 import cases

_SAMPLING = ("temperature", "top_k", "top_p", "repetition_penalty")


def load(folder):
    tts = load_upstream(folder)
    # The package asks for this pattern, and transformers grants it only to a large vocabulary.
    tokenizer = tts.processor.tokenizer
    tokenizer._patch_mistral_regex(tokenizer, folder, _is_local=True, fix_mistral_regex=True)
    return tts


def keywords(case):
    request = case.request()
    sampled = bool(request.temperature)
    found = {
        "text": request.text,
        "language": language_name(request.language) if request.language else "Auto",
        "max_new_tokens": case.frames + 1,
        "do_sample": sampled,
        "subtalker_dosample": sampled,
        **{name: value for name in _SAMPLING if (value := getattr(request, name))},
    }
    for name, value in case.options.items():
        if name == "feed":
            found["non_streaming_mode"] = value == "whole"
        elif name.startswith("predictor"):
            found[name.replace("predictor", "subtalker")] = value
    return found


def speak(tts, case):
    request, kind = case.request(), tts.model.tts_model_type
    if kind == "custom_voice":
        voice = {"speaker": request.voice, "instruct": request.instruction}
    elif kind == "voice_design":
        voice = {"instruct": request.instruction or ""}
    else:
        vector_only = not request.ref_text or case.options.get("clone") == "speaker_vector"
        voice = {"ref_audio": request.voice, "x_vector_only_mode": vector_only}
        voice["ref_text"] = None if vector_only else request.ref_text
    method = "generate_voice_clone" if kind == "base" else f"generate_{kind}"
    return getattr(tts, method)(**voice, **keywords(case))[0][0]


def record(tts, case):
    ours = iter(draws.uniform(Model.piece_seed(None, cases.SEED, 0), case.frames + 1, 16).ravel())
    generate, results = tts.model.generate, []

    def draw(probabilities, num_samples):
        cumulative = probabilities.double().cumsum(-1)
        return (cumulative > next(ours) * cumulative[:, -1:]).int().argmax(-1, keepdim=True)

    def spy(**arguments):
        results.append(generate(**arguments))
        return results[-1]

    with mock.patch("torch.multinomial", draw), mock.patch.object(tts.model, "generate", spy):
        audio = speak(tts, case)
    codes = results[0][0][0].numpy()
    # Upstream's cut after a reference can fall one sample early.
    return codes.astype(np.int16), audio[-1920 * len(codes) :][:: cases.THINNING]


def record_speech():
    outputs = {}
    with tempfile.TemporaryDirectory() as scratch:
        models = {name: load(cases.write(Path(scratch), name)) for name in cases.CHECKPOINTS}
        for name, case in cases.CASES.items():
            codes, audio = record(models[case.checkpoint], case)
            outputs |= {f"{name}: codes": codes, f"{name}: audio": audio}
            print(f"{name}: {len(codes)} frames from {codes[0, 0]}, peak {abs(audio).max():.2f}")
    np.savez_compressed(cases.RECORDED, **outputs)


@torch.inference_mode()
def record_mimi():
    shape = asdict(mimi_case.SHAPE)
    widths = {"upsample_groups": shape["hidden_size"]}
    widths["vector_quantization_hidden_dimension"] = shape["codebook_dim"]
    model = MimiModel(MimiConfig(**shape, **widths)).eval()
    for name, tensor in model.state_dict().items():
        tensor.copy_(torch.from_numpy(random_tensor(name, tuple(tensor.shape))))
    audio = torch.from_numpy(mimi_case.AUDIO)[None, None]
    codes = [
        model.encode(audio[..., :length], num_quantizers=mimi_case.BOOKS)[0][0].T
        for length in mimi_case.LENGTHS
    ]
    decoded = model.decode(torch.from_numpy(mimi_case.CODES.T).long()[None])[0]
    np.savez_compressed(mimi_case.RECORDED, codes=torch.cat(codes), audio=decoded.ravel())


if __name__ == "__main__":
    torch.set_num_threads(1)  # The models are too narrow to share.
    record_mimi()
    record_speech()
