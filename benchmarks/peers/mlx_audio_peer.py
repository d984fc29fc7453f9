"""mlx-audio 0.6.5 on random weights at the published size, streamed through its own `generate`.

    python benchmarks/peers/mlx_audio_peer.py maya2 int8 100

It prints one JSON record. In int8, the same matrices as sonant's are quantised, in groups of 64.
"""

import json
import statistics
import sys
import time
from importlib.metadata import version

import mlx.core as mx
from mlx import nn

TEXT = "The quick brown fox jumps over the lazy dog, and then it runs back home to sleep."
_SAMPLES_A_FRAME = 1920
_RUNS = 3


class Tokenizer:
    """About as many tokens as a real one gives."""

    def convert_tokens_to_ids(self, token):
        return 7

    def encode(self, text, **_):
        return [ord(character) for character in text[::4]]


def maya2(frames):
    from mlx_audio.codec.models.mimi.mimi import Mimi, mimi_202407
    from mlx_audio.tts.models.maya2 import Model, ModelConfig

    model = Model(ModelConfig())
    model.set_dtype(mx.bfloat16)
    model.depth.set_dtype(mx.float16)  # As its loader does.
    model._tokenizer, model._codec = Tokenizer(), Mimi(mimi_202407(32))
    return model, [model.backbone, model.depth], {"min_tokens": frames, "normalize": False}


def qwen3(frames):
    from mlx_audio.tts.models.qwen3_tts import Model, ModelConfig
    from mlx_audio.tts.models.qwen3_tts.config import Qwen3TTSTokenizerConfig
    from mlx_audio.tts.models.qwen3_tts.speech_tokenizer import Qwen3TTSSpeechTokenizer

    # No class has this number, so speech never ends.
    model = Model(ModelConfig(talker_config={"codec_eos_token_id": 9999}))
    model.set_dtype(mx.bfloat16)
    model.tokenizer = Tokenizer()
    model.load_speech_tokenizer(Qwen3TTSSpeechTokenizer(Qwen3TTSTokenizerConfig()))
    return model, [model.talker], {}


def measure(name, precision, frames):
    model, transformers, options = {"maya2": maya2, "qwen3-tts:0.6b": qwen3}[name](frames)
    for part in transformers if precision == "int8" else ():
        nn.quantize(part, 64, 8, class_predicate=_is_matmul)
    mx.eval(model.eval().parameters())
    options |= {"max_tokens": frames, "stream": True, "streaming_interval": 0.32}
    runs = []
    for _ in range(1 + _RUNS):  # The first compiles its kernels.
        began, first_s, samples = time.perf_counter(), None, 0
        for chunk in model.generate(TEXT, **options):
            first_s = first_s or time.perf_counter() - began
            samples += chunk.samples
        runs.append(((time.perf_counter() - began) / (samples / _SAMPLES_A_FRAME), first_s))
    frame_s, first_s = map(statistics.median, zip(*runs[1:], strict=True))
    return {
        "version": version("mlx-audio"),
        "frame_ms": 1e3 * frame_s,
        "first_audio_ms": 1e3 * first_s,
    }


def _is_matmul(path, module):
    return isinstance(module, nn.Linear) and module.weight.shape[1] % 64 == 0


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
