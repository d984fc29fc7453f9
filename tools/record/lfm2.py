"""Records the outputs of upstream's LFM2 package for tests/models/lfm.

In an environment with torch, `transformers==5.27.1`, accelerate, einops and librosa, and with
`liquid-audio==1.3.0` and `torchaudio==2.11.1` installed with `--no-deps --ignore-requires-python`,
from the repository's root:

    NO_TORCH_COMPILE=1 PYTHONPATH=src:. python tools/record/lfm2.py
"""

import __future__

import importlib
import json
import re
import sys
import tempfile
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path

import numpy as np
import torch

from tests.models.lfm import cases, checkpoints

_END = 2048
_SYNTAX = [(r"(?m)^type (\w+) = .*", r"\1 = object"), (r"(?m)^(def \w+)\[T: .*?\]\(", r"\1(")]
_EDITS = {
    "liquid_audio.utils": _SYNTAX,
    "liquid_audio.model.transformer": _SYNTAX,
    "torchaudio._extension": [(r'_load_lib\("_torchaudio"\)', "False")],
}
# What upstream's loader needs, and sonant takes for granted.
_TRAINING = {"codebook_weight": "log", "semantic_codebook_factor": 100}
_PREPROCESSOR = {
    "sample_rate": 16000, "normalize": "per_feature", "window_size": 0.025, "window_stride": 0.01,
    "window": "hann", "features": 128, "n_fft": 512, "log": True, "frame_splicing": 1,
    "dither": 1e-5, "pad_to": 0, "pad_value": 0.0,
}  # fmt: skip
_ENCODER = {
    "feat_in": 128, "feat_out": -1, "subsampling": "dw_striding", "subsampling_factor": 8,
    "causal_downsampling": False, "reduction": None, "reduction_position": None,
    "reduction_factor": 1, "ff_expansion_factor": 4, "self_attention_model": "rel_pos",
    "att_context_size": [-1, -1], "xscaling": False, "untie_biases": True, "pos_emb_max_len": 5000,
    "conv_kernel_size": 9, "conv_norm_type": "batch_norm", "conv_context_size": None,
    "dropout": 0.1, "dropout_pre_encoder": 0.1, "dropout_emb": 0, "dropout_att": 0.1,
}  # fmt: skip


class Patched(SourceFileLoader):
    """Drops Python 3.12's typing syntax and torchaudio's CUDA libraries, in memory."""

    @classmethod
    def find_spec(cls, name, path, target=None):
        if name in _EDITS and (spec := PathFinder.find_spec(name, path)):
            spec.loader = cls(name, spec.origin)
            return spec
        return None

    def get_code(self, name):
        source = self.get_source(name)
        for old, new in _EDITS[name]:
            source = re.sub(old, new, source)
        return compile(source, self.path, "exec", __future__.annotations.compiler_flag)


def load(upstream, folder):
    config = checkpoints.LFM2 | _TRAINING
    config |= {"tie_audio_embeddings": False, "preprocessor": _PREPROCESSOR}
    config["encoder"] = config["encoder"] | _ENCODER
    config["depthformer"] = config["depthformer"] | {"tie": True}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    upstream.LFM2AudioDetokenizer.cuda = lambda self: self
    model = upstream.LFM2AudioModel.from_pretrained(folder, dtype=torch.float32, device="cpu")
    return model.eval(), upstream.LFM2AudioProcessor.from_pretrained(folder, device="cpu").eval()


def load_mimi(path):
    loaders, shape = importlib.import_module("liquid_audio.moshi.models.loaders"), checkpoints.MIMI
    width = shape.hidden_size
    loaders._seanet_kwargs |= {"dimension": width, "n_filters": shape.num_filters}
    loaders._quantizer_kwargs |= {"dimension": shape.codebook_dim, "n_q": shape.num_quantizers}
    loaders._quantizer_kwargs |= {"input_dimension": width, "output_dimension": width}
    loaders._transformer_kwargs |= {
        "d_model": width,
        "num_heads": shape.num_attention_heads,
        "num_layers": shape.num_hidden_layers,
        "dim_feedforward": shape.intermediate_size,
        "input_dimension": width,
        "output_dimensions": [width],
    }
    return loaders.get_mimi(path)


def prompt(upstream, processor, case):
    chat = upstream.ChatState(processor, dtype=torch.float32)
    chat.new_turn("system")
    chat.add_text(case.system)
    chat.end_turn()
    chat.new_turn("user")
    if case.clip:
        samples, rate = cases.tone(*case.clip)
        chat.add_audio(torch.from_numpy(samples)[None], rate)
    if case.text:
        chat.add_text(case.text)
    chat.end_turn()
    chat.new_turn("assistant")
    return chat


def generate(model, chat, case):
    """Each step's token or frame. Speech is made to open with its marker, which is left out."""
    opens = case.task == "speech"
    script = {step + opens: forced for step, forced in case.script.items()}
    script |= {0: checkpoints.LFM2_TOKENS["audio_start"]} if opens else {}
    steps = []

    def spy(sample):
        def sampled(*arguments, **keywords):
            drawn, forced = sample(model, *arguments, **keywords), script.get(len(steps))
            if forced is not None:
                assert (forced == cases.END) == (drawn.numel() > 1), len(steps)
                drawn.fill_(_END if forced == cases.END else forced)
            steps.append(drawn.squeeze().numpy())
            return drawn

        return sampled

    model._sample_text_token = spy(type(model)._sample_text_token)
    model._sample_audio_frame = spy(type(model)._sample_audio_frame)
    run = model.generate_interleaved if case.task == "interleaved" else model.generate_sequential
    for drawn in run(**chat, max_new_tokens=case.steps + opens):
        if opens and drawn[0] == _END:
            break
    return steps[opens:]


@torch.no_grad()
def record(folder):
    sys.meta_path.insert(0, Patched)
    upstream = importlib.import_module("liquid_audio")
    model, processor = load(upstream, checkpoints.write_lfm2(folder))
    mimi = load_mimi(checkpoints.write_mimi(folder / "mimi.safetensors"))
    for case in (case for case in cases.CASES if case.generation == 2):
        chat = prompt(upstream, processor, case)
        steps = generate(model, chat, case)
        frames = torch.tensor(np.array([s for s in steps if s.ndim and s.max() < _END]))
        rows = model._prefill(**chat)
        hidden = model.lfm(inputs_embeds=rows).last_hidden_state[0, -1]
        arrays = {"prompt": rows[0], "hidden": hidden}
        arrays["logits"] = (model.lfm.embed_tokens.weight @ hidden)[:: cases.LOGIT_STRIDE]
        if case.name == "speech":
            arrays["mimi_pcm"] = mimi.decode(frames.T[None])[0, 0, :: cases.STRIDE]
        pcm = processor.decode(frames.T[None])[0] if len(frames) else []
        cases.save(case, steps, pcm, **arrays)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
