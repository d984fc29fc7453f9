"""Times upstream's Qwen3-TTS package in fp32, for qwen3.py. It runs in their environment.

python benchmarks/qwen3_upstream.py FOLDER TEXT FRAMES THREADS
"""

import json
import sys
import time
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec

import torch
import transformers.audio_utils  # noqa: F401 (it must look for torchaudio before the stand-in exists)

# Imported by the package, but called only for its 25 Hz models.
_UNUSED = (
    "sox",
    "onnxruntime",
    "torchaudio",
    "torchaudio.compliance",
    "torchaudio.compliance.kaldi",
)


def load_upstream(folder):
    if "qwen_tts" not in sys.modules:
        for name in [name for name in _UNUSED if not find_spec(name.partition(".")[0])]:
            sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    from qwen_tts import Qwen3TTSModel

    return Qwen3TTSModel.from_pretrained(
        str(folder), dtype=torch.float32, attn_implementation="sdpa"
    )


def main(folder, text, frames, threads):
    torch.set_num_threads(int(threads))
    tts = load_upstream(folder)
    for count in (1, int(frames)):  # The first warms up.
        began = time.monotonic()
        audio, _ = tts.generate_custom_voice(text, "ryan", "English", max_new_tokens=count + 1)
    print(json.dumps({"wall_s": time.monotonic() - began, "frames": len(audio[0]) // 1920}))


if __name__ == "__main__":
    main(*sys.argv[1:])
