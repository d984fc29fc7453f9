"""Records a narrow Pocket TTS as transformers saves it, and what transformers makes it say.

python -m tools.record.pocket_transformers
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors import safe_open

from tests.models.formats import transformers_files as case
from tests.models.formats.sources import TEXT
from tests.models.pocket.cases import THINNING

BACKBONE = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 96,
    "flow_head_config": {"hidden_size": 40, "num_hidden_layers": 2, "condition_dim": 64},
}
CODEC = {
    "hidden_size": 48,
    "upsample_groups": 48,
    "num_filters": 6,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "intermediate_size": 72,
}


def saved_layout(model, folder):
    model.save_pretrained(folder)
    with safe_open(folder / "model.safetensors", "pt") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    return {"config": json.loads((folder / "config.json").read_text()), "shapes": shapes}


@torch.no_grad()
def main(scratch):
    speaker = transformers.PocketTTSForConditionalGeneration
    codec = transformers.PocketTTSAudioTokenizerModel
    layouts = {
        "model": saved_layout(speaker(speaker.config_class(**BACKBONE)), scratch / "a"),
        "codec": saved_layout(codec(codec.config_class(**CODEC)), scratch / "b"),
    }
    folder = case.write(scratch, layouts)
    processor = transformers.PocketTTSProcessor(
        transformers.PocketTTSFeatureExtractor(),
        transformers.TokenizersBackend(
            tokenizer_file=str(folder / "tokenizer.json"),
            pad_token="<pad>",
            model_specific_special_tokens={f"{name}_token": f"<|{name}|>" for name in case.MARKERS},
        ),
        audio_tokenizer=codec.from_pretrained(scratch / "codec"),
    )
    prompt = f"<|audio_prompt_bos|><|audio_prompt|>{TEXT}<|audio_bos|>"
    samples, rate = case.VOICE
    inputs = processor(text=prompt, audio=[samples], sampling_rate=rate, return_tensors="pt")
    model = speaker.from_pretrained(folder)
    output = model.generate(
        **inputs,
        do_sample=False,
        max_new_tokens=4,
        eos_threshold=100.0,
        return_dict_in_generate=True,
    )
    audio = processor.decode(output.audio_latents, output.audio_latents_mask)[0].numpy().ravel()
    # The cache of the voice's positions is what a file in `voices/` holds.
    positions = 1 + inputs["audio_prompt_latents"].shape[1]
    voice = {
        f"layers.{index}.{kind}": getattr(layer, kind)[:, :, :positions].numpy()
        for index, layer in enumerate(output.past_key_values.layers)
        for kind in ("keys", "values")
    }
    np.savez_compressed(
        case.RECORDED, layouts=json.dumps(layouts), audio=audio[::THINNING], **voice
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
