"""Records the outputs of the MLX port of LFM3-Audio, which runs on a CPU, for tests/models/lfm.

In an environment with `mlx[cpu]==0.32.5`, `transformers==5.27.1`, scipy, miniaudio and jinja2, and
with `mlx-audio==0.6.5` installed with `--no-deps`, from the repository's root:

    MLX_DISABLE_COMPILE=1 PYTHONPATH=src:. python tools/record/lfm3.py

The port is given the orders in which sonant reveals codebooks under seed 0.
"""

import json
import tempfile
from pathlib import Path
from unittest import mock

import mlx.core as mx
import numpy as np
from mlx_audio.sts import load
from mlx_audio.sts.models.lfm3_audio import model as loop

from tests.models.lfm import cases, checkpoints

_END = 2016
_TEMPLATE = (
    r"{{ bos_token }}{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}"
    r"{% if m.content is string %}{{ m.content }}{% else %}{% for c in m.content %}"
    r"{{ c.text if c.type == 'text' else '<|' + c.type + '|>' }}{% endfor %}{% endif %}"
    r"{{ '<|im_end|>\n' }}{% endfor %}"
    r"{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
_TOKENIZER = {"tokenizer_class": "TokenizersBackend", "bos_token": "<|startoftext|>"}
# For each task, the port's mode and the marker that ends the prompt.
_MODES = {
    "speech": ("audio", ["audio_start"]),
    "transcription": ("text", []),
    "interleaved": ("interleaved", ["mixed_start"]),
    "sequential": (None, []),
}


def prompt(model, case):
    content = [{"type": "audio", "audio": cases.tone(*case.clip)[0]}] if case.clip else []
    content += [{"type": "text", "text": case.text}] if case.text else []
    messages = [{"role": "system", "content": case.system}, {"role": "user", "content": content}]
    inputs = model.processor.prepare(messages)
    markers = [checkpoints.LFM3_TOKENS[name] for name in _MODES[case.task][1]]
    return inputs | {"input_ids": mx.array([inputs["input_ids"][0].tolist() + markers])}


def generate(model, inputs, case):
    steps, stream = [], np.random.RandomState(np.random.PCG64(0))

    def spy(sample, speaks):
        def sampled(*arguments):
            drawn, forced = sample(*arguments), case.script.get(len(steps))
            if forced is None:
                return drawn
            assert (forced == cases.END) == speaks, len(steps)
            return mx.full(drawn.shape, _END if speaks else forced)

        return sampled

    spies = {"sample": spy(loop.sample, False), "sample_frame": spy(loop.sample_frame, True)}
    with mock.patch.multiple(loop, **spies):
        for token, codes in model.stream_slots(
            **inputs,
            **checkpoints.GENERATION,
            max_tokens=case.steps,
            generation_mode=_MODES[case.task][0],
            frame_order=np.array([stream.permutation(12) for _ in range(case.steps)]),
            temperature=0.0,
            audio_temperature=0.0,
        ):
            steps.append(np.array(token if codes is None else codes))
            if case.task == "speech" and steps[-1][0] == _END:
                break
    return steps


def record(folder):
    (folder / "chat_template.jinja").write_text(_TEMPLATE)
    (folder / "tokenizer_config.json").write_text(json.dumps(_TOKENIZER))
    model = load(checkpoints.write_lfm3(folder), strict=True)
    model.set_dtype(mx.float32)
    backbone = model.language_model.model
    for case in (case for case in cases.CASES if case.generation == 3):
        inputs = prompt(model, case)
        steps = generate(model, inputs, case)
        frames = np.array([step for step in steps if step.ndim and step.max() < _END])
        rows = model.get_input_embeddings(**inputs)
        hidden = backbone(cache=model.make_cache(), input_embeddings=rows)[0, -1]
        logits = backbone.embed_tokens.as_linear(hidden)[:: cases.LOGIT_STRIDE]
        pcm = model.codec().decode(frames.T) if len(frames) else []
        cases.save(case, steps, pcm, prompt=rows[0], hidden=hidden, logits=logits)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
