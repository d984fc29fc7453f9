"""Records what other implementations make of the checkpoint in tests/models/maya2.

mlx-audio runs the backbone and the depth decoder, transformers runs Mimi, and SpeechBrain runs
ECAPA. In an environment with `torch==2.13.0 mlx-audio==0.6.5 mlx[cpu]==0.32.5 transformers==5.27.1
speechbrain==1.1.2`, from the repository's root:

    PYTHONPATH=src:. python tools/record/maya2.py [CASE ...]

Generation is greedy and in fp32, with end-of-audio banned and no penalty.
"""

import importlib.util
import sys
import tempfile
from importlib.machinery import ModuleSpec
from pathlib import Path

import mlx.core as mx
import numpy as np
import torch
import transformers
from mlx.utils import tree_flatten
from mlx_audio.lm.models.cache import make_prompt_cache
from mlx_audio.tts.models.maya2 import Model, ModelConfig
from mlx_audio.tts.models.maya2.depth import GROUP_OF_LEVEL
from mlx_audio.tts.models.maya2.maya2 import pack_prompt
from scipy.signal import resample_poly

from tests.models.maya2 import cases
from tests.support.checkpoints import listing_digest


def language_model(release):
    narrow = cases.NARROW
    depth = {
        "hidden_size": narrow.depth_width,
        "intermediate_size": narrow.depth_mlp_width,
        "embedding_rank": narrow.depth_rank,
    }
    model = Model(ModelConfig.from_dict({"model_path": str(release), "depth_config": depth}))
    shards = [mx.load(str(shard)) for shard in release.glob("*.safetensors")]
    weights = [(name, t.astype(mx.float32)) for shard in shards for name, t in shard.items()]
    model.load_weights(weights, strict=True)
    return model


def speaker_vector(checkpoint, audio):
    # SpeechBrain imports torchaudio, which needs CUDA to load, and uses none of it here.
    stand_in = importlib.util.module_from_spec(ModuleSpec("torchaudio", None, is_package=True))
    stand_in.__version__ = "2.11.0"
    sys.modules["torchaudio"] = stand_in
    from speechbrain.lobes.features import Fbank
    from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
    from speechbrain.processing.features import InputNormalization

    model, lengths = ECAPA_TDNN(80, channels=[1024] * 4 + [3072]).eval(), torch.ones(1)
    model.load_state_dict(torch.load(checkpoint, weights_only=True))
    bands = Fbank(n_mels=80)(torch.from_numpy(resample_poly(audio, 2, 3))[None])
    centred = InputNormalization(norm_type="sentence", std_norm=False).eval()(bands, lengths)
    vector = model(centred, lengths).flatten()
    return (vector / vector.norm()).numpy()


def generate(model, x, speaker):
    """The depth decoder reads every position at every level, which checks sonant's cached form."""
    depth, cache = model.depth, make_prompt_cache(model.backbone.lm)
    memory, frames, leads = depth.speaker_memory(speaker), [], []
    for _ in range(cases.FRAMES):
        hidden, logits = (output[:, -1] for output in model(x, cache))
        levels = [logits[:, :2048]]
        codes = levels[0].argmax(-1, keepdims=True)
        for level in range(1, 32):
            y = depth.run(depth.prefix(hidden, codes, level), GROUP_OF_LEVEL[level], memory)
            levels.append(depth.heads[level - 1](y))
            codes = mx.concatenate([codes, levels[-1].argmax(-1, keepdims=True)], axis=1)
        frames.append(np.array(codes[0], np.int16))
        leads.append(np.diff(np.sort(np.concatenate(levels))[:, -2:]).min())
        x = model.audio_in.frames(codes)[:, None]
    return np.array(frames), min(leads)


def record(name, release, model, mimi, clip):
    case = cases.CASES[name]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(release / "backbone/tokenizer.json")
    )
    reference = (cases.TRANSCRIPT, clip["codes"].T, "en") if "icl" in case.mode else ()
    prompt = pack_prompt(tokenizer, case.text, case.language, case.name, *reference)
    speaker = mx.array(clip["vector"])[None, None] if "spk" in case.mode else None
    codes, lead = generate(model, model.compose_inputs(prompt, speaker), speaker)
    audio = mimi.decode(torch.from_numpy(codes.T)[None].long()).audio_values[0, 0].numpy()
    np.savez(cases.RECORDED / f"{name}.npz", codes=codes, audio=audio[:: cases.THINNING])
    print(f"{name}: the closest choice leads by {lead:.1e}")


def print_published_listing():
    shapes = {name: t.shape for name, t in tree_flatten(Model(ModelConfig()).parameters())}
    print(len(shapes), "published tensors, with the digest", listing_digest(shapes))


def save_state_dicts():
    """For tests/weights, in both of torch's formats."""
    grid, state = torch.arange(12.0).reshape(3, 4), torch.nn.BatchNorm1d(2).state_dict()
    state.update(grid=grid, turned=grid.T, corner=grid[1:, 2:], empty=grid[:0])
    state.update(half=grid.half(), brain=grid.bfloat16(), learned=torch.nn.Parameter(grid))
    for name in "zip", "legacy":
        path = f"tests/weights/{name}.ckpt"
        torch.save(state, path, _use_new_zipfile_serialization=name == "zip")


def main(folder):
    release = folder / "maya2-native"
    mimi, report = transformers.MimiModel.from_pretrained(folder / "mimi", output_loading_info=True)
    assert not any(report.values()), report
    samples, rate = cases.clip()
    audio = resample_poly(samples, 24000, rate)
    clip = {
        "codes": mimi.encode(torch.from_numpy(audio)[None, None]).audio_codes[0].T.numpy(),
        "vector": speaker_vector(folder / "ecapa/embedding_model.ckpt", audio),
    }
    np.savez(cases.RECORDED / "clip.npz", **clip)
    model = language_model(release)
    for name in sys.argv[1:] or cases.CASES:
        record(name, release, model, mimi, clip)
    print_published_listing()
    save_state_dicts()


if __name__ == "__main__":
    mx.set_default_device(mx.cpu)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        main(cases.write_model(Path(scratch)))
